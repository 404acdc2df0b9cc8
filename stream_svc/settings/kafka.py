"""How to reach Kafka and the schema registry."""

from stream_svc.settings import types as t
from stream_svc.settings.base import (
    Settings,
    setting,
)


class KafkaSettings(Settings):
    brokers: t.Brokers = setting("Kafka's bootstrap brokers.")


class RegistrySettings(Settings):
    schema_registry: t.HttpUrl | None = setting("For Avro with Confluent framing.", None)
