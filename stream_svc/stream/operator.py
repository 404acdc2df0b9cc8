"""One stream's uncommitted work: its engine, and the rows and counts since its last flush."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa

from stream_svc.clock import wall_micros
from stream_svc.columnar.arrays import Ints
from stream_svc.engine.engine import Engine
from stream_svc.engine.outputs import BatchResult
from stream_svc.engine.rules import OFTEN_LOST, Rules, are_often_lost
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import Commit, SourcePosition
from stream_svc.logs import ThrottledWarning
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.frame import Frame
from stream_svc.model.tables import EVENTS, REJECTS, RUNS
from stream_svc.settings.commands import EngineSettings
from stream_svc.stream.auxiliary import SourcedRecord, identities, rows_of
from stream_svc.stream.trackers.tracker import Tracker

_LARGEST_FLUSH_BYTES = 2**30  # a column of text cannot pass 2 GiB
_RUNS_WATCHED = 1000


class StreamOperator:
    """Every method that changes it must be called from one and the same thread."""

    def __init__(
        self, engine: Engine, recorder: Recorder, trackers: Sequence[Tracker] = ()
    ) -> None:
        self.engine, self._recorder, self.trackers = engine, recorder, trackers
        self._rows: dict[str, list[Frame | pa.RecordBatch]] = {}
        self._records: Counter[str] = Counter()
        self._side_state: dict[str, bytes] = {}
        self._row_count = self._plain_bytes = self._memory_bytes = 0
        self._corrections = 0
        self.is_amended = False
        """Since its last snapshot. Until the next, its stored deltas may have erased names."""
        self._lost_runs = self._runs_since = 0
        self._warn_of_lost_runs = ThrottledWarning(OFTEN_LOST, period_seconds=600)
        self.changed_at: float | None = None
        """The monotonic time of the first change that is not yet in a flush."""

    def admit(self, events: pa.RecordBatch | Frame, stamps: Ints, positions: Ints) -> None:
        duplicates = self.engine.admit(events, stamps, positions)
        self._records["read"] += len(events)
        self._count("duplicate", duplicates)
        self.mark_changed()

    def admit_auxiliary(self, sourced: list[SourcedRecord]) -> None:
        """Declarations and snapshots apply at once. Call `admit` first: it moves the clock."""
        if not sourced:
            return
        new = list(compress(sourced, ~self.engine.are_repeats(identities(sourced))))
        self._records.update(read=len(sourced), other=len(new))
        self._count("accepted", len(new))
        self._count("duplicate", len(sourced) - len(new))
        for table, rows in rows_of(new).items():
            self._add_rows(table, rows)
        for tracker in self.trackers:
            tracker.take([one.record for one in new], wall_micros())
        self.mark_changed()

    def reject(self, rejects: pa.RecordBatch) -> None:
        self._records["read"] += len(rejects)
        self._count("rejected", len(rejects))
        self._add_rows(REJECTS.name, rejects)

    def count_mapped(self, skipped: int, extra: int) -> None:
        """Records of which a mapping made no row, and the rows that it made beyond one a record."""
        if skipped or extra:
            self._records.update(read=skipped - extra, extra=extra)
            self._count("skipped", skipped)
            self.mark_changed()

    def count_corrected(self, accepted: int, late: int) -> None:
        """Events whose rows a correction has stored, and not this stream."""
        self._records.update(read=accepted + late, other=accepted + late)
        self._count("accepted", accepted)
        self._count("late", late)
        self.mark_changed()

    def set_side_state(self, side_state: dict[str, bytes]) -> None:
        if side_state:
            self._side_state |= side_state
            self.mark_changed()

    def amend(self, amendments: Amendments, stream: str, last: Commit) -> None:
        """Take in those that are new to the stream. `last` is its last commit."""
        taken_in = max(self._corrections, last.corrections)
        if taken_in < amendments.correction.seq:
            self._corrections = amendments.correction.seq
            if len(waiting := amendments.waiting_for(stream, taken_in)):
                self.engine.amend(waiting)
                self.is_amended = True
                self.mark_changed()

    def apply(self, at_least: int = 0) -> None:
        self.apply_together([self], [at_least])

    @staticmethod
    def apply_together(operators: Sequence["StreamOperator"], at_least: Sequence[int]) -> None:
        """`apply` for each, in one batch. They must have the same recorder."""
        applied = Engine.apply_together([operator.engine for operator in operators], at_least)
        for result in applied.together:
            operators[0]._recorder.observe(result)
        for operator, results in zip(operators, applied.by_engine, strict=True):
            for result in results:
                operator._keep(result)

    def add(self, results: list[BatchResult]) -> None:
        for result in results:
            self._recorder.observe(result)
            self._keep(result)

    def observe(self, result: BatchResult) -> None:
        """Show it to the metrics and the trackers, and keep none of its rows."""
        self._recorder.observe(result)
        self._track(result)

    def has_enough_rows(
        self, settings: EngineSettings, budget_bytes: int, more_rows: int = 0, more_bytes: int = 0
    ) -> bool:
        """Whether to flush, now or once it has that much more."""
        return (
            self._row_count + more_rows >= settings.flush_rows
            or self._plain_bytes + more_bytes > min(settings.flush_bytes, _LARGEST_FLUSH_BYTES)
            or self._memory_bytes + more_bytes > budget_bytes
        )

    def mark_changed(self) -> None:
        if self.changed_at is None:
            self.changed_at = time.monotonic()

    def checkpoint(self, position: SourcePosition, *, snapshot: bool, remember_bytes: int) -> Flush:
        """Hand over all that is uncommitted. If that flush fails, discard this operator."""
        state = self.engine.checkpoint(everything=snapshot)
        for tracker in self.trackers:
            if (saved := tracker.save(wall_micros())) is not None:
                self._side_state[tracker.side_state_name] = saved
        flush = Flush(
            *(self._rows, self._records, state, snapshot, position, self._side_state),
            thresholds=self.engine.thresholds,
            corrections=self._corrections,
        )
        self._rows, self._records, self._side_state = {}, Counter(), {}
        self.is_amended &= not snapshot
        self._row_count = self._plain_bytes = self._memory_bytes = 0
        self.changed_at = None
        if self.engine.forget_beyond(remember_bytes):
            self._recorder.count(catalog.LIMITS_REACHED, "dedup")
        return flush

    def _keep(self, result: BatchResult) -> None:
        events = result.rows[EVENTS.name]
        late = int(np.count_nonzero(events["late"]))
        self._count("accepted", len(events) - late)
        self._count("late", late)
        self._count("duplicate", result.duplicates)
        for tables in (result.rows, *self._track(result)):
            for table, rows in tables.items():
                self._add_rows(table, rows)

    def _track(self, result: BatchResult) -> list[dict[str, pa.RecordBatch]]:
        """Return the rows that the trackers derive."""
        self._watch_lost_runs(result)
        self.mark_changed()
        return [tracker.observe(result, wall_micros()) for tracker in self.trackers]

    def _watch_lost_runs(self, result: BatchResult) -> None:
        if result.lost_runs or self._lost_runs:
            self._lost_runs += result.lost_runs
            self._runs_since += len(result.rows[RUNS.name])
            if are_often_lost(self._lost_runs, self._runs_since):
                self._warn_of_lost_runs(self._lost_runs)
                self._lost_runs = self._runs_since = 0
            elif self._runs_since > _RUNS_WATCHED:
                self._lost_runs = self._runs_since = 0

    def _count(self, result: str, records: int) -> None:
        self._records[result] += records
        if records:
            self._recorder.count(catalog.RECORDS, result, by=records)

    def _add_rows(self, table: str, rows: Frame | pa.RecordBatch) -> None:
        if len(rows):
            self._rows.setdefault(table, []).append(rows)
            self._row_count += len(rows)
            size = rows.nbytes if isinstance(rows, Frame) else rows.get_total_buffer_size()
            self._memory_bytes += size
            self._plain_bytes += rows.plain_bytes if isinstance(rows, Frame) else size
            self.mark_changed()


def rules_of(settings: EngineSettings, reorder_seconds: float) -> Rules:
    return Rules(
        reorder_window=round(reorder_seconds * MICROS_PER_SECOND),
        dedup_window=round(settings.dedup_window * MICROS_PER_SECOND),
        lost_after=max(round(settings.lost_after * MICROS_PER_SECOND), 1),
        flops_thresholds=settings.flops_thresholds,
        memory_thresholds=settings.memory_thresholds,
    )
