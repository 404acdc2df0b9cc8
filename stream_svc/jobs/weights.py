"""Estimates the rows that events will give. Carried values make a row far larger than its event."""

import numpy as np
import pyarrow as pa

from stream_svc.jobs.plan import Entities
from stream_svc.model.columns import Ints, lengths, pick, unnest
from stream_svc.model.event import CARRIED, FIELDS, MAX_MAP_ENTRIES, OF_THE_RUN, Kind

_TEXTS = [name for name in (*CARRIED, *OF_THE_RUN) if FIELDS[name] is Kind.TEXT]
_BYTES_PER_OFFSET = 4


def count_within(limit_bytes: int, events: pa.RecordBatch, places: Ints, entities: Entities) -> int:
    """How many of the events at these places give rows of about that size. At least one."""
    entity = entities.number(events["key"].take(places))
    kept, count = entities.found.rows, len(entities.keys)
    replaced = np.zeros(count, np.int64)
    np.maximum.at(replaced, entity, _replacing_bytes(events)[places])

    label_rows, label_bytes = _entry_bytes(events["labels"])
    most_labels = MAX_MAP_ENTRIES * label_bytes.max(initial=0)
    own_labels = np.bincount(label_rows, label_bytes, len(events))[places]
    merged = np.minimum(np.bincount(entity, own_labels, count), most_labels)

    kept_bytes = _replacing_bytes(kept) + _nested_bytes(kept["labels"])
    row_bytes = replaced + merged + pick(kept_bytes, entities.found.row_of_key, 0)
    return max(int(np.searchsorted(np.cumsum(row_bytes[entity]), limit_bytes)), 1)


def _replacing_bytes(rows: pa.RecordBatch) -> Ints:
    sizes = _nested_bytes(rows["hosts"])
    for name in _TEXTS:
        sizes += lengths(rows[name])
    return sizes


def _nested_bytes(values: pa.Array) -> Ints:
    return np.bincount(*_entry_bytes(values), len(values)).astype(np.int64)


def _entry_bytes(values: pa.Array) -> tuple[Ints, Ints]:
    rows, *texts = unnest(values)
    sizes = np.zeros(len(rows), np.int64)
    for text in texts:
        sizes += lengths(text) + _BYTES_PER_OFFSET
    return rows, sizes
