"""Looks in a topic for its streams' anchors: the last record that each stream has read.

They show whether a topic is still the same one, and where to go on in a mirror of it.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_svc.errors import HaltError
from stream_svc.kafka.feed import TopicHistory
from stream_svc.lake.format import Anchor, Resumption, Route
from stream_svc.logs import log
from stream_svc.service.fetch_buffer import anchor_at

_LATER_RECORDS_SEARCHED = 10_000  # producers' timestamps are only roughly in order


class AnchorMatch(Enum):
    """How the record at an anchor's offset compares with the anchor."""

    SAME = auto()
    DIFFERENT = auto()
    UNKNOWN = auto()
    """The stream has read nothing, or retention or the log cleaner has taken the record."""


class Cursor(NamedTuple):
    """How far one partition has been read, in the lake's offsets."""

    partition: int
    route: Route
    next_offset: int
    anchor: Anchor | None
    latest_micros: int
    """The latest timestamp among the records that were read."""

    @property
    def place(self) -> tuple[int, int]:
        return self.partition, self.next_offset


class Anchors:
    def __init__(self, history: TopicHistory, offsets: dict[int, range]) -> None:
        """Ask for the offsets after reading the commits, or a live stream could be ahead."""
        self._history, self.offsets = history, offsets

    async def match(self, cursor: Cursor) -> AnchorMatch:
        """Compare the anchor with what the partition now has at its offset."""
        offsets, shift = self.offsets.get(cursor.partition), cursor.route.shift
        if offsets is None or cursor.next_offset - shift > offsets.stop:
            return AnchorMatch.DIFFERENT
        if not cursor.anchor or (offset := cursor.anchor.offset - shift) not in offsets:
            return AnchorMatch.UNKNOWN
        records = await self._history.read(cursor.partition, offset, offset + 1)
        if not records or records.offsets[0] != offset:
            was_unused = self._history.was_unused(cursor.partition, offset)
            return AnchorMatch.DIFFERENT if was_unused else AnchorMatch.UNKNOWN
        return (
            AnchorMatch.SAME
            if _is_copy(anchor_at(records, 0), cursor.anchor)
            else AnchorMatch.DIFFERENT
        )

    async def find(self, cursor: Cursor) -> int | None:
        """Find the anchor's offset in a mirror. Of two copies, take the first, to lose nothing."""
        anchor, partition = cursor.anchor, cursor.partition
        if not anchor or partition not in self.offsets:
            return None
        if await self.match(cursor) is AnchorMatch.SAME:
            return anchor.offset - cursor.route.shift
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

    async def starts_after(self, partition: int, micros: int) -> bool:
        offsets = self.offsets[partition]
        records = await self._history.read(partition, offsets.start, offsets.stop)
        return not records or bool(records.timestamps[0] > micros)

    async def may_hold_what_was_read(self, cursor: Cursor) -> bool:
        """A truncated partition or a mirror keeps the order, so its first record would be one."""
        if not cursor.anchor or cursor.partition not in self.offsets:
            return False
        return not await self.starts_after(cursor.partition, cursor.latest_micros)

    async def resumed_route(self, cursor: Cursor, offset: int) -> Route:
        """Lead the partition's records from that offset on into the cursor's stream."""
        partition, shift = cursor.partition, cursor.next_offset - offset
        offsets, wrong = self.offsets.get(partition), f"--resume-at gives offset {offset}, but"
        if offsets is None:
            raise HaltError(f"{wrong} there is no partition {partition}: add it to the topic.")
        if not offsets.start <= offset <= offsets.stop:
            raise HaltError(
                f"{wrong} partition {partition} runs from {offsets.start} to {offsets.stop}."
            )
        if anchor := await self._last_before(partition, offset):
            if anchor.timestamp_micros > cursor.latest_micros:
                raise HaltError(
                    f"{wrong} the record at {anchor.offset} of partition {partition} is later "
                    "than any that the lake has read, and would be lost: give a lower offset."
                )
            anchor = replace(anchor, offset=anchor.offset + shift)
        resumed = Resumption(cursor.next_offset, offset, anchor)
        return Route(cursor.route.incarnation, shift, resumed=resumed)

    async def _last_before(self, partition: int, end: int) -> Anchor | None:
        """Markers, aborted records and the log cleaner leave any number of offsets unused."""
        first, last, span = self.offsets[partition].start, None, 1
        while not last and end > first:
            start = at = max(end - span, first)
            while records := await self._history.read(partition, at, end):
                if count := int(np.searchsorted(records.offsets, end)):
                    last = anchor_at(records, count - 1)
                at = int(records.offsets[-1]) + 1
            end, span = start, span * 8
        return last


