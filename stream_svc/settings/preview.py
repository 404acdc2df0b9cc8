"""The settings of `preview`."""

from stream_svc.settings import types as t
from stream_svc.settings.base import FileSettings, setting
from stream_svc.settings.commands import DecodingSettings
from stream_svc.settings.kafka import KafkaSettings
from stream_svc.settings.since import SinceSettings


class PreviewSettings(FileSettings, SinceSettings, DecodingSettings, KafkaSettings):
    brokers: t.Brokers | None = setting("Kafka's bootstrap brokers.", None)  # type: ignore[assignment]
    topic: t.Topic | None = setting("The topic to read, if no file is given.", None)
    records: t.Count = setting("The most records to read.", 50_000)
    show: t.Count = setting("How many records, and how many jobs, to show.", 6)
