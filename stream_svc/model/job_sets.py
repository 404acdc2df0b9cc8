"""A job set's declaration: what it must achieve, and with how many replicas."""

import msgspec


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