def how_to_resume(topic: str, places: list[tuple[int, int]]) -> str:
    """A place has how far the lake has read, so a setting that is kept fits no later halt."""
    flags = " ".join(f"--resume-at {topic}/{number}@{read}=OFFSET" for number, read in places)
    return (
        f"add {flags}, where OFFSET is Kafka's offset of the partition's first record that the "
        "lake has not read: where it ended before producers wrote to it again."
    )


def _is_copy(one: Anchor, other: Anchor) -> bool:
    return (one.timestamp_micros, one.value_hash) == (other.timestamp_micros, other.value_hash)


async def routes_in_mirror(
    topic: str, cursors: list[Cursor], anchors: Anchors, *, skip_gaps: bool
) -> dict[int, Route]:
    """Find where each stream goes on in a mirror of its topic."""
    found = {cursor: at for cursor in cursors if (at := await anchors.find(cursor)) is not None}
    keeps_offsets = all(
        one.anchor and one.anchor.offset == at + one.route.shift for one, at in found.items()
    )
    routes, lacking = {}, []
    for cursor in cursors:
        partition, route, next_offset, anchor, _ = cursor
        offsets = anchors.offsets.get(partition)
        from_its_start = next_offset - (offsets.start if offsets is not None else 0)
        if not anchor:
            route = replace(route, shift=max(route.shift, from_its_start))
        elif cursor in found:
            route = await _after_anchor(cursor, found[cursor], anchors)
        elif keeps_offsets and await anchors.match(cursor) is AnchorMatch.UNKNOWN:
            pass
        # With no anchor found at all, the mirror may have stamped its copies anew.
        elif (
            found
            and offsets is not None
            and await anchors.starts_after(partition, cursor.latest_micros)
        ):
            if not skip_gaps:
                raise HaltError(
                    f"partition {partition} of the moved topic {topic!r} holds nothing as old as "
                    "the last record that was read from it, so records may be missing. If the "
                    "mirror is behind, restart once it has caught up. If retention has deleted "
                    "that record, restart with --skip-gaps as well."
                )
            log.warning(
                "reading a moved partition from its start", topic=topic, partition=partition
            )
            route = replace(route, shift=from_its_start)
        else:
            lacking.append(cursor.place)
        routes[partition] = route
    if lacking:
        raise HaltError(
            f"partition {lacking[0][0]} of the moved topic {topic!r} lacks the last record that "
            "was read from it. A mirror must keep each record's partition, timestamp and value. "
            "If the mirror is behind, restart once it has caught up. If it never will, "
            + how_to_resume(topic, lacking)
        )
    return routes


async def _after_anchor(cursor: Cursor, found_at: int, anchors: Anchors) -> Route:
    """The stream may have passed markers after its anchor, where the mirror has records."""
    partition, route, next_offset, anchor, _ = cursor
    assert anchor
    shift = anchor.offset - found_at
    if await anchors.holds_no_record(partition, found_at + 1, next_offset - shift):
        return replace(route, shift=shift)
    return replace(route, shift=next_offset - (found_at + 1), anchored_from=next_offset - 1)
