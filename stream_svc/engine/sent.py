"""Tells what an event was sent with from what the engine filled in, so that it can be replayed."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import (
    Ints,
    as_ints,
    is_set,
    lengths,
    never_null,
    offsets,
    only,
    pick,
    take,
    unnest,
)
from stream_svc.columnar.coded import Coded
from stream_svc.engine.rules import EVENT_NAMES, EVENT_OF_MARK, marks_of
from stream_svc.model.event import CARRIED, FIELDS, OF_THE_RUN
from stream_svc.model.frame import Frame

BIT_OF = {name: 1 << list(FIELDS).index(name) for name in (*CARRIED, *OF_THE_RUN)}
"""The fields that can be filled in. Fields are only ever appended, so the bits never change."""


def sent_columns(events: Frame, rows: Ints, shown_labels: Coded) -> dict[str, Any]:
    """`sent_fields` and `sent_labels` for these of the events."""
    bits = np.zeros(len(events), np.min_scalar_type(max(BIT_OF.values())))
    for name, bit in BIT_OF.items():
        if len(events[name].values):
            bits |= events[name].is_set * bits.dtype.type(bit)
    fields = as_ints(bits.take(rows))
    own: Coded = events["labels"].take(rows)
    has_more = pick(lengths(shown_labels.values), shown_labels.codes, 0) > pick(
        lengths(own.values), own.codes, 0
    )
    if not (has_more := has_more & own.is_set).any():
        return {"sent_fields": fields, "sent_labels": Coded.nulls(pa.list_(pa.string()), len(rows))}
    bounds = offsets(own.values)
    keys = pa.ListArray.from_arrays(bounds - bounds[0], unnest(own.values)[1])
    return {"sent_fields": fields, "sent_labels": Coded(keys, only(has_more, own.codes))}


def as_sent(stored: pa.RecordBatch) -> pa.RecordBatch:
    """Rows of `events` without what was filled in. A row that does not say keeps all it has."""
    fields, rows = as_ints(stored["sent_fields"]), np.arange(len(stored))
    columns = dict(zip(stored.schema.names, stored.columns, strict=True))
    for name, bit in BIT_OF.items():
        was_sent = fields & bit != 0
        if not was_sent.all():
            columns[name] = take(stored[name], only(was_sent, rows))
    if (marks := marks_of(stored["from_snapshot"])).any():
        columns["event"] = pc.coalesce(EVENT_NAMES.take(EVENT_OF_MARK[marks]), stored["event"])
    columns |= {name: never_null(columns[name]) for name in ("hosts", "counters")}
    columns["labels"] = _with_keys(never_null(columns["labels"]), stored["sent_labels"])
    return pa.RecordBatch.from_pydict(columns)


def _with_keys(labels: pa.Array, sent_keys: pa.Array) -> pa.Array:
    if not len(rows := np.flatnonzero(is_set(sent_keys))):
        return labels
    shown = labels.take(rows).to_pylist(maps_as_pydicts="lossy")
    sent = [
        [(key, all_of_them[key]) for key in keys if key in all_of_them]
        for all_of_them, keys in zip(shown, sent_keys.take(rows).to_pylist(), strict=True)
    ]
    places = np.arange(len(labels))
    places[rows] = len(labels) + np.arange(len(rows))
    return pa.concat_arrays([labels, pa.array(sent, labels.type)]).take(places)
