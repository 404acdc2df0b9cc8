"""The CPU time and memory that a run used. sacct has most of it in the rows of the job's steps."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.slurm import values
from stream_svc.adapters.slurm.text_columns import TextColumns, as_integers, first_known
from stream_svc.adapters.slurm.times import read_durations
from stream_svc.columnar.arrays import UNKNOWN, Floats, Ints, as_floats, as_ints, is_set

OF_THE_USAGE = ("MaxRSS", "TRESUsageInTot")
_TOTAL_MEMORY = r"(?:^|,)mem=(?P<size>[^,]*)"


def read_usage(texts: TextColumns) -> dict[str, Any]:
    """0 is what Slurm says when it gathered nothing, or when `sacct -X` left the steps out."""
    used = read_durations(texts, "TotalCPU")
    if "UserCPU" in texts.columns:
        parts = read_durations(texts, "UserCPU") + read_durations(texts, "SystemCPU")
        used = np.where(used > 0, used, parts)
    return {
        "cpu_seconds_used": np.where(used > 0, used, np.nan),
        "memory_used_bytes": as_integers(_memory(texts)),
    }


def _memory(texts: TextColumns) -> Floats:
    """Of all of a step's tasks, as the job's allocation is. MaxRSS is that of the largest one."""
    largest = texts.numbers("MaxRSS", values.size_bytes)
    tasks = texts.numbers("NTasks", values.count)
    total = texts.numbers("AveRSS", values.size_bytes) * tasks
    if "TRESUsageInTot" in texts.columns:
        sizes = pc.extract_regex(texts["TRESUsageInTot"], _TOTAL_MEMORY).flatten()[0].fill_null("")
        listed = TextColumns({"mem": sizes}, texts.size).numbers("mem", values.size_bytes)
        total = first_known(listed, total)
    memory = np.fmax(first_known(total, largest * tasks), largest)
    return np.where(memory < 2**62, memory, np.nan)


def with_steps(
    records: pa.Table, ids: Ints, steps: pa.RecordBatch, step_ids: Ints
) -> tuple[Ints, Floats]:
    """Each record's peak memory and CPU time. The ids are numbers for the job ids.

    A step belongs to the last run of its job that started no later than it did.
    """
    starts = as_ints(records["start"].combine_chunks())
    runs = ids << 33 | (starts - UNKNOWN)
    order = np.argsort(runs, kind="stable")
    sought = step_ids << 33 | (as_ints(steps["start"]) - UNKNOWN)
    rows = order[np.maximum(np.searchsorted(runs[order], sought, side="right") - 1, 0)]
    is_found = (ids[rows] == step_ids) & (runs[rows] <= sought) & (starts[rows] != UNKNOWN)

    # Exports that overlap give a run several records, and any of them may be the one believed.
    last = order[np.searchsorted(runs[order], runs, side="right") - 1]

    peaks = as_ints(records["memory_used_bytes"].combine_chunks()).copy()
    np.maximum.at(peaks, rows[is_found], as_ints(steps["memory_used_bytes"])[is_found])
    used = as_floats(records["cpu_seconds_used"].combine_chunks())
    has_total = np.zeros(len(used), np.bool_)
    has_total[last[(used > 0) & is_set(records["end"].combine_chunks())]] = True
    adds = is_found & ~has_total[rows] & (as_floats(steps["cpu_seconds_used"]) > 0)
    if adds.any():
        listed = pa.table(steps.append_column("row", pa.array(rows)).filter(adds))
        once = listed.group_by(["row", "step"], use_threads=False).aggregate(
            [("cpu_seconds_used", "max")]
        )
        sums = np.bincount(once["row"], once["cpu_seconds_used_max"], minlength=len(used))
        used = np.where(sums[last] > 0, sums[last], used)
    return np.maximum(peaks, peaks[last]), used
