"""Applies the events of files to the lake's `ingest` stream, as if they had all arrived at once."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field

import numpy as np

from stream_svc.backoff import Backoff
from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.engine.engine import Engine
from stream_svc.errors import FencedError
from stream_svc.ingest import overlap
from stream_svc.ingest.spool import Spool
from stream_svc.lake.format import INGEST_STREAM, SourcePosition
from stream_svc.lake.store import Store
from stream_svc.lake.writer import Flush, StreamWriter
from stream_svc.metrics import catalog
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.settings.commands import IngestSettings
from stream_svc.stream.auxiliary import SourcedRecord, not_in_the_lake
from stream_svc.stream.flusher import Flusher
from stream_svc.stream.limits import Budget, evict_beyond, outsized_open_bytes
from stream_svc.stream.operator import StreamOperator, rules_of
from stream_svc.stream.operator_factory import OperatorFactory

_SLICE_EVENTS = 50_000
_REMEMBERED_BYTES_PER_EVENT = 256
"""Roughly: its hash, and its share of its ended job."""
_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 10, 30


@dataclass
class Imported:
    """What an import did, for the summary that the user sees."""

    records: Counter[str] = field(default_factory=Counter)
    """By result. Duplicates include what the lake already had."""
    rows: Counter[str] = field(default_factory=Counter)
    """Added, by table."""
    left_to_kafka: int = 0
    """Jobs that were not imported, because they are open in a Kafka stream."""
    open_bytes: int = 0
    """What the jobs that stay open take, if that is beyond the budget."""


class Importer:
    """Runs one import, which may commit several times. To finish a killed one, run it again."""

    def __init__(
        self,
        store: Store,
        settings: IngestSettings,
        factory: OperatorFactory,
        on_progress: Callable[[int], None],
    ) -> None:
        self._store, self._settings = store, settings
        self._factory, self._recorder = factory, factory.recorder
        self._on_progress = on_progress
        # The spool needs room as well, and it is the tables that tell an import's duplicates.
        self._budget = Budget(settings.memory_budget // 4)
        self._remember_bytes = self._budget.for_remembering([]) // 2
        self._needs_snapshot = False
        self._is_within_a_job = False  # only some of a job's events have been applied
        self._owes_forgetting = False  # the last flush came within a job, so it forgot nothing
        self.imported = Imported()

    async def run(self, spool: Spool, side_state: dict[str, bytes], now: int) -> StreamOperator:
        """Return the operator as it is left. Imports that overlap in time take turns.

        `side_state` goes with the last commit, so that a killed import is read the same way again.
        """
        backoff = Backoff(_LONGEST_PAUSE_SECONDS)
        for _ in range(_ATTEMPTS):
            flusher = Flusher(StreamWriter(self._store, INGEST_STREAM), self._recorder, self._tally)
            try:
                async with aclosing(flusher):
                    operator = await self._attempt(flusher, spool, side_state, now)
            except FencedError:
                self._recorder.count(catalog.COMMIT_FAILURES, "fenced")
                await backoff.pause()
                continue
            records = self.imported.records
            given = len(spool) + len(spool.rejects) + len(spool.auxiliary)
            already_stored = given - records.pop("read", 0)
            records["duplicate"] += already_stored
            self._recorder.count(catalog.RECORDS, "duplicate", by=already_stored)
            return operator
        raise FencedError("other ingest calls keep taking over this lake: run them one at a time")

    async def _attempt(
        self, flusher: Flusher, spool: Spool, side_state: dict[str, bytes], now: int
    ) -> StreamOperator:
        histories, rejects, auxiliary = spool.histories, spool.rejects, spool.auxiliary
        writer = flusher.writer
        await writer.claim()
        # Any window will do: all of a call's events share one stamp, so none is due before another.
        engine = await writer.load_engine(rules_of(self._settings, reorder_seconds=1))
        now = max(now, engine.clock)
        operator = self._factory.new_operator(engine, await writer.reader.side_state())
        # A killed import left these events. They must be in the tables before comparing.
        if len(engine.reorder_buffer):
            await self._apply_all(flusher, operator)
            await self._flush(flusher, operator)
        if len(taken_over := await overlap.jobs_seen_by_kafka(self._store, engine)):
            engine.disown(taken_over)
            operator.mark_changed()
        operator.reject(await overlap.new_rejects(self._store, rejects))
        sourced = [
            SourcedRecord(one, at, None, line)
            for at, line, one in auxiliary
            if isinstance(one, AuxiliaryRecord)
        ]
        if sourced := await not_in_the_lake(self._store, sourced):
            operator.admit(spool.no_events, np.array([now]), np.empty(0, np.int64))
            operator.admit_auxiliary(sourced)

        # The streams before the tables, so that a job that ends meanwhile is in one or the other.
        open_in_kafka = await overlap.jobs_open_in_kafka(self._store, histories)
        self.imported.left_to_kafka = int(np.count_nonzero(open_in_kafka))
        stored = await overlap.events_in_the_lake(self._store, histories, engine)
        new = ~stored & ~histories.events_of(open_in_kafka)
        self._on_progress(int(np.count_nonzero(~new)))
        size, to_come = min(_SLICE_EVENTS, self._settings.flush_rows), int(np.count_nonzero(new))
        slices = histories.slices(new, size, spool.large_bytes())
        for number, rows in spool.in_slices(slices.of_row):
            to_come -= len(rows)
            operator.admit(rows, np.full(len(rows), now), np.arange(len(rows)))
            await self._apply_all(flusher, operator, to_come, goes_on=number in slices.unfinished)
            self._on_progress(len(rows))
            await asyncio.sleep(0)  # metrics may be waiting to be pushed
        await flusher.finish()
        evict_beyond(self._settings.max_open_jobs, [operator], self._recorder)
        self.imported.open_bytes = outsized_open_bytes(self._settings, [operator], self._recorder)
        operator.set_side_state(writer.changed_side_state(side_state))
        if operator.changed_at is not None:
            await self._flush(flusher, operator)
            await writer.clean()
        return operator

    async def _apply_all(
        self, flusher: Flusher, operator: StreamOperator, to_come: int = 0, *, goes_on: bool = False
    ) -> None:
        """Empty the reorder buffer. With `goes_on`, a job has further events in the next slice."""
        engine = operator.engine
        while len(engine.reorder_buffer) or engine.has_more_due:
            operator.apply(at_least=len(engine.reorder_buffer))
            self._is_within_a_job = goes_on or bool(len(engine.reorder_buffer))
            is_crowded = to_come * _REMEMBERED_BYTES_PER_EVENT > self._remember_bytes
            if is_crowded and not self._is_within_a_job:
                self._forget_early(engine)
            is_owed = self._owes_forgetting and not self._is_within_a_job
            if is_owed or operator.has_enough_rows(self._settings, self._budget.for_rows(1)):
                await self._start_flush(flusher, operator)

    def _forget_early(self, engine: Engine) -> None:
        """Jobs that those to come will crowd out are not worth merging and saving.

        No later slice needs them, but it may need an earlier call's.
        """
        has_earlier_ones = engine.state.has_ended_before(engine.clock)
        is_snapshot_cheap = (
            engine.state.open_count <= _SLICE_EVENTS and engine.state.open_bytes <= 4 * BATCH_BYTES
        )
        if is_snapshot_cheap and not has_earlier_ones:
            self._needs_snapshot = True  # those changes are in no delta
            if engine.forget_all_ended():
                self._recorder.count(catalog.LIMITS_REACHED, "dedup")

    async def _flush(self, flusher: Flusher, operator: StreamOperator) -> None:
        await self._start_flush(flusher, operator)
        await flusher.finish()

    async def _start_flush(self, flusher: Flusher, operator: StreamOperator) -> None:
        """Take a checkpoint. Its files are encoded on another thread while the engine goes on."""
        await flusher.finish()
        snapshot = flusher.writer.wants_snapshot() or self._needs_snapshot
        self._needs_snapshot = False
        # A job's remaining events need its ending and its hashes, to be found late or repeated.
        self._owes_forgetting = self._is_within_a_job
        remember_bytes = sys.maxsize if self._is_within_a_job else self._remember_bytes
        flush = operator.checkpoint(
            SourcePosition(), snapshot=snapshot, remember_bytes=remember_bytes
        )
        flusher.start(flush)
        await asyncio.sleep(0)

    async def _tally(self, flush: Flush) -> None:
        self.imported.records += flush.records
        self.imported.rows.update(flush.row_counts())
