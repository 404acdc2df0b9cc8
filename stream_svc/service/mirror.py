"""Finds where each stream goes on in a mirror of its topic."""

from msgspec.structs import replace

from stream_svc.errors import HaltError
from stream_svc.lake.format import Route
from stream_svc.logs import log
from stream_svc.service.anchors import Anchors, Mark, Sign


async def routes_in_mirror(
    topic: str, marks: list[Mark], anchors: Anchors, *, skip_gaps: bool
) -> dict[int, Route]:
    found = {mark: at for mark in marks if (at := await anchors.find(mark)) is not None}
    keeps_offsets = all(
        m.anchor and m.anchor.offset == at + m.route.shift for m, at in found.items()
    )
    routes = {}
    for mark in marks:
        partition, route, next_offset, anchor = mark
        offsets = anchors.offsets.get(partition)
        from_its_start = next_offset - (offsets.start if offsets is not None else 0)
        if not anchor:
            route = replace(route, shift=max(route.shift, from_its_start))
        elif mark in found:
            route = await _after_anchor(mark, found[mark], anchors)
        elif keeps_offsets and await anchors.sign(mark) is Sign.UNKNOWN:
            pass
        # With no anchor found at all, the mirror may have stamped its copies anew.
        elif found and offsets is not None and await anchors.starts_after(partition, anchor):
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
            raise HaltError(
                f"partition {partition} of the moved topic {topic!r} lacks the last record that "
                "was read from it. If the mirror is behind, restart once it has caught up. It "
                "must keep each record's partition, timestamp and value. If the topic holds only "
                "records that this lake has not read, raise --incarnation instead."
            )
        routes[partition] = route
    return routes


async def _after_anchor(mark: Mark, found_at: int, anchors: Anchors) -> Route:
    """The stream may have passed markers after its anchor, where the mirror has records."""
    partition, route, next_offset, anchor = mark
    assert anchor
    shift = anchor.offset - found_at
    if await anchors.holds_no_record(partition, found_at + 1, next_offset - shift):
        return replace(route, shift=shift)
    return replace(route, shift=next_offset - (found_at + 1), anchored_from=next_offset - 1)
