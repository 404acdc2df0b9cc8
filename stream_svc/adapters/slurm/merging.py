"""Makes one record of all those that tell of the same run."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from stream_svc.adapters.slurm.story import Run
from stream_svc.columnar.arrays import as_arrow, as_ints, is_set


def runs_by_job(records: pa.RecordBatch) -> Iterator[tuple[str, list[Run]]]:
    """The records must be grouped by their column `key`."""
    columns = (records[name].to_pylist() for name in Run._fields[1:])
    keys = records["key"].to_pylist()
    for key, runs in groupby(map(Run, range(len(records)), *columns), lambda run: keys[run.row]):
        yield key, sorted(runs, key=lambda run: (run.began, run.start or run.end or 2**62))


def merged(records: pa.RecordBatch) -> pa.RecordBatch:
    """Each value is from the best record that has it."""
    groups: list[list[Run]] = []
    for _, runs in runs_by_job(records):
        groups.append(runs[:1])
        for run in runs[1:]:
            if _are_one(groups[-1][0], run):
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


def _are_one(earlier: Run, later: Run) -> bool:
    if earlier.start and earlier.start == later.start and earlier.end != later.began:
        return True
    # In jobcomp, the parts of a resized job share their submit time.
    is_resized = earlier.end and later.start and earlier.start != later.start >= earlier.end
    return earlier.began == later.began and not is_resized


def _best_first(run: Run) -> tuple[bool, bool, int, int]:
    return run.end is None, run.start is None, run.origin, -run.row
