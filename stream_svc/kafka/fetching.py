"""Two changes to how aiokafka unpacks what it has fetched. Other consumers are unaffected."""

from collections.abc import Callable, Iterator
from typing import Any

from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import CorruptRecordException


class AsParsed:
    """A value deserializer that marks a consumer for both."""

    def __init__(self, on_damage: Callable[[TopicPartition, int], None]) -> None:
        self.on_damage = on_damage

    def __call__(self, value: bytes | None) -> bytes | None:
        return value


def _skip_the_wrapping(self: Any, place: TopicPartition, record: Any) -> Any:
    """aiokafka copies each parsed record into a dataclass, which is most of the cost of fetching.

    The parsed record already has `offset`, `timestamp` and `value`.
    """
    return record if type(self._value_deserializer) is AsParsed else _wrap(self, place, record)


def _stop_at_damage(self: Any) -> Iterator[Any]:
    """aiokafka would raise, and lose the sound records that the same poll had already taken."""
    try:
        yield from _unpack(self)
    except CorruptRecordException:
        if type(self._value_deserializer) is not AsParsed:
            raise
        self._value_deserializer.on_damage(self._tp, self.next_fetch_offset)


_wrap, PartitionRecords._consumer_record = PartitionRecords._consumer_record, _skip_the_wrapping
_unpack, PartitionRecords._unpack_records = PartitionRecords._unpack_records, _stop_at_damage
