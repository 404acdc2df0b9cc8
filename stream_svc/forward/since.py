"""--since: leaves out the jobs that ended earlier, with all their events."""

from collections.abc import Iterable
from typing import Any

import msgspec
import pyarrow as pa

from stream_svc.adapters.kit.state import keep_latest
from stream_svc.codecs.lenient import Event
from stream_svc.columnar.arrays import UNKNOWN
from stream_svc.engine.histories import Histories
from stream_svc.forward.messages import ends_job, job_of
from stream_svc.logs import ThrottledWarning

MAX_DEFERRED_EVENTS, MAX_SKIPPED_JOBS = 200_000, 20_000


def without_jobs_ended_before(since: int, events: pa.RecordBatch) -> pa.RecordBatch:
    """Each job must have all of its events in the batch."""
    jobs = Histories(events)
    return events.filter(~jobs.events_of((jobs.ended_at != UNKNOWN) & (jobs.ended_at < since)))


class _State(msgspec.Struct):
    deferred: dict[str, list[dict[str, Any]]] = msgspec.field(default={}, name="held")
    """By job, the early events of those that have not been seen to end."""
    skipped: dict[str, int] = {}
    """When each of the latest skipped jobs ended."""


class SinceFilter:
    """For a live feed. A job's early events wait until it is clear that it did not end early."""

    def __init__(self, since: int | None, saved: Any = None) -> None:
        self.since = since
        self._state = msgspec.convert(saved or {}, _State)
        self._warn = ThrottledWarning("--since holds too many events, and sends the oldest")
        self.skipped = 0

    def kept(self, events: Iterable[Event], *, is_current: bool) -> list[Event]:
        """`is_current`: the sources are read to their ends, which lie after the time."""
        deferred = self._state.deferred
        if self.since is None:
            return [*self._release(0), *events]
        kept: list[Event] = []
        for event in events:
            job = job_of(event)
            if self._follows_an_early_end(job, event):
                self.skipped += 1
            elif event["time"] >= self.since:
                kept += [*deferred.pop(job, ()), event]
            elif ends_job(event):
                self.skipped += len(deferred.pop(job, ())) + 1
                self._state.skipped[job] = event["time"]
            else:
                given = {name: value for name, value in event.items() if value is not None}
                deferred.setdefault(job, []).append(given)
        # Once the backlog is read, only the last few can have stragglers.
        keep_latest(self._state.skipped, MAX_SKIPPED_JOBS // (20 if is_current else 1))
        released = self._release(0 if is_current else MAX_DEFERRED_EVENTS)
        if released and not is_current:
            self._warn(len(released))
        return kept + released

    def save(self) -> Any:
        return None if self.since is None else msgspec.to_builtins(self._state)

    def _follows_an_early_end(self, job: str, event: Event) -> bool:
        ended_at = self._state.skipped.get(job)
        if ended_at is None or ended_at >= (self.since or 0):
            return False
        if event["event"] == "submitted" and not event.get("task_id") and event["time"] > ended_at:
            del self._state.skipped[job]
            return False
        return True

    def _release(self, leaving: int) -> list[Event]:
        deferred = self._state.deferred
        excess = sum(map(len, deferred.values())) - leaving
        released: list[Event] = []
        for job in list(deferred):
            if len(released) >= excess:
                break
            released += sorted(deferred.pop(job), key=lambda event: event["time"])
        return released
