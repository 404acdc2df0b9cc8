"""Looks up records that were read earlier, to tell whether a topic still has them."""

from aiokafka import TopicPartition

from stream_svc.errors import UnavailableError
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.feed import Records
from stream_svc.kafka.fetching import InColumns
from stream_svc.kafka.reader import Reader
from stream_svc.model.topic_identity import TopicIdentity

_MOST_EMPTY_FETCHES = 20


class KafkaHistory:
    """A TopicHistory."""

    def __init__(self, brokers: Brokers, topic: str) -> None:
        self._topic = topic
        self._damaged: set[tuple[TopicPartition, int]] = set()
        columns = InColumns(lambda place, offset: self._damaged.add((place, offset)))
        self._reader = Reader(brokers, [topic], committed_only=True, columns=columns)

    async def identity(self) -> TopicIdentity:
        return (await self._reader.identities())[self._topic]

    async def offset_ranges(self) -> dict[int, range]:
        firsts, ends = await self._reader.beginnings(), await self._reader.ends()
        return {place.partition: range(first, ends[place]) for place, first in firsts.items()}

    async def offset_at(self, partition: int, micros: int) -> int | None:
        return await self._reader.offset_at(TopicPartition(self._topic, partition), micros // 1000)

    async def read(self, partition: int, start: int, end: int) -> Records | None:
        place, empty_fetches = TopicPartition(self._topic, partition), 0
        while start < end and (place, start) not in self._damaged:
            fetched, following = (await self._reader.fetch({place: start}))[place]
            if fetched:
                return Records.concat(fetched)
            start, empty_fetches = following, empty_fetches + 1 if following == start else 0
            if empty_fetches > _MOST_EMPTY_FETCHES:
                raise UnavailableError(f"partition {partition} of {self._topic!r} gives no records")
        return None

    async def aclose(self) -> None:
        await self._reader.close()
