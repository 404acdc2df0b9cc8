"""The job sets that were declared on a stream. Other sets cost nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict, replace

from stream_svc.columnar.arrays import with_column
from stream_svc.engine.engine import Engine
from stream_svc.engine.outputs import BatchResult
from stream_svc.engine.view import StateView
from stream_svc.metrics import catalog as m
from stream_svc.metrics.catalog import Output
from stream_svc.metrics.samples import Readings
from stream_svc.model.auxiliary import AuxiliaryRecord, Declaration
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.lifecycle import ENDED, State
from stream_svc.stream.trackers.tracker import ReadTime, Tracker

SetKey = tuple[str, str]
"""The cluster and the job set."""

_STATES = [state.name.lower() for state in State if state]
_MOST_SETS = 10_000
_FORGOTTEN_AFTER = 30 * 86400 * MICROS_PER_SECOND
_ENDED_NAMES = pa.array([state.name.lower() for state in ENDED])
_TASKS = "tasks"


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
class JobSetProgress:
    """How far a set has come, and the replicas that it needs to meet its deadline."""

    stored: JobSet
    open_jobs: Counter[str]
    """By state."""
    open_tasks: int
    now: int

    @property
    def remaining(self) -> int:
        return self.open_jobs.total()

    @property
    def job_count(self) -> int:
        return self.remaining + self.stored.jobs.count

    @property
    def task_count(self) -> int:
        return self.open_tasks + self.stored.tasks.count

    @property
    def ended_at(self) -> int | None:
        return self.stored.jobs.last_ended_at if self.job_count and not self.remaining else None

    @property
    def task_micros(self) -> Fraction | None:
        tally = self.stored.tasks if self.task_count else self.stored.jobs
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
            tasks_per_job = max(math.ceil(Fraction(self.task_count, self.job_count)), 1)
            needed = math.ceil(self.remaining * self.task_micros * tasks_per_job / left)
            if (to_go := self.micros_to_go or Fraction()) > left:
                needed = math.ceil(to_go * needed / left)
        needed = max(needed, declared.replicas_min or 0)
        return needed if declared.replicas_max is None else min(needed, declared.replicas_max)


class JobSets(Tracker):
    side_state_name = "job_sets"

    def __init__(self, engine: Engine, saved: bytes | None, ttl_micros: int) -> None:
        self._engine, self._ttl = engine, ttl_micros
        stored = msgspec.json.decode(saved or b"[]", type=list[JobSet])
        self._changed = False
        self._publish({_key(one.declared): one for one in stored})

    @property
    def declared(self) -> dict[SetKey, JobSet]:
        return self._published[0]

    def take(self, records: list[AuxiliaryRecord], wall: int) -> None:
        declarations = [record for record in records if isinstance(record, Declaration)]
        if not declarations:
            return
        sets = dict(self.declared)
        # A name that is declared again after its set has expired begins a new set.
        idle = {k for k in map(_key, declarations) if k in sets and self._is_idle(sets[k], wall)}
        for key in idle - _count_open(idle, self._engine.state).keys():
            if sets[key].jobs.count:
                del sets[key]
        new = {key for key in map(_key, declarations) if key not in sets}
        for declaration in sorted(declarations, key=lambda one: one.time):
            key = _key(declaration)
            sets[key] = _redeclared(sets.pop(key, None), declaration, wall)
        if fresh := new - idle:  # their jobs may have come first
            members = self._engine.state.members_of(name for _, name in fresh)
            ended = members.filter(pc.is_in(members["state"], _ENDED_NAMES))
            for field, selects in (("jobs", pc.is_null), ("tasks", pc.is_valid)):
                rows = ended.filter(selects(ended["task_id"]))
                for key, tally in _tallies(rows, rows["run_micros"], rows["last_time"]):
                    if key in fresh:
                        sets[key] = replace(sets[key], **{field: tally})
        self._changed = True
        self._publish(dict(list(sets.items())[-_MOST_SETS:]))

    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        if not self.declared:
            return {}
        sets = dict(self.declared)
        tasks = with_job_sets(result.rows["tasks"].as_batch(), self._engine.state)
        names = pa.array([name for _, name in sets])
        for field, ended in (("jobs", result.rows["jobs"].as_batch()), ("tasks", tasks)):
            rows = ended.filter(pc.is_in(ended["job_set"], names))
            micros = pc.multiply(rows["run_seconds"], MICROS_PER_SECOND)
            for key, tally in _tallies(rows, micros, rows["ended_at"]):
                if known := sets.pop(key, None):
                    total = {field: getattr(known, field) + tally}
                    sets[key], self._changed = replace(known, heard_at=wall, **total), True
        self._publish(sets)
        return {}

    def save(self, wall: int) -> bytes | None:
        sets = self.declared
        old = {key for key, one in sets.items() if wall - one.heard_at > _FORGOTTEN_AFTER}
        if forgotten := old - _count_open(old, self._engine.state).keys():
            sets, self._changed = {k: one for k, one in sets.items() if k not in forgotten}, True
        self._publish(sets)
        changed, self._changed = self._changed, False
        return msgspec.json.encode(list(sets.values())) if changed else None

    def progress(self, at: ReadTime) -> Iterator[JobSetProgress]:
        """Of the sets that have not expired."""
        sets, state = self._published
        counts = _count_open(sets, state)
        for key, stored in sets.items():
            if key in counts or not self._is_idle(stored, at.wall):
                by_state = counts.get(key, Counter())
                open_tasks = by_state.pop(_TASKS, 0)
                yield JobSetProgress(stored, by_state, open_tasks, at.now)

    def read(self, at: ReadTime, output: Output) -> Readings:
        readings: Readings = defaultdict(dict)
        for progress in self.progress(at):
            declared, ended = progress.stored.declared, progress.stored.jobs
            # A receiver of pushes keeps the last value, so a state with no jobs is given as 0.
            for state in _STATES:
                count = progress.open_jobs[state] + ended.by_state.get(state, 0)
                readings[m.SET_JOBS][*_key(declared), state] = count
            to_go = progress.micros_to_go
            end = progress.ended_at or (None if to_go is None else at.now + to_go)
            for metric, value in (
                (m.SET_PROGRESS, ended.count / progress.job_count if progress.job_count else None),
                (m.SET_DEADLINE, as_seconds(declared.deadline_at)),
                (m.SET_PROJECTED_END, as_seconds(end)),
                (m.SET_TASK_SECONDS, as_seconds(progress.task_micros)),
                (m.SET_NEEDED, progress.replicas_needed),
                (m.SET_MIN, declared.replicas_min),
                (m.SET_MAX, declared.replicas_max),
                (m.SET_RUNNING, declared.replicas_running),
            ):
                if value is not None:
                    readings[metric][_key(declared)] = value
        return readings

    def _publish(self, sets: dict[SetKey, JobSet]) -> None:
        """As one value, so that a reader never finds a job both open and ended, or neither."""
        self._published = (sets, self._engine.state if sets else StateView())

    def _is_idle(self, job_set: JobSet, wall: int) -> bool:
        return wall - job_set.heard_at > self._ttl


def with_job_sets(rows: pa.RecordBatch, state: StateView) -> pa.RecordBatch:
    """The rows, in which a task with no `job_set` has its job's."""
    if not rows["job_set"].null_count or rows["task_id"].null_count == len(rows):
        return rows
    inherited = pc.if_else(rows["task_id"].is_valid(), state.of_jobs(rows, "job_set"), None)
    return with_column(rows, "job_set", pc.coalesce(rows["job_set"], inherited))


