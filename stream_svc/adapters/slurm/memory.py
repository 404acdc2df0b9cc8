"""What is remembered of jobs from one flush to the next."""

from typing import Any

import msgspec

from stream_svc.adapters.slurm.states import ENDINGS

_MOST_OPEN, _MOST_ENDED = 500_000, 20_000
_MOST_LAYOUTS = 32


class Job(msgspec.Struct, array_like=True):
    """How far a job's story has been told. Times are in seconds."""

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
    """The submit times of the last few runs of this id that have been told before that one."""

    @property
    def has_ended(self) -> bool:
        return self.event in ENDINGS


class Memory(msgspec.Struct, omit_defaults=True):
    jobs: dict[str, Job] = {}
    """By `job_key`, the least recently changed first."""
    layouts: dict[str, tuple[tuple[str, ...], str]] = {}
    """By source, for the later pieces of a growing file."""
    is_live: bool = False
    """A live feed sends no event twice. An import tells each job in full, and the lake compares."""
    has_jobcomp: bool = False
    first_poll: int | None = None
    last_poll: int | None = None
    complete_until: int | None = None
    """No job that ended before this time has been missed by polling."""
    awaited: dict[str, int] = {}
    """Since when each job's record has been overdue."""

    @classmethod
    def restore(cls, saved: Any) -> "Memory":
        return msgspec.convert(saved or {}, cls)

    def remember(self, key: str, job: Job) -> None:
        self.jobs.pop(key, None)
        self.jobs[key] = job

    def prune(self) -> None:
        if len(self.jobs) > _MOST_ENDED:
            ended = [key for key, job in self.jobs.items() if job.has_ended]
            still_open = [key for key, job in self.jobs.items() if not job.has_ended]
            for key in ended[:-_MOST_ENDED] + still_open[:-_MOST_OPEN]:
                del self.jobs[key]
        for source in list(self.layouts)[:-_MOST_LAYOUTS]:
            del self.layouts[source]

    def saved(self) -> Any:
        return msgspec.to_builtins(self) or None


def job_key(cluster: str, job_id: str) -> str:
    return f"{cluster}/{job_id}"
