"""Builds one job's events from its records, given what has been emitted for it before.

A requeue gives a job a new record with a new submit time, often the very second of the last run's
end. As a second `submitted`, that would end the job as lost.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from stream_svc.adapters.kit.base import ENDINGS, ON_A_NODE
from stream_svc.adapters.slurm.job_states import OFTEN_RERUN
from stream_svc.adapters.slurm.records import Origin
from stream_svc.adapters.slurm.reruns import SAME_MOMENT, is_rerun, may_have_run_for, same_owner
from stream_svc.adapters.slurm.state import JobProgress
from stream_svc.model.event import MICROS_PER_SECOND

POLLED_SLACK = 2
"""A running job's time suspended is worked out from two clocks, so is this uncertain."""
_MOST_EARLIER = 32
_BETWEEN_RUNS = ("requeued", "preempted")
_SEEN_PENDING = (Origin.SQUEUE, "submitted")


class Run(NamedTuple):
    """The part of a record that its events' times depend on."""

    row: int
    owner: str | None
    event: str
    reason: str | None
    origin: int
    submit: int | None
    eligible: int | None
    start: int | None
    end: int | None
    elapsed: float | None
    suspended: float | None
    time_limit_seconds: float | None
    elements: int
    source: int

    @property
    def began(self) -> int:
        return self.submit or self.start or self.end or 0


class PlannedEvent(NamedTuple):
    """An event's name and time, and the row of the record that has its other fields."""

    row: int
    event: str
    time: int
    """In microseconds."""
    is_inferred: bool = False
    is_last: bool = False
    """Whether it is the last event of its record."""


class QueuedJob(NamedTuple):
    """A job that the latest poll found not ended."""

    submit: int
    restarts: int


@dataclass
class PolledQueue:
    """The jobs that the latest poll found, and the time of the poll before it."""

    previous_poll: int = 0
    jobs: Mapping[str, QueuedJob] = field(default_factory=dict)


