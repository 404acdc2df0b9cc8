"""What is sent to the topic: events, repeats of some, junk, and transactions that are aborted."""

import itertools
import random
import time

from confluent_kafka import Producer

from stream_svc.codecs import wire
from stream_svc.demo.simulator import simulate
from tests.support.events import T0, as_json, event
from tests.support.oracle import SECOND

REPEATED_SHARE, JUNK_SHARE = 0.01, 0.001
PATIENCE_SECONDS = 600
_BURSTS = 10


class Traffic:
    def __init__(self, kafka, topic, seed):
        self._topic, self._rng = topic, random.Random(seed)
        self._events = simulate(seed, T0 * SECOND, jobs_per_hour=1000)
        self._config = kafka.config | {
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "reconnect.backoff.max.ms": 500,
        }
        self._producer = Producer(self._config | {"message.timeout.ms": 0})
        self._errors = []
        self.events = self.repeats = self.junk = 0

    def send(self, count, over_seconds):
        """Return once all are in the topic, whatever happens to the broker meanwhile."""
        for burst in range(_BURSTS):
            for one in itertools.islice(self._events, (count + burst) // _BURSTS):
                key, value = wire.event_key(one, "job_id"), wire.encode_event(one)
                repeats = self._rng.random() < REPEATED_SHARE
                junk = self._rng.random() < JUNK_SHARE
                for record in [value] * (1 + repeats) + [value[:-9]] * junk:
                    self._producer.produce(self._topic, record, key, on_delivery=self._delivered)
                self.events += 1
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
