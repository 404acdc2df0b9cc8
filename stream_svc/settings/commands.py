"""Each command's own settings. `query.py` and `maintenance.py` have those of the rest."""

import re
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    DirectoryPath,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from stream_svc.settings import types as t
from stream_svc.settings.base import (
    HTTP,
    LAKE,
    TOPIC,
    FileSettings,
    OutageSettings,
    ReadingSettings,
    Settings,
    setting,
)
from stream_svc.settings.kafka import ConsumerSettings, ProducerSettings, RegistrySettings
from stream_svc.settings.outputs import OutputSettings
from stream_svc.settings.since import SinceSettings

_RESUME_AT = re.compile(r"(.+)/([0-9]+)@([0-9]+)=([0-9]+)")
HTTP_PORTS = range(9465, 9497)
"""Just above the service's own."""


class ThresholdSettings(Settings):
    flops_thresholds: t.Thresholds = setting(
        "GFLOP/s limits of flops_25, flops_50 and flops_75.", "2.74715,4.98561,8.52878"
    )
    memory_thresholds: t.Thresholds = setting(
        "Byte limits of mem_25, mem_50 and mem_75.", "3560026112,5506691072,9640591360"
    )


class EngineSettings(ThresholdSettings, OutputSettings, ReadingSettings, OutageSettings):
    lake: t.LakeUrl = setting(LAKE)
    flush_rows: t.Count = setting("Commit a stream once it has this many new rows.", 500_000)
    flush_bytes: t.Size = setting(
        "Commit a stream once its new rows are this large, or at 1GiB if that is less.", "128MiB"
    )
    dedup_window: t.Duration = setting(
        "How long events and ended jobs are remembered, to drop duplicates.", "1h"
    )
    lost_after: t.PositiveDuration = setting(
        "A job silent for this long ends as lost. `ingest` loses jobs only if you give it.", "30d"
    )
    max_open_jobs: t.Count = setting(
        "Beyond this many open jobs and tasks, the longest silent end as lost.", 2_000_000
    )
    memory_budget: t.Size = setting(
        "The memory for the reorder buffer, unflushed rows and the dedup window together.", "1GiB"
    )
    metric_label: t.Names = setting("A carried field or label key to add to job metrics.", ())
    max_series: t.Count = setting(
        "The most series per metric. Further ones are folded into _other.", 10_000
    )


class DecodingSettings(RegistrySettings, ReadingSettings):
    schema_dir: Annotated[DirectoryPath, t.Shown("DIR")] | None = setting(
        "A folder of .avsc writer schemas, for Avro single-object encoding.", None
    )


