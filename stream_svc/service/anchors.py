"""Looks in a topic for the last record that each of its streams has read."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from stream_svc.kafka.feed import TopicHistory
from stream_svc.lake.format import Anchor, Route
from stream_svc.service.fetch_buffer import anchor_at

_LATER_RECORDS_SEARCHED = 10_000  # producers' timestamps are only roughly in order


class Sign(Enum):
    SAME = auto()
    OTHER = auto()
    UNKNOWN = auto()
    """It has read nothing, or retention or the log cleaner has taken the record."""


class Mark(NamedTuple):
    """How far one partition has been read, in the lake's offsets."""

    partition: int
    route: Route
    next_offset: int
    anchor: Anchor | None


class Anchors:
    def __init__(self, history: TopicHistory, offsets: dict[int, range]) -> None:
        """Ask for the offsets after reading the commits, or a live stream could be ahead."""
        self._history, self.offsets = history, offsets

    async def sign(self, mark: Mark) -> Sign:
        """What the partition has at the offsets that were read."""
        offsets, shift = self.offsets.get(mark.partition), mark.route.shift
        if offsets is None or mark.next_offset - shift > offsets.stop:
            return Sign.OTHER
        if not mark.anchor or (offset := mark.anchor.offset - shift) not in offsets:
            return Sign.UNKNOWN
        records = await self._history.read(mark.partition, offset, offset + 1)
        if not records or records.offsets[0] != offset:
            return Sign.UNKNOWN
        return Sign.SAME if _is_copy(anchor_at(records, 0), mark.anchor) else Sign.OTHER

    async def find(self, mark: Mark) -> int | None:
        """The anchor's offset in a copy of the topic. Of two, the first: that loses nothing."""
        anchor, partition = mark.anchor, mark.partition
        if not anchor or partition not in self.offsets:
            return None
        if await self.sign(mark) is Sign.SAME:
            return anchor.offset - mark.route.shift
        start = await self._history.offset_at(partition, max(anchor.timestamp_micros, 0))
        end, later = self.offsets[partition].stop, 0
        while start is not None and later < _LATER_RECORDS_SEARCHED:
            if not (records := await self._history.read(partition, start, end)):
                break
            for row in np.flatnonzero(records.timestamps == anchor.timestamp_micros):
                if _is_copy(found := anchor_at(records, int(row)), anchor):
                    return found.offset
            later += int((records.timestamps > anchor.timestamp_micros).sum())
            start = int(records.offsets[-1]) + 1
        return None

    async def holds_no_record(self, partition: int, start: int, end: int) -> bool:
        """Whether those offsets exist, and are only markers and aborted records."""
        if end > self.offsets[partition].stop:
            return False
        records = await self._history.read(partition, start, end)
        return not records or bool(records.offsets[0] >= end)

    async def starts_after(self, partition: int, anchor: Anchor) -> bool:
        offsets = self.offsets[partition]
        records = await self._history.read(partition, offsets.start, offsets.stop)
        return not records or bool(records.timestamps[0] > anchor.timestamp_micros)


def _is_copy(one: Anchor, other: Anchor) -> bool:
    return (one.timestamp_micros, one.value_hash) == (other.timestamp_micros, other.value_hash)
