"""Imports the events of files as one arrival on the lake's `ingest` stream."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable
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
from stream_svc.settings.engine import IngestSettings
from stream_svc.stream.auxiliary import Arrived, not_in_the_lake
from stream_svc.stream.budget import Budget
from stream_svc.stream.operator import (
    StreamOperator,
    count_committed,
    evict_beyond,
    outsized_open_bytes,
    rules_of,
)
from stream_svc.stream.tracking import Tracking

_SLICE_EVENTS = 50_000
_REMEMBERED_BYTES_PER_EVENT = 256
"""Roughly: its hash, and its share of its ended job."""
_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 10, 30


@dataclass
class Imported:
    records: Counter[str] = field(default_factory=Counter)
    """By result. Duplicates include what the lake already held."""
    rows: Counter[str] = field(default_factory=Counter)
    """Added, by table."""
    left_to_kafka: int = 0
    """Jobs that were not imported, because they are open in a Kafka stream."""
    open_bytes: int = 0
    """What the jobs that stay open take, if that is beyond the budget."""


class Import:
    """It may commit several times. A killed import is finished by running it again."""

    def __init__(
        self,
        store: Store,
        settings: IngestSettings,
        tracking: Tracking,
        on_progress: Callable[[int], None],
    ) -> None:
        self._store, self._settings = store, settings
        self._tracking, self._recorder = tracking, tracking.recorder
        self._on_progress = on_progress
        # The spool needs room as well, and it is the tables that tell an import's duplicates.
        self._budget = Budget(settings.memory_budget // 4)
        self._remember_bytes = self._budget.for_remembering([]) // 2
        self._needs_snapshot = self._is_within_a_job = self._owes_forgetting = False
        self._writing: asyncio.Task[None] | None = None
        self.imported = Imported()

    async def run(self, read: Spool, side_state: dict[str, bytes], now: int) -> StreamOperator:
        """Return the operator as it is left. Imports that overlap in time take turns.

        `side_state` go with the last commit, so that a killed import is read the same way again.
        """
        backoff = Backoff(_LONGEST_PAUSE_SECONDS)
        for _ in range(_ATTEMPTS):
            try:
                operator = await self._attempt(read, side_state, now)
            except FencedError:
                self._recorder.count(catalog.COMMIT_FAILURES, "fenced")
                await backoff.pause()
                continue
            finally:
                if self._writing:
                    self._writing.cancel()
                    await asyncio.gather(self._writing, return_exceptions=True)
                    self._writing = None
            records = self.imported.records
            already_stored = (
                len(read) + len(read.rejects) + len(read.auxiliary) - records.pop("read", 0)
            )
            records["duplicate"] += already_stored
            self._recorder.count(catalog.RECORDS, "duplicate", by=already_stored)
            return operator
        raise FencedError("other ingest calls keep taking over this lake: run them one at a time")

    async def _attempt(self, read: Spool, side_state: dict[str, bytes], now: int) -> StreamOperator:
        histories, rejects, auxiliary = read.histories, read.rejects, read.auxiliary
        writer = StreamWriter(self._store, INGEST_STREAM)
        await writer.claim()
        # Any window will do: all of a call's events share one stamp, so none is due before another.
        engine = await writer.load_engine(rules_of(self._settings, reorder_seconds=1))
        now = max(now, engine.clock)
        operator = self._tracking.new_operator(engine, await writer.reader.side_state())
        if len(
            engine.reorder_buffer
        ):  # left by a killed call, and to be in the tables before comparing
            await self._apply_all(writer, operator)
            await self._flush(writer, operator)
        if len(taken_over := await overlap.jobs_seen_by_kafka(self._store, engine)):
            engine.disown(taken_over)
            operator.touch()
        operator.reject(await overlap.new_rejects(self._store, rejects))
        arrived = [
            Arrived(one, at, None, line)
            for at, line, one in auxiliary
            if isinstance(one, AuxiliaryRecord)
        ]
        if arrived := await not_in_the_lake(self._store, arrived):
            operator.admit(read.no_events, np.array([now]), np.empty(0, np.int64))
            operator.admit_auxiliary(arrived)

        # The streams before the tables, so that a job that ends meanwhile is in one or the other.
        followed = await overlap.jobs_open_in_kafka(self._store, histories)
        self.imported.left_to_kafka = int(np.count_nonzero(followed))
        held = await overlap.events_in_the_lake(self._store, histories, engine)
        new = ~held & ~histories.events_of(followed)
        self._on_progress(int(np.count_nonzero(~new)))
        size, to_come = min(_SLICE_EVENTS, self._settings.flush_rows), int(np.count_nonzero(new))
        slices = histories.slices(new, size, read.large_bytes())
        for number, rows in read.in_slices(slices.of_row):
            to_come -= len(rows)
            operator.admit(rows, np.full(len(rows), now), np.arange(len(rows)))
            await self._apply_all(writer, operator, to_come, goes_on=number in slices.unfinished)
            self._on_progress(len(rows))
            await asyncio.sleep(0)  # metrics may be waiting to be pushed
        await self._finish_writing()
        evict_beyond(self._settings.max_open_jobs, [operator], self._recorder)
        self.imported.open_bytes = outsized_open_bytes(self._settings, [operator], self._recorder)
        operator.note(writer.changed_side_state(side_state))
        if operator.changed_at is not None:
            await self._flush(writer, operator)
            await writer.clean()
        return operator

    async def _apply_all(
        self,
        writer: StreamWriter,
        operator: StreamOperator,
        to_come: int = 0,
        *,
        goes_on: bool = False,
    ) -> None:
        """With `goes_on`, one of the jobs has further events in the next slice."""
        engine = operator.engine
        while len(engine.reorder_buffer) or engine.has_more_due:
            operator.apply(at_least=len(engine.reorder_buffer))
            self._is_within_a_job = goes_on or bool(len(engine.reorder_buffer))
            is_crowded = to_come * _REMEMBERED_BYTES_PER_EVENT > self._remember_bytes
            if is_crowded and not self._is_within_a_job:
                self._forget_early(engine)
            is_owed = self._owes_forgetting and not self._is_within_a_job
            if is_owed or operator.has_enough_rows(self._settings, self._budget.for_rows(1)):
                await self._start_flush(writer, operator)

    def _forget_early(self, engine: Engine) -> None:
        """Jobs that those to come will crowd out are not worth merging and saving.

        No later slice needs them, but it may need an earlier call's.
        """
        has_earlier_ones = any(
            (block.alive & (block.column("heard_at") < engine.clock)).any()
            for block in engine.jobs.ended_blocks
        )
        is_snapshot_cheap = (
            engine.open_count <= _SLICE_EVENTS and engine.open_bytes <= 4 * BATCH_BYTES
        )
        if is_snapshot_cheap and not has_earlier_ones:
            engine.checkpoint(everything=False)
            self._needs_snapshot = True  # those changes are in no delta
            if engine.forget_beyond(0):
                self._recorder.count(catalog.LIMITS_REACHED, "dedup")

    async def _flush(self, writer: StreamWriter, operator: StreamOperator) -> None:
        await self._start_flush(writer, operator)
        await self._finish_writing()

    async def _start_flush(self, writer: StreamWriter, operator: StreamOperator) -> None:
        """Its files are encoded on another thread while the engine goes on."""
        await self._finish_writing()
        snapshot, self._needs_snapshot = writer.wants_snapshot() or self._needs_snapshot, False
        # A job's remaining events need its ending and its hashes, to be found late or repeated.
        self._owes_forgetting = self._is_within_a_job
        remember_bytes = sys.maxsize if self._is_within_a_job else self._remember_bytes
        flush = operator.checkpoint(
            SourcePosition(), snapshot=snapshot, remember_bytes=remember_bytes
        )
        self._writing = asyncio.create_task(self._write(writer, flush))
        await asyncio.sleep(0)

    async def _finish_writing(self) -> None:
        if writing := self._writing:
            await writing
            self._writing = None

    async def _write(self, writer: StreamWriter, flush: Flush) -> None:
        await writer.write(flush)
        count_committed(flush, self._recorder)
        self.imported.records += flush.records
        self.imported.rows.update({table: sum(map(len, b)) for table, b in flush.rows.items()})
