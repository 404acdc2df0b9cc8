"""Every setting, once. Flags, variables, the file's keys, help and docs all come from here."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, DirectoryPath, Field, model_validator

from stream_svc.settings import types as t


def _setting(description: str, default: object = ...) -> Any:
    """Defaults are written as a user would write them."""
    return Field(default, description=description)


_LAKE = "A directory, or s3://bucket/prefix."
_BROKERS = "Kafka's bootstrap brokers."
_TOPIC = "The topic of events."
_HTTP = ("Where to serve /metrics, /healthz and /readyz.", "127.0.0.1:9464")


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, validate_default=True, defer_build=True, coerce_numbers_to_str=True
    )

    log_level: Literal["debug", "info", "warning", "error"] = _setting(
        "The least severe messages to log.", "info"
    )
    log_format: Literal["text", "json"] = _setting("How to write logs, on stderr.", "text")


class ReadingSettings(Settings):
    cluster: t.Name = _setting("The cluster of events that name none.", "default")
    timezone: t.Zone | None = _setting(
        "The zone of times that have none. Without it they are UTC, with a warning.", None
    )


class FileSettings(ReadingSettings):
    format: Literal["events"] | None = _setting("The files' format, if not detected.", None)
    strict: bool = _setting("Exit 1 if any record is rejected.", False)


class EngineSettings(ReadingSettings):
    lake: t.LakeUrl = _setting(_LAKE)
    flush_rows: t.Count = _setting("Commit a stream once it has this many new rows.", 500_000)
    flush_bytes: t.Size = _setting("Commit a stream once its new rows take this memory.", "128MiB")
    dedup_window: t.Duration = _setting("How long events and ended jobs are remembered.", "1h")
    lost_after: t.PositiveDuration = _setting("A job silent for this long ends as lost.", "30d")
    max_open_jobs: t.Count = _setting(
        "Beyond this many open jobs and tasks, the longest silent end as lost.", 2_000_000
    )
    memory_budget: t.Size = _setting(
        "For held events, unflushed rows and the dedup window's memory, together.", "1GiB"
    )
    flops_thresholds: t.Thresholds = _setting(
        "GFLOP/s limits of flops_25, flops_50 and flops_75.", "2.74715,4.98561,8.52878"
    )
    memory_thresholds: t.Thresholds = _setting(
        "Byte limits of mem_25, mem_50 and mem_75.", "3560026112,5506691072,9640591360"
    )
    metric_label: t.Names = _setting("A carried field or label key to add to job metrics.", ())
    max_series: t.Count = _setting("Series per metric; more are folded into _other.", 10_000)


class RunSettings(EngineSettings):
    brokers: t.Brokers = _setting(_BROKERS)
    topic: t.Topics = _setting(_TOPIC)
    group: t.Name | None = _setting("The consumer group. By default each lake has its own.", None)
    http: t.Listen = _setting(*_HTTP)
    flush_interval: t.Duration = _setting(
        "Commit a stream at most this long after a change.", "60s"
    )
    reorder_window: t.Duration = _setting("How long an event waits for earlier ones.", "5s")
    exit_when_idle: t.Duration | None = _setting(
        "Commit and exit once every partition is read to its end and quiet for this long.", None
    )
    schema_registry: t.HttpUrl | None = _setting("For Avro with Confluent framing.", None)
    schema_dir: Annotated[DirectoryPath, t.Shown("DIR")] | None = _setting(
        "A folder of .avsc writer schemas, for Avro single-object encoding.", None
    )
    series_ttl: t.PositiveDuration = _setting("A series idle for this long is dropped.", "24h")
    skip_gaps: bool = _setting(
        "If Kafka has deleted unread records, record the gap and go on, instead of halting.", False
    )
    incarnation: t.Incarnations = _setting("Raise it from 1 after recreating a topic.", ())

    @model_validator(mode="after")
    def _incarnations_name_topics(self) -> Self:
        for topic in self.incarnation.keys() - self.topic:
            raise ValueError(f"--incarnation names {topic!r}, which is not a --topic")
        return self


class IngestSettings(FileSettings, EngineSettings):
    metrics_file: Annotated[Path, t.Shown("PATH")] | None = _setting(
        "Write the metrics here at the end, in Prometheus's text format.", None
    )


class ForwardSettings(FileSettings):
    brokers: t.Brokers = _setting(_BROKERS)
    topic: t.Topic = _setting(_TOPIC)
    since: Annotated[str, t.Shown("TIME")] | None = _setting(
        "Skip jobs that ended before this time.", None
    )
    key_by: Literal["job_id", "job_set"] = _setting(
        "What the Kafka key holds after the cluster.", "job_id"
    )


class DemoSettings(Settings):
    lake: t.LakeUrl | None = _setting(f"{_LAKE} By default, a new temporary directory.", None)
    http: t.Listen = _setting(*_HTTP)
    duration: t.Duration | None = _setting("Stop after this long, instead of at Ctrl-C.", None)
    history: t.Duration = _setting("How much of the simulated cluster's past to start with.", "3d")
    seed: Annotated[int, t.Shown("N")] = _setting("The same seed gives the same jobs.", 1)


COMMANDS: dict[str, type[Settings]] = {
    "run": RunSettings,
    "ingest": IngestSettings,
    "forward": ForwardSettings,
    "demo": DemoSettings,
}
