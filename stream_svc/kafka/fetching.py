"""Changes how aiokafka hands over what it has fetched. Other consumers are unaffected.

It copies each parsed record into a dataclass, through three layers of generators, which is most
of the cost of fetching. The parsed record already has `offset`, `timestamp` and `value`, so these
go through in runs. aiokafka still checks the checksums and passes over aborted transactions.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.errors import CorruptRecordException

_LONGEST_RUN = 1000
_RECORDS_PER_POLL = 10_000  # of one partition; bounds the time for which the event loop is taken


class AsParsed:
    """A value deserializer that marks a consumer. Call its `getmany` with no `max_records`."""

    def __init__(self, on_damage: Callable[[TopicPartition, int], None]) -> None:
        self.on_damage = on_damage

    def __call__(self, value: bytes | None) -> bytes | None:
        return value


class _Run(NamedTuple):
    """To aiokafka it is one record, at the offset of its last."""

    offset: int
    records: list[Any]


class _Batch:
    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        """How aiokafka reads a transaction's marker."""
        return next(self._batch)

    def __iter__(self) -> Iterator[_Run]:
        records = list(self._batch)
        for start in range(0, len(records), _LONGEST_RUN):
            run = records[start : start + _LONGEST_RUN]
            yield _Run(run[-1].offset, run)


class _Batches:
    def __init__(self, batches: Any) -> None:
        self._batches, self.has_next = batches, batches.has_next

    def next_batch(self) -> _Batch:
        return _Batch(self._batches.next_batch())


def _is_marked(fetched: Any) -> bool:
    return type(fetched._value_deserializer) is AsParsed


def _unpack_in_runs(self: Any) -> Iterator[Any]:
    if not _is_marked(self):
        yield from _unpack(self)
        return
    self._records = _Batches(self._records)
    try:
        yield from _unpack(self)
    except CorruptRecordException:
        # Raising would lose the sound records that the same poll has already taken.
        self._value_deserializer.on_damage(self._tp, self.next_fetch_offset)


def _unread_of_run(self: Any, place: TopicPartition, run: Any) -> Any:
    if not _is_marked(self):
        return _wrap(self, place, run)
    if run.records[0].offset >= self.next_fetch_offset:
        return run.records
    return [record for record in run.records if record.offset >= self.next_fetch_offset]


def _join_runs(self: Any, max_records: int | None = None) -> Any:
    if not self.has_more() or not _is_marked(self._partition_records):
        return _get_all(self, max_records)
    records: list[Any] = []
    while self.has_more() and len(records) < _RECORDS_PER_POLL:
        for run in _get_all(self, (_RECORDS_PER_POLL - len(records)) // _LONGEST_RUN + 1):
            records += run
    return records


_wrap, PartitionRecords._consumer_record = PartitionRecords._consumer_record, _unread_of_run
_unpack, PartitionRecords._unpack_records = PartitionRecords._unpack_records, _unpack_in_runs
_get_all, FetchResult.getall = FetchResult.getall, _join_runs
