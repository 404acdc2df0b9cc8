"""The event's fields, for type checkers. A test keeps them equal to the schema."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypedDict

EventName = Literal[
    "submitted",
    "leased",
    "starting",
    "running",
    "suspended",
    "resumed",
    "held",
    "released",
    "preempted",
    "requeued",
    "succeeded",
    "failed",
    "cancelled",
    "usage",
]

StateName = Literal[
    "queued",
    "held",
    "leased",
    "starting",
    "running",
    "suspended",
    "succeeded",
    "failed",
    "cancelled",
]


class EventFields(TypedDict, total=False):
    """An event's optional fields. A time is a datetime or epoch seconds; `time` defaults to now."""

    time: datetime | float | None
    cluster: str | None
    task_id: str | None
    event_id: str | None
    queue: str | None
    job_set: str | None
    owner: str | None
    account: str | None
    name: str | None
    priority_class: str | None
    cpu: float | None
    memory_bytes: int | None
    gpu: float | None
    ephemeral_storage_bytes: int | None
    num_nodes: int | None
    time_limit_seconds: float | None
    eligible_at: datetime | float | None
    labels: Mapping[str, str] | None
    node: str | None
    hosts: Sequence[str] | None
    worker: str | None
    exit_code: int | None
    reason: str | None
    cpu_seconds_used: float | None
    memory_used_bytes: int | None
    gflops: float | None
    interval_seconds: float | None
    counters: Mapping[str, float] | None
    gpu_type: str | None
    billing_units: float | None


class SnapshotFields(EventFields, total=False):
    """A snapshot may also say when the job's transitions were."""

    submitted_at: datetime | float | None
    started_at: datetime | float | None
    ended_at: datetime | float | None


class JobSetFields(TypedDict, total=False):
    """What a job set's declaration may say."""

    time: datetime | float | None
    cluster: str | None
    deadline_at: datetime | float | None
    task_seconds_estimate: float | None
    service_name: str | None
    replicas_min: int | None
    replicas_max: int | None
    replicas_running: int | None
