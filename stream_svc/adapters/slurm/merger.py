"""Merges the records of each job id, whatever their formats, into that job's events.

Most jobs have one record and have ended, so they are converted a column at a time. The others go
through `EventBuilder` one by one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.base import ENDINGS, Columns, Remarks
from stream_svc.adapters.slurm.builder import EventBuilder, PlannedEvent, PolledQueue
from stream_svc.adapters.slurm.hostlist import LONGEST_NAME, expand_column
from stream_svc.adapters.slurm.job_states import OFTEN_RERUN, RUN_ENDINGS
from stream_svc.adapters.slurm.record_buffer import RecordBuffer
from stream_svc.adapters.slurm.records import AS_IN_EVENTS, OF_THE_ALLOCATION, OF_THE_ENDING
from stream_svc.adapters.slurm.reruns import INFERRED, RERUN_WITHIN
from stream_svc.adapters.slurm.run_records import one_record_per_run, runs_by_job
from stream_svc.adapters.slurm.state import AdapterState
from stream_svc.adapters.slurm.usage import with_steps
from stream_svc.columnar.arrays import (
    UNKNOWN,
    Floats,
    Ints,
    Mask,
    as_arrow,
    as_floats,
    as_ints,
    as_mask,
    concat,
    lengths,
    take,
    with_column,
)
from stream_svc.columnar.sizes import large_bytes, portions
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import EVENT, LONG, TEXT, TIMESTAMP

STRAY_STEPS = (
    "a step was passed over, because no row of its job came with it; if a spreadsheet wrote job "
    "12 as 12.0, export User too"
)
_BUILT_ROWS = 10_000
_MOST_RECENT = 5_000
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


class JobMerger:
    """The work of one flush. It updates the state with the events that it emits."""

    def __init__(
        self, buffer: RecordBuffer, state: AdapterState, queue: PolledQueue, remarks: Remarks
    ) -> None:
        self._buffer, self._state, self._queue, self._remarks = buffer, state, queue, remarks
        self._sources = list(buffer.sources)

    def events(self) -> Iterator[Columns]:
        """Empties the buffer as it goes, so that records and events are not both held in full."""
        if not self._buffer.records:
            self._count_strays(pa.chunked_array(map(_keys, self._buffer.steps), TEXT))
            return
        ids, peaks, used, is_simple = self._classify()
        others, at = [], 0
        while self._buffer.records:
            records = self._buffer.records.popleft()
            rows = slice(at, at := at + len(records))
            records = with_column(records, "memory_used_bytes", as_arrow(peaks[rows], LONG))
            records = with_column(
                records, "cpu_seconds_used", pa.array(used[rows], from_pandas=True)
            )
            if len(simple := records.filter(is_simple[rows])):
                source = self._sources[simple["source"][0].as_py()]
                yield from _event_batches(simple, PlannedEvents.of_whole_jobs(simple), source)
            others.append(records.filter(~is_simple[rows]))
        rest, ids = concat(others), ids[~is_simple]
        del others
        order = np.argsort(ids, kind="stable")
        cuts = np.unique(np.searchsorted(ids[order], ids[order][_BUILT_ROWS::_BUILT_ROWS]))
        for some in filter(len, np.split(order, cuts)):
            yield from self._build_each_job(rest.take(some))
            self._state.prune()

    def _classify(self) -> tuple[Ints, Ints, Floats, Mask]:
        """For each record: a number for its id, its usage, and whether it is a whole job."""
        batches, steps = self._buffer.records, self._buffer.steps
        records = pa.Table.from_batches(batches)
        keys = pa.chunked_array(map(_keys, (*batches, *steps)), TEXT)
        encoded = keys.combine_chunks().dictionary_encode()
        ids, step_ids = np.split(as_ints(encoded.indices), [len(records)])

        def ints(name: str) -> Ints:
            return as_ints(records[name].combine_chunks())

        def among(name: str, wanted: tuple[str, ...]) -> Mask:
            return as_mask(pc.is_in(records[name], pa.array(wanted)).combine_chunks())

        peaks, end = ints("memory_used_bytes"), ints("end")
        used = as_floats(records["cpu_seconds_used"].combine_chunks())
        if steps:
            peaks, used = with_steps(records, ids, concat(steps), step_ids)
            # The ids are numbered in order of appearance, and the jobs come first.
            self._count_strays(encoded.dictionary.take(step_ids[step_ids > ids.max()]))
        is_known = as_mask(pc.is_in(encoded.dictionary, pa.array(list(self._state.jobs), TEXT)))
        is_simple = (np.bincount(ids)[ids] == 1) & ~is_known[ids] & among("event", ENDINGS)
        # The next import may show that these were run again, so they must be remembered.
        is_simple &= ~among("reason", OFTEN_RERUN) & (not self._state.is_live)
        is_simple[np.flatnonzero(end >= end.max() - RERUN_WITHIN)[-_MOST_RECENT:]] = False
        return ids, peaks, used, is_simple

    def _count_strays(self, keys: pa.Array) -> None:
        """A growing file's steps may come after their job has been sent."""
        if len(keys) and self._buffer.counts_stray_steps:
            is_known = pc.is_in(keys, pa.array(list(self._state.jobs), TEXT))
            if count := len(keys.filter(pc.invert(is_known))):
                self._remarks.warnings[STRAY_STEPS] += count

    def _build_each_job(self, records: pa.RecordBatch) -> Iterator[Columns]:
        state, queue = self._state, self._queue
        records = one_record_per_run(records.append_column("key", _keys(records)))
        source_of_row = records["source"].to_pylist()
        # A batch is of one source. A job's events stay in order by going one turn later each time
        # that their source changes.
        batches: dict[tuple[int, int], list[PlannedEvent]] = {}
        for key, runs in runs_by_job(records):
            known = state.jobs.pop(key, None)  # so that the least recently changed come first
            builder = EventBuilder(known, state.is_live, queue.jobs.get(key), queue.previous_poll)
            state.jobs[key] = builder.build(runs)
            turn, source = 0, None
            for event in builder.events:
                turn += source != (source := source_of_row[event.row])
                batches.setdefault((turn, source), []).append(event)
        for (_, number), events in sorted(batches.items()):
            planned = PlannedEvents.of(events)
            yield from _event_batches(records, planned, self._sources[number], state.is_live)


