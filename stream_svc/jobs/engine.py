"""One stream's jobs: takes events as they arrive, and gives rows as they apply."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from stream_svc.jobs.carry import carry_fields
from stream_svc.jobs.fold import RunTotals, life_states
from stream_svc.jobs.identity import identify
from stream_svc.jobs.keyed_rows import Block
from stream_svc.jobs.outputs import Outcome, outcome_of
from stream_svc.jobs.plan import Entities
from stream_svc.jobs.reorder import HeldEvents
from stream_svc.jobs.rules import IS_ENDING, IS_OPEN, Rules
from stream_svc.jobs.segments import Segments
from stream_svc.jobs.state import CODE, HELD, JobTable, SeenEvents, is_open
from stream_svc.jobs.timeline import Timeline
from stream_svc.jobs.verdicts import PLANNING_COLUMNS, Planned, plan_events, plan_losses
from stream_svc.jobs.weights import count_within
from stream_svc.model.columns import UNKNOWN, Ints, Keys, Mask, as_ints, batch_of, empty_batch, pick
from stream_svc.model.lifecycle import State, Step

MOST_CARRIED_BYTES = 32 * 2**20
_NO_EVENTS = empty_batch(HELD)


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
        self.clock = saved.clock if saved else UNKNOWN
        self.held = HeldEvents(rules.reorder_window)
        self.has_more_due = False
        self.remembered_bytes = 0
        """Of hashes and ended jobs, as of the last `forget_beyond`."""
        self.jobs = JobTable()
        self._seen = SeenEvents()
        if saved:
            for events in saved.held:
                self.held.add(events)
            for table, batches in ((self.jobs, saved.jobs), (self._seen, saved.seen)):
                for rows in batches:
                    table.restore(rows)
            self._forget(self._horizon - rules.dedup_window)
        self.open_count = sum(int(np.count_nonzero(is_open(b))) for b in self.jobs.blocks)
        """Open jobs and tasks."""

    def admit(self, events: pa.RecordBatch, stamps: Ints, positions: Ints) -> int:
        """Hold the events, which have their source columns, and return how many were duplicates.

        `stamps` has one for every record that arrived, usable or not, and moves the clock.
        `positions` says which record each event was.
        """
        clocks = np.maximum.accumulate(np.append(self.clock, stamps))
        self.clock = int(clocks[-1])
        if not len(events):
            return 0
        identity, arrivals = identify(events), clocks[1:][positions]
        repeats = self._seen.note(identity.event_key, arrivals, self._rules.dedup_window)
        columns = dict(zip(events.schema.names, events.columns, strict=True)) | identity._asdict()
        held = batch_of(HELD, columns | {"stamp": stamps[positions], "arrival": arrivals})
        self.held.add(held, unwanted=repeats)
        return int(np.count_nonzero(repeats))

    def are_repeats(self, keys: Keys) -> Mask:
        """Remember other records than events, by their hashes, and mark the duplicates."""
        arrivals = np.full(len(keys), self.clock)
        return self._seen.note(keys, arrivals, self._rules.dedup_window)

    def apply(self, at_least: int = 0) -> list[Outcome]:
        """Apply the held events that are due, and the oldest `at_least`; then lose the silent.

        If their rows would be very large it applies only some, and sets `has_more_due`.
        """
        outcomes = []
        held, places = self.held.due(self.clock, at_least)
        self.has_more_due = False
        if len(places):
            events = held.select(PLANNING_COLUMNS).take(places)
            entities = self._entities_of(events)
            if (count := count_within(MOST_CARRIED_BYTES, held, places, entities)) < len(places):
                events, places, self.has_more_due = events[:count], places[:count], True
                entities = self._entities_of(events)
            self.held.remove(places)
            plan, heard_at = plan_events(events, entities, self._rules)
            repeats = len(events) - int(np.count_nonzero(plan.event != UNKNOWN))
            planned = Planned(plan._replace(event=pick(places, plan.event)), heard_at)
            outcomes.append(replace(self._fold(planned, held, entities), duplicates=repeats))
        silent = self.jobs.silent_since(self._horizon - self._rules.lost_after)
        return outcomes + self._lose(silent)

    def silences(self) -> Ints:
        """When each open job or task was last heard, in no order."""
        heard = (block.column("heard_at")[is_open(block)] for block in self.jobs.blocks)
        return np.concatenate([np.empty(0, np.int64), *heard])

    def evict(self, count: int, heard_by: int) -> list[Outcome]:
        """End as lost up to `count` that were last heard by then, the longest silent first."""
        return self._lose(self.jobs.silent_since(heard_by)[:count])

    def disown(self, job_keys: Keys) -> None:
        """Drop these jobs and their open tasks with no row: another stream follows them."""
        found = self.jobs.find(np.union1d(job_keys, self.jobs.open_tasks_of(job_keys)))
        rows = found.rows.sort_by("key")
        self.open_count -= int(np.count_nonzero(IS_OPEN[as_ints(rows["state"])]))
        unknown = pa.array(np.full(len(rows), State.UNKNOWN), CODE)
        self.jobs.put(rows.set_column(rows.schema.names.index("state"), "state", unknown), found)

    @property
    def is_saved_loosely(self) -> bool:
        """Whether most of the rows saved since the last whole checkpoint are outdated."""
        return self.jobs.is_saved_loosely or self._seen.is_saved_loosely

    def checkpoint(self, *, everything: bool) -> Checkpoint:
        """The whole state, or what changed since the last call. It may be read later."""
        saved = Checkpoint(
            self.clock,
            self.held.exactly(),
            self.jobs.save(everything=everything),
            self._seen.save(everything=everything),
        )
        self._forget(self._horizon - self._rules.dedup_window)
        return saved

    def forget_beyond(self, budget_bytes: int) -> bool:
        """Forget the oldest hashes and ended jobs if they outweigh the budget; say if it did.

        Call it only right after `checkpoint`.
        """
        remembered = list(self._remembered())
        self.remembered_bytes = int(sum(len(heard) * size for heard, size in remembered))
        if self.remembered_bytes <= budget_bytes:
            return False
        heard = np.concatenate([heard for heard, _ in remembered])
        sizes = np.concatenate([np.full(len(heard), size) for heard, size in remembered])
        newest_first = np.argsort(heard)[::-1]
        # Going below the budget spares the next checkpoints this sort.
        self.remembered_bytes = budget_bytes * 3 // 4
        fitting = np.searchsorted(np.cumsum(sizes[newest_first]), self.remembered_bytes)
        self._forget(int(heard[newest_first[fitting]]) + 1)
        return True

    @property
    def _horizon(self) -> int:
        """No event that is still to apply arrived before this."""
        first_held = self.held.first_arrival
        return self.clock if first_held is None else first_held

    def _remembered(self) -> Iterator[tuple[Ints, float]]:
        for block in self._seen.blocks:
            yield block.column("heard_at")[block.alive], block.row_bytes
        for block in self.jobs.blocks:
            yield block.column("heard_at")[block.alive & ~is_open(block)], block.row_bytes

    def _forget(self, heard_before: int) -> None:
        def not_open(block: Block) -> np.ndarray:
            return ~is_open(block)

        self._seen.drop(heard_before, lambda _: True)
        self.jobs.drop(heard_before, not_open)

    def _entities_of(self, events: pa.RecordBatch) -> Entities:
        keys, job_keys = events["key"].to_numpy(), events["job_key"].to_numpy()
        step, arrival = as_ints(events["step"]), as_ints(events["arrival"])
        silent_by = int(arrival.max()) - self._rules.lost_after
        can_end = (keys == job_keys) & (IS_ENDING[step] | (step == Step.SUBMITTED))
        can_end |= (arrival <= silent_by) | np.isin(job_keys, self.jobs.silent_since(silent_by))
        tasks = self.jobs.open_tasks_of(_distinct(job_keys[can_end]))
        return self._entities(np.concatenate([keys, job_keys[keys != job_keys], tasks]), events)

    def _entities(self, keys: Keys, events: pa.RecordBatch) -> Entities:
        """The keys must include the job of each task among them."""
        keys = _distinct(keys)
        found = self.jobs.find(keys)
        job = np.arange(len(keys))
        for rows in (found.rows, events):
            own, of_job = rows["key"].to_numpy(), rows["job_key"].to_numpy()
            tasks = own != of_job
            job[np.searchsorted(keys, own[tasks])] = np.searchsorted(keys, of_job[tasks])
        return Entities(keys, job, found)

    def _lose(self, keys: Keys) -> list[Outcome]:
        if not len(keys):
            return []
        their_jobs = self.jobs.find(np.sort(keys)).rows["job_key"].to_numpy()
        involved = np.concatenate([keys, their_jobs, self.jobs.open_tasks_of(keys)])
        entities = self._entities(involved, _NO_EVENTS)
        lost = np.searchsorted(entities.keys, keys)
        planned = plan_losses(lost, entities, self._rules, self.clock)
        return [self._fold(planned, _NO_EVENTS, entities)]

    def _fold(self, planned: Planned, events: pa.RecordBatch, entities: Entities) -> Outcome:
        # Amounts near the largest double overflow, and a mean over no time is 0/0.
        with np.errstate(over="ignore", invalid="ignore"):
            line = Timeline(planned.plan, events, entities)
            carried = carry_fields(line)
            runs = RunTotals(line, carried)
            lives = life_states(line, carried, runs, entities, planned.heard_at, self._rules)
            outcome = outcome_of(line, carried, runs, lives)

        entity = planned.plan.entity[line.lives.first]
        latest = Segments.of_equal(entity).last
        state = as_ints(lives["state"])[latest]
        # A row of no state is worth keeping only to cancel a stored one.
        stored = (state != State.UNKNOWN) | (entities.found.row_of_key[entity[latest]] != UNKNOWN)
        kept = latest[stored]
        self.jobs.put(lives if len(kept) == len(lives) else lives.take(kept), entities.found)
        was_open = IS_OPEN[as_ints(entities.found.rows["state"])]
        self.open_count += int(np.count_nonzero(IS_OPEN[state]) - np.count_nonzero(was_open))
        return outcome


def _distinct(keys: Keys) -> Keys:
    ordered = np.sort(keys)
    return ordered[Segments.of_equal(ordered).first]