def as_seconds(micros: Fraction | int | None) -> float | None:
    return None if micros is None else float(micros / MICROS_PER_SECOND)


def _key(declaration: Declaration) -> SetKey:
    return declaration.cluster, declaration.job_set


def _redeclared(known: JobSet | None, declaration: Declaration, wall: int) -> JobSet:
    if known is None:
        return JobSet(declaration, declaration.time, wall)
    older, newer = sorted((known.declared, declaration), key=lambda one: one.time)
    merged = replace(older, **{k: value for k, value in asdict(newer).items() if value is not None})
    first = min(known.first_declared_at, declaration.time)
    return replace(known, declared=merged, first_declared_at=first, heard_at=wall)


def _count_open(keys: Collection[SetKey], state: StateView) -> dict[SetKey, Counter[str]]:
    """Jobs by state, and tasks under `_TASKS`."""
    counts: dict[SetKey, Counter[str]] = {}
    if keys:
        members = state.members_of(name for _, name in keys)
        rows = members.filter(pc.invert(pc.is_in(members["state"], _ENDED_NAMES)))
        states = pc.if_else(rows["task_id"].is_valid(), _TASKS, rows["state"])
        for group in _grouped(rows, {"state": states}, [([], "count_all")]):
            by_state = counts.setdefault((group["cluster"], group["job_set"]), Counter())
            by_state[group["state"]] = group["count_all"]
    return counts


def _tallies(
    ended: pa.RecordBatch, run_micros: pa.Array, ended_at: pa.Array
) -> Iterator[tuple[SetKey, Tally]]:
    if not len(ended):
        return
    columns = {
        "state": ended["state"],
        "micros": pc.round(run_micros),
        "at": ended_at.cast(pa.int64()),
    }
    totals: dict[SetKey, Tally] = defaultdict(Tally)
    aggregates = [([], "count_all"), ("micros", "count"), ("micros", "sum"), ("at", "max")]
    for group in _grouped(ended, columns, aggregates):
        timed = group["micros_count"] if group["state"] == "succeeded" else 0
        totals[group["cluster"], group["job_set"]] += Tally(
            {group["state"]: group["count_all"]},
            timed,
            int(group["micros_sum"]) if timed else 0,
            group["at_max"],
        )
    yield from totals.items()


def _grouped(
    rows: pa.RecordBatch, columns: dict[str, pa.Array], aggregates: list[Any]
) -> list[dict[str, Any]]:
    table = pa.table({"cluster": rows["cluster"], "job_set": rows["job_set"]} | columns)
    grouping = table.group_by(["cluster", "job_set", "state"], use_threads=False)
    groups: list[dict[str, Any]] = grouping.aggregate(aggregates).to_pylist()
    return groups
