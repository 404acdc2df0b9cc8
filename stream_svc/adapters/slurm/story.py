"""Makes one job's events of its records, given what has been told of it before.

A requeue gives a job a new record with a new submit time, often the very second of the last run's
end. As a second `submitted`, that would end the job as lost.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from stream_svc.adapters.slurm.memory import Job
from stream_svc.adapters.slurm.records import Origin
from stream_svc.adapters.slurm.states import ENDINGS, OFTEN_RERUN, ON_A_NODE
from stream_svc.model.event import MICROS_PER_SECOND

RERUN_WITHIN = 300
"""An ended job can be requeued until Slurm forgets it, by default after this long."""
POLLED_SLACK = 2
"""A running job's time suspended is worked out from two clocks, so is this uncertain."""
_DAY = 86400
_MOST_EARLIER = 32
_BETWEEN_RUNS = ("requeued", "preempted")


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

    @property
    def began(self) -> int:
        return self.submit or self.start or self.end or 0


class Moment(NamedTuple):
    row: int
    event: str
    time: int
    """In microseconds."""
    is_inferred: bool
    is_last: bool
    """Of those that its record gives."""


class Listed(NamedTuple):
    """A job that the latest poll found not ended."""

    submit: int
    restarts: int


@dataclass
class Queue:
    """What polling knows."""

    previous_poll: int = 0
    jobs: Mapping[str, Listed] = field(default_factory=dict)


