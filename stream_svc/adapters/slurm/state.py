"""The state that the adapter saves from one flush to the next."""

import msgspec

from stream_svc.adapters.kit.base import ENDINGS
from stream_svc.adapters.kit.state import SavedState, keep_latest

_MOST_OPEN, _MOST_ENDED = 500_000, 20_000
_MOST_LAYOUTS = 32


class JobProgress(msgspec.Struct, array_like=True):
    """How far a job's events have been emitted. Times are in seconds."""

    owner: str | None
    first_submit: int
    submit: int
    """Of its latest run: a requeue sets it anew."""
    event: str
    time: int
    """Of that event."""
    restarts: int = 0
    suspended: int = 0
    """In this run, up to its last resumption."""
    earlier: tuple[int, ...] = ()
    """The submit times of the last few runs of this id that were emitted before that one."""
    started: int = 0
    """The time of the `running` that was emitted for this run."""
    elements: int = 1
    """How many of an array's elements it stands for while it waits."""
    time_limit: float = 0
    """The last that was emitted, in seconds."""

    @property
    def has_ended(self) -> bool:
        return self.event in ENDINGS


class AdapterState(SavedState):
    jobs: dict[str, JobProgress] = msgspec.field(default_factory=dict)
    """By `job_key`, the least recently changed first."""
    layouts: dict[str, tuple[tuple[str, ...], str]] = msgspec.field(default_factory=dict)
    """By source, for the later pieces of a growing file."""
    is_live: bool = False
    """A live feed sends no event twice. An import emits each job in full, and the lake compares."""
    has_jobcomp: bool = False
    first_poll: int | None = None
    last_poll: int | None = None
    complete_until: int | None = None
    """No job that ended before this time has been missed by polling."""
    awaited: dict[str, int] = msgspec.field(default_factory=dict)
    """Since when each job's record has been overdue."""

    def prune(self) -> None:
        if len(self.jobs) > _MOST_ENDED:
            ended = [key for key, job in self.jobs.items() if job.has_ended]
            still_open = [key for key, job in self.jobs.items() if not job.has_ended]
            for key in ended[:-_MOST_ENDED] + still_open[:-_MOST_OPEN]:
                del self.jobs[key]
        keep_latest(self.layouts, _MOST_LAYOUTS)


def job_key(cluster: str, job_id: str) -> str:
    return f"{cluster}/{job_id}"
