"""The settings that most commands share."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from stream_svc.settings import types as t


def setting(description: str, default: object = ...) -> Any:
    """Defaults are written as a user would write them."""
    return Field(default, description=description)


LAKE = "The lake: a directory, s3://bucket/prefix, gs://bucket/prefix or az://container/prefix."
TOPIC = "The Kafka topic of job events."
HTTP = ("Where to serve the live page, /metrics, /healthz and /readyz.", "127.0.0.1:9464")
SITE_HTTP = "127.0.0.1:9463"


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, validate_default=True, defer_build=True, coerce_numbers_to_str=True
    )

    log_level: Literal["debug", "info", "warning", "error"] = setting(
        "The least severe messages to log.", "info"
    )
    log_format: Literal["text", "json"] = setting("How to write logs, on stderr.", "text")


class OutageSettings(Settings):
    give_up_after: t.Duration = setting(
        "Exit 1 once an outage, or a full disk, has lasted this long. `run` does so only with "
        "--exit-when-idle, and `forward` only without --follow.",
        "1m",
    )


class ReadingSettings(Settings):
    cluster: t.Name = setting(
        "The cluster of events that name none. If you give it, it also names all of a scheduler's "
        "jobs, which otherwise take the name in their records, or the scheduler's.",
        "default",
    )
    timezone: t.Zone | None = setting(
        "The zone of input times that name none. Without it they are UTC, with a warning.", None
    )
    mapping: t.Mappings = setting(
        "Read records of any shape through this SELECT: a file of SQL, or the name of a shipped "
        "mapping. With TOPIC=, it is for that topic alone.",
        (),
    )
    reject_payloads: bool = setting(
        "Keep each rejected record's bytes in the rejects table, as is the default. Turn it off "
        "if records can hold secrets.",
        True,
    )


class FileSettings(ReadingSettings):
    format: t.Name | None = setting("The input's format. By default it is detected.", None)
    columns: t.Names = setting("The columns of sacct output that has no header.", ())
    keep_attribute: t.Names = setting(
        "An HTCondor attribute, Slurm field or Armada annotation to keep as a label.", ()
    )
    strict: bool = setting("Exit 1 if any record is rejected.", False)
