"""What is sent to the topic: events with and without a key, repeats, junk, aborted transactions."""

import random
import time

from confluent_kafka import Producer

from stream_svc.codecs import wire
from stream_svc.demo.simulator import simulate
from tests.support.events import T0, as_json, event
from tests.support.oracle import SECOND

REPEATED_SHARE, JUNK_SHARE, UNKEYED_SHARE = 0.01, 0.001, 0.1
FIRST_KEYED_DATE = "2026-09-21"
"""Jobs with no key have earlier dates, so it shows if a repair had to correct any others."""
_UNKEYED_CLUSTER, _UNKEYED_START = "unkeyed", T0 - 365 * 86400
PATIENCE_SECONDS = 600
_BURSTS = 10


class Traffic:
    def __init__(self, kafka, topic, seed):
        self._topic, self._rng = topic, random.Random(seed)
        self._events = simulate(seed, T0 * SECOND, jobs_per_hour=1000)
        self._unkeyed = simulate(seed + 1, _UNKEYED_START * SECOND, jobs_per_hour=100)
        self._config = kafka.config | {
            "sticky.partitioning.linger.ms": 0,
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "reconnect.backoff.max.ms": 500,
        }
        self._producer = Producer(self._config | {"message.timeout.ms": 0})
        self._errors = []
        self.sent = []
        self.repeats = self.junk = 0

    def send(self, count, over_seconds):
        """Return once all are in the topic, whatever happens to the broker meanwhile."""
        for burst in range(_BURSTS):
            for _ in range((count + burst) // _BURSTS):
                if self._rng.random() < UNKEYED_SHARE:
                    one, key = next(self._unkeyed) | {"cluster": _UNKEYED_CLUSTER}, None
                else:
                    key = wire.event_key(one := next(self._events), "job_id")
                value = wire.encode_event(one)
                repeats = self._rng.random() < REPEATED_SHARE
                junk = self._rng.random() < JUNK_SHARE
                for record in [value] * (1 + repeats) + [value[:-9]] * junk:
                    self._producer.produce(self._topic, record, key, on_delivery=self._delivered)
                self.sent.append(one)
                self.repeats += repeats
                self.junk += junk
            self._producer.poll(0)
            time.sleep(over_seconds / _BURSTS)
        assert self._producer.flush(PATIENCE_SECONDS) == 0
        assert not self._errors, self._errors

    def _delivered(self, error, _):
        self._errors += [error] if error else []

    def abort_a_transaction(self):
        producer = Producer(self._config | {"transactional.id": self._topic})
        producer.init_transactions(PATIENCE_SECONDS)
        producer.begin_transaction()
        for job in map("aborted-{}".format, range(200)):
            producer.produce(self._topic, as_json(event("failed", job_id=job)), job)
        assert producer.flush(PATIENCE_SECONDS) == 0
        producer.abort_transaction(PATIENCE_SECONDS)
