"""Takes the events that are due through the planners and the fold, and into the job tables.

A batch costs about as much for one event as for a thousand, so several streams can share one.
They share nothing else: each gets the rows and the state that it would have got alone.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Keys,
    lengths,
    pick,
    stable_order,
    unnest,
)
from stream_svc.columnar.coded import Coded
from stream_svc.columnar.segments import Segments
from stream_svc.columnar.sizes import BATCH_BYTES, portions
from stream_svc.engine.carry import Carried
from stream_svc.engine.column_planner import PLANNING_COLUMNS, Planned, plan_events, plan_losses
from stream_svc.engine.fold import RunTotals, life_states
from stream_svc.engine.outputs import BatchResult, Results, results_of
from stream_svc.engine.plan import Entities
from stream_svc.engine.reorder_buffer import NO_EVENTS, JoinedBuffers, ReorderBuffer
from stream_svc.engine.rules import IS_ENDING, Rules
from stream_svc.engine.state.tables import JobTable
from stream_svc.engine.timeline import Timeline
from stream_svc.model.event import CARRIED, MAX_MAP_ENTRIES, OF_THE_RUN
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType, State

MOST_CARRIED_BYTES = 32 * 2**20
_REPLACING = [name for name in (*CARRIED, *OF_THE_RUN) if name != "labels"]
_ENTRY_OVERHEAD_BYTES = 8


class Due(NamedTuple):
    """One stream's share of a batch."""

    jobs: JobTable
    buffer: ReorderBuffer
    places: Ints
    """In the buffer, in the order in which they apply. There is at least one."""


def apply_due(streams: list[Due], rules: Rules) -> tuple[Results, list[int]]:
    """Return the results, and how many events of each stream applied.

    If the rows would be very large, the last events are left, and so may be the last streams.
    """
    buffers = JoinedBuffers([stream.buffer for stream in streams])
    buffered, tables = buffers.events, [stream.jobs for stream in streams]
    due = [stream.places + start for stream, start in zip(streams, buffers.starts, strict=False)]
    due = _first(_count_to_look_up(buffered, tables, due), due)
    shares, places = _entities_of(buffered, tables, due, rules), np.concatenate(due)
    entities = Entities.joined(shares)
    if (count := _count_to_carry(buffered, places, entities)) < len(places):
        due, places = _first(count, due), places[:count]
        entities = Entities.joined(shares := _entities_of(buffered, tables, due, rules))
    buffers.remove(places)
    plan, heard_at = plan_events(buffered.select(PLANNING_COLUMNS).take(places), entities, rules)
    planned = Planned(plan._replace(event=pick(places, plan.event)), heard_at)
    results = _fold(tables[: len(due)], shares, entities, planned, buffered, rules)
    return results, list(map(len, due))


def lose(jobs: JobTable, keys: Keys, rules: Rules, clock: int) -> BatchResult:
    """End these open jobs and tasks as lost, in this order."""
    their_jobs = jobs.find(np.sort(keys)).rows["job_key"]
    involved = np.concatenate([keys, their_jobs, jobs.open_tasks_of(keys)])
    entities = _entities(jobs, involved, NO_EVENTS)
    planned = plan_losses(np.searchsorted(entities.keys, keys), entities, rules, clock)
    return _fold([jobs], [entities], entities, planned, NO_EVENTS, rules).whole


def _first(count: int, due: list[Ints]) -> list[Ints]:
    """The first streams' places, with only that many among them."""
    starts = accumulate(map(len, due), initial=0)
    return [places[: count - at] for places, at in zip(due, starts, strict=False) if at < count]


def _entities_of(
    buffered: Frame, tables: list[JobTable], due: list[Ints], rules: Rules
) -> list[Entities]:
    identities, shares = buffered.select(("key", "job_key", "step", "arrival")), []
    for jobs, events in zip(tables, map(identities.take, due), strict=False):
        keys, job_keys = events["key"], events["job_key"]
        event_type, arrival = events["step"], events["arrival"]
        silent_by = int(arrival.max()) - rules.lost_after
        can_end = (keys == job_keys) & (IS_ENDING[event_type] | (event_type == EventType.SUBMITTED))
        can_end |= arrival <= silent_by
        if len(silent := jobs.silent_since(silent_by)):
            can_end |= np.isin(job_keys, silent)
        involved = [keys, job_keys[keys != job_keys], jobs.open_tasks_of(job_keys[can_end])]
        shares.append(_entities(jobs, np.concatenate(involved), events))
    return shares


