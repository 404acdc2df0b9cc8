"""One stream's jobs: takes events as they arrive, and gives rows as they apply."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, pick, stable_order
from stream_svc.columnar.segments import Segments
from stream_svc.columnar.sizes import portions
from stream_svc.engine.carry import Carried
from stream_svc.engine.column_planner import PLANNING_COLUMNS, Planned, plan_events, plan_losses
from stream_svc.engine.fold import RunTotals, life_states
from stream_svc.engine.identity import identify
from stream_svc.engine.outputs import BatchResult, result_of
from stream_svc.engine.plan import Entities
from stream_svc.engine.reorder_buffer import NO_EVENTS, ReorderBuffer
from stream_svc.engine.row_sizes import count_within
from stream_svc.engine.rules import IS_ENDING, Rules
from stream_svc.engine.state.tables import BUFFERED, DedupIndex, JobTable
from stream_svc.engine.timeline import Timeline
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType, State
from stream_svc.model.tables import conformed

MOST_CARRIED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Checkpoint:
    """An engine's state. In `jobs` and `seen`, a later batch's row replaces an earlier one's."""

    clock: int
    held: Iterable[pa.RecordBatch]
    jobs: Iterable[pa.RecordBatch]
    seen: Iterable[pa.RecordBatch]


class Engine:
    """The rows depend on the events and their stamps alone, not on how often it is called."""

    def __init__(self, rules: Rules, saved: Checkpoint | None = None) -> None:
        self._rules = rules
        self.clock = UNKNOWN
        self.reorder_buffer = ReorderBuffer(rules.reorder_window)
        self.has_more_due = False
        self.remembered_bytes = 0
        """Of hashes and ended jobs, as of the last `forget_beyond`."""
        self.jobs = JobTable()
        self._seen = DedupIndex()
        if saved:
            self.restore(saved)

    def restore(self, saved: Checkpoint) -> None:
        """Take stored state, whole or a part at a time, before any event. Held events go first."""
        self.clock = saved.clock
        for events in saved.held:
            self.reorder_buffer.add(Frame.of(conformed(events, BUFFERED)))
        for table, batches in ((self.jobs, saved.jobs), (self._seen, saved.seen)):
            for rows in batches:
                table.restore(rows)
        self._forget(self._watermark - self._rules.dedup_window)

    @property
    def open_bytes(self) -> int:
        return int(sum(block.alive_count * block.row_bytes for block in self.jobs.open_blocks))

    @property
    def open_count(self) -> int:
        """Open jobs and tasks."""
        return sum(block.alive_count for block in self.jobs.open_blocks)

    def admit(self, events: pa.RecordBatch, stamps: Ints, positions: Ints) -> int:
        """Hold the events, which have their source columns, and return how many were duplicates.

        `stamps` has one for every record that arrived, usable or not, and moves the clock.
        `positions` says which record each event was.
        """
        clocks = np.maximum.accumulate(np.append(self.clock, stamps))
        self.clock = int(clocks[-1])
        if not len(events):
            return 0
        frame = Frame.of(events)
        identity, arrivals = identify(frame), clocks[1:][positions]
        repeats = self._seen.note(identity.event_key, arrivals, self._rules.dedup_window)
        times = {"stamp": stamps[positions], "arrival": arrivals}
        held = Frame.from_columns(BUFFERED, frame.columns | identity._asdict() | times)
        self.reorder_buffer.add(held, unwanted=repeats)
        return int(np.count_nonzero(repeats))

    def are_repeats(self, keys: Keys) -> Mask:
        """Remember other records than events, by their hashes, and mark the duplicates."""
        arrivals = np.full(len(keys), self.clock)
        return self._seen.note(keys, arrivals, self._rules.dedup_window)

    def apply(self, at_least: int = 0) -> list[BatchResult]:
        """Apply the held events that are due, and the oldest `at_least`; then lose the silent.

        If their rows would be very large it applies only some, and sets `has_more_due`.
        """
        results = []
        held, places = self.reorder_buffer.due(self.clock, at_least)
        count = self._count_to_look_up(held, places)
        places, self.has_more_due = places[:count], count < len(places)
        if len(places):
            events = held.select(PLANNING_COLUMNS).take(places)
            entities = self._entities_of(events)
            if (count := count_within(MOST_CARRIED_BYTES, held, places, entities)) < len(places):
                places, self.has_more_due = places[:count], True
                events = held.select(PLANNING_COLUMNS).take(places)
                entities = self._entities_of(events)
            self.reorder_buffer.remove(places)
            plan, heard_at = plan_events(events, entities, self._rules)
            repeats = len(events) - int(np.count_nonzero(plan.event != UNKNOWN))
            planned = Planned(plan._replace(event=pick(places, plan.event)), heard_at)
            results.append(self._fold(planned, held, entities, repeats))
        silent = self.jobs.silent_since(self._watermark - self._rules.lost_after)
        if len(silent) and self.jobs.has_large_values:
            first, *others = portions(self.jobs.bytes_to_find(silent))
            silent, self.has_more_due = silent[first], self.has_more_due or bool(others)
        return results + self._lose(silent)

    def silences(self) -> Ints:
        """When each open job or task was last heard, in no order."""
        heard = (block.column("heard_at")[block.alive] for block in self.jobs.open_blocks)
        return np.concatenate([np.empty(0, np.int64), *heard])

    def evict(self, count: int, heard_by: int) -> list[BatchResult]:
        """End as lost up to `count` that were last heard by then, the longest silent first."""
        return self._lose(self.jobs.silent_since(heard_by)[:count])

    def disown(self, job_keys: Keys) -> None:
        """Drop these jobs and their open tasks with no row: another stream follows them."""
        found = self.jobs.find(np.union1d(job_keys, self.jobs.open_tasks_of(job_keys)))
        rows = found.rows.take(np.argsort(found.rows["key"]))
        unknown = {"state": np.full(len(rows), State.UNKNOWN, np.int8)}
        self.jobs.put(Frame(rows.schema, rows.columns | unknown), found)

    @property
    def is_saved_loosely(self) -> bool:
        """Whether most of the rows saved since the last whole checkpoint are outdated."""
        return self.jobs.is_saved_loosely or self._seen.is_saved_loosely

    def checkpoint(self, *, everything: bool) -> Checkpoint:
        """The whole state, or what changed since the last call. It may be read later."""
        saved = Checkpoint(
            self.clock,
            self.reorder_buffer.save(),
            self.jobs.save(everything=everything),
            self._seen.save(everything=everything),
        )
        self._forget(self._watermark - self._rules.dedup_window)
        return saved

    def forget_beyond(self, budget_bytes: int) -> bool:
        """Forget the oldest hashes and ended jobs if they outweigh the budget; say if it did.

        Call it only right after `checkpoint`.
        """
        blocks = (*self._seen.blocks, *self.jobs.ended_blocks)
        self.remembered_bytes = int(sum(b.alive_count * b.remembered_row_bytes for b in blocks))
        if self.remembered_bytes <= budget_bytes:
            return False
        heard = np.concatenate([block.column("heard_at")[block.alive] for block in blocks])
        sizes = np.concatenate([np.full(b.alive_count, b.remembered_row_bytes) for b in blocks])
        newest_first = np.argsort(heard)[::-1]
        # Going below the budget spares the next checkpoints this sort.
        self.remembered_bytes = budget_bytes * 3 // 4
        fitting = np.searchsorted(np.cumsum(sizes[newest_first]), self.remembered_bytes)
        self._forget(int(heard[newest_first[fitting]]) + 1)
        return True

    @property
    def _watermark(self) -> int:
        """No event that is still to apply arrived before this."""
        first_held = self.reorder_buffer.first_arrival
        return self.clock if first_held is None else first_held

    def _forget(self, heard_before: int) -> None:
        self._seen.drop(heard_before)
        self.jobs.drop(heard_before)

    def _count_to_look_up(self, events: Frame, places: Ints) -> int:
        """How many of the events at these places find no more than a batch of stored values."""
        if not (len(places) and self.jobs.has_large_values):
            return len(places)
        keys = np.column_stack([events[name].take(places) for name in ("key", "job_key")])
        sizes = self.jobs.bytes_to_find(keys.ravel()).reshape(keys.shape).sum(axis=1)
        return int(portions(sizes)[0].stop)

    def _entities_of(self, events: Frame) -> Entities:
        keys, job_keys = events["key"], events["job_key"]
        step, arrival = events["step"], events["arrival"]
        silent_by = int(arrival.max()) - self._rules.lost_after
        can_end = (keys == job_keys) & (IS_ENDING[step] | (step == EventType.SUBMITTED))
        can_end |= (arrival <= silent_by) | np.isin(job_keys, self.jobs.silent_since(silent_by))
        tasks = self.jobs.open_tasks_of(job_keys[can_end])
        return self._entities(np.concatenate([keys, job_keys[keys != job_keys], tasks]), events)

    def _entities(self, keys: Keys, events: Frame) -> Entities:
        """The keys must start with the events', and include the job of each task among them."""
        order = stable_order(keys)
        equals = Segments.of_equal(keys.take(order))
        number = np.empty(len(keys), np.int64)
        number[order] = equals.of_row
        keys = keys.take(order.take(equals.first))
        found = self.jobs.find(keys)
        job = np.arange(len(keys))
        for rows in (found.rows, events):
            own, of_job = rows["key"], rows["job_key"]
            tasks = own != of_job
            job[np.searchsorted(keys, own[tasks])] = np.searchsorted(keys, of_job[tasks])
        return Entities(keys, job, found, of_event=number[: len(events)])

    def _lose(self, keys: Keys) -> list[BatchResult]:
        if not len(keys):
            return []
        their_jobs = self.jobs.find(np.sort(keys)).rows["job_key"]
        involved = np.concatenate([keys, their_jobs, self.jobs.open_tasks_of(keys)])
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
        self.jobs.put(lives if len(kept) == len(lives) else lives.take(kept), entities.found)
        return result
