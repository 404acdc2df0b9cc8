"""A member of the consumer group. The group only shares out the work: the lake has the offsets."""

import asyncio
import difflib
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    IllegalStateError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)

from stream_svc.errors import HaltError, ServiceError, UnavailableError
from stream_svc.kafka.aiokafka_internals.clients import RoundRobinPartitionAssignor, new_consumer
from stream_svc.kafka.aiokafka_internals.fetching import WholeBatches
from stream_svc.kafka.aiokafka_internals.topic_ids import IdentityLookup
from stream_svc.kafka.batches import read_batches
from stream_svc.kafka.connection import (
    CONTACT_TIMEOUT_SECONDS,
    KAFKA_FAILURES,
    Brokers,
    close_client,
    contacting,
    what_is_wrong,
)
from stream_svc.kafka.feed import FETCH_WAIT_SECONDS, Records
from stream_svc.model.topic_identity import TopicIdentity

T = TypeVar("T")
_DAMAGED_AFTER_FETCHES, _REFETCH_SECONDS = 3, 1.0  # once may be the network
_WORTH_A_FETCH_BYTES = 16 * 2**10


class TopicReplacedError(UnavailableError):
    """The name now stands for another topic. Claiming the partitions again decides what follows."""


class NoTopicError(UnavailableError):
    """None matches the pattern yet."""


