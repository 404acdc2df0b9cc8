"""The order in which a job's events apply, whatever the order in which their sources were read."""

from collections import deque

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, as_ints, stable_order
from stream_svc.columnar.hashing import digests
from stream_svc.columnar.segments import Segments, changes
from stream_svc.engine.identity import Identity
from stream_svc.engine.reorder_buffer import application_order, ranks, time_order
from stream_svc.model.lifecycle import EventType

ORIGIN_COLUMNS = ("source", "source_partition", "import_id")
_CYCLE = [
    *(EventType.PREEMPTED, EventType.REQUEUED, EventType.HELD, EventType.RELEASED),
    *(EventType.LEASED, EventType.STARTING, EventType.RUNNING, EventType.USAGE),
    *(EventType.SUSPENDED, EventType.RESUMED),
]
"""At one time and from different sources, events apply in this order, starting after the last."""
_PLACES = {int(event_type): place for place, event_type in enumerate(_CYCLE)}
_LEAVES_AT = _PLACES | {EventType.RESUMED: _PLACES[EventType.RUNNING]}


def origins(events: pa.RecordBatch) -> Keys:
    """Equal for events whose order among themselves is known."""
    return digests(events, ORIGIN_COLUMNS)


def in_order(events: pa.RecordBatch, identity: Identity) -> Ints:
    """The rows, grouped by job and with duplicates left out.

    A file's events must come as they were read or stored. Of duplicates, Kafka's is kept, so that
    undoing an import cannot take it away.
    """
    is_of_a_file = as_ints(events["source_partition"]) == UNKNOWN
    rows = np.lexsort((as_ints(events["source_offset"]) * ~is_of_a_file, is_of_a_file))
    by_key = stable_order(identity.event_key[rows])
    rows = rows[np.sort(by_key[changes(identity.event_key[rows][by_key])])]
    time, origin = as_ints(events["time"]), origins(events)
    if (origin != origin[:1]).any():
        rows = _with_ties_broken(rows, time, identity, origin)
    return rows[application_order(time[rows], Identity._make(part[rows] for part in identity))]


def _with_ties_broken(rows: Ints, time: Ints, identity: Identity, origin: Keys) -> Ints:
    rank = ranks(identity)
    slots = time_order(time[rows], rank[rows])
    slots = slots[stable_order(identity.key[rows][slots])]
    order = rows[slots]
    key, event_type = identity.key[order], identity.event_type[order]
    ties = Segments(changes(key) | changes(time[order]) | changes(rank[order]))
    is_mixed = np.logical_or.reduceat(changes(origin[order]) & ~ties.begins, ties.first)
    is_move = event_type != EventType.USAGE
    has_moves = np.logical_or.reduceat(is_move, ties.first)

    samples = np.flatnonzero((is_mixed & ~has_moves)[ties.of_row])
    by_hash = np.lexsort((identity.event_key[order[samples]], ties.of_row[samples]))
    order[samples] = order[samples[by_hash]]

    entities = Segments.of_equal(key)
    tie_before = entities.previous(entities.latest(is_move))
    for tie in np.flatnonzero(is_mixed & has_moves).tolist():
        first, end, last = int(ties.first[tie]), int(ties.last[tie]) + 1, EventType.NONE
        if (before := tie_before[first]) != UNKNOWN:
            earlier = ties.of_row[before]
            types = identity.event_type[order[ties.first[earlier] : ties.last[earlier] + 1]]
            last = types[types != EventType.USAGE][-1]
        order[first:end] = _interleaved(order[first:end].tolist(), last, identity, origin)
    reordered = np.empty_like(rows)
    reordered[slots] = order
    return reordered


def _interleaved(rows: list[int], last: int, identity: Identity, origin: Keys) -> list[int]:
    """Each source keeps its own order."""
    queues: dict[int, deque[int]] = {}
    for row in rows:
        queues.setdefault(int(origin[row]), deque()).append(row)

    def distance(queue: deque[int]) -> tuple[int, int, int]:
        event_type = int(identity.event_type[queue[0]])
        start = _LEAVES_AT.get(last, _PLACES[EventType.REQUEUED]) + 1
        steps = (_PLACES[event_type] - start) % len(_CYCLE) if event_type in _PLACES else 0
        return steps, event_type, int(identity.event_key[queue[0]])

    ordered = []
    for _ in rows:
        ordered.append(min(filter(None, queues.values()), key=distance).popleft())
        if (event_type := int(identity.event_type[ordered[-1]])) != EventType.USAGE:
            last = event_type
    return ordered
