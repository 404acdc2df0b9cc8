"""A partition's records between Kafka's delivery and the engine."""

import math
import time
from collections import deque

import numpy as np
from xxhash import xxh3_64_hexdigest

from stream_svc.columnar.sizes import USUAL_BYTES, portions
from stream_svc.kafka.feed import FETCH_WAIT_SECONDS, Records
from stream_svc.lake.format import Anchor

_FULL_RECORDS, _FULL_BYTES = 56_000, 12 * 2**20
_FULL_RECORDS_OF_MANY_JOBS, _MANY_JOBS = 40_000, 100_000


class FetchBuffer:
    def __init__(self, next_offset: int, end_offset: int, anchor: Anchor | None) -> None:
        self.position = next_offset
        """Everything before this offset has been delivered, or holds no record."""
        self.end_offset = end_offset
        self.has_diverged = False
        """The partition no longer has what was delivered. Nothing more is taken from it."""
        self._last_delivered = anchor
        self.last_delivery_at = time.monotonic()
        self._waiting: list[Records] = []
        self._count, self._full_records = 0, _FULL_RECORDS
        self.nbytes = 0
        self._left_the_end_at = -math.inf
        self._receipts: deque[tuple[float, int]] = deque([(self.last_delivery_at, next_offset - 1)])

    def __len__(self) -> int:
        return self._count

    @property
    def is_full(self) -> bool:
        # One record alone may be waiting for the next to confirm its timestamp.
        heavy = len(self) > 1 and self.nbytes >= _FULL_BYTES
        return heavy or len(self) >= self._full_records

    def allow_for(self, open_jobs: int) -> None:
        """Among many jobs, each event also brings a stored one into its batch's memory."""
        self._full_records = _FULL_RECORDS_OF_MANY_JOBS if open_jobs > _MANY_JOBS else _FULL_RECORDS

    @property
    def at_end(self) -> bool:
        return self.position >= self.end_offset

    @property
    def complete_until(self) -> float:
        """Whatever reached the broker by this monotonic time has been delivered."""
        return (time.monotonic() if self.at_end else self._left_the_end_at) - FETCH_WAIT_SECONDS

    @property
    def next_offset(self) -> int:
        """The first offset that the engine has not been given."""
        return int(self._waiting[0].offsets[0]) if self._waiting else self.position

    @property
    def first_timestamp(self) -> int | None:
        return int(self._waiting[0].timestamps[0]) if self._waiting else None

    def add(self, records: Records, unused_start: int | None) -> None:
        """Reading resumes at the last record delivered, which is compared and then dropped."""
        if self._last_delivered and self._last_delivered.offset == unused_start:
            self.has_diverged = True
        if known := int(np.searchsorted(records.offsets, self.position)):
            # Any other would be at an offset that had no record before.
            self.has_diverged |= known > 1 or anchor_at(records, 0) != self._last_delivered
            records = records[known:]
        if self.has_diverged or not records:
            return
        self._last_delivered = anchor_at(records, -1)
        self._waiting.append(records)
        self._count, self.nbytes = self._count + len(records), self.nbytes + records.nbytes
        self.position = int(records.offsets[-1]) + 1
        self.last_delivery_at = time.monotonic()
        self._receipts.append((self.last_delivery_at, self.position - 1))

    def advance(self, position: int, end_offset: int | None) -> None:
        """Move the position and the end forward. The offsets that are given may be out of date."""
        if self.at_end:
            self._left_the_end_at = time.monotonic()
        if not self.has_diverged:
            self.position = max(self.position, position)
        self.end_offset = max(self.end_offset, end_offset or 0)

    def peek(self) -> Records:
        """Return all the records that are waiting. They stay until `remove`."""
        self._waiting = [Records.concat(self._waiting)]
        return self._waiting[0]

    def remove(self, count: int) -> None:
        """Drop the first `count` records of those that `peek` last returned."""
        rest = self._waiting[0][count:]
        self._waiting[:1] = [rest] if len(rest) else []
        self._count -= count
        self.nbytes = sum(records.nbytes for records in self._waiting)

    def offset_delivered_by(self, moment: float) -> int | None:
        """The last offset delivered by that monotonic time, which must not go backwards."""
        while len(self._receipts) > 1 and self._receipts[1][0] <= moment:
            self._receipts.popleft()
        delivered_at, offset = self._receipts[0]
        return offset if delivered_at <= moment else None


def count_for_one_batch(records: Records) -> int:
    """How many to decode at once. A fetch can decompress to gigabytes, and decoding copies it."""
    sizes = np.diff(records.bounds)
    return int(portions(np.maximum(sizes - USUAL_BYTES, 0))[0].stop) if len(sizes) else 0


def anchor_at(records: Records, row: int) -> Anchor:
    value_hash = xxh3_64_hexdigest(records.values[row].as_py() or b"")
    return Anchor(int(records.offsets[row]), int(records.timestamps[row]), value_hash)