class KafkaFeed:
    """A `PartitionFeed` over the group's consumer."""

    def __init__(self, consumer: AIOKafkaConsumer, tp: TopicPartition) -> None:
        self._consumer, self.tp = consumer, tp
        self.topic: str = tp.topic
        self.partition: int = tp.partition
        self.revoked = False
        self.starts = 0
        self.identity, self.shift = TopicIdentity(), 0
        self.confirmed_to = 0
        """The offsets before this one are known to have been those of `identity`."""
        self.unused_start: int | None = None
        self._leadership: object = None
        self._last_delivered = 0  # or where it started, until a record has been
        self._paused = True
        self._damaged_offset, self._damaged_fetches = -1, 0
        # aiokafka fetches from a partition once it is assigned, and fails if it has no offset.
        consumer.pause(tp)
        consumer.seek(tp, 0)

    def bind(self, identity: TopicIdentity, shift: int) -> None:
        self.identity, self.shift = identity, shift

    def partition_count(self) -> int | None:
        return len(self._consumer.partitions_for_topic(self.topic) or ()) or None

    async def offset_range(self) -> tuple[int, int]:
        first = await _answer(self._consumer.beginning_offsets([self.tp]))
        end = await _answer(self._consumer.end_offsets([self.tp]))
        return first[self.tp] + self.shift, end[self.tp] + self.shift

    async def offset_at(self, micros: int) -> int | None:
        found = await _answer(self._consumer.offsets_for_times({self.tp: micros // 1000}))
        return found[self.tp].offset + self.shift if found[self.tp] else None

    def start_at(self, offset: int) -> None:
        if self.is_assigned():
            self._consumer.seek(self.tp, offset - self.shift)
            self.set_paused(False)
            self.starts, self.confirmed_to = self.starts + 1, offset
            self._leadership, self._last_delivered = None, offset

    def confirm(self, records: Records | None, position: int, leadership: object) -> Records | None:
        """Return a fetch's records, in the lake's offsets, if they surely follow those before.

        Under another leadership they may not, so it goes back and delivers the last one again.
        """
        if leadership != self._leadership:
            self._consumer.seek(self.tp, self._last_delivered - self.shift)
            self._leadership, self.confirmed_to = leadership, self._last_delivered
            return None
        self.confirmed_to = position
        if not records:
            return None
        self._last_delivered = int(records.offsets[-1]) + self.shift
        return replace(records, offsets=records.offsets + self.shift)

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        if self.is_assigned():
            (self._consumer.pause if paused else self._consumer.resume)(self.tp)

    async def acknowledge(self, offset: int) -> bool:
        try:
            async with asyncio.timeout(CONTACT_TIMEOUT_SECONDS):
                if self.is_assigned():
                    await self._consumer.commit({self.tp: max(offset - self.shift, 0)})
        except (*KAFKA_FAILURES, IllegalStateError):
            return False
        return self.is_assigned()

    async def progress(self) -> tuple[int, int | None] | None:
        """The next offset to fetch, which passes transaction markers, and the last known end."""
        if not (self.starts and self.is_assigned()):
            return None
        # With a position set, this does not wait, so no poll can slip in between.
        position = await self._consumer.position(self.tp)
        if position > self._damaged_offset:
            self._damaged_fetches = 0
        end = self._consumer.last_stable_offset(self.tp)
        return position + self.shift, None if end is None else end + self.shift

    def note_unused(self, offset: int) -> None:
        if offset + self.shift == self._last_delivered:
            self.unused_start = self._last_delivered

    def note_damage(self, offset: int) -> None:
        """Fetch it again after a rest: the network may be at fault, or the leader be changed."""
        before = self._damaged_fetches if offset == self._damaged_offset else 0
        self._damaged_offset, self._damaged_fetches = offset, before + 1
        self._consumer.pause(self.tp)
        loop = asyncio.get_running_loop()
        loop.call_later(_REFETCH_SECONDS, lambda: self.set_paused(self._paused))

    @property
    def damage(self) -> str | None:
        if self._damaged_fetches < _DAMAGED_AFTER_FETCHES:
            return None
        return (
            f"the batch of records at offset {self._damaged_offset} of {self.topic}/"
            f"{self.partition} is corrupt on the broker: it fails its checksum at every fetch. "
            "Make a replica with a sound copy the leader. If there is none, delete the "
            "partition's records up to that batch's end, and run once with --skip-gaps."
        )

    def is_assigned(self) -> bool:
        return not self.revoked and self.tp in self._consumer.assignment()


class GroupMember:
    """Replace it once a call has raised UnavailableError: aiokafka does not fully recover."""

    def __init__(
        self,
        brokers: Brokers,
        group: str,
        on_assigned: Callable[[list[KafkaFeed]], None],
        on_revoked: Callable[[], Awaitable[None]],
        *,
        with_context: bool = False,
    ) -> None:
        """`with_context` keeps the records' keys and headers."""
        self._brokers = brokers
        self._topics: Sequence[str] = ()
        self._bound: set[tuple[str, TopicIdentity]] = set()
        """Also of revoked feeds: the group takes away the partitions of a deleted topic."""
        self._feeds: dict[TopicPartition, KafkaFeed] = {}
        self._consumer = consumer = new_consumer(
            **brokers.client_options(),
            group_id=group,
            client_rack=brokers.rack,
            value_deserializer=WholeBatches(
                partial(read_batches, with_context=with_context),
                lambda tp, at: self._feeds[tp].note_damage(at),
                lambda tp, at: self._feeds[tp].note_unused(at),
            ),
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            partition_assignment_strategy=(RoundRobinPartitionAssignor,),
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=30_000,
            metadata_max_age_ms=30_000,
            retry_backoff_ms=250,
            fetch_min_bytes=_WORTH_A_FETCH_BYTES,
            fetch_max_wait_ms=round(FETCH_WAIT_SECONDS * 1000),
        )
        self._identities = IdentityLookup(consumer)
        feeds = self._feeds

        class Listener(ConsumerRebalanceListener):  # type: ignore[misc]
            def on_partitions_assigned(self, assigned: Any) -> None:
                feeds.update({tp: KafkaFeed(consumer, tp) for tp in sorted(assigned)})
                on_assigned(list(feeds.values()))

            async def on_partitions_revoked(self, _: Any) -> None:
                try:
                    await on_revoked()
                finally:
                    for feed in feeds.values():
                        feed.revoked = True
                    feeds.clear()

        self._listener = Listener()

    async def join(self, topics: Sequence[str], pattern: re.Pattern[str] | None = None) -> None:
        """Never creates a topic. The assignment comes later, through the callback."""
        async with contacting(self._brokers):
            await self._consumer.start()
            existing = await self._consumer.topics()
        for topic in topics:
            if topic not in existing:
                near = difflib.get_close_matches(topic, existing, n=1, cutoff=0.8)
                raise UnavailableError(
                    f"the topic {topic!r} does not exist at {self._brokers}, or may not "
                    "be read: " + (f"did you mean {near[0]!r}?" if near else "create it first.")
                )
        self._topics = _wanted(topics, pattern, existing)
        if pattern and not self._topics:
            raise NoTopicError(
                f"no topic at {self._brokers} matches --topic-pattern {pattern.pattern!r}. It is "
                "a regular expression for the whole name, such as 'jobs-.*'."
            )
        self._consumer.subscribe(list(self._topics), listener=self._listener)

    async def has_other_topics(self, topics: Sequence[str], pattern: re.Pattern[str]) -> bool:
        """Whether `join` would now subscribe otherwise."""
        return _wanted(topics, pattern, await _answer(self._consumer.topics())) != self._topics

    async def leave(self) -> None:
        await close_client(self._consumer)

    async def poll(self, among: list[KafkaFeed], wait_seconds: float) -> dict[KafkaFeed, Records]:
        """During a rebalance this waits for longer. With no feeds, it polls any.

        Neither a record nor a position of another topic of the same name gets past it.
        """
        if (damages := [feed.damage for feed in self._feeds.values()]) and all(damages):
            raise HaltError(damages[0])
        try:
            fetched = await self._consumer.getmany(
                *(feed.tp for feed in among),
                timeout_ms=wait_seconds * 1000,
            )
        except (GroupAuthorizationFailedError, TopicAuthorizationFailedError) as error:
            raise ServiceError(f"Kafka refused access: {error}. Grant READ on it.") from None
        except KAFKA_FAILURES as error:
            raise UnavailableError(f"reading from Kafka failed: {error}") from None
        moved = {
            feed: (feed.starts, progress[0])
            for feed in list(self._feeds.values())
            if (progress := await feed.progress()) and progress[0] != feed.confirmed_to
        }
        if moved:
            self._compare(await _answer(self._identities.at_leaders([f.tp for f in moved])))
        delivered = {}
        for feed, (starts, position) in moved.items():
            if feed.starts == starts and feed.is_assigned():  # either may change while asking
                [records] = fetched.get(feed.tp) or [None]
                if records := feed.confirm(records, position, self._identities.leadership(feed.tp)):
                    delivered[feed] = records
        return delivered

    async def end_offsets(self) -> dict[KafkaFeed, int]:
        """Also raises UnavailableError while a topic is gone, or stuck at a corrupt batch."""
        feeds = dict(self._feeds)
        try:
            self._compare((await _answer(self._identities.of(self._topics))).items())
            ends = await _answer(self._consumer.end_offsets(list(feeds))) if feeds else {}
        except TopicReplacedError:
            raise
        except UnavailableError as error:
            raise UnavailableError(await what_is_wrong(self._brokers, 2) or str(error)) from None
        for damage in filter(None, (feed.damage for feed in feeds.values())):
            raise UnavailableError(damage)
        return {feeds[tp]: end + feeds[tp].shift for tp, end in ends.items()}

    def _compare(self, identities: Iterable[tuple[str, TopicIdentity]]) -> None:
        self._bound |= {(feed.topic, feed.identity) for feed in self._feeds.values()}
        for topic, now in identities:
            if any(name == topic and now.differs_from(identity) for name, identity in self._bound):
                raise TopicReplacedError(f"the topic {topic!r} has been replaced: it is now {now}")


def _wanted(
    topics: Sequence[str], pattern: re.Pattern[str] | None, existing: Iterable[str]
) -> list[str]:
    """Kafka and its tools begin their own topics' names with an underscore."""
    matching = (t for t in existing if pattern and pattern.fullmatch(t) and t[0] != "_")
    return sorted({*topics, *matching})


async def _answer(request: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(CONTACT_TIMEOUT_SECONDS):
            return await request
    except UnknownTopicOrPartitionError as error:
        raise UnavailableError(f"the topic does not exist any more: {error}") from None
    except KAFKA_FAILURES as error:
        raise UnavailableError(str(error) or "the broker does not answer") from None
