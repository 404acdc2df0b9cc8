"""Holds one assigned partition: claims its stream, follows it, and reacts when that fails."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from stream_svc.engine.engine import Engine
from stream_svc.errors import FencedError, HaltError, UnavailableError
from stream_svc.kafka.feed import PartitionFeed, Records
from stream_svc.lake.format import Binding, SourcePosition
from stream_svc.lake.rollback import RollbackCheck
from stream_svc.lake.writer import StreamWriter
from stream_svc.logs import log
from stream_svc.metrics import catalog
from stream_svc.service.context import Context
from stream_svc.service.processor import PartitionProcessor
from stream_svc.service.resume import checked_progress, recreated
from stream_svc.service.topic_binding import Binder
from stream_svc.stream.operator import StreamOperator, rules_of

T = TypeVar("T")
_BACKOFF_SECONDS = (0.5, 1.5)


class CachedState(NamedTuple):
    """An engine that is exactly as the commit with this token stored it."""

    token: str
    engine: Engine


class Partition:
    def __init__(
        self,
        feed: PartitionFeed,
        context: Context,
        binder: Binder,
        cached: CachedState | None = None,
        rollback: RollbackCheck | None = None,
    ) -> None:
        self.feed, self._context, self._cached = feed, context, cached
        self._rollback = rollback  # like `cached`, it serves only the first claim
        self._binder, self._asked_at = binder, time.monotonic()
        self._if_recreated = recreated(feed.topic, context.settings.incarnation.get(feed.topic, 1))
        self._log = log.bind(topic=feed.topic, partition=feed.partition)
        self._stopping = False
        self.processor: PartitionProcessor | None = None
        self.halt: HaltError | None = None

    @property
    def name(self) -> str:
        return f"{self.feed.topic}/{self.feed.partition}"

    @property
    def problem(self) -> str | None:
        if self.halt:
            return f"halted: {self.halt}"
        return self.processor.outage if self.processor else "loading its state"

    def deliver(self, records: Records) -> None:
        if self.processor:
            self.processor.deliver(records, self._if_recreated)

    def stop(self) -> bool:
        """Make `run` return after a last flush. False if there is none: cancel it instead."""
        self._stopping = True
        if self.processor:
            self.processor.stop()
        return self.processor is not None

    async def run(self) -> CachedState | None:
        """Return the state if it stopped with nothing uncommitted."""
        while not self._stopping:
            try:
                binding = await self._patiently(self._binding)
                stream = binding.stream(self.feed.partition)
                writer = StreamWriter(self._context.store, stream, self._context.encoder)
                return await self._follow(writer, binding)
            except HaltError as error:
                self.halt = error
                self._log.error("partition halted", cause=str(error))
                break
            except FencedError as error:
                self._context.recorder.count(catalog.COMMIT_FAILURES, "fenced")
                self._log.warning("fenced; dropping uncommitted work", cause=str(error))
                await self._until_confirmed(writer.last.progress.next_offset or 0)
                self._asked_at = time.monotonic()
        return None

    async def _binding(self) -> Binding:
        try:
            return await self._binder.binding(self.feed.topic, self._asked_at)
        finally:
            self._asked_at = time.monotonic()

    async def _follow(self, writer: StreamWriter, binding: Binding) -> CachedState | None:
        route = binding.route(self.feed.partition)
        self.feed.bind(binding.identity, route.shift)
        engine = await self._claim(writer)
        operator = self._context.new_operator(engine, await writer.reader.side_state())
        first, end = await self._patiently(self.feed.offset_range)
        progress = self._resumed(route.renumbered(writer.last.progress), first, end, operator)
        processor = PartitionProcessor(self.feed, writer, operator, progress, self._context, end)
        anchor = progress.anchor
        start = (
            anchor.offset if anchor and anchor.offset >= first else processor.fetch_buffer.position
        )
        self.processor, self._context.operators[writer.stream] = processor, operator
        self.feed.start_at(start)
        self._log.info("following", offset=progress.next_offset, open_jobs=engine.open_count)
        try:
            await processor.run()
        finally:
            self.processor = None
            del self._context.operators[writer.stream]
            self.feed.set_paused(True)
        # Another partition's work can still evict jobs here, so let what is queued finish.
        committed = await self._context.compute(lambda: operator.changed_at is None)
        return CachedState(writer.last.token, engine) if committed else None

    async def _claim(self, writer: StreamWriter) -> Engine:
        cached, self._cached = self._cached, None
        rollback, self._rollback = self._rollback, None
        previous_token = await writer.claim(self._beginning, rollback)
        if cached and cached.token == previous_token:
            return cached.engine
        settings = self._context.settings
        return await writer.load_engine(rules_of(settings, settings.reorder_window))

    async def _beginning(self) -> SourcePosition:
        """The claim records it, so that a gap before the first flush is noticed too."""
        first, _ = await self._patiently(self.feed.offset_range)
        return SourcePosition(first_offset=first, next_offset=first)

    def _resumed(
        self, stored: SourcePosition, first: int, end: int, operator: StreamOperator
    ) -> SourcePosition:
        skip_gaps = self._context.settings.skip_gaps
        progress = checked_progress(
            stored, first, end, skip_gaps=skip_gaps, if_recreated=self._if_recreated
        )
        if progress.gaps != stored.gaps:
            self._context.recorder.count(catalog.OFFSET_GAPS)
            self._log.warning("skipping deleted offsets", first=stored.next_offset, last=first - 1)
            operator.touch()
        count = self.feed.partition_count() or stored.partition_count
        if stored.partition_count not in (None, count):
            self._log.warning(
                "the topic has more partitions; open jobs whose key moved lose their history",
                before=stored.partition_count,
                now=count,
            )
        return replace(progress, partition_count=count)

    async def _patiently(self, ask_kafka: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await ask_kafka()
            except UnavailableError as error:
                self._context.warn_of_outage(cause=f"Kafka: {error}")
                await asyncio.sleep(random.uniform(*_BACKOFF_SECONDS))

    async def _until_confirmed(self, offset: int) -> None:
        """A late claim by a replica that has lost the partition would fence its rightful owner."""
        while not self._stopping:
            await asyncio.sleep(random.uniform(*_BACKOFF_SECONDS))
            if await self.feed.acknowledge(offset):
                return