def _keys(records: pa.RecordBatch) -> pa.Array:
    """The `job_key` of each record."""
    return pc.binary_join_element_wise(records["cluster"], records["job_id"], "/")


def _event_batches(
    records: pa.RecordBatch, planned: PlannedEvents, source: str, is_live: bool = False
) -> Iterator[Columns]:
    """Fill planned events with their records' fields, a batch at a time."""
    name_bytes = np.minimum(lengths(records["nodes"]), LONGEST_NAME) + _OVERHEAD_BYTES_PER_HOST
    host_bytes = np.maximum(as_ints(records["host_count"]), 0) * name_bytes
    sizes = host_bytes[planned.row] * as_mask(pc.equal(planned.event, "running"))
    if (carried := large_bytes(records)) is not None:
        sizes += carried[planned.row]
    for places in portions(sizes):
        some = PlannedEvents._make(column[places] for column in planned)
        yield Columns(source, as_ints(records["line"])[some.row], _events(records, some, is_live))


def _events(records: pa.RecordBatch, planned: PlannedEvents, is_live: bool) -> pa.RecordBatch:
    def only(wanted: Mask) -> Ints:
        return np.where(wanted, planned.row, UNKNOWN)

    def are(*events: str) -> Mask:
        return as_mask(pc.is_in(planned.event, pa.array(events)))

    # Every event has the carried fields, since any of them can be the first with the true ones.
    columns = {name: take(records[name], planned.row) for name in AS_IN_EVENTS}
    is_ending = are(*RUN_ENDINGS, "preempted")
    # The exception ends one run on the evidence of the next one's record, whose size may differ.
    if (is_guess := is_ending & planned.is_inferred).any():
        columns |= {name: take(records[name], only(~is_guess)) for name in OF_THE_ALLOCATION}
    endings = only(is_ending & ~planned.is_inferred)
    columns |= {name: take(records[name], endings) for name in OF_THE_ENDING}

    if not is_live:  # another export may have another start, and this says which was the true one
        start = as_ints(records["start"])[planned.row]
        seconds = planned.time / MICROS_PER_SECOND - start
        is_unknown = (endings == UNKNOWN) | (start == UNKNOWN) | (seconds < 0)
        columns["interval_seconds"] = pa.array(seconds, mask=is_unknown)

    is_start = are("running")
    lists = take(records["nodes"], only(is_start)).dictionary_encode()
    hosts = expand_column(lists.dictionary)
    eligible = pc.multiply(take(records["eligible"], planned.row), MICROS_PER_SECOND)
    columns |= {
        "time": pa.array(planned.time, TIMESTAMP),
        "event": planned.event,
        "reason": pc.if_else(planned.is_inferred, INFERRED, columns["reason"]),
        "eligible_at": eligible.cast(TIMESTAMP),
        "labels": take(records["labels"], only(planned.is_last)),
        "hosts": hosts.take(lists.indices),
        "node": pc.list_element(hosts, 0).take(lists.indices),
    }
    # These have ids, so that neither is dropped as a repeat of an event that says something else.
    # A live feed submits an array once, and then tells of its shrinking by `usage`.
    is_range = are("usage") if is_live else are("submitted", "usage")
    is_range = is_range & (as_ints(records["elements"])[planned.row] > 1)
    is_range &= as_ints(records["end"])[planned.row] == UNKNOWN
    if is_range.any() or is_guess.any():
        counts = take(records["elements"], only(is_range)).cast(TEXT)
        ids = pc.binary_join_element_wise(counts, "elements", " ")
        columns["event_id"] = pc.if_else(is_guess, INFERRED, ids)
    size = len(planned.row)
    arrays = [columns[f.name] if f.name in columns else pa.nulls(size, f.type) for f in EVENT]
    return pa.RecordBatch.from_arrays(arrays, schema=EVENT)
