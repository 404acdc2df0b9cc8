"""Has a consumer deliver whole record batches, and makes no object for each record."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.codec import gzip_decode, lz4_decode, snappy_decode, zstd_decode
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import FetchResult, MemoryRecords, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

DECOMPRESSORS = {1: gzip_decode, 2: snappy_decode, 3: lz4_decode, 4: zstd_decode}
"""By the codec's number in a record batch."""
_BATCH_LENGTH = struct.Struct(">8xi")  # of what follows it in a batch


class Batch(NamedTuple):
    """A record batch that has passed its checksum and is to be delivered."""

    data: memoryview
    parsed: Any
    """aiokafka's, which reads the records when it is iterated."""
    wanted_from: int
    """A fetch starts with the whole of the batch that has its offset."""


class WholeBatches:
    """A value deserializer that marks a consumer. Its `getmany` gives what `read` returns.

    aiokafka copies each record into a dataclass, through three layers of generators, which is most
    of the cost of fetching. For a marked consumer, each batch goes through as if it were one
    record. aiokafka still checks the checksums and passes over aborted transactions.

    `on_unused` is told if the offset that a fetch asked for holds a marker or an aborted record.
    Unlike an offset that the log cleaner has emptied, such a one never had a committed record.
    """

    def __init__(
        self,
        read: Callable[[Iterator[Batch]], object],
        on_damage: Callable[[TopicPartition, int], None],
        on_unused: Callable[[TopicPartition, int], None],
    ) -> None:
        self.read, self.on_damage, self.on_unused = read, on_damage, on_unused

    def __call__(self, value: bytes | None) -> bytes | None:
        return value


class _BatchAsRecord(NamedTuple):
    """To aiokafka it is one record, at the batch's last offset."""

    offset: int
    data: memoryview
    parsed: Any


class _UnreadBatch:
    def __init__(self, data: memoryview, parsed: Any) -> None:
        self._data, self._parsed = data, parsed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parsed, name)

    def __next__(self) -> Any:
        """How aiokafka reads a transaction's marker."""
        return next(self._parsed)

    def __iter__(self) -> Iterator[_BatchAsRecord]:
        yield _BatchAsRecord(self._parsed.next_offset - 1, self._data, self._parsed)


class _FetchedBytes:
    """Stands in for aiokafka's MemoryRecords, which does not show its bytes."""

    def __init__(self, data: bytes) -> None:
        self._rest, self._batches = memoryview(data), MemoryRecords(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes
        self.leaves_unread = False
        self.first: Any = None

    def next_batch(self) -> Any:
        parsed = self._batches.next_batch()
        if not self.leaves_unread:
            return parsed
        if self.first is None:
            self.first = parsed
        end = _BATCH_LENGTH.size + _BATCH_LENGTH.unpack_from(self._rest)[0]
        data, self._rest = self._rest[:end], self._rest[end:]
        return _UnreadBatch(data, parsed)


_plain_consumer_record = PartitionRecords._consumer_record
_plain_unpack_records = PartitionRecords._unpack_records
_plain_getall = FetchResult.getall


def patch_fetcher() -> None:
    """A consumer that is not marked with `WholeBatches` gets its records as before."""
    fetcher.MemoryRecords = _FetchedBytes
    PartitionRecords._contains_abort_marker = _contains_abort_marker
    PartitionRecords._consumer_record = _consumer_record
    PartitionRecords._unpack_records = _unpack_records
    FetchResult.getall = _getall


def _is_marked(fetched: Any) -> bool:
    return type(fetched._value_deserializer) is WholeBatches


def _unpack_records(self: Any) -> Iterator[Any]:
    if not _is_marked(self):
        yield from _plain_unpack_records(self)
        return
    self._records.leaves_unread = True
    asked_for, batches = self.next_fetch_offset, _plain_unpack_records(self)
    try:
        given, first = next(batches, None), self._records.first
        is_passed_over = given is None or given.parsed is not first
        if is_passed_over and first.next_offset > asked_for >= first.base_offset:
            self._value_deserializer.on_unused(self._tp, asked_for)
        if given:
            yield given
        yield from batches
    except CorruptRecordException:
        # Raising would lose the sound records that the same poll has already taken.
        self._value_deserializer.on_damage(self._tp, self.next_fetch_offset)


def _consumer_record(self: Any, tp: TopicPartition, record: Any) -> Any:
    if not _is_marked(self):
        return _plain_consumer_record(self, tp, record)
    return Batch(record.data, record.parsed, self.next_fetch_offset)


def _getall(self: Any, max_records: int | None = None) -> Any:
    if not self.has_more() or not _is_marked(batches := self._partition_records):
        return _plain_getall(self, max_records)
    if not self.check_assignment(self._topic_partition):
        return []
    records = batches._value_deserializer.read(batches)
    self._update_position()
    if batches._records_iterator is None:
        self._partition_records = None
    return [records] if records else []


def _contains_abort_marker(_: Any, control_batch: Any) -> bool:
    """The log cleaner empties a marker once its transaction's records are gone. aiokafka raises."""
    marker = next(control_batch, None)
    return marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER
