"""The table `open_jobs`, which is made from the streams' stored state."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Keys, Mask, as_floats, as_ints, as_mask, batch_of, pick
from stream_svc.engine.rules import EVENT_NAMES, IS_OPEN, STATE_NAMES
from stream_svc.engine.state.stored_blocks import columns_of, places_of, rows_of
from stream_svc.engine.state.tables import JOB
from stream_svc.model.event import CARRIED, MICROS_PER_SECOND, OF_THE_RUN
from stream_svc.model.tables import added_last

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
        *(JOB.field(name) for name in _AS_STORED[:2]),
        ("state", pa.string()),
        ("last_event", pa.string()),
        *(JOB.field(name) for name in _AS_STORED[2:]),
        *((name, JOB.field(stored).type) for name, stored in _RENAMED.items()),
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
    only = None if job_id is None else _keys_with(job_id, chain(*state_files.values()))
    if only is not None and not len(only):
        return OPEN_JOBS.empty_table()
    keys, batches = [np.empty(0, np.uint64)], []
    for stream, files in state_files.items():
        for data, wanted in zip(files, _current_and_open(files, only), strict=True):
            messages = pa.ipc.MessageReader.open_stream(data)
            schema = pa.ipc.read_schema(messages.read_next_message())
            for message, mask in zip(messages, wanted, strict=True):
                if mask.any():
                    columns: dict[str, Any] = columns_of(pa.ipc.read_record_batch(message, schema))
                    keys.append(columns["key"][mask])
                    batches.append(_public(rows_of(JOB, columns, np.flatnonzero(mask)), stream))
    jobs = pa.Table.from_batches(batches, OPEN_JOBS)
    if len(state_files) > 1 and len(jobs):
        by_time = np.argsort(as_ints(jobs["last_event_at"].combine_chunks()), kind="stable")
        latest = np.empty(len(jobs), np.bool_)
        latest[by_time] = _is_last(np.concatenate(keys)[by_time])
        jobs = jobs if latest.all() else jobs.filter(latest)
    return jobs


def _columns(data: bytes, *names: str) -> Iterator[dict[str, Any]]:
    """Those of each batch, with `key`."""
    needed = places_of(pa.ipc.open_stream(data).schema, list(names))
    options = pa.ipc.IpcReadOptions(included_fields=needed, use_threads=False)
    return map(columns_of, pa.ipc.open_stream(data, options=options))


def _keys_with(text: str, files: Iterable[bytes]) -> Keys:
    found = [np.empty(0, np.uint64)]
    for data in files:
        for batch in _columns(data, "job_id", "labels"):
            ids, labels = batch["job_id"], batch["labels"]
            shown = pc.map_lookup(labels.values, "display_id", "first")
            for texts, codes in ((ids.values, ids.codes), (shown, labels.codes)):
                found.append(batch["key"][pick(as_mask(pc.equal(texts, text)), codes, False)])
    return np.concatenate(found)


def _current_and_open(files: list[bytes], only: Keys | None) -> list[list[Mask]]:
    """For each batch of each file, its open jobs that no later row replaces."""
    read = [list(_columns(data, "job_key", "state")) for data in files]
    batches = [batch for file in read for batch in file]
    if not batches:
        return [[] for _ in files]
    keys, job_keys, states = (
        np.concatenate([batch[name] for batch in batches]) for name in ("key", "job_key", "state")
    )
    wanted = np.ones(len(keys), np.bool_) if only is None else np.isin(keys, only)
    wanted[wanted] = _is_last(keys[wanted])
    wanted &= (keys == job_keys) & IS_OPEN[states]
    masks = iter(np.split(wanted, np.cumsum([len(batch["key"]) for batch in batches])))
    return [[next(masks) for _ in file] for file in read]


def _is_last(keys: Keys) -> Mask:
    last = np.zeros(len(keys), np.bool_)
    last[::-1][np.unique(keys[::-1], return_index=True)[1]] = True
    return last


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
