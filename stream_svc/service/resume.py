"""Compares what the lake has read of a partition with what Kafka now has."""

from msgspec.structs import replace

from stream_svc.errors import HaltError
from stream_svc.lake.format import SourcePosition


def checked_progress(
    stored: SourcePosition, first: int, end: int, *, skip_gaps: bool, if_recreated: HaltError
) -> SourcePosition:
    """The progress from which to go on, given the offsets that the partition has."""
    assert stored.next_offset is not None
    if stored.next_offset > end:
        raise if_recreated
    if stored.next_offset >= first:
        return stored
    if not skip_gaps:
        raise HaltError(
            f"Kafka's retention deleted offsets {stored.next_offset} to {first - 1} before they "
            "were read. To accept the loss, record it and go on, restart with --skip-gaps."
        )
    return replace(stored, next_offset=first, gaps=(*stored.gaps, (stored.next_offset, first)))


def recreated(topic: str, incarnation: int) -> HaltError:
    return HaltError(
        f"the topic {topic!r} does not hold the records that this lake read from it: it was "
        "recreated or truncated, or --brokers names another cluster. To read it from its start, "
        f"restart with --incarnation {topic}={incarnation + 1}."
    )