class RunSettings(ConsumerSettings, EngineSettings, SinceSettings, DecodingSettings):
    topic_pattern: Annotated[re.Pattern[str], t.Shown("REGEX")] | None = setting(
        "Read each topic whose whole name matches this regular expression, new ones included.",
        None,
    )
    topic: t.Topics = setting(f"{TOPIC} Required, unless --topic-pattern is given.", ())
    group: t.Name | None = setting("The consumer group. By default each lake has its own.", None)
    http: t.Listen = setting(*HTTP)
    flush_interval: t.Duration = setting("Commit a stream at most this long after a change.", "60s")
    merge_above: Annotated[int, Field(ge=0), t.Shown("N")] = setting(
        "Merge the older half of a day's files once its folder has more than this. 0 never does.",
        1500,
    )
    reorder_window: t.Duration = setting(
        "How long an event waits in the reorder buffer for earlier ones.", "5s"
    )
    exit_when_idle: t.Duration | None = setting(
        "Commit and exit once every partition is read to its end and quiet for this long.", None
    )
    series_ttl: t.PositiveDuration = setting("A series idle for this long is dropped.", "24h")
    skip_gaps: bool = setting(
        "If Kafka has deleted unread records, record the gap and go on, instead of halting.", False
    )
    incarnation: t.Incarnations = setting(
        "A topic's incarnation, by default 1. Raise it after recreating the topic.", ()
    )
    moved_topic: t.TopicIds = setting(
        "Go on in a mirror of the topic, which has this id. The halt's message gives it.", ()
    )
    resume_at: t.Places = setting(
        "Where to go on in a truncated partition, or in a mirror that is behind. The halt's "
        "message gives the place.",
        (),
    )

    def reads(self, topic: str) -> bool:
        pattern = self.topic_pattern
        return topic in self.topic or bool(pattern and pattern.fullmatch(topic))

    def resume_offsets(self, topic: str) -> dict[tuple[int, int], int]:
        """Kafka's offsets, by partition and by the offset up to which the lake has read it."""
        places = filter(None, map(_RESUME_AT.fullmatch, self.resume_at))
        return {(int(at[2]), int(at[3])): int(at[4]) for at in places if at[1] == topic}

    @field_validator("topic", mode="wrap")
    @classmethod
    def _is_needed(cls, given: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        """Unless there is a pattern, good or bad."""
        return () if given == () and info.data.get("topic_pattern", True) else validate(given)

    @model_validator(mode="after")
    def _places_are_known(self) -> Self:
        for text in self.resume_at:
            if not (place := _RESUME_AT.fullmatch(text)) or not self.reads(place[1]):
                raise ValueError(
                    f"--resume-at {text!r} is not TOPIC/PARTITION@READ=OFFSET for a --topic: copy "
                    "it from the halt's message, with a number for OFFSET"
                )
        return self

    @model_validator(mode="after")
    def _topics_are_known(self) -> Self:
        for flag, named in (
            ("--incarnation", self.incarnation),
            ("--moved-topic", self.moved_topic),
            ("--mapping", self.mapping.keys() - {""}),
        ):
            for topic in filterfalse(self.reads, named):
                raise ValueError(f"{flag} names {topic!r}, which is not a --topic")
        return self


class IngestSettings(FileSettings, EngineSettings):
    metrics_file: Annotated[Path, t.Shown("PATH")] | None = setting(
        "Write the metrics here at the end, in Prometheus's text format.", None
    )

    @model_validator(mode="after")
    def _mapping_is_for_files(self) -> Self:
        for topic in self.mapping.keys() - {""}:
            raise ValueError(f"--mapping names the topic {topic!r}, but files have no topic")
        return self


class ForwardSettings(ProducerSettings, FileSettings, DecodingSettings, OutageSettings):
    """The settings of `forward`."""

    topic: t.Topic = setting(TOPIC)
    follow: bool = setting("Keep reading as the sources grow, until stopped.", False)
    since: Annotated[str, t.Shown("TIME")] | None = setting(
        "Skip jobs that ended before this time.", None
    )
    key_by: Literal["job_id", "job_set"] = setting(
        "Key each record by the cluster and this field.", "job_id"
    )
    position_file: Annotated[Path, t.Shown("FILE")] | None = setting(
        "Where to save how far the sources have been read. By default, under "
        "$XDG_STATE_HOME/stream-svc or ~/.local/state/stream-svc.",
        None,
    )
    resend: bool = setting("Send whole files again, even if an earlier call sent them.", False)
    http: t.Listen | None = setting(
        "With --follow, where to serve /metrics, /healthz and /readyz. By default the first free "
        f"port of 127.0.0.1 from {HTTP_PORTS[0]}.",
        None,
    )
    poll_interval: t.PositiveDuration = setting("How often to ask a poll: source.", "30s")
    poll_timeout: t.PositiveDuration = setting("How long one of a poll's commands may take.", "2m")
    celery_exchange: t.Name = setting("The Celery application's event_exchange.", "celeryev")
    celery_transport_option: t.Pairs = setting(
        "One of Celery's broker_transport_options, as KEY=VALUE.", ()
    )
    celery_password: SecretStr | None = None
    celery_password_file: t.File | None = setting(
        "A file with the Celery broker's password, instead of the variable "
        "STREAM_SVC_CELERY_PASSWORD.",
        None,
    )


class SimulateSettings(ProducerSettings):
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
