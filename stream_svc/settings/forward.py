"""The settings of `forward`."""

from typing import Annotated, Literal

from stream_svc.settings import types as t
from stream_svc.settings.base import (
    TOPIC,
    FileSettings,
    setting,
)
from stream_svc.settings.kafka import KafkaSettings


class ForwardSettings(KafkaSettings, FileSettings):
    topic: t.Topic = setting(TOPIC)
    since: Annotated[str, t.Shown("TIME")] | None = setting(
        "Skip jobs that ended before this time.", None
    )
    key_by: Literal["job_id", "job_set"] = setting(
        "What the Kafka key holds after the cluster.", "job_id"
    )
