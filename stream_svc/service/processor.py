"""Reads one claimed partition, and decides when to decode, to apply and to flush."""

import asyncio
import math
import time
from contextlib import aclosing

from msgspec.structs import replace

from stream_svc.clock import wall_micros
from stream_svc.engine.reorder_buffer import trusted_stamps
from stream_svc.errors import UnavailableError
from stream_svc.kafka.feed import PartitionFeed, Records
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.format import SourcePosition
from stream_svc.lake.writer import StreamWriter
from stream_svc.logs import ThrottledWarning
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.admission import Arrivals
from stream_svc.service.fetch_buffer import FetchBuffer, anchor_at, count_for_one_batch
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.settings.commands import RunSettings
from stream_svc.stream.flusher import Flusher
from stream_svc.stream.operator import StreamOperator

# A batch has a fixed cost of about 10 ms, so a live feed is gathered for this long. A trickle is
# put off for longer: until a flush is due, or somebody reads the metrics.
_TICK_SECONDS = 0.7
_FRESH_SECONDS = 0.25
_FLUSH_TIMES_AN_INTERVAL = 20  # a flush comes a little early, to share its last batch with others

warn_of_outage = ThrottledWarning("waiting out an outage")


class PartitionProcessor:
    def __init__(
        self,
        feed: PartitionFeed,
        writer: StreamWriter,
        operator: StreamOperator,
        position: SourcePosition,
        end_offset: int,
        *,
        settings: RunSettings,
        recorder: Recorder,
        pool: OperatorPool,
    ) -> None:
        assert position.next_offset is not None
        self._feed, self._settings, self._pool = feed, settings, pool
        self.writer, self.operator = writer, operator
        self._flusher = Flusher(
            writer, recorder, lambda flush: feed.acknowledge(flush.position.next_offset or 0)
        )
        self._position = position
        self.fetch_buffer = FetchBuffer(position.next_offset, end_offset, position.anchor)
        self.outage: str | None = None
        self.paused = False
        self._amendments: Amendments | None = None
        self._draining = False
        self._stopping = False
        self._wake = asyncio.Event()
        self._no_schema: dict[bytes, str] = {}  # for the records in hand, across retries
        self._admitted_since_apply, self._applied_at = 0, 0.0
        self._admitted_until = self._worked_at = -math.inf
        self._put_off_at: float | None = None
        self._awaited: asyncio.Future[None] | None = None
        self._is_resting = False

    @property
    def is_caught_up(self) -> bool:
        buffer = self.fetch_buffer
        return buffer.at_end and not buffer and not buffer.has_diverged

    @property
    def is_committed(self) -> bool:
        moved = self.fetch_buffer.next_offset != self._position.next_offset
        return self.operator.changed_at is None and self._flusher.task is None and not moved

    def deliver(self, records: Records) -> None:
        self.fetch_buffer.add(records, self._feed.unused_start)
        if self.fetch_buffer.has_diverged:
            self.stop()  # with a last flush, since Kafka may have lost what is not yet committed
        elif self.fetch_buffer.is_full:
            self._wake.set()

    def hurry(self) -> asyncio.Future[None] | None:
        """Have it do what it would put off. Return what to wait for, if there is any such work."""
        is_fresh = time.monotonic() - self._worked_at < _FRESH_SECONDS
        is_idle = self._is_resting and not (self._awaited or is_fresh)
        if is_idle and self._is_a_trickle() and self._has_work():
            self._awaited = asyncio.get_running_loop().create_future()
            self._wake.set()
        return self._awaited

    def set_draining(self, draining: bool) -> None:
        """While set, it empties the reorder buffer and commits, without waiting for the window."""
        if draining and not self._draining:
            self._wake.set()
        self._draining = draining

    def stop(self) -> None:
        """Make `run` flush and return. The reorder buffer is committed as it is, with the state."""
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        self._pool.check_open_bytes([*self._pool.active.values()])
        async with aclosing(self._flusher):
            while not self._stopping:
                await self._rest()
                try:
                    await self.step()
                finally:
                    if awaited := self._awaited:
                        self._awaited = None
                        awaited.set_result(None)
            await self._flusher.finish()
            if not self.is_committed:
                await self._start_flush()
                await self._flusher.finish()
            self._pool.keep_for_last_push(self.writer.stream)

    async def _rest(self) -> None:
        """Until the next tick. All partitions have the same ones, so the loop wakes only once."""
        loop, self._is_resting = asyncio.get_running_loop(), True
        tick = loop.call_at((loop.time() // _TICK_SECONDS + 1) * _TICK_SECONDS, self._wake.set)
        await self._wake.wait()
        tick.cancel()
        self._wake.clear()
        self._is_resting = False

    async def step(self) -> None:
        if self._flusher.task and self._flusher.task.done():
            await self._flusher.finish()
        # Rows beyond the bound wait for the flush before them, and so does consumption.
        blocked = self._flusher.task is not None and self._pool.has_enough_rows(self.operator)
        if self._amendments is not (amendments := self._pool.amendments):
            self._amendments, stream, last = amendments, self.writer.stream, self.writer.last
            await self._pool.compute(lambda: self.operator.amend(amendments, stream, last))
        now = time.monotonic()
        if not blocked and self._has_work():
            if self._can_put_off(now) and not self._pool.allows_a_small_batch():
                self._put_off_at = self._put_off_at or now
            else:
                await self._work()
        if self.fetch_buffer.next_offset != self._position.next_offset:
            self._position = replace(self._position, next_offset=self.fetch_buffer.next_offset)
            self.operator.mark_changed()
        if not self._flusher.task and self._is_flush_due(now):
            await self._start_flush()
        stalled = self.outage or (blocked and self.writer.outage)
        if (paused := bool(stalled)) != self.paused:
            self.paused = paused
            self._feed.set_paused(paused)

    def _has_work(self) -> bool:
        engine = self.operator.engine
        if self.fetch_buffer or self._admitted_since_apply or engine.has_more_due:
            return True
        if not len(engine.reorder_buffer):
            return False
        self._admitted_until = self.fetch_buffer.complete_until
        return bool(self._draining or not self._is_a_trickle() or self._count_waited_out())

    def _is_a_trickle(self) -> bool:
        engine, fetched = self.operator.engine, self.fetch_buffer
        held = engine.reorder_buffer
        return not (self.outage or engine.has_more_due) and self._pool.are_few(
            self.operator, len(fetched) + len(held), fetched.nbytes + held.nbytes
        )

    def _can_put_off(self, now: float) -> bool:
        is_needed = self._awaited or self._draining or self._stopping or self._is_flush_due(now)
        is_overdue = now - (self._put_off_at or now) >= self._settings.flush_interval
        return not (is_needed or is_overdue) and self._is_a_trickle()

    async def _work(self) -> None:
        buffer, operator = self.fetch_buffer, self.operator
        delivered_to, complete_until = buffer.position, buffer.complete_until
        if not operator.engine.has_more_due:
            await self._admit_waiting()
        if buffer.next_offset >= delivered_to:
            self._admitted_until = complete_until
        await self._apply()
        buffer.allow_for(operator.engine.state.open_count)
        if self._put_off_at and operator.changed_at:  # so that its flush comes no later
            operator.changed_at = min(operator.changed_at, self._put_off_at)
        self._put_off_at, self._worked_at = None, time.monotonic()

    def _count_waited_out(self) -> int:
        """The buffered events after which a whole window's records have been admitted."""
        buffer, held = self.fetch_buffer, self.operator.engine.reorder_buffer
        offset = buffer.offset_delivered_by(self._admitted_until - self._settings.reorder_window)
        return 0 if offset is None or buffer.has_diverged else held.count_through(offset)

    async def _admit_waiting(self) -> None:
        if not self.fetch_buffer:
            return
        if self.fetch_buffer.is_full:
            async with self._pool.encoder.turn:
                pass  # flushes that wait to be encoded go first, which frees their rows
        records = self.fetch_buffer.peek()
        clock = self.operator.engine.clock
        more_follow = not (self.fetch_buffer.at_end or self._feed.damage)
        stamps = trusted_stamps(records.timestamps, clock, wall_micros(), more_follow=more_follow)
        count = min(len(stamps), count_for_one_batch(records))
        records, stamps, is_partial = records[:count], stamps[:count], count < len(stamps)
        if not count:
            self.outage = None  # or the pause would keep out the record that this one waits for
            return
        feed = self._feed
        arrivals = Arrivals(
            self.operator, feed.topic, feed.partition, records, stamps, self._no_schema
        )
        try:
            while framed := await self._pool.admit(arrivals):
                await self._pool.decoder.fetch_schemas(framed, self._no_schema)
        except UnavailableError as error:
            self.outage = str(error)
            warn_of_outage(cause=self.outage)
            return
        self.outage = None
        self._no_schema.clear()
        self.fetch_buffer.remove(len(records))
        if self.fetch_buffer.is_full or is_partial:
            self._wake.set()
        self._admitted_since_apply += len(records)
        self._position = replace(self._position, anchor=anchor_at(records, -1))

    async def _apply(self) -> None:
        engine, now = self.operator.engine, time.monotonic()
        empties = self.is_caught_up and self._draining
        at_least = len(engine.reorder_buffer) if empties else self._count_waited_out()
        room = self._pool.reorder_room_bytes(self.operator)
        # Applying sorts the whole buffer, so in a backlog it waits until that is worth it.
        worthwhile = (
            self._admitted_since_apply * 2 >= len(engine.reorder_buffer)
            or now - self._applied_at >= _TICK_SECONDS / 2
            or self._awaited
        )
        must = at_least or engine.has_more_due or engine.reorder_buffer.nbytes > room
        if must or (self._admitted_since_apply and worthwhile):
            await self._pool.apply(self.operator, at_least, room)
            self._admitted_since_apply, self._applied_at = 0, now
        if engine.has_more_due:
            self._wake.set()

    def _is_flush_due(self, now: float) -> bool:
        if (changed_at := self.operator.changed_at) is None:
            return False
        interval = self._settings.flush_interval
        due_at, step = changed_at + interval, interval / _FLUSH_TIMES_AN_INTERVAL
        overdue = now >= due_at - (step and due_at % step)
        return overdue or self._draining or self._pool.has_enough_rows(self.operator)

    async def _start_flush(self) -> None:
        self._position = replace(self._position, next_offset=self.fetch_buffer.next_offset)
        snapshot = self.operator.is_amended or self.writer.wants_snapshot(
            would_shrink=self.operator.engine.would_snapshot_shrink
        )
        in_a_backlog = self._pool.has_enough_rows(self.operator)  # a checkpoint takes the rows
        checkpoint = self._pool.checkpoint(
            self.operator, self._feed.partition, self._position, snapshot=snapshot
        )
        flushing = self._flusher.start(checkpoint, in_a_backlog=in_a_backlog)
        flushing.add_done_callback(lambda _: self._wake.set())
        await asyncio.wait([checkpoint])
