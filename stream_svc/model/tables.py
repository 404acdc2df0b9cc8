"""The Arrow schemas of the event and of the lake's tables, with each column's meaning."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Ints, as_arrow, as_ints
from stream_svc.model.event import ADDED, CARRIED, EVENT_SCHEMA, FIELDS, FieldType, Reject
from stream_svc.model.frame import Frame

TIMESTAMP = pa.timestamp("us", tz="UTC")
TEXT, DOUBLE, LONG, INT = pa.string(), pa.float64(), pa.int64(), pa.int32()

ARROW_TYPES = {
    FieldType.TEXT: TEXT,
    FieldType.TIME: TIMESTAMP,
    FieldType.DOUBLE: DOUBLE,
    FieldType.LONG: LONG,
    FieldType.INT: INT,
    FieldType.TEXT_LIST: pa.list_(TEXT),
    FieldType.TEXT_MAP: pa.map_(TEXT, TEXT),
    FieldType.DOUBLE_MAP: pa.map_(TEXT, DOUBLE),
}

EVENT = pa.schema([(name, ARROW_TYPES[type_]) for name, type_ in FIELDS.items()])
"""A decoded event. Its maps and lists are never null, only empty."""


_Named = TypeVar("_Named", "Column", pa.Field)


_OF_THE_LOG = ("import_id", "source_format", "sent_fields", "sent_labels")
_FOR_MAPPINGS = ("record_key", "record_headers")
LATER_COLUMNS = (*ADDED[:2], *_OF_THE_LOG, "eligible_wait_seconds", *ADDED[2:], *_FOR_MAPPINGS)
"""The columns that the first release lacked, oldest first."""


def added_last(columns: Iterable[_Named]) -> tuple[_Named, ...]:
    """Newer columns go to the end, so that no column of a release changes its place."""
    return tuple(
        sorted(
            columns, key=lambda c: LATER_COLUMNS.index(c.name) if c.name in LATER_COLUMNS else -1
        )
    )


class Column(NamedTuple):
    name: str
    type: pa.DataType
    doc: str


@dataclass(frozen=True)
class Table:
    """A table of the lake. The UTC day of `date_column` names each row's folder."""

    name: str
    date_column: str
    columns: tuple[Column, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", added_last(self.columns))

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns])

    def micros(self, rows: Frame | pa.RecordBatch) -> Ints:
        """The rows' `date_column`. One that is a plain integer holds milliseconds."""
        is_plain = self.schema.field(self.date_column).type == LONG
        return as_ints(rows[self.date_column]) * (1000 if is_plain else 1)


def _of_the_event(*names: str) -> tuple[Column, ...]:
    docs = {field["name"]: field["doc"] for field in EVENT_SCHEMA["fields"]}
    return tuple(Column(name, EVENT.field(name).type, docs[name]) for name in names)


def _shares_below(prefix: str, samples: str, setting: str) -> tuple[Column, ...]:
    return tuple(
        Column(
            f"{prefix}_{quartile}",
            DOUBLE,
            f"Percentage of {samples} below the {nth} of `{setting}`.",
        )
        for quartile, nth in ((25, "first"), (50, "second"), (75, "third"))
    )


_SOURCE = (
    Column("source", TEXT, "The Kafka topic, or the file's path."),
    Column("source_partition", INT, "The Kafka partition. Null for a file."),
    Column("source_offset", LONG, "The Kafka offset, a text file's line or an Avro file's record."),
    Column("import_id", INT, "The import that added it, as `imports` lists it. Null from Kafka."),
)

EVENTS = Table(
    "events",
    "time",
    (
        *_of_the_event(*FIELDS),
        Column("state", TEXT, "The state after the event. Null for `usage` of an unknown job."),
        Column("previous_event", TEXT, "The last applied lifecycle event before this one."),
        Column("seconds_since_last_event", DOUBLE, "The time since `previous_event`."),
        Column("num_runs", INT, "Runs opened so far."),
        Column("run_index", INT, "`num_runs` - 1. Null before any run."),
        Column("late", pa.bool_(), "True if the event came too late to move the job."),
        *_SOURCE,
        Column("source_format", TEXT, "The format of the imported file. Null from Kafka."),
        Column(
            "sent_fields",
            LONG,
            "Which carried and run fields were sent, not filled in: bit n is the event's field n.",
        ),
        Column(
            "sent_labels",
            ARROW_TYPES[FieldType.TEXT_LIST],
            "The label keys that were sent, if `labels` has others too.",
        ),
    ),
)