class EventBuilder:
    """Builds the events of one job id. `known` is its saved progress, if it has any."""

    def __init__(
        self, known: JobProgress | None, is_live: bool, queued: QueuedJob | None, polled_at: int
    ) -> None:
        self._known, self._is_live = known, is_live
        self._queued, self._polled_at = queued, polled_at
        self.events: list[PlannedEvent] = []
        self._elements = known.elements if known else 1
        self._sent_starts: dict[int, int] = {}
        """By submit time. Slurm may since have corrected it."""
        if known and known.event in ON_A_NODE and known.started:
            self._sent_starts[known.submit] = known.started
        self._previous: Run | None = None

    def build(self, runs: list[Run]) -> JobProgress:
        """Add to `events`, and return the progress to save. `runs` are in order, each once."""
        known = job = self._known
        if known and not self._is_live and runs[0].began <= known.submit:
            job = None
            if runs[0].began > known.first_submit:
                job = JobProgress(
                    known.owner, known.first_submit, known.first_submit, "requeued", 0
                )
        for run, following in zip_longest(runs, runs[1:]):
            count = len(self.events)
            job, self._previous = self._add_run(job, run, following), run
            if len(self.events) > count:
                self.events[-1] = self.events[-1]._replace(is_last=True)
        assert job is not None
        return known if known and (known.submit, known.time) > (job.submit, job.time) else job

    def _add_run(self, job: JobProgress | None, run: Run, following: Run | None) -> JobProgress:
        if job and self._is_live and run.began < job.submit:
            self._add_overtaken(job, run)
            return job
        if job and self._is_live and run.began == job.submit and _is_over(job, run):
            return job
        if job is None or not _continues(job, run):
            job = self._begin(job, run)
        elif run.began > job.submit:
            if run.submit and (job.event in ON_A_NODE or self._may_skip_a_run(run)):
                ended = max(run.submit, job.time)
                self._add(job, run, "requeued", ended, is_inferred=True)
                job.restarts += 1
            job.earlier = (*job.earlier, job.submit)[-_MOST_EARLIER:]
            job.submit, job.suspended = run.began, 0
            if job.event in _BETWEEN_RUNS:
                job.event = "submitted"

        limit = run.time_limit_seconds or 0
        is_extended = self._is_live and job.event in ON_A_NODE and limit > job.time_limit
        self._add_hold(job, run)
        if run.start and not (job.event in _BETWEEN_RUNS and run.start < job.time):
            self._add_start(job, run, run.start)
            self._add_suspension(job, run, run.start)
        if run.end:
            event = run.event
            if event in ENDINGS and self._is_rerun(job, run, following):
                event = "preempted" if run.reason == "preempted" else "requeued"
            self._add(job, run, event, run.end)
            job.restarts += event in _BETWEEN_RUNS
        elif is_extended or (run.elements < self._elements and not run.start):  # no other change
            time = max(job.time, self._polled_at) * MICROS_PER_SECOND
            self.events.append(PlannedEvent(run.row, "usage", time))
        job.elements, job.time_limit = run.elements, limit
        if self._queued and self._queued.submit == job.submit and not run.end:
            job.restarts = self._queued.restarts
        return job

    def _may_skip_a_run(self, run: Run) -> bool:
        """Whether a file that is imported later may have a run that ended at this requeue."""
        if self._is_live or not (previous := self._previous):
            return False
        if not previous.end:
            return True
        # One export leaves none out, except that without --duplicates it still lists resizes.
        may_lack_some = previous.source != run.source or previous.reason == "resized"
        return may_lack_some and run.began - previous.end > SAME_MOMENT

    def _add_start(self, job: JobProgress, run: Run, start: int) -> None:
        """A start that was sent cannot be taken back, so the time until the true one is a pause."""
        sent = self._sent_starts.pop(run.began, start)
        if job.event not in ON_A_NODE or (run.began < job.submit and start > job.time):
            self._add(job, run, "running", sent)
            job.started = sent
        if job.event == "running" and job.time == sent < start:
            self._add(job, run, "suspended", sent, is_inferred=True)
            self._add(job, run, "resumed", start, is_inferred=True)

    def _begin(self, earlier: JobProgress | None, run: Run) -> JobProgress:
        job = JobProgress(run.owner, run.began, run.began, "submitted", run.began)
        job.earlier = (*earlier.earlier, earlier.submit)[-_MOST_EARLIER:] if earlier else ()
        if run.submit:
            # At the very time of an ending, it would be taken for a late event of that job.
            is_tied = earlier is not None and earlier.has_ended and earlier.time == run.submit
            time = run.submit * MICROS_PER_SECOND + (is_tied and run.start != run.submit)
            self.events.append(PlannedEvent(run.row, "submitted", time))
        return job

    def _add_overtaken(self, job: JobProgress, run: Run) -> None:
        """A record that came after a later run's. Its events may be late, but are kept."""
        may_be_forgotten = len(job.earlier) == _MOST_EARLIER and run.began < job.earlier[0]
        is_new = run.origin == Origin.JOBCOMP and run.began not in job.earlier
        if run.end and is_new and not may_be_forgotten:
            job.earlier = (*job.earlier, run.began)[-_MOST_EARLIER:]
            if run.event not in ENDINGS or run.began >= job.first_submit:  # it is of the same job
                past = JobProgress(run.owner, run.began, run.began, "submitted", run.began)
                self._add_run(past, run._replace(event="requeued"), None)
            else:
                self._add_run(None, run, None)

    def _add_hold(self, job: JobProgress, run: Run) -> None:
        if run.event == "held" and job.event not in ("held", *ON_A_NODE):
            self._add(job, run, "held", max(job.time, job.submit, self._polled_at))
        elif job.event == "held" and (run.start or (run.origin, run.event) == _SEEN_PENDING):
            latest = run.start or self._polled_at
            is_release = run.eligible and run.start and job.time <= run.eligible <= run.start
            time = run.eligible if run.eligible and is_release else min(self._polled_at, latest)
            self._add(job, run, "released", max(time, job.time))

    def _add_suspension(self, job: JobProgress, run: Run, start: int) -> None:
        """Slurm gives only totals, so these events are placed to make the totals right."""
        unaccounted = round(run.suspended or 0) - job.suspended
        if run.event == "suspended":
            if job.event != "suspended":
                ran_until = start + round(run.elapsed or 0) + job.suspended
                self._add(job, run, "suspended", max(ran_until, job.time))
        elif job.event == "suspended":
            if run.suspended is not None:
                time = job.time + unaccounted
            elif run.event in ("succeeded", "failed"):
                time = self._polled_at
            else:
                return
            time = max(job.time, min(time, run.end or time))
            job.suspended += time - job.time
            self._add(job, run, "resumed", time, is_inferred=True)
        elif run.end and unaccounted > 0:
            self._add(job, run, "suspended", max(run.end - unaccounted, job.time), is_inferred=True)
        elif run.origin == Origin.SQUEUE and unaccounted > POLLED_SLACK:  # between two polls
            now = max(start + round((run.elapsed or 0) + (run.suspended or 0)), job.time)
            self._add(job, run, "suspended", max(now - unaccounted, job.time), is_inferred=True)
            self._add(job, run, "resumed", now, is_inferred=True)
            job.suspended += unaccounted

    def _is_rerun(self, job: JobProgress, run: Run, following: Run | None) -> bool:
        """Whether the job went on after a record that reads like its end."""
        known, queued = self._known, self._queued
        if known and not self._is_live:  # abide by what an earlier import decided
            if known.first_submit <= run.began < known.submit:
                return True
            if following and (known.submit == run.began) and known.has_ended:
                return False
            if following and following.began == known.first_submit:
                return False
        if following:
            if (following.start or 2**62) < (run.end or 0) - 1:  # they overlap, so are two jobs
                return False
            gap = following.began - (run.end or 0)
            return same_owner(run.owner, following.owner) and is_rerun(run.reason, gap)
        if queued and run.reason in OFTEN_RERUN:
            return queued.submit > run.began or queued.restarts > job.restarts
        return False

    def _add(
        self, job: JobProgress, run: Run, event: str, time: int, is_inferred: bool = False
    ) -> None:
        self.events.append(PlannedEvent(run.row, event, time * MICROS_PER_SECOND, is_inferred))
        job.event, job.time = event, time


def _is_over(job: JobProgress, run: Run) -> bool:
    """Whether the end of this run, the job's latest, has been emitted."""
    if job.event in _BETWEEN_RUNS:
        is_resized = run.origin == Origin.JOBCOMP and run.start == job.time != (run.end or job.time)
        ended_after_all = run.origin == Origin.SQUEUE and run.event in ENDINGS
        return not is_resized and not ended_after_all
    return job.has_ended


def _continues(job: JobProgress, run: Run) -> bool:
    """Whether the run is of this job. Otherwise the id has been used again."""
    if job.has_ended or run.began < job.first_submit or not same_owner(job.owner, run.owner):
        return False
    since = run.began - job.time
    return job.event not in ON_A_NODE or may_have_run_for(since, run.time_limit_seconds)
