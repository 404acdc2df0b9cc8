"""The event's fields and limits, derived from the shipped Avro schema."""

import json
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple


class FieldType(StrEnum):
    """The types that event fields have."""

    TEXT = "string"
    TIME = "timestamp"
    DOUBLE = "double"
    LONG = "long"
    INT = "int"
    TEXT_LIST = "list of string"
    TEXT_MAP = "map of string"
    DOUBLE_MAP = "map of double"


def _shipped_schema(name: str) -> dict[str, Any]:
    package = Path(__file__).parents[1]
    # A wheel has the schemas inside the package, a checkout beside it.
    folder = package / "schemas" if (package / "schemas").is_dir() else package.parent / "schemas"
    schema: dict[str, Any] = json.loads((folder / name).read_bytes())
    return schema


def _field_type_of(avro_type: Any) -> FieldType:
    match avro_type:
        case ["null", inner]:
            return _field_type_of(inner)
        case {"logicalType": "timestamp-micros"}:
            return FieldType.TIME
        case {"type": "array", "items": items}:
            return FieldType(f"list of {items}")
        case {"type": "map", "values": values}:
            return FieldType(f"map of {values}")
    return FieldType(avro_type)


EVENT_SCHEMA = _shipped_schema("job_event.avsc")
_FIRST_SCHEMA = _shipped_schema("released/job_event-1.avsc")
_FIRST_FIELD_COUNT = len(_FIRST_SCHEMA["fields"])
RELEASED_EVENT_SCHEMAS = tuple(
    EVENT_SCHEMA | {"fields": EVENT_SCHEMA["fields"][:count]}
    for count in range(_FIRST_FIELD_COUNT, len(EVENT_SCHEMA["fields"]) + 1)
)
"""Oldest first. Fields are only ever appended, so these include the schema of every release.
Producers may write any of them for ever."""
REFUSED_SCHEMA = _shipped_schema("refused_record.avsc")

FIELDS: dict[str, FieldType] = {
    field["name"]: _field_type_of(field["type"]) for field in EVENT_SCHEMA["fields"]
}
ADDED = tuple(FIELDS)[_FIRST_FIELD_COUNT:]
"""The fields that the first release lacked, oldest first."""
LAST_FIELDS = ("counters", "billing_units")
"""The last field of each schema that an earlier release wrote, oldest first."""
REQUIRED = ("time", "cluster", "job_id", "event")
SNAPSHOT_TIMES = ("submitted_at", "started_at", "ended_at")
SNAPSHOT_FIELDS = {"state": FieldType.TEXT} | dict.fromkeys(SNAPSHOT_TIMES, FieldType.TIME)
"""What a snapshot has in place of `event`. In an event, these names are labels."""
RECORD_FIELDS = FIELDS | SNAPSHOT_FIELDS
CARRIED = (
    "queue",
    "job_set",
    "owner",
    "account",
    "name",
    "priority_class",
    "cpu",
    "memory_bytes",
    "gpu",
    "ephemeral_storage_bytes",
    "num_nodes",
    "time_limit_seconds",
    "eligible_at",
    "labels",
    "gpu_type",
    "billing_units",
)
"""The fields that stay with a job once an event has set them."""
OF_THE_RUN = ("node", "hosts", "worker")
"""Those that stay only until its run ends."""
RUN_END_LABEL = "native_state"
"""It says how a run ended, so a job that goes on does not keep it."""
RESIZED = "resized"
"""As the reason of `requeued`, it says that the job goes on at another size, with no work lost."""

MICROS_PER_SECOND = 1_000_000
MICROS_PER_HOUR = 3600 * MICROS_PER_SECOND
MICROS_PER_DAY = 24 * MICROS_PER_HOUR
MAX_TIME_MICROS = 4_102_444_800 * MICROS_PER_SECOND  # 2100-01-01
MAX_RECORD_BYTES = 8 * 2**20
OVERSIZED_KEPT_BYTES = 64 * 2**10
MAX_STRING_BYTES = 64 * 2**10
MAX_MAP_ENTRIES = 1024
MAX_HOSTS = 100_000
MAX_JSON_DEPTH = 32
MAX_AMOUNTS = {
    "cpu": 10**8,
    "gpu": 10**7,
    "num_nodes": 10**7,
    "memory_bytes": 2**60,
    "ephemeral_storage_bytes": 2**60,
    "billing_units": 10**15,
    "cpu_seconds_used": 10**15,
}
"""Beyond any machine. One such value, often a code for "none", would swamp every total."""
UNSET_TIME = 0


def gpu_type_of(models: Iterable[str | None]) -> str | None:
    """The `gpu_type` of a job whose GPUs have these models."""
    text = ",".join(sorted(set(filter(None, models))))
    return text if 0 < len(text.encode()) <= MAX_STRING_BYTES else None


class Reject(NamedTuple):
    """Bytes that are no valid record, and why."""

    reason: str
    payload: bytes | None


RawRecord = bytes | Reject | None
"""What a source hands to the decoder. None is a Kafka record with a null value."""
