"""The settings of the commands that run the engine."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import DirectoryPath, model_validator

from stream_svc.settings import types as t
from stream_svc.settings.base import (
    HTTP,
    LAKE,
    TOPIC,
    FileSettings,
    ReadingSettings,
    Settings,
    setting,
)
from stream_svc.settings.kafka import KafkaSettings, RegistrySettings
from stream_svc.settings.outputs import OutputSettings


class EngineSettings(OutputSettings, ReadingSettings):
    lake: t.LakeUrl = setting(LAKE)
    flush_rows: t.Count = setting("Commit a stream once it has this many new rows.", 500_000)
    flush_bytes: t.Size = setting(
        "Commit a stream once its new rows are this large. At most 1GiB counts.", "128MiB"
    )
    dedup_window: t.Duration = setting("How long events and ended jobs are remembered.", "1h")
    lost_after: t.PositiveDuration = setting("A job silent for this long ends as lost.", "30d")
    max_open_jobs: t.Count = setting(
        "Beyond this many open jobs and tasks, the longest silent end as lost.", 2_000_000
    )
    memory_budget: t.Size = setting(
        "For held events, unflushed rows and the dedup window's memory, together.", "1GiB"
    )
    flops_thresholds: t.Thresholds = setting(
        "GFLOP/s limits of flops_25, flops_50 and flops_75.", "2.74715,4.98561,8.52878"
    )
    memory_thresholds: t.Thresholds = setting(
        "Byte limits of mem_25, mem_50 and mem_75.", "3560026112,5506691072,9640591360"
    )
    metric_label: t.Names = setting("A carried field or label key to add to job metrics.", ())
    max_series: t.Count = setting("Series per metric; more are folded into _other.", 10_000)


class RunSettings(KafkaSettings, RegistrySettings, EngineSettings):
    topic: t.Topics = setting(TOPIC)
    group: t.Name | None = setting("The consumer group. By default each lake has its own.", None)
    http: t.Listen = setting(*HTTP)
    flush_interval: t.Duration = setting("Commit a stream at most this long after a change.", "60s")
    reorder_window: t.Duration = setting("How long an event waits for earlier ones.", "5s")
    exit_when_idle: t.Duration | None = setting(
        "Commit and exit once every partition is read to its end and quiet for this long.", None
    )
    schema_dir: Annotated[DirectoryPath, t.Shown("DIR")] | None = setting(
        "A folder of .avsc writer schemas, for Avro single-object encoding.", None
    )
    series_ttl: t.PositiveDuration = setting("A series idle for this long is dropped.", "24h")
    skip_gaps: bool = setting(
        "If Kafka has deleted unread records, record the gap and go on, instead of halting.", False
    )
    incarnation: t.Incarnations = setting("Raise it from 1 after recreating a topic.", ())

    @model_validator(mode="after")
    def _incarnations_name_topics(self) -> Self:
        for topic in self.incarnation.keys() - self.topic:
            raise ValueError(f"--incarnation names {topic!r}, which is not a --topic")
        return self


class IngestSettings(FileSettings, EngineSettings):
    metrics_file: Annotated[Path, t.Shown("PATH")] | None = setting(
        "Write the metrics here at the end, in Prometheus's text format.", None
    )


class DemoSettings(Settings):
    lake: t.LakeUrl | None = setting(f"{LAKE} By default, a new temporary directory.", None)
    http: t.Listen = setting(*HTTP)
    duration: t.Duration | None = setting("Stop after this long, instead of at Ctrl-C.", None)
    history: t.Duration = setting("How much of the simulated cluster's past to start with.", "3d")
    seed: Annotated[int, t.Shown("N")] = setting("The same seed gives the same jobs.", 1)
