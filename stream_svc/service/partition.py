"""One assigned partition: claims its stream, runs its processor, and recovers when fenced."""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from stream_svc.backoff import Backoff
from stream_svc.engine.engine import Engine
from stream_svc.errors import FencedError, HaltError, UnavailableError
from stream_svc.kafka.feed import PartitionFeed, Records
from stream_svc.lake.format import Binding, SourcePosition
from stream_svc.lake.rollback import RollbackCheck
from stream_svc.lake.store import Store
from stream_svc.lake.writer import StreamWriter
from stream_svc.logs import log
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.anchors import how_to_resume
from stream_svc.service.job_sample import JobSample
from stream_svc.service.left_behind import close_left_behind
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.service.processor import PartitionProcessor, warn_of_outage
from stream_svc.service.topic_binding import TopicBinder
from stream_svc.settings.commands import RunSettings
from stream_svc.stream.operator import StreamOperator, rules_of

T = TypeVar("T")


def kafka_backoff() -> Backoff:
    """Random pauses of 0.5 to 1.5 s. A fenced replica must wait that long before it asks Kafka."""
    return Backoff(longest_pause_seconds=1.5, first_pause_seconds=1)


class CachedState(NamedTuple):
    """An engine that is exactly as the commit with this token stored it."""

    token: str
    engine: Engine


