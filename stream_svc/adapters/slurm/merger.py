"""Merges the records of each job id, whatever their formats, into that job's events.

Most jobs have one record and have ended, so they are converted a column at a time. The others go
through `EventBuilder` one by one.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.base import ENDINGS, Columns
from stream_svc.adapters.slurm.builder import (
    RERUN_WITHIN,
    EventBuilder,
    PlannedEvent,
    PolledQueue,
    Run,
)
from stream_svc.adapters.slurm.hostlist import LONGEST_NAME, expand_column
from stream_svc.adapters.slurm.job_states import OFTEN_RERUN, RUN_ENDINGS
from stream_svc.adapters.slurm.record_buffer import RecordBuffer
from stream_svc.adapters.slurm.records import AS_IN_EVENTS, OF_THE_ENDING
from stream_svc.adapters.slurm.state import AdapterState
from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Mask,
    as_arrow,
    as_floats,
    as_ints,
    as_mask,
    concat,
    is_set,
    lengths,
    take,
)
from stream_svc.columnar.sizes import large_bytes, portions
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import EVENT, LONG, TEXT, TIMESTAMP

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

    def __init__(self, buffer: RecordBuffer, state: AdapterState, queue: PolledQueue) -> None:
        self._buffer, self._state, self._queue = buffer, state, queue
        self._sources = list(buffer.sources)

    def events(self) -> Iterator[Columns]:
        """Empties the buffer as it goes, so that records and events are not both held in full."""
        if not self._buffer.records:
            return
        ids, peaks, is_simple = self._classify()
        others, at = [], 0
        while self._buffer.records:
            records = self._buffer.records.popleft()
            rows = slice(at, at := at + len(records))
            place = records.schema.get_field_index("memory_used_bytes")
            records = records.set_column(place, "memory_used_bytes", as_arrow(peaks[rows], LONG))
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

    def _classify(self) -> tuple[Ints, Ints, Mask]:
        """For each record: a number for its id, its peak memory, and whether it is a whole job."""
        batches, steps = self._buffer.records, self._buffer.steps
        records = pa.Table.from_batches(batches)
        keys = pa.chunked_array(map(_keys, (*batches, *steps)), TEXT)
        encoded = keys.combine_chunks().dictionary_encode()
        ids, step_ids = np.split(as_ints(encoded.indices), [len(records)])

        def ints(name: str) -> Ints:
            return as_ints(records[name].combine_chunks())

        def among(name: str, wanted: tuple[str, ...]) -> Mask:
            return as_mask(pc.is_in(records[name], pa.array(wanted)).combine_chunks())

        peaks, end = ints("memory_used_bytes").copy(), ints("end")
        if steps:
            _add_steps(peaks, ids, ints("start"), concat(steps), step_ids)
        is_known = as_mask(pc.is_in(encoded.dictionary, pa.array(list(self._state.jobs), TEXT)))
        is_simple = (np.bincount(ids)[ids] == 1) & ~is_known[ids] & among("event", ENDINGS)
        # The next import may show that these were run again, so they must be remembered.
        is_simple &= ~among("reason", OFTEN_RERUN) & (not self._state.is_live)
        is_simple[np.flatnonzero(end >= end.max() - RERUN_WITHIN)[-_MOST_RECENT:]] = False
        return ids, peaks, is_simple

    def _build_each_job(self, records: pa.RecordBatch) -> Iterator[Columns]:
        state, queue = self._state, self._queue
        records = _one_record_per_run(records.append_column("key", _keys(records)))
        source_of_row = records["source"].to_pylist()
        # A batch is of one source. A job's events stay in order by going one turn later each time
        # that their source changes.
        batches: dict[tuple[int, int], list[PlannedEvent]] = {}
        for key, runs in _runs_by_job(records):
            known = state.jobs.pop(key, None)  # so that the least recently changed come first
            builder = EventBuilder(known, state.is_live, queue.jobs.get(key), queue.previous_poll)
            state.jobs[key] = builder.build(runs)
            turn, source = 0, None
            for event in builder.events:
                turn += source != (source := source_of_row[event.row])
                batches.setdefault((turn, source), []).append(event)
        for (_, number), events in sorted(batches.items()):
            yield from _event_batches(records, PlannedEvents.of(events), self._sources[number])


def _add_steps(peaks: Ints, ids: Ints, starts: Ints, steps: pa.RecordBatch, step_ids: Ints) -> None:
    """A step belongs to the last run of its job that started no later than it did."""
    runs = ids << 33 | (starts - UNKNOWN)
    order = np.argsort(runs, kind="stable")
    sought = step_ids << 33 | (as_ints(steps["start"]) - UNKNOWN)
    rows = order[np.maximum(np.searchsorted(runs[order], sought, side="right") - 1, 0)]
    is_found = (ids[rows] == step_ids) & (runs[rows] <= sought) & (starts[rows] != UNKNOWN)
    np.maximum.at(peaks, rows[is_found], as_ints(steps["memory_used_bytes"])[is_found])


def _keys(records: pa.RecordBatch) -> pa.Array:
    """The `job_key` of each record."""
    return pc.binary_join_element_wise(records["cluster"], records["job_id"], "/")


def _runs_by_job(records: pa.RecordBatch) -> Iterator[tuple[str, list[Run]]]:
    """The records must be grouped by their column `key`."""
    columns = (records[name].to_pylist() for name in Run._fields[1:])
    keys = records["key"].to_pylist()
    for key, runs in groupby(map(Run, range(len(records)), *columns), lambda run: keys[run.row]):
        yield key, sorted(runs, key=lambda run: (run.began, run.start or run.end or 2**62))


def _one_record_per_run(records: pa.RecordBatch) -> pa.RecordBatch:
    """Merge the records of the same run. Each value is from the best record that has it."""
    groups: list[list[Run]] = []
    for _, runs in _runs_by_job(records):
        groups.append(runs[:1])
        for run in runs[1:]:
            if _are_one_run(groups[-1][0], run):
                groups[-1].append(run)
            else:
                groups.append([run])
    if len(groups) == len(records):
        return records
    rows = np.array([run.row for group in groups for run in sorted(group, key=_best_first)])
    firsts = np.cumsum([0, *map(len, groups[:-1])])
    columns = {}
    for name in records.schema.names:
        places = np.where(is_set(records[name])[rows], np.arange(len(rows)), len(rows))
        best = np.minimum.reduceat(places, firsts)
        columns[name] = records[name].take(rows[np.where(best < len(rows), best, firsts)])
    # An older sacct shows the codes above 127 less 128.
    codes = np.maximum.reduceat(as_ints(records["exit_code"])[rows], firsts).astype(np.int32)
    return pa.record_batch(columns | {"exit_code": as_arrow(codes, pa.int32())})


def _are_one_run(earlier: Run, later: Run) -> bool:
    if earlier.start and earlier.start == later.start and earlier.end != later.began:
        return True
    # In jobcomp, the parts of a resized job share their submit time.
    is_resized = earlier.end and later.start and earlier.start != later.start >= earlier.end
    return earlier.began == later.began and not is_resized


def _best_first(run: Run) -> tuple[bool, bool, int, int]:
    return run.end is None, run.start is None, run.origin, -run.row


def _event_batches(
    records: pa.RecordBatch, planned: PlannedEvents, source: str
) -> Iterator[Columns]:
    """Fill planned events with their records' fields, a batch at a time."""
    name_bytes = np.minimum(lengths(records["nodes"]), LONGEST_NAME) + _OVERHEAD_BYTES_PER_HOST
    host_bytes = np.maximum(as_ints(records["host_count"]), 0) * name_bytes
    sizes = host_bytes[planned.row] * as_mask(pc.equal(planned.event, "running"))
    if (carried := large_bytes(records)) is not None:
        sizes += carried[planned.row]
    for places in portions(sizes):
        some = PlannedEvents._make(column[places] for column in planned)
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
