"""Makes one record of all those that tell of the same run, in several exports or formats."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.slurm.builder import Run
from stream_svc.adapters.slurm.records import OF_THE_ENDING
from stream_svc.columnar.arrays import as_arrow, as_ints, is_set

_NEVER = 2**62
_SO_FAR = (*OF_THE_ENDING, "elapsed", "suspended")
"""What an unfinished record says of these does not hold for the whole run."""


def runs_by_job(records: pa.RecordBatch) -> Iterator[tuple[str, list[Run]]]:
    """Each id's records, oldest first. They must be grouped by their column `key`."""
    columns = (records[name].to_pylist() for name in Run._fields[1:])
    keys = records["key"].to_pylist()
    for key, runs in groupby(map(Run, range(len(records)), *columns), lambda run: keys[run.row]):
        yield key, sorted(runs, key=lambda r: (r.start or r.began, r.began, r.end or _NEVER))


def one_record_per_run(records: pa.RecordBatch) -> pa.RecordBatch:
    """Each value is from the best record that has it."""
    groups = [group for _, runs in runs_by_job(records) for group in _grouped(runs)]
    if len(groups) == len(records):
        return records
    rows = np.array([run.row for group in groups for run in group])
    firsts = np.cumsum([0, *map(len, groups[:-1])])
    columns = {}
    for name in records.schema.names:
        has_it = is_set(records[name]) & (is_set(records["end"]) | (name not in _SO_FAR))
        places = np.where(has_it[rows], np.arange(len(rows)), len(rows))
        best = np.minimum.reduceat(places, firsts)
        columns[name] = records[name].take(rows[np.where(best < len(rows), best, firsts)])
    # An older sacct shows the codes above 127 less 128.
    codes = np.maximum.reduceat(as_ints(records["exit_code"])[rows], firsts).astype(np.int32)
    columns["exit_code"] = as_arrow(codes, pa.int32())
    requeues = pa.array(map(_requeue_of, groups), pa.string())
    return pa.record_batch(columns | {"event": pc.coalesce(requeues, columns["event"])})


def _grouped(runs: list[Run]) -> list[list[Run]]:
    """Each group has its best record first."""
    groups: list[list[Run]] = []
    for run in runs:
        # Two back, since in an hour that occurs twice a requeue can seem to precede the run.
        group = next((one for one in groups[:-3:-1] if _is_of(one, run)), None)
        if group is None:
            groups.append([run])
        else:
            group.append(run)
            group.sort(key=_best_first)
    return groups


def _is_of(group: list[Run], later: Run) -> bool:
    best = group[0]
    # In jobcomp, the parts of a resized job share their submit time.
    if best.end and later.start and best.start != later.start >= best.end:
        return False
    is_same_start = best.start and best.start == later.start and best.end != later.began
    return bool(is_same_start) or any(run.began == later.began for run in group)


def _best_first(run: Run) -> tuple[int, ...]:
    """A start is corrected to a later one, a limit is extended, and a waiting array shrinks."""
    is_on_its_way = (run.end is None, run.start is None)
    times = (run.event != "cancelled", -(run.start or 0), run.end or 0)
    limit = round(run.time_limit_seconds or 0)
    return *is_on_its_way, run.origin, *times, run.elements, -limit, -run.row


def _requeue_of(group: list[Run]) -> str | None:
    """jobcomp may say that a job went on, where sacct says only that its node failed."""
    best = group[0]
    if best.event == "failed" and any(run.event == "requeued" for run in group):
        return "preempted" if best.reason == "preempted" else "requeued"
    return None