class Partition:
    def __init__(
        self,
        feed: PartitionFeed,
        *,
        settings: RunSettings,
        store: Store,
        recorder: Recorder,
        pool: OperatorPool,
        binder: TopicBinder,
        cached: CachedState | None = None,
        rollback: RollbackCheck | None = None,
    ) -> None:
        self.feed, self._settings, self._store, self._recorder = feed, settings, store, recorder
        self._pool, self._cached = pool, cached
        self._rollback = rollback  # like `cached`, it serves only the first claim
        self._binder, self._asked_at = binder, time.monotonic()
        self._log = log.bind(topic=feed.topic, partition=feed.partition)
        self._stopping = False
        self.processor: PartitionProcessor | None = None
        self.halt: HaltError | None = None
        self.kafka_outage: str | None = None
        """Why Kafka does not answer what the claim needs to know."""

    @property
    def name(self) -> str:
        return f"{self.feed.topic}/{self.feed.partition}"

    @property
    def problem(self) -> str | None:
        if self.halt:
            return f"halted: {self.halt}"
        if self.processor:
            return self.processor.outage
        return f"Kafka: {self.kafka_outage}" if self.kafka_outage else "loading its state"

    def deliver(self, records: Records) -> None:
        if self.processor:
            self.processor.deliver(records)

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
                binding = await self._retrying(self._binding)
                stream = binding.stream(self.feed.partition)
                writer = StreamWriter(self._store, stream, self._pool.encoder)
                if self.feed.partition == 0:  # every topic has it, and one replica owns it
                    await close_left_behind(binding, self._store, self._pool, self._settings)
                return await self._process(writer, binding)
            except HaltError as error:
                self.halt = error
                self._log.error("partition halted", cause=str(error))
                break
            except FencedError as error:
                self._recorder.count(catalog.COMMIT_FAILURES, "fenced")
                self._log.warning("fenced; dropping uncommitted work", cause=str(error))
                await self._until_confirmed(writer.last.progress.next_offset or 0)
                self._asked_at = time.monotonic()
        return None

    async def _binding(self) -> Binding:
        try:
            return await self._binder.binding(self.feed.topic, self._asked_at)
        finally:
            self._asked_at = time.monotonic()

    async def _process(self, writer: StreamWriter, binding: Binding) -> CachedState | None:
        route = binding.route(self.feed.partition)
        self.feed.bind(binding.identity, route.shift)
        engine = await self._claim(writer)
        await self._pool.look_for_amendments(self._store)
        operator = self._pool.new_operator(engine, await writer.reader.side_state())
        operator.trackers = [*operator.trackers, JobSample(engine)]
        first, end = await self._retrying(self.feed.offset_range)
        position = self._resume_position(
            route.renumbered(writer.last.progress), first, end, operator
        )
        processor = PartitionProcessor(
            self.feed,
            writer,
            operator,
            position,
            end,
            settings=self._settings,
            recorder=self._recorder,
            pool=self._pool,
        )
        anchor = position.anchor
        start = (
            anchor.offset if anchor and anchor.offset >= first else processor.fetch_buffer.position
        )
        self.processor, self._pool.active[writer.stream] = processor, operator
        self.feed.start_at(start)
        self._log.info("following", offset=position.next_offset, open_jobs=engine.state.open_count)
        try:
            await processor.run()
        finally:
            self.processor = None
            del self._pool.active[writer.stream]
            self.feed.set_paused(True)
        if processor.fetch_buffer.has_diverged:
            raise self._truncated(processor.fetch_buffer.next_offset)
        # Another partition's work can still evict jobs here, so let what is queued finish.
        committed = await self._pool.compute(lambda: operator.changed_at is None)
        return CachedState(writer.last.token, engine) if committed else None

    async def _claim(self, writer: StreamWriter) -> Engine:
        cached, self._cached = self._cached, None
        rollback, self._rollback = self._rollback, None
        previous_token = await writer.claim(self._beginning, rollback)
        if cached and cached.token == previous_token:
            return cached.engine
        return await writer.load_engine(rules_of(self._settings, self._settings.reorder_window))

    async def _beginning(self) -> SourcePosition:
        """Where a new stream starts. The claim stores it, so a gap before the first flush shows."""
        first, end = await self._retrying(self.feed.offset_range)
        if (since := self._settings.since_micros) is not None:
            found = await self._retrying(lambda: self.feed.offset_at(since))
            start = end if found is None else min(found, end)
            self._log.info("leaving out the records before --since", first=first, start=start)
            first = start
        return SourcePosition(first_offset=first, next_offset=first)

    def _resume_position(
        self, stored: SourcePosition, first: int, end: int, operator: StreamOperator
    ) -> SourcePosition:
        """Compare what the lake has read with the offsets that Kafka has. Say where to go on."""
        assert stored.next_offset is not None
        if stored.next_offset > end:
            raise self._truncated(stored.next_offset)
        position = stored
        if stored.next_offset < first:
            if not self._settings.skip_gaps:
                raise HaltError(
                    f"Kafka's retention deleted offsets {stored.next_offset} to {first - 1} before "
                    "they were read. To accept the loss, record it and go on, restart with "
                    "--skip-gaps."
                )
            gaps = (*stored.gaps, (stored.next_offset, first))
            position = replace(stored, next_offset=first, gaps=gaps)
            self._recorder.count(catalog.OFFSET_GAPS)
            self._log.warning("skipping deleted offsets", first=stored.next_offset, last=first - 1)
            operator.mark_changed()
        count = self.feed.partition_count() or stored.partition_count
        if stored.partition_count not in (None, count):
            self._log.warning(
                "the topic has more partitions; open jobs whose key moved lose their history",
                before=stored.partition_count,
                now=count,
            )
        return replace(position, partition_count=count)

    def _truncated(self, next_offset: int) -> HaltError:
        remedy = how_to_resume(self.feed.topic, [(self.feed.partition, next_offset)])
        return HaltError(
            f"{self.name} no longer holds the last records that this lake read from it: it was "
            f"truncated or recreated. To go on with its open jobs, {remedy}"
        )

    async def _retrying(self, ask_kafka: Callable[[], Awaitable[T]]) -> T:
        backoff = kafka_backoff()
        try:
            while True:
                try:
                    return await ask_kafka()
                except UnavailableError as error:
                    self.kafka_outage = str(error)
                    warn_of_outage(cause=f"Kafka: {error}")
                    await backoff.pause()
        finally:
            self.kafka_outage = None

    async def _until_confirmed(self, offset: int) -> None:
        """A late claim by a replica that has lost the partition would fence its rightful owner."""
        backoff = kafka_backoff()
        while not self._stopping:
            await backoff.pause()
            if await self.feed.acknowledge(offset):
                return
