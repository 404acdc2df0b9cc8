"""The table `open_jobs`, which is made from the streams' stored state."""

from itertools import chain

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import as_floats, as_ints, batch_of
from stream_svc.columnar.segments import is_last
from stream_svc.engine.rules import EVENT_NAMES, STATE_NAMES
from stream_svc.engine.view import StateView, keys_with_id
from stream_svc.model.event import CARRIED, MICROS_PER_SECOND, OF_THE_RUN
from stream_svc.model.tables import added_last

_STORED = StateView.SCHEMA
_AS_STORED = (
    *("cluster", "job_id", *CARRIED, *OF_THE_RUN, "submitted_at", "started_at", "num_runs"),
    *("cpu_hours", "gpu_hours", "cpu_seconds_used", "peak_memory_bytes"),
)
_RENAMED = {
    "last_event_at": "last_time",
    "current_leased_at": "open_leased_at",
    "current_started_at": "open_started_at",
    "current_cpu_seconds_used": "open_cpu_seconds_used",
    "current_peak_memory_bytes": "open_peak_memory_bytes",
}
_FROM_MICROS = {
    **{f"{state}_seconds": f"{state}_micros" for state in ("queued", "held", "suspended", "run")},
    "current_run_seconds": "open_run_micros",
    "current_suspended_seconds": "open_suspended_micros",
}
_ZERO_IF_NONE = ("queued_seconds", "held_seconds", "suspended_seconds")

_COLUMNS = pa.schema(
    [
        *(_STORED.field(name) for name in _AS_STORED[:2]),
        ("state", pa.string()),
        ("last_event", pa.string()),
        *(_STORED.field(name) for name in _AS_STORED[2:]),
        *((name, _STORED.field(stored).type) for name, stored in _RENAMED.items()),
        *((name, pa.float64()) for name in _FROM_MICROS),
        ("stream", pa.string()),
    ]
)
OPEN_JOBS = pa.schema(added_last(_COLUMNS))


def open_jobs_of(state_files: dict[str, list[bytes]], job_id: str | None = None) -> pa.Table:
    """From each stream's files of job state, oldest first. `job_id` spares the decoding of jobs
    that have never had it as their id or their display id.

    A job that several streams have open is taken from the one that saw it last.
    """
    only = None if job_id is None else keys_with_id(job_id, chain(*state_files.values()))
    if only is not None and not len(only):
        return OPEN_JOBS.empty_table()
    keys, batches = [np.empty(0, np.uint64)], []
    for stream, files in state_files.items():
        for rows in filter(len, StateView.of_files(files, only).open_jobs(_STORED.names)):
            keys.append(rows["key"])
            batches.append(_public(rows.as_batch(), stream))
    jobs = pa.Table.from_batches(batches, OPEN_JOBS)
    if len(state_files) > 1 and len(jobs):
        by_time = np.argsort(as_ints(jobs["last_event_at"].combine_chunks()), kind="stable")
        latest = np.empty(len(jobs), np.bool_)
        latest[by_time] = is_last(np.concatenate(keys)[by_time])
        jobs = jobs if latest.all() else jobs.filter(latest)
    return jobs


def _public(stored: pa.RecordBatch, stream: str) -> pa.RecordBatch:
    columns = {name: stored[name] for name in _AS_STORED}
    columns |= {name: stored[source] for name, source in _RENAMED.items()}
    for name, source in _FROM_MICROS.items():
        seconds = as_floats(stored[source]) / MICROS_PER_SECOND
        columns[name] = np.nan_to_num(seconds) if name in _ZERO_IF_NONE else seconds
    columns["state"] = STATE_NAMES.take(stored["state"])
    columns["last_event"] = EVENT_NAMES.take(stored["last_step"])
    columns["stream"] = pa.repeat(stream, len(stored))
    return batch_of(OPEN_JOBS, columns)
