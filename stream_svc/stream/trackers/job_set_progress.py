"""A job set's progress, and the replicas that it needs to meet its deadline."""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import msgspec

from stream_svc.model.auxiliary import Declaration
from stream_svc.model.event import MICROS_PER_SECOND


class Tally(msgspec.Struct, frozen=True):
    """Of ended jobs, or of ended tasks."""

    by_state: dict[str, int] = {}
    timed: int = 0
    """Those that succeeded with a known run time."""
    timed_micros: int = 0
    last_ended_at: int = 0

    @property
    def count(self) -> int:
        return sum(self.by_state.values())

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            dict(Counter(self.by_state) + Counter(other.by_state)),
            self.timed + other.timed,
            self.timed_micros + other.timed_micros,
            max(self.last_ended_at, other.last_ended_at),
        )


class JobSet(msgspec.Struct, frozen=True):
    """What is stored of a declared set. Its open jobs are in the engine's state."""

    declared: Declaration
    first_declared_at: int
    heard_at: int
    """By the wall clock."""
    jobs: Tally = Tally()
    tasks: Tally = Tally()


@dataclass(frozen=True)
class Progress:
    stored: JobSet
    open_jobs: Counter[str]
    """By state."""
    open_tasks: int
    now: int

    @property
    def remaining(self) -> int:
        return self.open_jobs.total()

    @property
    def jobs_seen(self) -> int:
        return self.remaining + self.stored.jobs.count

    @property
    def tasks_seen(self) -> int:
        return self.open_tasks + self.stored.tasks.count

    @property
    def ended_at(self) -> int | None:
        return self.stored.jobs.last_ended_at if self.jobs_seen and not self.remaining else None

    @property
    def task_micros(self) -> Fraction | None:
        tally = self.stored.tasks if self.tasks_seen else self.stored.jobs
        if tally.timed:
            return Fraction(tally.timed_micros, tally.timed)
        estimate = self.stored.declared.task_seconds_estimate
        return None if estimate is None else Fraction(round(estimate * MICROS_PER_SECOND))

    @property
    def micros_to_go(self) -> Fraction | None:
        """At the pace since the first declaration."""
        if not (ended := self.stored.jobs.count):
            return None
        return Fraction(max(self.now - self.stored.first_declared_at, 0) * self.remaining, ended)

    @property
    def replicas_needed(self) -> int | None:
        """None without a deadline or a task time. Fractions keep `ceil` off a rounding error."""
        declared = self.stored.declared
        if not self.remaining:
            return 0
        if declared.deadline_at is None:
            return None
        if (left := declared.deadline_at - self.now) <= 0:
            needed = self.remaining
        elif self.task_micros is None:
            return None
        else:
            tasks_per_job = max(math.ceil(Fraction(self.tasks_seen, self.jobs_seen)), 1)
            needed = math.ceil(self.remaining * self.task_micros * tasks_per_job / left)
            if (to_go := self.micros_to_go or Fraction()) > left:
                needed = math.ceil(to_go * needed / left)
        needed = max(needed, declared.replicas_min or 0)
        return needed if declared.replicas_max is None else min(needed, declared.replicas_max)
