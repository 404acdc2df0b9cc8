"""Feeds the `ingest` stream's engine within a budget of memory, and commits as it goes."""

import asyncio
import sys

import numpy as np
import pyarrow as pa

from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.lake.format import SourcePosition
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.settings.commands import IngestSettings
from stream_svc.stream.flusher import Flusher
from stream_svc.stream.limits import Budget
from stream_svc.stream.operator import StreamOperator

SLICE_EVENTS = 50_000
_REMEMBERED_BYTES_PER_EVENT = 256
"""Roughly: its hash, and its share of its ended job."""


class Feeder:
    def __init__(
        self,
        flusher: Flusher,
        operator: StreamOperator,
        settings: IngestSettings,
        recorder: Recorder,
    ) -> None:
        self.operator, self._flusher = operator, flusher
        self._settings, self._recorder = settings, recorder
        # The spool needs room as well, and it is the tables that tell an import's duplicates.
        self._budget = Budget(settings.memory_budget // 4)
        self._remember_bytes = self._budget.for_remembering([]) // 2
        self._needs_snapshot = False
        self._is_within_a_job = False  # only some of a job's events have been applied
        self._owes_forgetting = False  # the last flush came within a job, so it forgot nothing

    async def feed(
        self, events: pa.RecordBatch, to_come: int = 0, *, goes_on: bool = False
    ) -> None:
        """They all arrive now. With `goes_on`, a job has further events in the next call."""
        operator, engine = self.operator, self.operator.engine
        if len(events):
            operator.admit(events, np.full(len(events), engine.clock), np.arange(len(events)))
        while len(engine.reorder_buffer) or engine.has_more_due:
            operator.apply(at_least=len(engine.reorder_buffer))
            self._is_within_a_job = goes_on or bool(len(engine.reorder_buffer))
            is_crowded = to_come * _REMEMBERED_BYTES_PER_EVENT > self._remember_bytes
            if is_crowded and not self._is_within_a_job:
                self._forget_early()
            is_owed = self._owes_forgetting and not self._is_within_a_job
            if is_owed or operator.has_enough_rows(self._settings, self._budget.for_rows(1)):
                await self._start_flush()
        await asyncio.sleep(0)  # metrics may be waiting to be pushed

    async def flush(self) -> None:
        """Commit all that is uncommitted."""
        if self.operator.changed_at is not None:
            await self._start_flush()
        await self._flusher.finish()

    def _forget_early(self) -> None:
        """Jobs that those to come will crowd out are not worth merging and saving.

        No later slice needs them, but it may need an earlier call's.
        """
        engine = self.operator.engine
        has_earlier_ones = engine.state.has_ended_before(engine.clock)
        is_snapshot_cheap = (
            engine.state.open_count <= SLICE_EVENTS and engine.state.open_bytes <= 4 * BATCH_BYTES
        )
        if is_snapshot_cheap and not has_earlier_ones:
            self._needs_snapshot = True  # those changes are in no delta
            if engine.forget_all_ended():
                self._recorder.count(catalog.LIMITS_REACHED, "dedup")

    async def _start_flush(self) -> None:
        """Take a checkpoint. Its files are encoded on another thread while the engine goes on."""
        await self._flusher.finish()
        snapshot = self._flusher.writer.wants_snapshot() or self._needs_snapshot
        self._needs_snapshot = False
        # A job's remaining events need its ending and its hashes, to be found late or repeated.
        self._owes_forgetting = self._is_within_a_job
        remember_bytes = sys.maxsize if self._is_within_a_job else self._remember_bytes
        flush = self.operator.checkpoint(
            SourcePosition(), snapshot=snapshot, remember_bytes=remember_bytes
        )
        self._flusher.start(flush)
        await asyncio.sleep(0)
