"""Sets a job apart from the one that had its id before, where the engine would not.

The engine begins a new job only at a `submitted` that is later than the last job's ending.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.slurm.reruns import same_owner
from stream_svc.columnar.arrays import (
    UNKNOWN,
    Keys,
    Mask,
    as_ints,
    as_mask,
    concat,
    is_set,
    with_column,
)
from stream_svc.columnar.segments import among, changes, distinct, places_in
from stream_svc.corrections.retellings.slurm import FORMATS
from stream_svc.engine.identity import entity_keys, identify
from stream_svc.engine.reorder_buffer import application_order
from stream_svc.engine.rules import IS_ENDING, IS_START, event_types_of
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.lifecycle import ENDINGS, ON_A_NODE, STARTS, STATE_AFTER, EventType
from stream_svc.model.tables import EVENT

_FORGOTTEN_AFTER = 3600 * MICROS_PER_SECOND
"""As by a replica with the default --dedup-window. Sooner, a start may be of the job that ended."""


class _Move(NamedTuple):
    row: int
    time: int
    kind: EventType
    owner: str | None
    is_slurms: bool
    """Slurm's rule has already joined the runs of one job."""


class _Beginning(NamedTuple):
    """Of a job that has the id of an earlier one."""

    time: int
    after: int
    """When the earlier one ended."""
    tied: tuple[int, ...] = ()
    """Its rows of that very time."""
    unannounced: tuple[int, ...] = ()
    """Its first row, unless that is a submission."""


def may_be_reused(events: pa.RecordBatch, jobs: Keys) -> Keys:
    """The ids that go on after their first ending, or are submitted then. Any order will do."""
    kinds, time = event_types_of(events["event"]) * ~is_set(events["task_id"]), events["time"]
    ends = np.flatnonzero(IS_ENDING[kinds])
    ends = ends[np.lexsort((as_ints(time)[ends], jobs[ends]))]
    if not len(ends := ends[changes(jobs[ends])]):
        return jobs[:0]
    rows = np.flatnonzero(IS_START[kinds] | (kinds == EventType.SUBMITTED))
    places = places_in(jobs[rows], jobs[ends])
    goes_on = as_ints(time)[rows] >= as_ints(time)[ends[places]] + IS_START[kinds[rows]]
    found = distinct(jobs[rows[goes_on & (places != UNKNOWN)]])
    # Snapshots have their own rules for this.
    return np.setdiff1d(found, jobs[is_set(events["from_snapshot"])])


def with_lives_apart(events: pa.RecordBatch) -> pa.RecordBatch:
    """A rule like the formats', which comes after them."""
    jobs = events["job_key"].to_numpy()
    if not len(reused := may_be_reused(events, jobs)):
        return events
    kinds, time = event_types_of(events["event"]), as_ints(events["time"])
    is_a_move = (kinds != EventType.USAGE) & ~is_set(events["task_id"])
    rows = np.flatnonzero(among(jobs, reused) & is_a_move)
    moves = map(
        _Move,
        rows.tolist(),
        time[rows].tolist(),
        map(EventType, kinds[rows].tolist()),
        events["owner"].take(rows).to_pylist(),
        as_mask(pc.is_in(events["source_format"].take(rows), pa.array(FORMATS))).tolist(),
    )
    by_job = groupby(moves, lambda move: int(jobs[move.row]))
    beginnings = {job: list(_later_jobs(list(own))) for job, own in by_job}
    time_shifts, unannounced = np.zeros(len(events), np.int64), list[int]()
    for beginning in chain.from_iterable(beginnings.values()):
        time_shifts[list(beginning.tied)] = 1
        unannounced += beginning.unannounced
    of_tasks = among(jobs, reused) & (kinds != EventType.USAGE) & is_set(events["task_id"])
    for row, is_tied, is_unannounced in _of_later_jobs_tasks(events, of_tasks, beginnings):
        time_shifts[row] = 3 * is_tied  # after its job's submission, and after its own sighting
        unannounced += [row] * is_unannounced
    if not (time_shifts.any() or unannounced):
        return events
    events = with_column(events, "time", pa.array(time + time_shifts, events["time"].type))
    if unannounced:
        events = concat([events, _sightings_before(events.take(unannounced))])
    return events.take(application_order(as_ints(events["time"]), identify(events)))


def are_beginnings(stored: pa.RecordBatch) -> Mask:
    """The rows of `events` that are their job's or task's first, unless they are samples."""
    return ~as_mask(stored["late"]) & (~is_set(stored["previous_event"]) | _were_sighted(stored))


def _were_sighted(stored: pa.RecordBatch) -> Mask:
    """The starts among these rows of `events` that a replay has taken for a new job's or task's."""
    follows_at_once = pc.equal(stored["seconds_since_last_event"], 1 / MICROS_PER_SECOND)
    return as_mask(pc.and_(pc.equal(stored["previous_event"], "leased"), follows_at_once))