class Story:
    def __init__(
        self, known: Job | None, is_live: bool, listed: Listed | None, polled: int
    ) -> None:
        self._known, self._is_live, self._listed, self._polled = known, is_live, listed, polled
        self.moments: list[Moment] = []

    def tell(self, runs: list[Run]) -> Job:
        """`runs` are in order, each once. Returns what to remember."""
        known = job = self._known
        if known and not self._is_live and runs[0].began <= known.submit:
            job = None
            if runs[0].began > known.first_submit:
                job = Job(known.owner, known.first_submit, known.first_submit, "requeued", 0)
        for run, following in zip_longest(runs, runs[1:]):
            told = len(self.moments)
            job = self._tell_run(job, run, following)
            if len(self.moments) > told:
                self.moments[-1] = self.moments[-1]._replace(is_last=True)
        assert job is not None
        return known if known and (known.submit, known.time) > (job.submit, job.time) else job

    def _tell_run(self, job: Job | None, run: Run, following: Run | None) -> Job:
        if job and self._is_live and run.began < job.submit:
            self._tell_overtaken(job, run)
            return job
        if job and self._is_live and run.began == job.submit and _is_over(job, run):
            return job
        if job is None or not _continues(job, run):
            job = self._begin(job, run)
        elif run.began > job.submit:
            if job.event in ON_A_NODE and run.submit:  # that run's own record never came
                self._add(job, run, "requeued", max(run.submit, job.time), is_inferred=True)
                job.restarts += 1
            job.earlier = (*job.earlier, job.submit)[-_MOST_EARLIER:]
            job.submit, job.suspended = run.began, 0
            if job.event in _BETWEEN_RUNS:
                job.event = "submitted"

        self._tell_waiting(job, run)
        if run.start and not (job.event in _BETWEEN_RUNS and run.start < job.time):
            if job.event not in ON_A_NODE:
                self._add(job, run, "running", run.start)
            self._tell_suspension(job, run, run.start)
        if run.end:
            event = run.event
            if event in ENDINGS and self._is_rerun(job, run, following):
                event = "preempted" if run.reason == "preempted" else "requeued"
            self._add(job, run, event, run.end)
            job.restarts += event in _BETWEEN_RUNS
        if self._listed and self._listed.submit == job.submit and not run.end:
            job.restarts = self._listed.restarts
        return job

    def _begin(self, earlier: Job | None, run: Run) -> Job:
        job = Job(run.owner, run.began, run.began, "submitted", run.began)
        job.earlier = (*earlier.earlier, earlier.submit)[-_MOST_EARLIER:] if earlier else ()
        if run.submit:
            # At the very time of an ending, it would be taken for a late event of that job.
            is_tied = earlier is not None and earlier.has_ended and earlier.time == run.submit
            time = run.submit * MICROS_PER_SECOND + (is_tied and run.start != run.submit)
            self.moments.append(Moment(run.row, "submitted", time, False, False))
        return job

    def _tell_overtaken(self, job: Job, run: Run) -> None:
        """A record that came after a later run's. Its events may be late, but are kept."""
        may_be_forgotten = len(job.earlier) == _MOST_EARLIER and run.began < job.earlier[0]
        is_new = run.origin == Origin.JOBCOMP and run.began not in job.earlier
        if run.end and is_new and not may_be_forgotten:
            job.earlier = (*job.earlier, run.began)[-_MOST_EARLIER:]
            is_same_job = run.event not in ENDINGS or run.began >= job.first_submit
            past = Job(run.owner, run.began, run.began, "submitted", run.began)
            self._tell_run(
                past if is_same_job else None,
                run._replace(event="requeued") if is_same_job else run,
                None,
            )

    def _tell_waiting(self, job: Job, run: Run) -> None:
        if run.event == "held" and job.event not in ("held", *ON_A_NODE):
            self._add(job, run, "held", max(job.time, job.submit, self._polled))
        elif job.event == "held" and (run.start or (run.origin, run.event) == _SEEN_PENDING):
            latest = run.start or self._polled
            is_release = run.eligible and run.start and job.time <= run.eligible <= run.start
            time = run.eligible if run.eligible and is_release else min(self._polled, latest)
            self._add(job, run, "released", max(time, job.time))

    def _tell_suspension(self, job: Job, run: Run, start: int) -> None:
        """Slurm gives only totals, so these events are placed to make the totals right."""
        untold = round(run.suspended or 0) - job.suspended
        if run.event == "suspended":
            if job.event != "suspended":
                ran_until = start + round(run.elapsed or 0) + job.suspended
                self._add(job, run, "suspended", max(ran_until, job.time))
        elif job.event == "suspended":
            if run.suspended is not None:
                time = job.time + untold
            elif run.event in ("succeeded", "failed"):
                time = self._polled
            else:
                return
            time = max(job.time, min(time, run.end or time))
            job.suspended += time - job.time
            self._add(job, run, "resumed", time, is_inferred=True)
        elif run.end and untold > 0:
            self._add(job, run, "suspended", max(run.end - untold, job.time), is_inferred=True)
        elif run.origin == Origin.SQUEUE and untold > POLLED_SLACK:  # between two polls
            now = max(start + round((run.elapsed or 0) + (run.suspended or 0)), job.time)
            self._add(job, run, "suspended", max(now - untold, job.time), is_inferred=True)
            self._add(job, run, "resumed", now, is_inferred=True)
            job.suspended += untold

    def _is_rerun(self, job: Job, run: Run, following: Run | None) -> bool:
        """Whether the job went on after a record that reads like its end."""
        known, listed = self._known, self._listed
        if known and not self._is_live:  # abide by what an earlier import decided
            if known.first_submit <= run.began < known.submit:
                return True
            if following and (known.submit == run.began) and known.has_ended:
                return False
            if following and following.began == known.first_submit:
                return False
        if following:
            within = _DAY if run.reason in OFTEN_RERUN else RERUN_WITHIN
            gap = following.began - (run.end or 0)
            return _same_owner(run.owner, following.owner) and -1 <= gap <= within
        if listed and run.reason in OFTEN_RERUN:
            return listed.submit > run.began or listed.restarts > job.restarts
        return False

    def _add(self, job: Job, run: Run, event: str, time: int, is_inferred: bool = False) -> None:
        self.moments.append(Moment(run.row, event, time * MICROS_PER_SECOND, is_inferred, False))
        job.event, job.time = event, time


_SEEN_PENDING = (Origin.SQUEUE, "submitted")


def _is_over(job: Job, run: Run) -> bool:
    """Whether the end of this run, the job's latest, has been told."""
    if job.event in _BETWEEN_RUNS:
        is_resized = run.origin == Origin.JOBCOMP and run.start == job.time != (run.end or job.time)
        ended_after_all = run.origin == Origin.SQUEUE and run.event in ENDINGS
        return not is_resized and not ended_after_all
    return job.has_ended


def _continues(job: Job, run: Run) -> bool:
    """Otherwise the id has been used again."""
    if job.has_ended or run.began < job.first_submit or not _same_owner(job.owner, run.owner):
        return False
    return job.event not in ON_A_NODE or run.began - job.time <= 30 * _DAY


def _same_owner(one: str | None, other: str | None) -> bool:
    return one == other or not one or not other
