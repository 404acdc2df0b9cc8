"""Fills planned events with their records' fields, a batch at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.base import Columns
from stream_svc.adapters.slurm.builder import PlannedEvent
from stream_svc.adapters.slurm.hostlist import LONGEST_NAME, expand_column
from stream_svc.adapters.slurm.job_states import RUN_ENDINGS
from stream_svc.adapters.slurm.records import AS_IN_EVENTS, OF_THE_ENDING
from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Mask,
    as_floats,
    as_ints,
    as_mask,
    lengths,
    take,
)
from stream_svc.columnar.sizes import large_bytes, portions
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import EVENT, TEXT, TIMESTAMP

_OVERHEAD_BYTES_PER_HOST = 16


class PlannedEvents(NamedTuple):
    """Many of `PlannedEvent`, by column."""

    row: Ints
    event: pa.Array
    time: Ints
    is_inferred: Mask
    is_last: Mask

    @classmethod
    def of(cls, planned: list[PlannedEvent]) -> "PlannedEvents":
        row, event, time, is_inferred, is_last = map(np.array, zip(*planned, strict=True))
        return cls(row, pa.array(event, TEXT), time, is_inferred, is_last)

    @classmethod
    def of_whole_jobs(cls, records: pa.RecordBatch) -> "PlannedEvents":
        """What `EventBuilder` gives for new jobs that have ended and have one record each."""
        submit, start, end = (as_ints(records[name]) for name in ("submit", "start", "end"))
        suspended = np.nan_to_num(as_floats(records["suspended"])).round().astype(np.int64)
        paused = (start != UNKNOWN) & (suspended > 0)
        paused_at = np.where(paused, np.maximum(end - suspended, start), UNKNOWN)
        times = np.stack([submit, start, paused_at, end], axis=1)
        row, kind = np.nonzero(times != UNKNOWN)
        names = pa.concat_arrays(
            [pa.array(["submitted", "running", "suspended"]), records["event"]]
        )
        event = names.take(np.where(kind == 3, 3 + row, kind))
        return cls(row, event, times[row, kind] * MICROS_PER_SECOND, kind == 2, kind == 3)

    def at(self, places: slice) -> "PlannedEvents":
        return PlannedEvents(
            self.row[places],
            self.event[places],
            self.time[places],
            self.is_inferred[places],
            self.is_last[places],
        )


def event_batches(
    records: pa.RecordBatch, planned: PlannedEvents, source: str
) -> Iterator[Columns]:
    name_bytes = np.minimum(lengths(records["nodes"]), LONGEST_NAME) + _OVERHEAD_BYTES_PER_HOST
    host_bytes = np.maximum(as_ints(records["host_count"]), 0) * name_bytes
    sizes = host_bytes[planned.row] * as_mask(pc.equal(planned.event, "running"))
    if (carried := large_bytes(records)) is not None:
        sizes += carried[planned.row]
    for places in portions(sizes):
        some = planned.at(places)
        yield Columns(source, as_ints(records["line"])[some.row], _events(records, some))


def _events(records: pa.RecordBatch, planned: PlannedEvents) -> pa.RecordBatch:
    def only(wanted: Mask) -> Ints:
        return np.where(wanted, planned.row, UNKNOWN)

    # Every event has the carried fields, since any of them can be the first with the true ones.
    columns = {name: take(records[name], planned.row) for name in AS_IN_EVENTS}
    is_ending = as_mask(pc.is_in(planned.event, pa.array([*RUN_ENDINGS, "preempted"])))
    endings = only(is_ending & ~planned.is_inferred)
    columns |= {name: take(records[name], endings) for name in OF_THE_ENDING}

    is_start = as_mask(pc.equal(planned.event, "running"))
    lists = take(records["nodes"], only(is_start)).dictionary_encode()
    hosts = expand_column(lists.dictionary)
    eligible = pc.multiply(take(records["eligible"], planned.row), MICROS_PER_SECOND)
    columns |= {
        "time": pa.array(planned.time, TIMESTAMP),
        "event": planned.event,
        "reason": pc.if_else(planned.is_inferred, "inferred", columns["reason"]),
        "eligible_at": eligible.cast(TIMESTAMP),
        "labels": take(records["labels"], only(planned.is_last)),
        "hosts": hosts.take(lists.indices),
        "node": pc.list_element(hosts, 0).take(lists.indices),
    }
    size = len(planned.row)
    arrays = [columns[f.name] if f.name in columns else pa.nulls(size, f.type) for f in EVENT]
    return pa.RecordBatch.from_arrays(arrays, schema=EVENT)
