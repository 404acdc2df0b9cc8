"""Matches raw files' samples to the jobs that the same call's accounting describes.

A raw file names no cluster, and its %begin and %end samples come from the prolog and the epilog,
which are outside the times that the scheduler records.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.chunks import Chunk
from stream_svc.adapters.kit.base import ENDINGS, Remarks
from stream_svc.columnar.arrays import Mask, as_mask
from stream_svc.model.event import MAX_HOSTS, MAX_TIME_MICROS, MICROS_PER_SECOND

SAMPLE_ID = "tacc-stats"
"""How a sample's `event_id` starts. It is also its cluster, if the user gave none."""
UNMATCHED = (
    "TACC Stats samples name a job that no other file of this call has, and count only if that job "
    "is open under the same --cluster; import raw files together with their accounting"
)
_SLACK = 1200 * MICROS_PER_SECOND

_Row = dict[str, Any]


@dataclass
class _Job:
    rows: list[_Row] = field(default_factory=list)
    """In order of time."""
    samples: list[_Row] = field(default_factory=list)
    first: int = MAX_TIME_MICROS
    end: int = MAX_TIME_MICROS
    start: _Row | None = None
    """Its last `running`."""

    def distance(self, time: int) -> int:
        return max(self.first - time, time - self.end, 0)

    def ran_on(self, sample: _Row) -> bool:
        """This tells an array's tasks apart: a raw file names only the array."""
        return (
            self.start is not None
            and self.start["time"] - _SLACK <= sample["time"]
            and _short(sample["node"]) in map(_short, self.start["hosts"] or ())
        )


def match_samples_to_jobs(read: Chunk, remarks: Remarks) -> Chunk:
    """Give each sample its job's cluster and a time within its life, and the job its hosts."""
    events = read.events
    is_sample = _mask(pc.starts_with(events["event_id"], SAMPLE_ID))
    if not is_sample.any():
        return read
    ids = events["job_id"].filter(is_sample).unique()
    arrays = pc.list_element(pc.split_pattern(events["job_id"], ".", max_splits=1), 0)
    is_named = _mask(pc.is_in(events["job_id"], ids)) | _mask(pc.is_in(arrays, ids))
    by_id, by_array = defaultdict(list), defaultdict(list)
    for job in _jobs(events, is_named & ~is_sample & _mask(events["task_id"].is_null())):
        job_id = job.rows[0]["job_id"]
        by_id[job_id].append(job)
        if "." in job_id:
            by_array[job_id.partition(".")[0]].append(job)

    for sample in _rows(events, is_sample, "event_id", "node"):
        tasks = [job for job in by_array.get(sample["job_id"], ()) if job.ran_on(sample)]
        if nearest := _nearest(by_id.get(sample["job_id"]) or tasks, sample):
            nearest.samples.append(sample)
        else:
            remarks.warnings[UNMATCHED] += 1

    changes: dict[str, dict[int, Any]] = defaultdict(dict)
    for job in (job for jobs in by_id.values() for job in jobs if job.samples):
        for column, row, value in _changes(job):
            changes[column][row["row"]] = value
    # Last, so that at an equal time a sample follows the event that opens its job.
    order = np.argsort(is_sample, kind="stable")
    columns = [_replaced(events[name], changes[name]) for name in events.schema.names]
    return read._replace(events=pa.record_batch(columns, schema=events.schema).take(order))


def _jobs(events: pa.RecordBatch, wanted: Mask) -> list[_Job]:
    rows = _rows(events, wanted, "event", "hosts")
    rows.sort(key=lambda r: (r["time"], r["event"] != "submitted", r["event"] in ENDINGS))
    latest: dict[tuple[str, str], _Job] = {}
    jobs = []
    for row in rows:
        job = latest.get(key := (row["cluster"], row["job_id"]))
        if not job or (row["event"] == "submitted" and row["time"] > job.end):
            latest[key] = job = _Job()
            jobs.append(job)
        job.rows.append(row)
        if row["event"] != "usage":
            job.first = min(job.first, row["time"])
        if row["event"] in ENDINGS:
            job.end = min(job.end, row["time"])
        elif row["event"] == "running":
            job.start = row
    return jobs


def _nearest(jobs: list[_Job], sample: _Row) -> _Job | None:
    def remoteness(job: _Job) -> tuple[int, bool]:
        is_a_task = job.rows[0]["job_id"] != sample["job_id"]
        until_its_run = job.start["time"] - sample["time"] if job.start and is_a_task else 0
        return max(job.distance(sample["time"]), until_its_run), not job.ran_on(sample)

    near = [
        job
        for job in jobs
        if sample["cluster"] in (SAMPLE_ID, job.rows[0]["cluster"])
        and job.distance(sample["time"]) <= _SLACK
    ]
    return min(near, key=remoteness, default=None)


def _changes(job: _Job) -> Iterator[tuple[str, _Row, Any]]:
    for sample in job.samples:
        yield "cluster", sample, job.rows[0]["cluster"]
        yield "job_id", sample, job.rows[0]["job_id"]
        yield "time", sample, min(max(sample["time"], job.first), job.end)
        # Its true time. This also tells it from itself as imported earlier, without its job.
        yield "event_id", sample, f"{sample['event_id']}@{sample['time']}"
    if any(sample["memory_used_bytes"] is not None for sample in job.samples):
        # The accounting's peak may be of all hosts together, and would hide that of the samples.
        yield from (("memory_used_bytes", row, None) for row in job.rows)
    if job.start and len(known := job.start["hosts"] or []) <= 1:
        sampled = {s["node"] for s in job.samples if s["time"] >= job.start["time"]}
        others = sorted(host for host in sampled if _short(host) not in map(_short, known))
        yield "hosts", job.start, (known + others)[:MAX_HOSTS]


def _rows(events: pa.RecordBatch, wanted: Mask, *more: str) -> list[_Row]:
    rows = np.flatnonzero(wanted)
    chosen = events.select(["cluster", "job_id", "memory_used_bytes", *more]).take(rows)
    chosen = chosen.append_column("time", events["time"].take(rows).cast(pa.int64()))
    found: list[_Row] = chosen.append_column("row", pa.array(rows)).to_pylist()
    return found


def _replaced(column: pa.Array, values: dict[int, Any]) -> pa.Array:
    if not values:
        return column
    origin = np.arange(len(column))
    origin[list(values)] = len(column) + np.arange(len(values))
    return pa.concat_arrays([column, pa.array(values.values(), column.type)]).take(origin)


def _mask(values: pa.Array) -> Mask:
    return as_mask(values.fill_null(False))


def _short(host: str) -> str:
    return host.partition(".")[0]
