"""The adapter's saved state: what has been emitted for each job, and how far each log is read."""

from typing import Any

import msgspec

from stream_svc.adapters.htcondor.log_records import LogEvent
from stream_svc.adapters.kit.base import ON_A_NODE
from stream_svc.adapters.kit.state import SavedState, keep_latest

MAX_OPEN, MAX_ENDED, MAX_LOGS = 500_000, 5_000, 1_000


class JobProgress(msgspec.Struct, array_like=True):
    """What has been emitted for an open job. Times are in seconds."""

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

    def advance(self, entry: LogEvent) -> None:
        if entry.event == "usage":
            self.is_sampled |= "memory_used_bytes" in entry.fields
            return
        self.has_submitted |= entry.event == "submitted"
        if entry.event == "submitted" and self.event:
            return
        if self.event == "suspended":
            self.suspended_seconds += entry.time - self.time
        if self.event in ON_A_NODE and entry.event not in ON_A_NODE and self.started_at:
            self.wall_seconds += entry.time - self.started_at
            self.cpu_seconds += entry.fields.get("cpu_seconds_used", 0)
        if entry.event == "running":
            self.runs, self.started_at, self.is_sampled = self.runs + 1, entry.time, False
        self.event, self.time, self.is_unexplained = entry.event, entry.time, entry.is_unexplained


class LogCursor(msgspec.Struct, array_like=True):
    """Where the reading of one log stands."""

    clock: int | None = None
    repeats: dict[str, int] = {}
    """How often each job's events came in the last seconds."""


class AdapterState(SavedState):
    open: dict[str, JobProgress] = msgspec.field(default_factory=dict)
    ended: dict[str, tuple[int, bool]] = msgspec.field(default_factory=dict)
    """When, and whether a log reported it."""
    forgotten_until: int = 0
    """The latest ending that no longer fits into `ended`."""
    waiting: dict[str, LogEvent] = msgspec.field(default_factory=dict)
    """Unexplained ends of runs, from a log that may be about to explain them."""
    logs: dict[str, LogCursor] = msgspec.field(default_factory=dict)
    spans: dict[str, tuple[int, int]] = msgspec.field(default_factory=dict)
    """The first and last times of logs with no year, by their first event: a copy of the file
    has another date."""
    polled_at: int | None = None
    history_mark: tuple[int, ...] | None = None
    """The ClusterId, ProcId and QDate of the last ad read from the history; () if it was empty."""

    def instants_of(self, job: str) -> list[int]:
        emitted, ending = self.open.get(job), self.ended.get(job)
        return [*([emitted.time] if emitted else []), *(ending[:1] if ending else [])]

    def save(self) -> Any:
        if len(self.ended) > MAX_ENDED:
            by_time = sorted(self.ended.items(), key=lambda pair: pair[1])
            self.forgotten_until = max(self.forgotten_until, by_time[-MAX_ENDED - 1][1][0])
            self.ended = dict(by_time[-MAX_ENDED:])
        keep_latest(self.open, MAX_OPEN)
        keep_latest(self.logs, MAX_LOGS)
        keep_latest(self.spans, MAX_LOGS)
        return super().save()