def _entities(jobs: JobTable, keys: Keys, events: Frame) -> Entities:
    """The keys must start with the events', and include the job of each task among them."""
    order = stable_order(keys)
    equals = Segments.of_equal(keys.take(order))
    number = np.empty(len(keys), np.int64)
    number[order] = equals.of_row
    keys = keys.take(order.take(equals.first))
    found = jobs.find(keys)
    job = np.arange(len(keys))
    for rows in (*found.pieces, events):
        own, of_job = rows["key"], rows["job_key"]
        if (tasks := own != of_job).any():
            job[np.searchsorted(keys, own[tasks])] = np.searchsorted(keys, of_job[tasks])
    return Entities(keys, job, found, of_event=number[: len(events)])


def _fold(
    tables: list[JobTable],
    shares: list[Entities],
    entities: Entities,
    planned: Planned,
    events: Frame,
    rules: Rules,
) -> Results:
    first_entities = [0, *accumulate(len(share.keys) for share in shares)]
    bounds = np.searchsorted(planned.plan.entity, first_entities)
    # Amounts near the largest double overflow, and a mean over no time is 0/0.
    with np.errstate(over="ignore", invalid="ignore"):
        line = Timeline(planned.plan, events, entities)
        carried = Carried(line)
        runs = RunTotals(line, carried)
        lives = life_states(line, carried, runs, entities, planned.heard_at, rules)
        given = [len(share.of_event) for share in shares]
        results = results_of(line, carried, runs, lives, bounds, given)

    entity = planned.plan.entity[line.lives.first]
    latest = Segments.of_equal(entity).last
    state = lives["state"][latest]
    # A row of no state is worth keeping only to cancel a stored one.
    stored = (state != State.UNKNOWN) | (entities.found.row_of_key[entity[latest]] != UNKNOWN)
    kept = latest[stored]
    states = lives if len(kept) == len(lives) else lives.take(kept)
    parts = states.split(np.searchsorted(entity[kept], first_entities).tolist())
    for jobs, share, part in zip(tables, shares, parts, strict=True):
        jobs.put(part, share.found)
    return results


def _count_to_look_up(events: Frame, tables: list[JobTable], due: list[Ints]) -> int:
    """How many of the events at these places find no more than a batch of stored values."""
    if sum(jobs.large_bytes for jobs in tables) <= BATCH_BYTES:
        return sum(map(len, due))
    sizes = []
    for jobs, places in zip(tables, due, strict=True):
        keys = np.column_stack([events[name].take(places) for name in ("key", "job_key")])
        sizes.append(jobs.bytes_to_find(keys.ravel()).reshape(keys.shape).sum(axis=1))
    return int(portions(np.concatenate(sizes))[0].stop)


def _count_to_carry(events: Frame, places: Ints, entities: Entities) -> int:
    """How many of the events at these places give about MOST_CARRIED_BYTES. At least one.

    Carried values can make a row far larger than its event.
    """
    entity = entities.of_event
    kept, count = entities.found.rows, len(entities.keys)
    replaced = np.zeros(count, np.int64)
    np.maximum.at(replaced, entity, _row_bytes(events, _REPLACING).take(places))

    labels: Coded = events["labels"]
    rows, keys, items = unnest(labels.values)
    entry_bytes = lengths(keys) + lengths(items) + _ENTRY_OVERHEAD_BYTES
    own_labels = pick(np.bincount(rows, entry_bytes), labels.codes.take(places), 0)
    most_labels = MAX_MAP_ENTRIES * int(entry_bytes.max(initial=0))
    merged = np.minimum(np.bincount(entity, own_labels, count), most_labels)

    kept_bytes = _row_bytes(kept, [*_REPLACING, "labels"])
    row_bytes = replaced + merged + pick(kept_bytes, entities.found.row_of_key, 0)
    return max(int(np.searchsorted(np.cumsum(row_bytes[entity]), MOST_CARRIED_BYTES)), 1)


def _row_bytes(rows: Frame, names: list[str]) -> Ints:
    return np.broadcast_to(sum(rows[name].row_bytes() for name in names), len(rows))
