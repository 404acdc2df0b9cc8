"""The settings of `demo` and `simulate`."""

from typing import Annotated

from stream_svc.settings import types as t
from stream_svc.settings.base import HTTP, LAKE, TOPIC, Settings, setting
from stream_svc.settings.kafka import KafkaSettings


class SimulateSettings(KafkaSettings):
    topic: t.Topic = setting(TOPIC)
    duration: t.Duration | None = setting(
        "Stop this long after the history has been sent, instead of at Ctrl-C.", None
    )
    history: t.Duration = setting(
        "How much of the simulated cluster's past to send first, if the topic is new.", "3d"
    )
    seed: Annotated[int, t.Shown("N")] = setting("The same seed gives the same jobs.", 1)


class DemoSettings(Settings):
    lake: t.LakeUrl | None = setting(f"{LAKE} By default, a new temporary directory.", None)
    http: t.Listen = setting(*HTTP)
    duration: t.Duration | None = setting("Stop after this long, instead of at Ctrl-C.", None)
    history: t.Duration = setting("How much of the simulated cluster's past to start with.", "3d")
    seed: Annotated[int, t.Shown("N")] = setting("The same seed gives the same jobs.", 1)
