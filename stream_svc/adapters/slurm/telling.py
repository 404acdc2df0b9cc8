"""Turns a backlog into events: whole columns for the jobs with one record, `Story` for the rest."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.base import Columns
from stream_svc.adapters.slurm.backlog import Backlog
from stream_svc.adapters.slurm.events import Moments, events_of
from stream_svc.adapters.slurm.memory import Memory
from stream_svc.adapters.slurm.merging import merged, runs_by_job
from stream_svc.adapters.slurm.states import ENDINGS, OFTEN_RERUN
from stream_svc.adapters.slurm.story import RERUN_WITHIN, Moment, Queue, Story
from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, as_arrow, as_ints, as_mask, concat
from stream_svc.model.tables import LONG, TEXT

_STORY_ROWS = 10_000
_MOST_RECENT = 5_000


def tell(backlog: Backlog, memory: Memory, queue: Queue) -> Iterator[Columns]:
    """Empties the backlog as it goes, so that records and events are not both held in full."""
    if not backlog.records:
        return
    ids, peaks, is_simple = _survey(backlog, memory)
    sources, others, at = list(backlog.sources), [], 0
    while backlog.records:
        records = backlog.records.popleft()
        rows = slice(at, at := at + len(records))
        place = records.schema.get_field_index("memory_used_bytes")
        records = records.set_column(place, "memory_used_bytes", as_arrow(peaks[rows], LONG))
        if len(simple := records.filter(is_simple[rows])):
            source = sources[simple["source"][0].as_py()]
            yield from events_of(simple, Moments.of_whole_jobs(simple), source)
        others.append(records.filter(~is_simple[rows]))
    rest, ids = concat(others), ids[~is_simple]
    del others
    order = np.argsort(ids, kind="stable")
    cuts = np.unique(np.searchsorted(ids[order], ids[order][_STORY_ROWS::_STORY_ROWS]))
    for some in filter(len, np.split(order, cuts)):
        yield from _stories(rest.take(some), sources, memory, queue)
        memory.prune()


def _survey(backlog: Backlog, memory: Memory) -> tuple[Ints, Ints, Mask]:
    """For each record: a number for its id, its peak memory, and whether it is a whole job."""
    records = pa.Table.from_batches(backlog.records)
    keys = pa.chunked_array(map(_keys, (*backlog.records, *backlog.steps)), TEXT)
    encoded = keys.combine_chunks().dictionary_encode()
    ids, step_ids = np.split(as_ints(encoded.indices), [len(records)])

    def ints(name: str) -> Ints:
        return as_ints(records[name].combine_chunks())

    def among(name: str, wanted: tuple[str, ...]) -> Mask:
        return as_mask(pc.is_in(records[name], pa.array(wanted)).combine_chunks())

    peaks, end = ints("memory_used_bytes").copy(), ints("end")
    if backlog.steps:
        _add_steps(peaks, ids, ints("start"), concat(backlog.steps), step_ids)
    is_known = as_mask(pc.is_in(encoded.dictionary, pa.array(list(memory.jobs), TEXT)))
    is_simple = (np.bincount(ids)[ids] == 1) & ~is_known[ids] & among("event", ENDINGS)
    # The next import may show that these were run again, so they must be remembered.
    is_simple &= ~among("reason", OFTEN_RERUN) & (not memory.is_live)
    is_simple[np.flatnonzero(end >= end.max() - RERUN_WITHIN)[-_MOST_RECENT:]] = False
    return ids, peaks, is_simple


def _add_steps(peaks: Ints, ids: Ints, starts: Ints, steps: pa.RecordBatch, step_ids: Ints) -> None:
    """A step belongs to the last run of its job that started no later than it did."""
    runs = ids << 33 | (starts - UNKNOWN)
    order = np.argsort(runs, kind="stable")
    sought = step_ids << 33 | (as_ints(steps["start"]) - UNKNOWN)
    rows = order[np.maximum(np.searchsorted(runs[order], sought, side="right") - 1, 0)]
    is_found = (ids[rows] == step_ids) & (runs[rows] <= sought) & (starts[rows] != UNKNOWN)
    np.maximum.at(peaks, rows[is_found], as_ints(steps["memory_used_bytes"])[is_found])


def _stories(
    records: pa.RecordBatch, sources: list[str], memory: Memory, queue: Queue
) -> Iterator[Columns]:
    records = merged(records.append_column("key", _keys(records)))
    source_of_row = records["source"].to_pylist()
    # A batch is of one source. A job's events stay in order by going a turn later at each change.
    batches: dict[tuple[int, int], list[Moment]] = {}
    for key, runs in runs_by_job(records):
        story = Story(
            memory.jobs.get(key), memory.is_live, queue.jobs.get(key), queue.previous_poll
        )
        memory.remember(key, story.tell(runs))
        turn, source = 0, None
        for moment in story.moments:
            turn += source != (source := source_of_row[moment.row])
            batches.setdefault((turn, source), []).append(moment)
    for (_, number), moments in sorted(batches.items()):
        yield from events_of(records, Moments.of(moments), sources[number])


def _keys(records: pa.RecordBatch) -> pa.Array:
    """`memory.job_key`, by column."""
    return pc.binary_join_element_wise(records["cluster"], records["job_id"], "/")
