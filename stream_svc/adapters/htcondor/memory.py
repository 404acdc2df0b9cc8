"""What has been told of each job, so that logs, ads and later calls continue one story."""

from typing import Any

import msgspec

from stream_svc.adapters.htcondor.log_records import Step

IN_A_RUN = ("running", "suspended", "resumed")
ENDINGS = ("succeeded", "failed", "cancelled")
MAX_OPEN, MAX_ENDED, MAX_LOGS = 500_000, 5_000, 1_000


class Told(msgspec.Struct, array_like=True):
    """An open job. Times are in seconds."""

    event: str | None = None
    time: int = 0
    has_submitted: bool = False
    queued_at: int | None = None
    """Its QDate, once an ad has described it."""
    runs: int = 0
    started_at: int = 0
    """Of the latest run."""
    wall_seconds: int = 0
    """Of the runs that have ended, with their suspensions, as HTCondor counts."""
    suspended_seconds: int = 0
    cpu_seconds: float = 0
    by_log: bool = False
    by_ad: bool = False
    run_is_by_ad: bool = False
    """The log has yet to show the start of the latest run."""
    is_sampled: bool = False
    is_unexplained: bool = False

    def note(self, step: Step) -> None:
        if step.event == "usage":
            self.is_sampled |= "memory_used_bytes" in step.fields
            return
        self.has_submitted |= step.event == "submitted"
        if step.event == "submitted" and self.event:
            return
        if self.event == "suspended":
            self.suspended_seconds += step.time - self.time
        if self.event in IN_A_RUN and step.event not in IN_A_RUN and self.started_at:
            self.wall_seconds += step.time - self.started_at
            self.cpu_seconds += step.fields.get("cpu_seconds_used", 0)
        if step.event == "running":
            self.runs, self.started_at, self.is_sampled = self.runs + 1, step.time, False
        self.event, self.time, self.is_unexplained = step.event, step.time, step.is_unexplained


class Cursor(msgspec.Struct, array_like=True):
    """Where the reading of one log stands."""

    clock: int | None = None
    repeats: dict[str, int] = {}
    """How often each job's events came in the last seconds."""


class Memory(msgspec.Struct, omit_defaults=True):
    open: dict[str, Told] = {}
    ended: dict[str, tuple[int, bool]] = {}
    """When, and whether a log told it."""
    forgotten_until: int = 0
    """The latest ending that no longer fits into `ended`."""
    waiting: dict[str, Step] = {}
    """Unexplained ends of runs, from a log that may be about to explain them."""
    logs: dict[str, Cursor] = {}
    spans: dict[str, tuple[int, int]] = {}
    """The first and last times of logs with no year, by their first event: a copy of the file
    has another date."""
    polled_at: int | None = None
    history_mark: tuple[int, ...] | None = None
    """The ClusterId, ProcId and QDate of the last ad read from the history; () if it was empty."""

    def instants_of(self, job: str) -> list[int]:
        told, ending = self.open.get(job), self.ended.get(job)
        return [*([told.time] if told else []), *(ending[:1] if ending else [])]

    def saved(self) -> Any:
        if len(self.ended) > MAX_ENDED:
            by_time = sorted(self.ended.items(), key=lambda pair: pair[1])
            self.forgotten_until = max(self.forgotten_until, by_time[-MAX_ENDED - 1][1][0])
            self.ended = dict(by_time[-MAX_ENDED:])
        _keep_latest(self.open, MAX_OPEN)
        _keep_latest(self.logs, MAX_LOGS)
        _keep_latest(self.spans, MAX_LOGS)
        return msgspec.to_builtins(self) or None


def _keep_latest(entries: dict[str, Any], limit: int) -> None:
    if len(entries) > limit:
        for key in list(entries)[:-limit]:
            del entries[key]
