"""One stream's jobs: takes events as they arrive, and gives rows as they apply."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Keys,
    Mask,
    lengths,
    pick,
    stable_order,
    unnest,
    with_column,
)
from stream_svc.columnar.coded import Coded
from stream_svc.columnar.segments import Segments
from stream_svc.columnar.sizes import portions
from stream_svc.engine.amendments import fitting
from stream_svc.engine.carry import Carried
from stream_svc.engine.column_planner import PLANNING_COLUMNS, Planned, plan_events, plan_losses
from stream_svc.engine.fold import RunTotals, life_states
from stream_svc.engine.identity import identify
from stream_svc.engine.outputs import BatchResult, result_of
from stream_svc.engine.plan import Entities
from stream_svc.engine.reorder_buffer import NO_EVENTS, ReorderBuffer
from stream_svc.engine.rules import IS_ENDING, IS_OPEN, IS_SIGHTING, Rules
from stream_svc.engine.state.keyed_rows import open_and_rest
from stream_svc.engine.state.tables import BUFFERED, IDENTITY_COLUMNS, DedupIndex, JobTable
from stream_svc.engine.timeline import Timeline
from stream_svc.engine.view import StateView
from stream_svc.model.event import CARRIED, MAX_MAP_ENTRIES, OF_THE_RUN
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType, State
from stream_svc.model.tables import conformed

MOST_CARRIED_BYTES = 32 * 2**20
_REPLACING = [name for name in (*CARRIED, *OF_THE_RUN) if name != "labels"]
_ENTRY_OVERHEAD_BYTES = 8


@dataclass(frozen=True)
class Checkpoint:
    """An engine's state. Its parts have the names under which the lake stores them."""

    clock: int
    held: Iterable[pa.RecordBatch]
    """The events in the reorder buffer."""
    jobs: Iterable[pa.RecordBatch]
    """The job table. A later batch's row replaces an earlier one's."""
    seen: Iterable[pa.RecordBatch]
    """The dedup index, likewise."""


