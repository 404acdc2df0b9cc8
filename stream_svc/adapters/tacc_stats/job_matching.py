"""Matches raw files' samples to the jobs that a scheduler's accounting describes.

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
from stream_svc.codecs.lenient import Event
from stream_svc.columnar.arrays import Mask, as_mask, with_column
from stream_svc.model.event import MAX_HOSTS, MAX_TIME_MICROS, MICROS_PER_SECOND

SAMPLE_ID = "tacc-stats"
"""How a sample's `event_id` starts. It is also its cluster, if the user gave none."""
ALONE = "-alone"
"""How it ends if its job was already running, and the host's previous sample was not read."""
UNMATCHED = (
    "TACC Stats samples name a job that has not ended in this call or in the lake; they are "
    "stored, and count once its accounting is imported"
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
            and _short(sample.get("node", "")) in map(_short, self.start.get("hosts") or ())
        )


def match_samples_to_jobs(read: Chunk, remarks: Remarks) -> Chunk:
    """Give each sample its job's cluster and a time within its life, and the job its hosts."""
    events = read.events
    is_sample = _mask(pc.starts_with(events["event_id"], SAMPLE_ID))
    if not is_sample.any():
        return read
    rows = rows_of_jobs(events, events.filter(is_sample))
    samples = _rows(events, is_sample, "event_id", "node")
    changes: dict[str, dict[int, Any]] = defaultdict(dict)
    for job in _with_samples(_jobs(rows), samples):
        for column, row, value in _changes(job):
            changes[column][row["row"]] = value
    if unmatched := len(samples) - len(changes["event_id"]):
        remarks.warnings[UNMATCHED] += unmatched
    # Last, so that at an equal time a sample follows the event that opens its job.
    order = np.argsort(is_sample, kind="stable")
    columns = [_replaced(events[name], changes[name]) for name in events.schema.names]
    return read._replace(events=pa.record_batch(columns, schema=events.schema).take(order))


def fitted(others: list[Event], samples: list[Event]) -> list[Event]:
    """The same for the events of one job id, as they are stored."""
    others, samples = list(map(dict, others)), list(map(dict, samples))
    for job in _with_samples(_jobs(others), samples):
        for column, row, value in list(_changes(job)):
            row[column] = value
    return others + samples


def with_their_jobs_ids(
    samples: pa.RecordBatch, of_jobs: list[Event]
) -> tuple[pa.RecordBatch, Mask, Mask]:
    """Also which of them have a job among those events, and which had other ids before."""
    has_a_job, is_renamed = np.zeros((2, len(samples)), np.bool_)
    changes: dict[str, dict[int, Any]] = {"cluster": {}, "job_id": {}}
    for job in _with_samples(_jobs(of_jobs), _rows(samples, ~has_a_job, "node")):
        for sample in job.samples:
            has_a_job[sample["row"]] = True
            for name, values in changes.items():
                values[sample["row"]] = job.rows[0][name]
                is_renamed[sample["row"]] |= sample[name] != job.rows[0][name]
    for name, values in changes.items():
        samples = with_column(samples, name, _replaced(samples[name], values))
    return samples, has_a_job, is_renamed


def rows_of_jobs(events: pa.RecordBatch, samples: pa.RecordBatch) -> list[Event]:
    """The events of the jobs that these samples may be of."""
    is_sample = _mask(pc.starts_with(events["event_id"], SAMPLE_ID))
    wanted = are_named(events, samples) & ~is_sample & _mask(events["task_id"].is_null())
    return _rows(events, wanted, "event", "hosts", "num_nodes")


def are_named(rows: pa.RecordBatch, samples: pa.RecordBatch) -> Mask:
    """By a sample, which has a job's id or only its array's."""
    ids = samples["job_id"].unique()
    arrays = pc.list_element(pc.split_pattern(rows["job_id"], ".", max_splits=1), 0)
    return _mask(pc.is_in(rows["job_id"], ids)) | _mask(pc.is_in(arrays, ids))


def are_strays(events: pa.RecordBatch) -> Mask:
    """The samples that were not matched to a job when they were read."""
    return _mask(pc.match_substring_regex(events["event_id"], f"^{SAMPLE_ID}[^@]*$"))


def _with_samples(jobs: list[_Job], samples: list[_Row]) -> list[_Job]:
    by_id, by_array = defaultdict(list), defaultdict(list)
    for job in jobs:
        job_id = job.rows[0]["job_id"]
        by_id[job_id].append(job)
        if "." in job_id:
            by_array[job_id.partition(".")[0]].append(job)
    for sample in samples:
        tasks = [job for job in by_array.get(sample["job_id"], ()) if job.ran_on(sample)]
        if nearest := _nearest(by_id.get(sample["job_id"]) or tasks, sample):
            nearest.samples.append(sample)
    return [job for job in jobs if job.samples]


def _jobs(rows: list[_Row]) -> list[_Job]:
    rows = sorted(rows, key=lambda r: (r["time"], r["event"] != "submitted", r["event"] in ENDINGS))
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
        # Its true time, from which it can be fitted again when more is known of its job.
        yield "event_id", sample, f"{sample['event_id']}@{sample['time']}"
    if any(sample.get("memory_used_bytes") is not None for sample in job.samples):
        # The accounting's peak may be of all hosts together, and would hide that of the samples.
        yield from (("memory_used_bytes", row, None) for row in job.rows)
    if job.start and not 1 < len(known := job.start.get("hosts") or []) == job.start.get(
        "num_nodes"
    ):
        sampled = {s.get("node") for s in job.samples if s["time"] >= job.start["time"]}
        named = set(map(_short, known))
        others = sorted(host for host in sampled if host and _short(host) not in named)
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
