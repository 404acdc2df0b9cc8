"""Reads given partitions from given offsets, outside any consumer group."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import TopicAuthorizationFailedError, UnknownTopicOrPartitionError

from stream_svc.errors import UnavailableError
from stream_svc.kafka.aiokafka_internals.clients import new_consumer, track_topics
from stream_svc.kafka.aiokafka_internals.fetching import WholeBatches
from stream_svc.kafka.aiokafka_internals.topic_ids import IdentityLookup
from stream_svc.kafka.batches import read_batches
from stream_svc.kafka.connection import (
    CONTACT_TIMEOUT_SECONDS,
    KAFKA_FAILURES,
    Brokers,
    close_client,
    contacting,
)
from stream_svc.kafka.feed import Records
from stream_svc.model.topic_identity import TopicIdentity

_FETCH_BYTES = 2**19  # for each partition, and compressed
_MOST_EMPTY_FETCHES = 20


class ReadRefusedError(UnavailableError):
    """Kafka's access rules do not let this client read the topic."""


class Reader:
    """Raises UnavailableError, and connects anew at the next call."""

    def __init__(
        self,
        brokers: Brokers,
        topics: Collection[str],
        *,
        committed_only: bool,
        columns: WholeBatches | None = None,
    ) -> None:
        self._brokers, self._topics, self._columns = brokers, topics, columns
        self._identities: dict[str, TopicIdentity] = {}
        self._isolation = "read_committed" if committed_only else "read_uncommitted"
        self._consumer: AIOKafkaConsumer | None = None
        self._next: dict[TopicPartition, int] = {}

    async def ends(self) -> dict[TopicPartition, int]:
        """The end offset of every partition, new ones included."""
        async with self._connected() as consumer:
            return dict(await consumer.end_offsets(self._assigned(consumer)))

    async def beginnings(self) -> dict[TopicPartition, int]:
        async with self._connected() as consumer:
            return dict(await consumer.beginning_offsets(self._assigned(consumer)))

    async def fetch(
        self, starts: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, tuple[list[Any], int]]:
        """Some records from each start, perhaps none, and the offset to go on from."""
        async with self._connected() as consumer:
            if not starts.keys() <= set(self._assigned(consumer)):
                raise UnknownTopicOrPartitionError
            for tp, start in starts.items():
                if self._next.get(tp) != start:
                    consumer.seek(tp, start)
            consumer.resume(*starts)
            try:
                fetched = await consumer.getmany(*starts, timeout_ms=500)
            finally:
                consumer.pause(*starts)  # or it would go on asking the broker
            # The position also passes transaction markers, which are no records.
            self._next |= {tp: await consumer.position(tp) for tp in starts}
            return {tp: (fetched.get(tp, []), self._next[tp]) for tp in starts}

    async def offset_at(self, tp: TopicPartition, millis: int) -> int | None:
        """The offset of the first record with this timestamp or a later one."""
        async with self._connected() as consumer:
            found = (await consumer.offsets_for_times({tp: millis}))[tp]
            return found.offset if found else None

    async def identities(self) -> dict[str, TopicIdentity]:
        """Each topic's identity. If one has changed, the reader drops its stale connection."""
        async with self._connected():
            before, self._identities = self._identities, await self._lookup.of(self._topics)
        if before and before != self._identities:
            await self.close()
        return self._identities

    async def confirm(self, tps: Collection[TopicPartition]) -> None:
        """Raise UnavailableError unless what was fetched is of the topics of `identities`."""
        async with self._connected():
            answers = await self._lookup.at_leaders(tps)
        for topic, identity in answers:
            if identity.differs_from(self._identities[topic]):
                raise UnavailableError(f"the topic {topic!r} was replaced while it was being read")

    async def close(self) -> None:
        consumer, self._consumer, self._next = self._consumer, None, {}
        if consumer is not None:
            await close_client(consumer)

    def _assigned(self, consumer: AIOKafkaConsumer) -> list[TopicPartition]:
        tps = {
            TopicPartition(topic, number)
            for topic in self._topics
            for number in consumer.partitions_for_topic(topic) or ()
        }
        if not tps <= consumer.assignment():
            consumer.assign(tps | consumer.assignment())
            self._next = {}
            for tp in consumer.assignment():  # else it fetches at once, and has no offset
                consumer.pause(tp)
                consumer.seek(tp, 0)
        return sorted(consumer.assignment())

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[AIOKafkaConsumer]:
        consumer = self._consumer or await self._connect()
        try:
            async with asyncio.timeout(2 * CONTACT_TIMEOUT_SECONDS):
                yield consumer
        except TopicAuthorizationFailedError as error:
            await self.close()
            raise ReadRefusedError(f"Kafka refused access: {error}. Grant READ on it.") from None
        except KAFKA_FAILURES as error:
            await self.close()
            cause = str(error) or "no answer in time"
            raise UnavailableError(f"reading from {self._brokers} failed: {cause}") from None

    async def _connect(self) -> AIOKafkaConsumer:
        consumer = new_consumer(
            **self._brokers.client_options(),
            value_deserializer=self._columns,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level=self._isolation,
            max_partition_fetch_bytes=_FETCH_BYTES,
            fetch_max_wait_ms=20,  # other requests queue behind a fetch that waits
            metadata_max_age_ms=10_000,
        )
        try:
            async with contacting(self._brokers):
                await consumer.start()
                known = await consumer.topics()
                if missing := [topic for topic in self._topics if topic not in known]:
                    raise UnavailableError(
                        f"the topic {missing[0]!r} does not exist at {self._brokers}, or may not "
                        "be read"
                    )
                await track_topics(consumer, self._topics)
        except BaseException:
            await close_client(consumer)
            raise
        self._consumer, self._lookup = consumer, IdentityLookup(consumer)
        return consumer


class KafkaHistory:
    """A `TopicHistory` that reads from the brokers."""

    def __init__(self, brokers: Brokers, topic: str, *, with_context: bool = False) -> None:
        self._topic = topic
        self._damaged: set[tuple[TopicPartition, int]] = set()
        self._unused: set[tuple[int, int]] = set()
        columns = WholeBatches(
            partial(read_batches, with_context=with_context),
            lambda tp, offset: self._damaged.add((tp, offset)),
            lambda tp, offset: self._unused.add((tp.partition, offset)),
        )
        self._reader = Reader(brokers, [topic], committed_only=True, columns=columns)

    async def identity(self) -> TopicIdentity:
        return (await self._reader.identities())[self._topic]

    async def offset_ranges(self) -> dict[int, range]:
        firsts, ends = await self._reader.beginnings(), await self._reader.ends()
        return {tp.partition: range(first, ends[tp]) for tp, first in firsts.items()}

    async def offset_at(self, partition: int, micros: int) -> int | None:
        return await self._reader.offset_at(TopicPartition(self._topic, partition), micros // 1000)

    async def read(self, partition: int, start: int, end: int) -> Records | None:
        tp, empty_fetches = TopicPartition(self._topic, partition), 0
        while start < end and (tp, start) not in self._damaged:
            fetched, following = (await self._reader.fetch({tp: start}))[tp]
            if fetched:
                return Records.concat(fetched)
            start, empty_fetches = following, empty_fetches + 1 if following == start else 0
            if empty_fetches > _MOST_EMPTY_FETCHES:
                raise UnavailableError(f"partition {partition} of {self._topic!r} gives no records")
        return None

    def was_unused(self, partition: int, start: int) -> bool:
        return (partition, start) in self._unused

    async def aclose(self) -> None:
        await self._reader.close()
