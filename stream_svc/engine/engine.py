"""One stream's jobs: takes events as they arrive, and gives rows as they apply."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, with_column
from stream_svc.columnar.sizes import BATCH_BYTES, portions
from stream_svc.engine import batch
from stream_svc.engine.amendments import fitting
from stream_svc.engine.identity import identify
from stream_svc.engine.outputs import BatchResult
from stream_svc.engine.reorder_buffer import ReorderBuffer
from stream_svc.engine.rules import IS_OPEN, IS_SIGHTING, Rules
from stream_svc.engine.state.keyed_rows import open_and_rest
from stream_svc.engine.state.tables import BUFFERED, IDENTITY_COLUMNS, DedupIndex, JobTable
from stream_svc.engine.view import StateView
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType
from stream_svc.model.tables import conformed


class Applied(NamedTuple):
    """The same results twice."""

    together: list[BatchResult]
    by_engine: list[list[BatchResult]]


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

    def admit(self, events: pa.RecordBatch | Frame, stamps: Ints, positions: Ints) -> int:
        """Buffer the events, which may be `identified`, and return how many were duplicates.

        `stamps` has one for every record that arrived, usable or not, and moves the clock.
        `positions` says which record each event was.
        """
        clocks = np.maximum.accumulate(np.append(self.clock, stamps))
        self.clock = int(clocks[-1])
        if not len(events):
            return 0
        frame = events if isinstance(events, Frame) else identified(events)
        arrivals = clocks[1:][positions]
        repeats = self._dedup.remember(frame["event_key"], arrivals, self._rules.dedup_window)
        if frame["mark"].any():
            # Even an exact repeat of a snapshot shows that its job is not lost. It has no type.
            echoes = repeats & IS_SIGHTING[frame["mark"]]
            frame["step"][echoes], repeats = EventType.NONE, repeats & ~echoes
        buffered = frame.with_columns(stamp=stamps[positions], arrival=arrivals)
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
        return self.apply_together([self], [at_least]).by_engine[0]

    @staticmethod
    def apply_together(engines: Sequence["Engine"], at_least: Sequence[int]) -> Applied:
        """`apply` for each, at little more than the cost of one. They must have the same rules."""
        [rules] = {engine._rules for engine in engines}
        due: dict[Engine, batch.Due] = {}
        for engine, count in zip(engines, at_least, strict=True):
            places = engine.reorder_buffer.due(engine.clock, count)
            engine.has_more_due = len(places) > 0
            if engine.has_more_due:
                due[engine] = batch.Due(engine._jobs, engine.reorder_buffer, places)
        wholes, own = [], {engine: list[BatchResult]() for engine in engines}
        if due:
            (whole, parts), counts = batch.apply_due(list(due.values()), rules)
            wholes.append(whole)
            for engine, part, count in zip(due, parts, counts, strict=False):
                own[engine].append(part)
                engine.has_more_due = count < len(due[engine].places)
        for engine in engines:
            own[engine] += (losses := engine._lose_the_silent())
            wholes += losses
        return Applied(wholes, list(own.values()))

    def evict(self, count: int, heard_by: int) -> list[BatchResult]:
        """End as lost up to `count` that were last heard by then, the longest silent first."""
        return self.lose(self._jobs.silent_since(heard_by)[:count])

    def hear_of(self, sorted_job_keys: Keys) -> None:
        """These jobs and their tasks are not silent, although nothing new was said of them."""
        keys = np.union1d(sorted_job_keys, self._jobs.open_tasks_of(sorted_job_keys))
        rows = self._jobs.find(keys).rows
        rows = rows.take(np.flatnonzero(IS_OPEN[rows["state"]] & (rows["heard_at"] < self.clock)))
        rows = rows.take(np.argsort(rows["key"]))
        self._put(rows.with_columns(heard_at=np.full(len(rows), self.clock)))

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

    def lose(self, keys: Keys) -> list[BatchResult]:
        """End these open jobs and tasks as lost, in this order."""
        return [batch.lose(self._jobs, keys, self._rules, self.clock)] if len(keys) else []

    def _lose_the_silent(self) -> list[BatchResult]:
        silent = self._jobs.silent_since(self._watermark - self._rules.lost_after)
        if len(silent) and self._jobs.large_bytes > BATCH_BYTES:
            first, *later = portions(self._jobs.bytes_to_find(silent))
            silent, self.has_more_due = silent[first], self.has_more_due or bool(later)
        return self.lose(silent)


def identified(events: pa.RecordBatch) -> Frame:
    """Events that have their source columns, as `admit` needs them."""
    frame = Frame.of(events)
    hashes: dict[str, Any] = dict(zip(IDENTITY_COLUMNS, identify(frame), strict=True))
    times = dict.fromkeys(("stamp", "arrival"), np.full(len(events), UNKNOWN))
    return Frame.from_columns(BUFFERED, frame.columns | hashes | times)
