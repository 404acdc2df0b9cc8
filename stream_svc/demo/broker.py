"""librdkafka's embedded broker. It speaks Kafka's protocol, and keeps a few megabytes in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def embedded_broker(topic: str) -> Iterator[str]:
    """Yield its address on loopback. It lives as long as the producer that made it."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0, "enable.metrics.push": False})
    try:
        [broker] = owner.list_topics(topic, timeout=10).brokers.values()  # this creates the topic
        yield f"{broker.host}:{broker.port}"
    finally:
        owner.close()