def with_first_sightings(events: pa.RecordBatch) -> pa.RecordBatch:
    """So that a job's rows stay as they are when the one that had its id before has expired."""
    if not (is_sighted := _were_sighted(events) & is_set(events["row"])).any():
        return events
    moves = np.flatnonzero(event_types_of(events["event"]) != EventType.USAGE)
    firsts = moves[np.unique(entity_keys(events)[moves], return_index=True)[1]]
    if not len(starts := firsts[is_sighted[firsts]]):
        return events
    events = concat([events, _sightings_before(events.take(starts))])
    return events.take(application_order(as_ints(events["time"]), identify(events)))


def _later_jobs(moves: list[_Move]) -> Iterator[_Beginning]:
    life: list[_Move] = []
    for time, group in groupby(moves, lambda move: move.time):
        together = list(group)
        if later := _tied(life, together, goes_on=moves[-1].time > time):
            yield _Beginning(time, time, tied=tuple(move.row for move in later))
            life, together = [], later
        for move in together:
            if not life or life[-1].kind not in ENDINGS:
                life.append(move)
            elif move.kind == EventType.SUBMITTED:
                yield _Beginning(time, life[-1].time)
                life = [move]
            elif move.kind in STARTS and _is_of_another(move, life[-1]):
                yield _Beginning(time, life[-1].time, unannounced=(move.row,))
                life = [move]


def _of_later_jobs_tasks(
    events: pa.RecordBatch, of_tasks: Mask, beginnings: dict[int, list[_Beginning]]
) -> Iterator[tuple[int, bool, bool]]:
    """Each start or submission: its row, whether it is tied with its job's beginning, and whether
    the engine would take it for a late event of an earlier job's task.
    """
    rows = np.flatnonzero(of_tasks)
    some = events.select(["job_key", "task_id", "event", "time"]).take(rows)
    tasks = zip(some["job_key"].to_pylist(), some["task_id"].to_pylist(), strict=True)
    kinds, times = event_types_of(some["event"]).tolist(), as_ints(some["time"]).tolist()
    begun_at, ended_at = dict[object, int](), dict[object, int]()
    for row, task, kind, time in zip(rows.tolist(), tasks, kinds, times, strict=True):
        begun_at.setdefault(task, time)
        if kind in ENDINGS:
            ended_at.setdefault(task, time)
        known = beginnings[task[0]]
        count, is_over = bisect_right(known, time, key=lambda one: one.time), False
        if count and kind in (EventType.SUBMITTED, *STARTS):
            job = known[count - 1]
            is_earlier = begun_at[task] < job.time
            is_over = begun_at[task] <= job.after or ended_at.get(task, time + 1) <= job.time
            is_over &= is_earlier and kind != EventType.SUBMITTED
            yield row, time == job.time and (bool(job.tied) or is_over), is_over
        if is_over or kind == EventType.SUBMITTED:
            begun_at[task] = time
            ended_at.pop(task, None)


def _is_of_another(start: _Move, ending: _Move) -> bool:
    is_sure = start.is_slurms and ending.is_slurms
    return start.time - ending.time > (1 if is_sure else _FORGOTTEN_AFTER)


def _tied(life: list[_Move], together: list[_Move], *, goes_on: bool) -> list[_Move]:
    """The moves of one instant that are of the next job, if it is submitted as this one ends."""
    if not life or life[-1].kind in ENDINGS or together[0].kind != EventType.SUBMITTED:
        return []
    owner, next_owner = _owner_of(life), together[0].owner
    endings = [move for move in together if move.kind in ENDINGS and same_owner(move.owner, owner)]
    is_running = STATE_AFTER[life[-1].kind] in ON_A_NODE
    # Otherwise it is this job's own submission, repeated or stamped by a clock that is ahead.
    is_second = is_running and any(move.kind == EventType.SUBMITTED for move in life)
    if not endings or not (is_second or goes_on or not same_owner(owner, next_owner)):
        return []

    def is_of_the_next(move: _Move) -> bool:
        if move.kind == EventType.SUBMITTED or move.kind in ENDINGS:
            return move is not endings[0]
        return not same_owner(move.owner, owner) or (is_running and move.kind in STARTS)

    return list(filter(is_of_the_next, together))


def _owner_of(life: list[_Move]) -> str | None:
    return next((move.owner for move in reversed(life) if move.owner), None)


def _sightings_before(starts: pa.RecordBatch) -> pa.RecordBatch:
    """A snapshot begins a new job as `submitted` does, but leaves its wait unknown."""
    given = {name: starts[name] for name in ("cluster", "job_id", "task_id")}
    given["time"] = pa.array(as_ints(starts["time"]) - 1, starts["time"].type)
    given["event"] = given["from_snapshot"] = pa.repeat("leased", len(starts))
    for name in (*EVENT.names, "row"):
        kind = starts[name].type
        nothing = pa.repeat(pa.scalar([] if pa.types.is_nested(kind) else None, kind), len(starts))
        starts = with_column(starts, name, given.get(name, nothing))
    return starts