RUNS = Table(
    "runs",
    "ended_at",
    (
        *_of_the_event("cluster", "job_id", *CARRIED),
        Column("run_index", INT, "0 for the job's first run."),
        Column("outcome", TEXT, "The event that ended the run, `resized` or `lost`."),
        *_of_the_event("reason", "exit_code"),
        Column("node", TEXT, "The run's main host."),
        *_of_the_event("hosts", "worker"),
        Column("leased_at", TIMESTAMP, "When the run opened."),
        Column("started_at", TIMESTAMP, "The time of its `running` event."),
        Column("ended_at", TIMESTAMP, "When it ended."),
        Column("run_seconds", DOUBLE, "Time in state `running`. Null if it never ran or was lost."),
        Column("suspended_seconds", DOUBLE, "Time in state `suspended`."),
        Column("cpu_hours", DOUBLE, "`run_seconds` times `cpu` at the run's end, over 3600."),
        Column("gpu_hours", DOUBLE, "`run_seconds` times `gpu` at the run's end, over 3600."),
        Column("cpu_seconds_used", DOUBLE, "The highest total that the run reported."),
        Column("peak_memory_bytes", LONG, "The run's highest `memory_used_bytes`."),
    ),
)

_OF_AN_ENDED_JOB = (
    *_of_the_event(*CARRIED),
    Column("state", TEXT, "`succeeded`, `failed`, `cancelled` or `lost`."),
    *_of_the_event("reason", "exit_code"),
    Column("submitted_at", TIMESTAMP, "The time of its `submitted` event."),
    Column("started_at", TIMESTAMP, "The time of its first `running` event."),
    Column("ended_at", TIMESTAMP, "When it ended. If lost, the time of its last lifecycle event."),
    Column("wait_seconds", DOUBLE, "`started_at` - `submitted_at`. Null if that is negative."),
    Column(
        "eligible_wait_seconds",
        DOUBLE,
        "The wait since `eligible_at` as it was at the first start. Without one, `wait_seconds`.",
    ),
    Column("run_seconds", DOUBLE, "The sum over its runs."),
    Column("queued_seconds", DOUBLE, "Time seen in state `queued`."),
    Column("held_seconds", DOUBLE, "Time seen in state `held`."),
    Column("suspended_seconds", DOUBLE, "Time seen in state `suspended`."),
    Column("num_runs", INT, "Runs opened."),
    Column("cpu_hours", DOUBLE, "The sum over its runs."),
    Column("gpu_hours", DOUBLE, "The sum over its runs."),
    Column("node", TEXT, "The last run's main host."),
    Column("hosts", ARROW_TYPES[FieldType.TEXT_LIST], "The last run's hosts."),
    Column("cpu_seconds_used", DOUBLE, "The sum over its runs."),
    Column("peak_memory_bytes", LONG, "The highest `memory_used_bytes`."),
    Column("avg_gflops", DOUBLE, "Mean `gflops`, weighted by `interval_seconds` (1 if absent)."),
    *_shares_below("flops", "`gflops` samples", "--flops-thresholds"),
    *_shares_below("mem", "`memory_used_bytes` on `usage` events", "--memory-thresholds"),
    Column(
        "counters", ARROW_TYPES[FieldType.DOUBLE_MAP], "Each counter's total. Null if it had none."
    ),
)

JOBS = Table("jobs", "ended_at", (*_of_the_event("cluster", "job_id"), *_OF_AN_ENDED_JOB))
TASKS = Table(
    "tasks", "ended_at", (*_of_the_event("cluster", "job_id", "task_id"), *_OF_AN_ENDED_JOB)
)

REJECTS = Table(
    "rejects",
    "received_at",
    (
        *_SOURCE,
        Column("received_at", TIMESTAMP, "The Kafka timestamp, or the time of the `ingest` call."),
        Column("reason", TEXT, "What is wrong with the record."),
        Column(
            "payload",
            pa.binary(),
            "The record's bytes. Null if it was null, or with --no-reject-payloads.",
        ),
        Column("record_key", TEXT, "Its Kafka key, if it was read through a mapping."),
        Column("record_headers", ARROW_TYPES[FieldType.TEXT_MAP], "Likewise, its headers."),
    ),
)

SLOTS = Table(
    "slots",
    "time",
    (
        Column("time", TIMESTAMP, "When the snapshot was taken."),
        Column("cluster", TEXT, "The cluster."),
        Column("name", TEXT, "A Slurm node, or an HTCondor slot with all of its children."),
        Column("node", TEXT, "Its host."),
        Column("activity", TEXT, "What it was doing, in the scheduler's word."),
        Column("activity_seconds", DOUBLE, "For how long."),
        Column("cpu", DOUBLE, "Cores in all."),
        Column("cpu_used", DOUBLE, "Cores allocated to jobs."),
        Column("memory_bytes", LONG, "Memory in all."),
        Column("memory_used_bytes", LONG, "Memory allocated to jobs."),
        Column("gpu", DOUBLE, "GPUs in all."),
        Column("gpu_used", DOUBLE, "GPUs allocated to jobs."),
        *_SOURCE,
    ),
)

