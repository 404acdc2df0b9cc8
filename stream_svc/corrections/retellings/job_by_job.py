"""Lets a rule be a plain function of one job's events."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.lenient import Event
from stream_svc.columnar.arrays import (
    UNKNOWN,
    Mask,
    as_ints,
    as_mask,
    concat,
    is_set,
    never_null,
    with_column,
)
from stream_svc.columnar.segments import Segments
from stream_svc.model.event import MICROS_PER_DAY
from stream_svc.model.tables import EVENT

Retell = Callable[[list[Event]], Iterable[Event]]
"""An event has its fields that are set, its `import_id`, and its place in the batch under `at`.
One that is returned without `at` is new."""

_IDS = ("cluster", "job_id")


def rule_of(
    retell: Retell,
    *formats: str,
    feeds: bool = True,
    also: Callable[[pa.RecordBatch], Mask] | None = None,
) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """The rule is not shown a job that one import gave whole, since the adapter has seen to it.

    If formats are named, the events that files of other formats gave stay as they are. `feeds`
    says whether it is shown the jobs that came through Kafka alone. `also` picks events whose
    jobs it is shown in any case.
    """

    def rule(events: pa.RecordBatch) -> pa.RecordBatch:
        job_keys, imports = events["job_key"].to_numpy(), as_ints(events["import_id"])
        jobs = Segments.of_equal(job_keys)
        lowest, highest = (f.reduceat(imports, jobs.first) for f in (np.minimum, np.maximum))
        is_shown = (lowest != highest) | (feeds & (lowest == UNKNOWN))
        if also:
            is_shown |= np.logical_or.reduceat(also(events), jobs.first)
        is_given = is_shown[jobs.of_row]
        if not is_given.any():
            return events
        is_given &= ~is_set(events["task_id"])
        if formats:
            is_ours = pc.is_in(events["source_format"], pa.array([*formats, None], pa.string()))
            is_given &= as_mask(is_ours)
        replaced, retold = list[int](), list[Event]()
        for _, group in groupby(_as_dicts(events, is_given), lambda event: job_keys[event["at"]]):
            given = list(group)
            if (result := list(retell(given))) != given:
                replaced += [event["at"] for event in given]
                retold += _placed(result, given)
        if not replaced:
            return events
        kept = events.take(np.delete(np.arange(len(events)), replaced))
        return concat([kept, _as_batch(retold, events)])

    return rule


def in_time_order(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event["time"], event["event"] != "submitted"))


def _as_dicts(events: pa.RecordBatch, is_given: Mask) -> Iterable[Event]:
    places = np.flatnonzero(is_given)
    some, columns = events.take(places), dict[str, list[Any]]()
    for name in (*EVENT.names, "import_id"):
        column = some[name]
        if pa.types.is_map(column.type):
            columns[name] = [dict(pairs) if pairs else None for pairs in column.to_pylist()]
        elif column.null_count < len(column):
            is_time = pa.types.is_timestamp(column.type)
            columns[name] = (column.cast(pa.int64()) if is_time else column).to_pylist()
    for values in zip(places.tolist(), *columns.values(), strict=True):
        pairs = zip(("at", *columns), values, strict=True)
        yield {name: value for name, value in pairs if value is not None and value != []}


def _placed(result: list[Event], given: list[Event]) -> Iterable[Event]:
    """A replay finds a job's rows by the dates of its stored events, so no other date may occur."""
    days = sorted({event["time"] // MICROS_PER_DAY for event in given})
    for event in result:
        if (day := event["time"] // MICROS_PER_DAY) not in days:
            before = [one for one in days if one < day]
            event = event | {
                "time": (before[-1] + 1) * MICROS_PER_DAY - 1
                if before
                else days[0] * MICROS_PER_DAY
            }
        yield event | {name: given[0][name] for name in _IDS} | {"like": given[0]["at"]}


def _as_batch(retold: list[Event], events: pa.RecordBatch) -> pa.RecordBatch:
    batch = events.take(pa.array([one.get("at", one["like"]) for one in retold], pa.int64()))
    fields = pa.array(retold, pa.struct(EVENT))
    for column in EVENT:
        values = fields.field(column.name)
        is_a_collection = pa.types.is_nested(column.type)
        batch = with_column(batch, column.name, never_null(values) if is_a_collection else values)
    rows = events["row"].take(pa.array([one.get("at") for one in retold], pa.int64()))
    return with_column(batch, "row", rows).cast(events.schema)
