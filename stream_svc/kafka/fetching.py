"""Changes how aiokafka hands over what it has fetched. Other consumers keep their records.

It copies each record into a dataclass, through three layers of generators, which is most of the
cost of fetching. Here each batch goes through as if it were one record, and `batches` reads it.
aiokafka still checks the checksums and passes over aborted transactions.
"""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import FetchResult, MemoryRecords, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from stream_svc.kafka.batches import Batch, read_batches

_LENGTH = struct.Struct(">8xi")  # of what follows it in a batch


class InColumns:
    """A value deserializer that marks a consumer. Its `getmany` gives `Records`, one to a list."""

    def __init__(self, on_damage: Callable[[TopicPartition, int], None]) -> None:
        self.on_damage = on_damage

    def __call__(self, value: bytes | None) -> bytes | None:
        return value


class _Whole(NamedTuple):
    """To aiokafka it is one record, at the batch's last offset."""

    offset: int
    data: memoryview
    parsed: Any


class _Unread:
    def __init__(self, data: memoryview, parsed: Any) -> None:
        self._data, self._parsed = data, parsed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parsed, name)

    def __next__(self) -> Any:
        """How aiokafka reads a transaction's marker."""
        return next(self._parsed)

    def __iter__(self) -> Iterator[_Whole]:
        yield _Whole(self._parsed.next_offset - 1, self._data, self._parsed)


class _Fetched:
    """aiokafka's own does not show its bytes."""

    def __init__(self, data: bytes) -> None:
        self._rest, self._batches = memoryview(data), MemoryRecords(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes
        self.leaves_unread = False

    def next_batch(self) -> Any:
        parsed = self._batches.next_batch()
        if not self.leaves_unread:
            return parsed
        end = _LENGTH.size + _LENGTH.unpack_from(self._rest)[0]
        data, self._rest = self._rest[:end], self._rest[end:]
        return _Unread(data, parsed)


def _is_marked(fetched: Any) -> bool:
    return type(fetched._value_deserializer) is InColumns


def _unpack_whole(self: Any) -> Iterator[Any]:
    if not _is_marked(self):
        yield from _unpack(self)
        return
    self._records.leaves_unread = True
    try:
        yield from _unpack(self)
    except CorruptRecordException:
        # Raising would lose the sound records that the same poll has already taken.
        self._value_deserializer.on_damage(self._tp, self.next_fetch_offset)


def _as_batch(self: Any, place: TopicPartition, whole: Any) -> Any:
    if not _is_marked(self):
        return _wrap(self, place, whole)
    return Batch(whole.data, whole.parsed, self.next_fetch_offset)


def _read_some(self: Any, max_records: int | None = None) -> Any:
    if not self.has_more() or not _is_marked(self._partition_records):
        return _get_all(self, max_records)
    if not self.check_assignment(self._topic_partition):
        return []
    records = read_batches(self._partition_records)
    self._update_position()
    if self._partition_records._records_iterator is None:
        self._partition_records = None
    return [records] if records else []


def _is_abort_marker(_: Any, control_batch: Any) -> bool:
    """The log cleaner empties a marker once its transaction's records are gone. aiokafka raises."""
    marker = next(control_batch, None)
    return marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER


fetcher.MemoryRecords = _Fetched
PartitionRecords._contains_abort_marker = _is_abort_marker
_wrap, PartitionRecords._consumer_record = PartitionRecords._consumer_record, _as_batch
_unpack, PartitionRecords._unpack_records = PartitionRecords._unpack_records, _unpack_whole
_get_all, FetchResult.getall = FetchResult.getall, _read_some
