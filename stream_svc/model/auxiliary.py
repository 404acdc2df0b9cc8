"""The records that are not about one job: job sets' declarations and pool snapshots."""

from typing import Annotated

import msgspec

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Slot(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A Slurm node, a static HTCondor slot, or a partitionable one together with its children."""

    name: str
    node: str | None = None
    activity: str | None = None
    """The scheduler's own word, in lower case."""
    activity_seconds: Amount | None = None
    cpu: Amount | None = None
    cpu_used: Amount | None = None
    memory_bytes: Whole | None = None
    memory_used_bytes: Whole | None = None
    gpu: Amount | None = None
    gpu_used: Amount | None = None


class PoolSnapshot(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="pool"):
    time: int
    """In microseconds."""
    cluster: str
    scheduler: str | None = None
    slots: list[Slot] | None = None
    """None if they were not asked for."""
    jobs: dict[str, Whole] | None = None
    """The queue's jobs by status: `idle`, `running`, `held`, `suspended`, `transferring_output`,
    `removed` or `completed`. None if they were not asked for."""


class Declaration(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag="job_set"
):
    """Times are in microseconds. A value that is left out stays as it was last declared."""

    time: int
    cluster: str
    job_set: str
    service_name: str | None = None
    deadline_at: int | None = None
    task_seconds_estimate: float | None = None
    replicas_min: int | None = None
    replicas_max: int | None = None
    replicas_running: int | None = None


AuxiliaryRecord = Declaration | PoolSnapshot