JOB_SETS = Table(
    "job_sets",
    "time",
    (
        Column("time", TIMESTAMP, "When it was declared."),
        Column("cluster", TEXT, "The cluster."),
        Column("job_set", TEXT, "The `job_set` of its jobs."),
        Column("service_name", TEXT, "The service whose replicas run them."),
        Column("deadline_at", TIMESTAMP, "When all of them must have ended."),
        Column("task_seconds_estimate", DOUBLE, "A task's run time, until one has succeeded."),
        Column("replicas_min", INT, "The fewest replicas to ask for."),
        Column("replicas_max", INT, "The most."),
        Column("replicas_running", INT, "How many there are."),
        *_SOURCE,
    ),
)

_EVENT_TYPES = "1 submitted, 2 leased, 3 running, 4 succeeded, 5 preempted, 6 cancelled, 0 other."
ARMADA_EVENTS = Table(
    "armada_events",
    "elapsed_time",
    (
        Column("elapsed_time", LONG, "The event's time, in milliseconds since the Unix epoch."),
        *_of_the_event("queue", "job_set", "job_id"),
        Column("run_index", INT, "`num_runs` - 1, so -1 before any run."),
        Column("num_runs", INT, "Runs opened so far."),
        *_of_the_event("priority_class"),
        Column("previous_event_type", INT, "The `event_type` of the event before; 0 if none."),
        Column("event_type", INT, _EVENT_TYPES),
        Column("seconds_since_last_event", DOUBLE, "0 on a job's first event, and on a late one."),
        Column("cpu", DOUBLE, "Cores; 0 if not requested."),
        Column("memory", DOUBLE, "Bytes; 0 if not requested."),
        Column("gpu", DOUBLE, "GPUs; 0 if not requested."),
        Column("ephemeral_storage", DOUBLE, "Bytes; 0 if not requested."),
        Column("exit_code", INT, "0 if the event has none."),
    ),
)

TABLES = {
    table.name: table
    for table in (EVENTS, RUNS, JOBS, TASKS, REJECTS, SLOTS, JOB_SETS, ARMADA_EVENTS)
}
RETAINED_EVENTS = Table("_retained_events", EVENTS.date_column, EVENTS.columns)
"""The events behind the horizon that a replay still needs. Only corrections read or write it."""
LOG_TABLES = (EVENTS, RETAINED_EVENTS)
STORED_TABLES = TABLES | {RETAINED_EVENTS.name: RETAINED_EVENTS}


def conformed(stored: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Rows of any release with the schema's columns. One that was added since is null."""
    has, names = dict(zip(stored.schema.names, stored.columns, strict=True)), schema.names
    columns = [has[n] if n in has else pa.nulls(len(stored), schema.field(n).type) for n in names]
    return pa.RecordBatch.from_arrays(columns, names)


def with_source(
    rows: pa.RecordBatch, source: str, partition: Ints | int | None, offsets: Ints
) -> pa.RecordBatch:
    """The rows with the columns that say where each came from."""
    partitions = np.full(len(rows), UNKNOWN if partition is None else partition, np.int32)
    return (
        rows.append_column("source", pa.repeat(pa.scalar(source, TEXT), len(rows)))
        .append_column("source_partition", as_arrow(partitions, INT))
        .append_column("source_offset", pa.array(offsets, LONG))
        .append_column("import_id", pa.nulls(len(rows), INT))
        .append_column("source_format", pa.nulls(len(rows), TEXT))
    )


def reject_rows(
    rejects: Collection[Reject],
    source: str,
    partition: int | None,
    offsets: Ints,
    received_at: Ints,
    context: pa.RecordBatch | None = None,
) -> pa.RecordBatch:
    """`context` has the key and the headers of each."""
    kept = {"record_key": context["key"], "record_headers": context["headers"]} if context else {}
    rows = pa.record_batch(
        {
            "received_at": pa.array(received_at, TIMESTAMP),
            "reason": pa.array([record.reason for record in rejects], TEXT),
            "payload": pa.array([record.payload for record in rejects], pa.binary()),
        }
        | kept
    )
    return conformed(with_source(rows, source, partition, offsets), REJECTS.schema)


def without_payloads(rejects: pa.RecordBatch) -> pa.RecordBatch:
    return conformed(rejects.drop_columns(["payload", *_FOR_MAPPINGS]), REJECTS.schema)
