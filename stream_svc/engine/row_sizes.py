"""Estimates the rows that events will give. Carried values make a row far larger than its event."""

import numpy as np

from stream_svc.columnar.arrays import Ints, lengths, pick, unnest
from stream_svc.columnar.coded import Coded
from stream_svc.engine.plan import Entities
from stream_svc.model.event import CARRIED, MAX_MAP_ENTRIES, OF_THE_RUN
from stream_svc.model.frame import Frame

_REPLACING = [name for name in (*CARRIED, *OF_THE_RUN) if name != "labels"]
_ENTRY_OVERHEAD_BYTES = 8


def count_within(limit_bytes: int, events: Frame, places: Ints, entities: Entities) -> int:
    """How many of the events at these places give rows of about that size. At least one."""
    entity = entities.of_event
    kept, count = entities.found.rows, len(entities.keys)
    replaced = np.zeros(count, np.int64)
    np.maximum.at(replaced, entity, _row_bytes(events, _REPLACING).take(places))

    labels: Coded = events["labels"]
    rows, keys, items = unnest(labels.values)
    entry_bytes = lengths(keys) + lengths(items) + _ENTRY_OVERHEAD_BYTES
    own_labels = pick(np.bincount(rows, entry_bytes), labels.codes.take(places), 0)
    most_labels = MAX_MAP_ENTRIES * int(entry_bytes.max(initial=0))
    merged = np.minimum(np.bincount(entity, own_labels, count), most_labels)

    kept_bytes = _row_bytes(kept, [*_REPLACING, "labels"])
    row_bytes = replaced + merged + pick(kept_bytes, entities.found.row_of_key, 0)
    return max(int(np.searchsorted(np.cumsum(row_bytes[entity]), limit_bytes)), 1)


def _row_bytes(rows: Frame, names: list[str]) -> Ints:
    return np.broadcast_to(sum(rows[name].row_bytes() for name in names), len(rows))
