"""Imports the events of files as one arrival on the lake's `ingest` stream."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stream_svc.adapters.chunks import Chunk
from stream_svc.errors import FencedError
from stream_svc.jobs.engine import Engine
from stream_svc.jobs.histories import Histories
from stream_svc.lake.format import INGEST_STREAM, Progress
from stream_svc.lake.writer import StreamWriter
from stream_svc.metrics import catalog
from stream_svc.model.others import Other
from stream_svc.pipeline import overlap
from stream_svc.pipeline.budget import Budget
from stream_svc.pipeline.context import rules_of
from stream_svc.pipeline.ledger import Ledger, count_committed, evict_beyond
from stream_svc.pipeline.others import Arrived, not_in_the_lake
from stream_svc.pipeline.tracking import Tracking
from stream_svc.ports import Store
from stream_svc.settings.engine import IngestSettings

_SLICE_EVENTS = 50_000
_ATTEMPTS = 8


@dataclass
class Imported:
    records: Counter[str] = field(default_factory=Counter)
    """By result. Duplicates include what the lake already held."""
    rows: Counter[str] = field(default_factory=Counter)
    """Added, by table."""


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
        self._budget = Budget(settings.memory_budget)
        self.imported = Imported()

    async def run(self, read: Chunk, notes: dict[str, bytes], now: int) -> Ledger:
        """Return the ledger as it is left. Imports that overlap in time take turns.

        `notes` go with the last commit, so that a killed import is read the same way again.
        """
        histories = Histories(read.events)
        for attempt in range(_ATTEMPTS):
            try:
                ledger = await self._attempt(read, histories, notes, now)
            except FencedError:
                self._recorder.count(catalog.COMMIT_FAILURES, "fenced")
                await asyncio.sleep(random.uniform(0.1, 0.4) * 2**attempt)
                continue
            records = self.imported.records
            already_held = sum(map(len, read)) - records.pop("read", 0)
            records["duplicate"] += already_held
            self._recorder.count(catalog.RECORDS, "duplicate", by=already_held)
            return ledger
        raise FencedError("other ingest calls keep taking over this lake: run them one at a time")

    async def _attempt(
        self, read: Chunk, histories: Histories, notes: dict[str, bytes], now: int
    ) -> Ledger:
        events, rejects, others = read
        writer = StreamWriter(self._store, INGEST_STREAM)
        await writer.claim()
        # Any window will do: all of a call's events share one stamp, so none is due before another.
        engine = Engine(rules_of(self._settings, reorder_seconds=1), await writer.load())
        now = max(now, engine.clock)
        ledger = self._tracking.new_ledger(engine, await writer.load_notes())
        if len(engine.held):  # left by a killed call, and to be in the tables before comparing
            await self._apply_all(writer, ledger)
            await self._flush(writer, ledger)
        if len(taken_over := await overlap.jobs_seen_by_kafka(self._store, engine)):
            engine.disown(taken_over)
            ledger.touch()
        ledger.reject(await overlap.new_rejects(self._store, rejects))
        arrived = [
            Arrived(one, at, None, line) for at, line, one in others if isinstance(one, Other)
        ]
        if arrived := await not_in_the_lake(self._store, arrived):
            ledger.admit(events[:0], np.array([now]), np.empty(0, np.int64))
            ledger.admit_others(arrived)

        new = ~await overlap.events_held(self._store, histories, engine)
        self._on_progress(int(np.count_nonzero(~new)))
        for rows in histories.in_slices(new, min(_SLICE_EVENTS, self._settings.flush_rows)):
            ledger.admit(events.take(rows), np.full(len(rows), now), np.arange(len(rows)))
            await self._apply_all(writer, ledger)
            self._on_progress(len(rows))
            await asyncio.sleep(0)  # metrics may be waiting to be pushed
        evict_beyond(self._settings.max_open_jobs, [ledger], self._recorder)
        ledger.note(writer.changed_notes(notes))
        if ledger.changed_at is not None:
            await self._flush(writer, ledger)
            await writer.clean()
        return ledger

    async def _apply_all(self, writer: StreamWriter, ledger: Ledger) -> None:
        while held := len(ledger.engine.held):
            ledger.apply(at_least=held)
            if ledger.has_enough_rows(self._settings, self._budget.for_rows(1)):
                await self._flush(writer, ledger)

    async def _flush(self, writer: StreamWriter, ledger: Ledger) -> None:
        flush = ledger.freeze(
            Progress(),
            snapshot=writer.wants_snapshot,
            remember_bytes=self._budget.for_remembering([]),
        )
        await writer.write(flush)
        count_committed(flush, self._recorder)
        self.imported.records += flush.records
        self.imported.rows.update({table: sum(map(len, b)) for table, b in flush.rows.items()})
