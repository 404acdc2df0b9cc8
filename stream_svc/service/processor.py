"""Follows one partition under one claim: decides when to decode, to apply and to flush."""

import asyncio
import time
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from stream_svc.clock import wall_micros
from stream_svc.codecs.framing import Framed, frame
from stream_svc.columnar.arrays import Ints
from stream_svc.engine.reorder_buffer import trusted_stamps
from stream_svc.errors import HaltError, UnavailableError
from stream_svc.kafka.feed import PartitionFeed, Records
from stream_svc.lake.format import SourcePosition
from stream_svc.lake.writer import Flush, StreamWriter
from stream_svc.metrics import catalog
from stream_svc.model.tables import reject_rows, with_source
from stream_svc.service.context import Context, RecentReject
from stream_svc.service.fetch_buffer import FetchBuffer, anchor_at, count_for_one_batch
from stream_svc.stream.auxiliary import Arrived
from stream_svc.stream.operator import (
    StreamOperator,
    count_committed,
    evict_beyond,
    watch_open_bytes,
)

# A batch has a fixed cost of over 10 ms, so a trickle is gathered for this long. It is also the
# most that an event waits beyond the reorder window.
_TICK_SECONDS = 0.7


class PartitionProcessor:
    def __init__(
        self,
        feed: PartitionFeed,
        writer: StreamWriter,
        operator: StreamOperator,
        progress: SourcePosition,
        context: Context,
        end_offset: int,
    ) -> None:
        assert progress.next_offset is not None
        self._feed, self._context, self._settings = feed, context, context.settings
        self.writer, self.operator = writer, operator
        self._progress = progress
        self.fetch_buffer = FetchBuffer(progress.next_offset, end_offset)
        self.outage: str | None = None
        self.paused = False
        self._draining = False
        self._halt: HaltError | None = None
        self._stopping = False
        self._wake = asyncio.Event()
        self._flushing: asyncio.Task[None] | None = None
        self._no_schema: dict[bytes, str] = {}  # for the records in hand, across retries
        self._admitted_since_apply, self._applied_at = 0, 0.0

    @property
    def is_caught_up(self) -> bool:
        return self.fetch_buffer.at_end and not self.fetch_buffer

    @property
    def is_committed(self) -> bool:
        moved = self.fetch_buffer.next_offset != self._progress.next_offset
        return self.operator.changed_at is None and self._flushing is None and not moved

    def deliver(self, records: Records, if_recreated: HaltError) -> None:
        """Reading resumes at the anchor, to compare it. What was read before is then dropped."""
        anchor = self._progress.anchor
        if known := int(np.searchsorted(records.offsets, self.fetch_buffer.position)):
            if anchor and records.offsets[0] == anchor.offset and anchor_at(records, 0) != anchor:
                self._halt = if_recreated
            records = records[known:]
        if len(records):
            self.fetch_buffer.add(records)
        if self.fetch_buffer.is_full or self._halt:
            self._wake.set()

    def set_draining(self, draining: bool) -> None:
        """While set, it applies what is held and commits, without waiting for the window."""
        if draining and not self._draining:
            self._wake.set()
        self._draining = draining

    def stop(self) -> None:
        """Make `run` flush and return. Held events stay held, in the committed state."""
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        watch_open_bytes(
            self._settings, [*self._context.operators.values()], self._context.recorder
        )
        try:
            while not self._stopping:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS):
                        await self._wake.wait()
                self._wake.clear()
                await self.step()
            if self._flushing:
                await self._finish_flush()
            if not self.is_committed:
                await self._start_flush()
                await self._finish_flush()
            if self._settings.graphite or self._settings.dogstatsd:
                self._context.released[self.writer.stream] = (time.monotonic(), self.operator)
        finally:
            if self._flushing:
                self._flushing.cancel()
                await asyncio.gather(self._flushing, return_exceptions=True)

    async def step(self) -> None:
        if self._halt:
            raise self._halt
        if self._flushing and self._flushing.done():
            await self._finish_flush()
        # Rows beyond the bound wait for the flush before them, and so does consumption.
        blocked = self._flushing is not None and self._has_enough_rows()
        if not blocked:
            if not self.operator.engine.has_more_due:
                await self._admit_waiting()
            await self._apply()
        if self.fetch_buffer.next_offset != self._progress.next_offset:
            self._progress = replace(self._progress, next_offset=self.fetch_buffer.next_offset)
            self.operator.touch()
        if not self._flushing and self._is_flush_due():
            await self._start_flush()
        stalled = self.outage or (blocked and self._context.store.outage)
        if (paused := bool(stalled)) != self.paused:
            self.paused = paused
            self._feed.set_paused(paused)

    async def _admit_waiting(self) -> None:
        if not self.fetch_buffer:
            return
        records = self.fetch_buffer.peek()
        clock = self.operator.engine.clock
        more_follow = not (self.fetch_buffer.at_end or self._feed.damage)
        stamps = trusted_stamps(records.timestamps, clock, wall_micros(), more_follow=more_follow)
        count = min(len(stamps), count_for_one_batch(records))
        records, stamps, is_partial = records[:count], stamps[:count], count < len(stamps)
        if not count:
            self.outage = None  # or the pause would keep out the record that this one waits for
            return
        framed = await self._context.compute(
            lambda: frame(records.values, self._feed.topic, records.schema_ids)
        )
        try:
            await self._context.fetch_schemas(framed, self._no_schema)
        except UnavailableError as error:
            self.outage = str(error)
            self._context.warn_of_outage(cause=self.outage)
            return
        self.outage = None
        await self._context.compute(lambda: self._admit(records, stamps, framed))
        self._no_schema.clear()
        self.fetch_buffer.remove(len(records))
        if self.fetch_buffer.is_full or is_partial:
            self._wake.set()
        self._admitted_since_apply += len(records)
        self._progress = replace(self._progress, anchor=anchor_at(records, -1))

    def _admit(self, records: Records, stamps: Ints, framed: Framed) -> None:
        topic, partition = self._feed.topic, self._feed.partition
        decoded = self._context.decode(framed, self._no_schema)
        events = with_source(decoded.events, topic, partition, records.offsets[decoded.positions])
        self.operator.admit(events, stamps, decoded.positions)
        self.operator.admit_auxiliary(
            [
                Arrived(record, topic, partition, int(records.offsets[position]))
                for position, record in decoded.auxiliary.items()
            ]
        )
        if refused := decoded.refused:
            rows = np.array(list(refused))
            offsets = records.offsets[rows]
            self.operator.reject(
                reject_rows(refused.values(), topic, partition, offsets, stamps[rows])
            )
            recent = self._context.recent_rejects
            recent.extend(
                RecentReject(
                    topic, partition, int(records.offsets[r]), int(stamps[r]), refused[r].reason
                )
                for r in rows[-(recent.maxlen or 0) :]
            )
            self._context.warn_of_rejects(
                len(rows),
                example=refused[rows[0]].reason,
                topic=topic,
                partition=partition,
                offset=int(offsets[0]),
            )

    async def _apply(self) -> None:
        engine, now = self.operator.engine, time.monotonic()
        waited_out = self.fetch_buffer.offset_delivered_by(now - self._settings.reorder_window)
        if not (len(engine.reorder_buffer) or self._admitted_since_apply or engine.has_more_due):
            return
        at_least = 0
        if self.is_caught_up and self._draining:
            at_least = len(engine.reorder_buffer)
        elif self.is_caught_up and waited_out is not None:
            at_least = engine.reorder_buffer.count_through(waited_out)
        others = self._other_operators()
        room = self._context.budget.for_reordering(
            [other.engine.reorder_buffer.nbytes for other in others]
        )
        # Applying sorts all that is held, so in a backlog it waits until that is worth it.
        worthwhile = (
            self._admitted_since_apply * 2 >= len(engine.reorder_buffer)
            or now - self._applied_at >= _TICK_SECONDS
        )
        must = at_least or engine.has_more_due or engine.reorder_buffer.nbytes > room
        if must or (self._admitted_since_apply and worthwhile):
            await self._context.compute(lambda: self._apply_within_limits(at_least, room, others))
            self._admitted_since_apply, self._applied_at = 0, now
        if engine.has_more_due:
            self._wake.set()

    def _apply_within_limits(
        self, at_least: int, room_bytes: int, others: list[StreamOperator]
    ) -> None:
        engine, recorder = self.operator.engine, self._context.recorder
        self.operator.apply(at_least)
        if not engine.has_more_due and (size := engine.reorder_buffer.nbytes) > room_bytes:
            staying = len(engine.reorder_buffer) * room_bytes // (2 * size)
            self.operator.apply(len(engine.reorder_buffer) - staying)
            recorder.count(catalog.LIMITS_REACHED, "held")
        evict_beyond(self._settings.max_open_jobs, [self.operator, *others], recorder)
        watch_open_bytes(self._settings, [self.operator, *others], recorder)

    def _other_operators(self) -> list[StreamOperator]:
        return [
            operator
            for operator in self._context.operators.values()
            if operator is not self.operator
        ]

    def _has_enough_rows(self) -> bool:
        budget_bytes = self._context.budget.for_rows(len(self._context.operators))
        return self.operator.has_enough_rows(self._settings, budget_bytes)

    def _is_flush_due(self) -> bool:
        if (changed_at := self.operator.changed_at) is None:
            return False
        overdue = time.monotonic() - changed_at >= self._settings.flush_interval
        return overdue or self._draining or self._has_enough_rows()

    async def _start_flush(self) -> None:
        self._progress = progress = replace(
            self._progress, next_offset=self.fetch_buffer.next_offset
        )
        others = self._other_operators()
        snapshot = self.writer.wants_snapshot(would_shrink=self.operator.engine.is_saved_loosely)
        budget = self._context.budget.for_remembering([o.engine.remembered_bytes for o in others])

        def freeze() -> Flush:
            place = (self._feed.partition, progress.partition_count or 1)
            self._context.spread_watch.check(self.operator, others, *place)
            return self.operator.checkpoint(progress, snapshot=snapshot, remember_bytes=budget)

        in_a_backlog = self._has_enough_rows()
        frozen = self._context.compute(freeze)
        self._flushing = asyncio.create_task(self._write(frozen, in_a_backlog))
        self._flushing.add_done_callback(lambda _: self._wake.set())
        await asyncio.wait([frozen])

    async def _write(self, frozen: asyncio.Future[Flush], in_a_backlog: bool) -> None:
        flush = await frozen
        await self.writer.write(flush, in_a_backlog=in_a_backlog)
        count_committed(flush, self._context.recorder)
        await self._feed.acknowledge(flush.progress.next_offset or 0)

    async def _finish_flush(self) -> None:
        assert self._flushing
        await self._flushing
        self._flushing = None
