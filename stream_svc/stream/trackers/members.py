"""Finds the jobs and tasks of job sets, in the engine's state and among its rows."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import as_ints, as_mask, concat, empty_batch, pick, take
from stream_svc.columnar.coded import Coded
from stream_svc.engine.identity import job_keys
from stream_svc.engine.rules import STATE_NAMES
from stream_svc.engine.state.blocks import Block
from stream_svc.engine.state.tables import JOB, JobTable
from stream_svc.model.lifecycle import State

SetKey = tuple[str, str]
"""The cluster and the job set."""

_COLUMNS = [
    *("key", "job_key", "cluster", "job_set", "job_id", "task_id"),
    "state",
    "last_time",
    "run_micros",
]
_NOBODY = empty_batch(JOB).select(_COLUMNS)


def members_of(sets: Collection[SetKey], blocks: tuple[Block, ...]) -> pa.RecordBatch:
    """Jobs and tasks, open or recently ended, with `state` as text.

    Sets of the same name in other clusters are among them. A task with no set has its job's.
    """
    names = pa.array({name for _, name in sets}, pa.string())
    named, unnamed_tasks = [_NOBODY], [_NOBODY]
    for block in blocks:
        job_set: Coded = block.column("job_set")
        known = block.alive & (block.column("state") != State.UNKNOWN)
        is_named = known & pick(as_mask(pc.is_in(job_set.values, names)), job_set.codes, False)
        tasks = block.child_rows[(known & ~job_set.is_set)[block.child_rows]]
        for found, rows in ((named, np.flatnonzero(is_named)), (unnamed_tasks, tasks)):
            if len(rows):
                found.append(block.take(rows, _COLUMNS).as_batch())
    members, tasks_rows = concat(named), concat(unnamed_tasks)
    inherited = members["job_set"].take(pc.index_in(tasks_rows["job_key"], members["key"]))
    members = concat(
        [members, with_column(tasks_rows, "job_set", inherited).filter(inherited.is_valid())]
    )
    return with_column(members, "state", STATE_NAMES.take(as_ints(members["state"])))


def of_their_jobs(tasks: pa.RecordBatch, jobs: JobTable, column: str) -> pa.Array:
    """For each task, that column of its job's state."""
    keys, place = np.unique(job_keys(tasks), return_inverse=True)
    found = jobs.find(keys)
    return take(found.rows.array(column), found.row_of_key[place])


def with_job_sets(rows: pa.RecordBatch, jobs: JobTable) -> pa.RecordBatch:
    """The rows, in which a task with no `job_set` has its job's."""
    if not rows["job_set"].null_count or rows["task_id"].null_count == len(rows):
        return rows
    inherited = pc.if_else(rows["task_id"].is_valid(), of_their_jobs(rows, jobs, "job_set"), None)
    return with_column(rows, "job_set", pc.coalesce(rows["job_set"], inherited))


def with_column(rows: pa.RecordBatch, column: str, values: pa.Array) -> pa.RecordBatch:
    return rows.set_column(rows.schema.names.index(column), column, values)