class Engine:
    """The rows depend on the events and their stamps alone, not on how often it is called."""

    def __init__(self, rules: Rules, saved: Checkpoint | None = None) -> None:
        self._rules = rules
        self.clock = UNKNOWN
        self.reorder_buffer = ReorderBuffer(rules.reorder_window)
        self.has_more_due = False
        self.remembered_bytes = 0
        """Of hashes and ended jobs, as of the last `forget_beyond`."""
        self._jobs = JobTable()
        self._dedup = DedupIndex()
        if saved:
            self.restore(saved)

    def restore(self, saved: Checkpoint) -> None:
        """Take stored state, whole or a part at a time, before any event. `held` comes first."""
        self.clock = saved.clock
        for events in saved.held:
            held = conformed(events, BUFFERED)
            self.reorder_buffer.add(Frame.of(with_column(held, "mark", held["mark"].fill_null(0))))
        for table, batches in ((self._jobs, saved.jobs), (self._dedup, saved.seen)):
            for rows in batches:
                table.restore(rows)
        self._forget()

    @property
    def thresholds(self) -> tuple[tuple[float, float, float], tuple[float, float, float]]:
        return self._rules.flops_thresholds, self._rules.memory_thresholds

    @property
    def state(self) -> StateView:
        """The jobs as of now. Any thread may ask for it."""
        return StateView(*open_and_rest(self._jobs.blocks))

    def admit(self, events: pa.RecordBatch, stamps: Ints, positions: Ints) -> int:
        """Buffer the events, which have their source columns, and return how many were duplicates.

        `stamps` has one for every record that arrived, usable or not, and moves the clock.
        `positions` says which record each event was.
        """
        clocks = np.maximum.accumulate(np.append(self.clock, stamps))
        self.clock = int(clocks[-1])
        if not len(events):
            return 0
        frame = Frame.of(events)
        identity, arrivals = identify(frame), clocks[1:][positions]
        repeats = self._dedup.remember(identity.event_key, arrivals, self._rules.dedup_window)
        if identity.mark.any():
            # Even an exact repeat of a snapshot shows that its job is not lost. It has no type.
            echoes = repeats & IS_SIGHTING[identity.mark]
            identity.event_type[echoes], repeats = EventType.NONE, repeats & ~echoes
        times = {"stamp": stamps[positions], "arrival": arrivals}
        hashes: dict[str, Any] = dict(zip(IDENTITY_COLUMNS, identity, strict=True))
        buffered = Frame.from_columns(BUFFERED, frame.columns | hashes | times)
        self.reorder_buffer.add(buffered, unwanted=repeats)
        return int(np.count_nonzero(repeats))

    def are_repeats(self, keys: Keys) -> Mask:
        """Remember auxiliary records, by their hashes, and mark the duplicates."""
        arrivals = np.full(len(keys), self.clock)
        return self._dedup.remember(keys, arrivals, self._rules.dedup_window)

    def apply(self, at_least: int = 0) -> list[BatchResult]:
        """Apply the buffered events that are due, and the oldest `at_least`; then lose the silent.

        If their rows would be very large it applies only some, and sets `has_more_due`.
        """
        results = []
        buffered, places = self.reorder_buffer.due(self.clock, at_least)
        count = self._count_to_look_up(buffered, places)
        places, self.has_more_due = places[:count], count < len(places)
        if len(places):
            events = buffered.select(PLANNING_COLUMNS).take(places)
            entities = self._entities_of(events)
            if (count := _count_to_carry(buffered, places, entities)) < len(places):
                places, self.has_more_due = places[:count], True
                events = buffered.select(PLANNING_COLUMNS).take(places)
                entities = self._entities_of(events)
            self.reorder_buffer.remove(places)
            plan, heard_at = plan_events(events, entities, self._rules)
            repeats = len(events) - int(np.count_nonzero(plan.event != UNKNOWN))
            planned = Planned(plan._replace(event=pick(places, plan.event)), heard_at)
            results.append(self._fold(planned, buffered, entities, repeats))
        silent = self._jobs.silent_since(self._watermark - self._rules.lost_after)
        if len(silent) and self._jobs.has_large_values:
            first, *later = portions(self._jobs.bytes_to_find(silent))
            silent, self.has_more_due = silent[first], self.has_more_due or bool(later)
        return results + self.lose(silent)

    def evict(self, count: int, heard_by: int) -> list[BatchResult]:
        """End as lost up to `count` that were last heard by then, the longest silent first."""
        return self.lose(self._jobs.silent_since(heard_by)[:count])

    def hear_of(self, sorted_job_keys: Keys) -> None:
        """These jobs and their tasks are not silent, although nothing new was said of them."""
        keys = np.union1d(sorted_job_keys, self._jobs.open_tasks_of(sorted_job_keys))
        rows = self._jobs.find(keys).rows
        rows = rows.take(np.flatnonzero(IS_OPEN[rows["state"]] & (rows["heard_at"] < self.clock)))
        rows = rows.take(np.argsort(rows["key"]))
        self._put(Frame(rows.schema, rows.columns | {"heard_at": np.full(len(rows), self.clock)}))

    def amend(self, amendments: pa.RecordBatch) -> None:
        self._put(fitting(amendments, self._jobs.blocks, self.clock))

    def _put(self, sorted_rows: Frame) -> None:
        if len(sorted_rows):
            self._jobs.put(sorted_rows, self._jobs.find(sorted_rows["key"]))

    @property
    def would_snapshot_shrink(self) -> bool:
        """Whether most of the rows saved since the last whole checkpoint are outdated."""
        return self._jobs.would_snapshot_shrink or self._dedup.would_snapshot_shrink

    def checkpoint(self, *, everything: bool) -> Checkpoint:
        """The whole state, or what changed since the last call. It may be read later."""
        saved = Checkpoint(
            self.clock,
            self.reorder_buffer.save(),
            self._jobs.save(everything=everything),
            self._dedup.save(everything=everything),
        )
        self._forget()
        return saved

    def forget_beyond(self, budget_bytes: int) -> bool:
        """Forget the oldest hashes and ended jobs if they outweigh the budget.

        Say if that cut the dedup window short. Call it only right after `checkpoint`.
        """
        _, blocks = open_and_rest(self._dedup.blocks + self._jobs.blocks)
        self.remembered_bytes = int(sum(b.alive_count * b.remembered_row_bytes for b in blocks))
        if self.remembered_bytes <= budget_bytes:
            return False
        heard = np.concatenate([block.column("heard_at")[block.alive] for block in blocks])
        sizes = np.concatenate([np.full(b.alive_count, b.remembered_row_bytes) for b in blocks])
        newest_first = np.argsort(heard)[::-1]
        # Going below the budget spares the next checkpoints this sort.
        self.remembered_bytes = budget_bytes * 3 // 4
        fitting = np.searchsorted(np.cumsum(sizes[newest_first]), self.remembered_bytes)
        self._forget(heard_before := int(heard[newest_first[fitting]]) + 1)
        return heard_before > self._watermark - self._rules.dedup_window

    def forget_all_ended(self) -> bool:
        """Forget every hash and ended job without saving; say if there were any.

        The next checkpoint must be of everything, since the changes so far are in no delta.
        """
        self.checkpoint(everything=False)
        return self.forget_beyond(0)

    @property
    def _watermark(self) -> int:
        """No event that is still to apply arrived before this."""
        first_arrival = self.reorder_buffer.first_arrival
        return self.clock if first_arrival is None else first_arrival

    def _forget(self, heard_before: int = UNKNOWN) -> None:
        """Whatever has outlived its window, or was last heard before then."""
        usual, of_snapshots = (
            max(heard_before, self._watermark - window)
            for window in (self._rules.dedup_window, self._rules.snapshot_window)
        )
        self._dedup.drop(usual)
        self._jobs.forget(usual, of_snapshots)

    def _count_to_look_up(self, events: Frame, places: Ints) -> int:
        """How many of the events at these places find no more than a batch of stored values."""
        if not (len(places) and self._jobs.has_large_values):
            return len(places)
        keys = np.column_stack([events[name].take(places) for name in ("key", "job_key")])
        sizes = self._jobs.bytes_to_find(keys.ravel()).reshape(keys.shape).sum(axis=1)
        return int(portions(sizes)[0].stop)

    def _entities_of(self, events: Frame) -> Entities:
        keys, job_keys = events["key"], events["job_key"]
        event_type, arrival = events["step"], events["arrival"]
        silent_by = int(arrival.max()) - self._rules.lost_after
        can_end = (keys == job_keys) & (IS_ENDING[event_type] | (event_type == EventType.SUBMITTED))
        can_end |= (arrival <= silent_by) | np.isin(job_keys, self._jobs.silent_since(silent_by))
        tasks = self._jobs.open_tasks_of(job_keys[can_end])
        return self._entities(np.concatenate([keys, job_keys[keys != job_keys], tasks]), events)

    def _entities(self, keys: Keys, events: Frame) -> Entities:
        """The keys must start with the events', and include the job of each task among them."""
        order = stable_order(keys)
        equals = Segments.of_equal(keys.take(order))
        number = np.empty(len(keys), np.int64)
        number[order] = equals.of_row
        keys = keys.take(order.take(equals.first))
        found = self._jobs.find(keys)
        job = np.arange(len(keys))
        for rows in (found.rows, events):
            own, of_job = rows["key"], rows["job_key"]
            tasks = own != of_job
            job[np.searchsorted(keys, own[tasks])] = np.searchsorted(keys, of_job[tasks])
        return Entities(keys, job, found, of_event=number[: len(events)])

    def lose(self, keys: Keys) -> list[BatchResult]:
        """End these open jobs and tasks as lost, in this order."""
        if not len(keys):
            return []
        their_jobs = self._jobs.find(np.sort(keys)).rows["job_key"]
        involved = np.concatenate([keys, their_jobs, self._jobs.open_tasks_of(keys)])
        entities = self._entities(involved, NO_EVENTS)
        lost = np.searchsorted(entities.keys, keys)
        planned = plan_losses(lost, entities, self._rules, self.clock)
        return [self._fold(planned, NO_EVENTS, entities)]

    def _fold(
        self, planned: Planned, events: Frame, entities: Entities, duplicates: int = 0
    ) -> BatchResult:
        # Amounts near the largest double overflow, and a mean over no time is 0/0.
        with np.errstate(over="ignore", invalid="ignore"):
            line = Timeline(planned.plan, events, entities)
            carried = Carried(line)
            runs = RunTotals(line, carried)
            lives = life_states(line, carried, runs, entities, planned.heard_at, self._rules)
            result = result_of(line, carried, runs, lives, duplicates)

        entity = planned.plan.entity[line.lives.first]
        latest = Segments.of_equal(entity).last
        state = lives["state"][latest]
        # A row of no state is worth keeping only to cancel a stored one.
        stored = (state != State.UNKNOWN) | (entities.found.row_of_key[entity[latest]] != UNKNOWN)
        kept = latest[stored]
        self._jobs.put(lives if len(kept) == len(lives) else lives.take(kept), entities.found)
        return result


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
