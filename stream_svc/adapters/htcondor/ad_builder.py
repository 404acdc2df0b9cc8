"""Builds the events that lead from what has been emitted for a job to the state of its ad.

An ad dates only its first, its previous and its last start. The other times of earlier runs are
made up so that their count and their total are right, and have the reason `inferred`.
"""

from copy import copy
from itertools import pairwise

from stream_svc.adapters.htcondor.job_ads import JobAd, Runs, Status
from stream_svc.adapters.htcondor.log_records import LogEvent
from stream_svc.adapters.htcondor.state import JobProgress
from stream_svc.adapters.kit.base import ON_A_NODE
from stream_svc.codecs.lenient import Event

MAX_INFERRED_RUNS = 1000
INFERRED = {"reason": "inferred"}


class EventBuilder:
    def __init__(self, ad: JobAd, emitted: JobProgress, polled_at: int | None) -> None:
        """`polled_at` is the previous poll's time, for a change that the ad does not date."""
        self._ad, self._emitted, self._polled_at = ad, copy(emitted), polled_at
        self._entries: list[LogEvent] = []
        self._repeats: dict[tuple[str, int], int] = {}

    def build(self) -> list[LogEvent]:
        ad, emitted = self._ad, self._emitted
        if not emitted.has_submitted and ad.has_queue_date:
            self._add("submitted", ad.submitted_at, {})
        if ad.runs:
            if self._is_new(ad.runs):
                self._release(before=ad.runs.start if emitted.runs else ad.runs.first_start)
                self._earlier_runs(ad.runs)
                if not ad.runs.is_staging:
                    self._add("running", ad.runs.start, ad.runs.place)
            if emitted.event in ON_A_NODE:
                self._last_run(ad.runs)
        elif emitted.event in ON_A_NODE and ad.status is Status.IDLE:  # its input never arrived
            self._add("requeued", ad.entered_at, {})
        self._status({})
        return self._entries

    def _is_new(self, runs: Runs) -> bool:
        if runs.start == self._emitted.started_at and not self._emitted.by_log:
            return runs.previous_start == runs.start and runs.count > self._emitted.runs
        if not self._emitted.runs and self._emitted.event != "submitted":  # first seen in mid-life
            return runs.start >= self._emitted.time
        return runs.start > self._emitted.started_at

    def _release(self, before: int) -> None:
        if self._emitted.event == "held":
            self._add("released", min(self._polled_at or before, before), INFERRED)

    def _earlier_runs(self, runs: Runs) -> None:
        """The latest of them stands alone; the others follow each other from the first start."""
        emitted = self._emitted
        is_open = emitted.event in ON_A_NODE
        missed = min(max(runs.count - 1 - emitted.runs, 0), MAX_INFERRED_RUNS)
        if emitted.event != "submitted" and (runs.previous_start or runs.start) < emitted.time:
            missed = 0
        if not (count := missed + is_open):
            return
        first = emitted.started_at if is_open else max(emitted.time, runs.first_start)
        latest = first if count == 1 else first + (runs.start - first) * (count - 1) // count
        if missed and first <= (runs.previous_start or 0) <= runs.start:
            latest = runs.previous_start or latest
        seconds = max(runs.earlier_seconds - emitted.wall_seconds, 0)
        length = seconds // count
        if count > 1 and latest <= (runs.vacated_at or 0) <= runs.start:
            length = (runs.vacated_at or 0) - latest
        room = latest - first if count > 1 else 0
        length = min(max(length, seconds - room), seconds, runs.start - latest)
        others = min(seconds - length, room)
        edges = [first + others * n // max(count - 1, 1) for n in range(count)]
        spans = [*pairwise(edges), (latest, latest + length)]
        suspension = self._new_suspension(runs) - ((runs.end or runs.start) - runs.start)
        for number, (start, end) in enumerate(spans, start=1):
            if emitted.event not in ON_A_NODE:
                self._add("running", start, INFERRED)
            if runs.end is not None:
                suspension -= self._suspend(suspension, end)
            cpu = (runs.earlier_cpu_seconds or 0) - emitted.cpu_seconds if number == count else 0
            self._add("requeued", end, INFERRED | ({"cpu_seconds_used": cpu} if cpu > 0 else {}))

    def _last_run(self, runs: Runs) -> None:
        ad, emitted = self._ad, self._emitted
        is_suspended = ad.status is Status.SUSPENDED
        since = runs.suspended_at or ad.entered_at
        if emitted.event == "suspended":
            resumed_at = emitted.time + self._new_suspension(runs)
            goes_on = since > emitted.time if is_suspended else resumed_at < (runs.end or 2**63)
            if goes_on:
                self._add("resumed", min(resumed_at, since if is_suspended else 2**63), {})
        if runs.end is None:
            if is_suspended and emitted.event != "suspended":
                self._add("suspended", since, {})
            return
        self._suspend(self._new_suspension(runs), runs.end)
        if ad.hold is not None and (ad.status is not Status.HELD or runs.end == ad.entered_at):
            self._add("held", runs.end, runs.usage | ad.hold)
        elif runs.end >= ad.entered_at and ad.ending:
            self._status(runs.usage)
        elif (runs.vacated_at or 0) >= runs.start:
            self._add("preempted", runs.end, runs.usage | {"reason": "preempted"})
        else:
            self._add("requeued", runs.end, runs.usage)

    def _new_suspension(self, runs: Runs) -> int:
        return max(runs.suspended_seconds - self._emitted.suspended_seconds, 0)

    def _suspend(self, seconds: int, end: int) -> int:
        """An ad has only the total, so it goes at the end of the run. Returns how much fits."""
        seconds = min(seconds, end - self._emitted.time)
        if seconds <= 0 or self._emitted.event == "suspended":
            return 0
        self._add("suspended", end - seconds, INFERRED)
        return seconds

    def _status(self, usage: Event) -> None:
        ad, emitted = self._ad, self._emitted
        if ad.hold is not None and emitted.event != "held":
            if ad.was_submitted_on_hold:
                self._add("held", ad.submitted_at, ad.hold)
            elif ad.status is Status.HELD:
                self._add("held", ad.entered_at, ad.hold)
        elif ad.status is Status.IDLE and emitted.event == "held":
            self._add("released", ad.entered_at, {})
        if ad.ending and emitted.event != ad.ending["event"]:
            fields = usage | ad.ending
            self._add(fields.pop("event"), ad.entered_at, fields)

    def _add(self, event: str, time: int, fields: Event) -> None:
        if event != "submitted":
            time = max(time, self._emitted.time)
        repeat = self._repeats.get((event, time), 0)
        entry = LogEvent(event, time, fields, self._ad.source, self._ad.line, repeat)
        self._repeats[event, time] = repeat + 1
        self._emitted.advance(entry)
        self._entries.append(entry)
