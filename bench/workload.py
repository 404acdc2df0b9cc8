"""Fills a topic with a backlog of the simulated cluster's events."""

import itertools
import random

from confluent_kafka import Producer

from stream_svc.codecs import wire
from stream_svc.demo.simulator import simulate

START_MICROS = 1_790_000_000 * 10**6
ARRIVALS_PER_SECOND = 5000
DUPLICATE_SHARE = 0.01


def fill(brokers: str, topic: str, records: int) -> None:
    """Avro single-object, lz4, with one record in a hundred sent twice."""
    producer = Producer(
        {
            "bootstrap.servers": brokers,
            "partitioner": "murmur2_random",
            "compression.type": "lz4",
            "enable.idempotence": True,
            "linger.ms": 50,
            "log_level": 0,
        }
    )
    rng = random.Random(1)
    events = simulate(seed=1, start_micros=START_MICROS, jobs_per_hour=4000)
    repeated = (e for e in events for _ in range(1 + (rng.random() < DUPLICATE_SHARE)))
    for number, event in enumerate(itertools.islice(repeated, records)):
        sent_at_ms = START_MICROS // 1000 + number * 1000 // ARRIVALS_PER_SECOND
        key, value = wire.event_key(event, "job_id"), wire.encode_event(event)
        producer.produce(topic, value, key, timestamp=sent_at_ms)
        if number % 50_000 == 0:
            producer.flush()
    producer.flush()
