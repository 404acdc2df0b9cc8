"""The work that the Python rivals share: a job's state, its durations, metrics and Parquet."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from prometheus_client import Counter, Histogram

from stream_svc.model.event import CARRIED
from stream_svc.model.lifecycle import ENDED, EVENTS, STATE_AFTER
from stream_svc.model.tables import TABLES

Row = dict[str, Any]

STATES = {name: STATE_AFTER[step].name.lower() for name, step in EVENTS.items() if name != "usage"}
ENDINGS = {state.name.lower() for state in ENDED}

events_total = Counter("events", "", ["cluster", "queue", "event"])
finished_total = Counter("jobs_finished", "", ["cluster", "queue", "state"])
wait_seconds = Histogram("job_wait_seconds", "", ["cluster", "queue"])
run_seconds = Histogram("job_run_seconds", "", ["cluster", "queue"])


def apply(job: Row, event: Row, second: timedelta | int) -> None:
    """Moves the job, and makes the event its `events` row. `second` is in the times' own unit."""
    name = event["event"]
    for field in CARRIED:
        if event[field] is not None and event[field] != {}:
            job[field] = event[field]
        else:
            event[field] = job.get(field)
    if name != "usage":
        _move(job, event, second)
    event["state"], event["num_runs"] = job["state"], job["num_runs"]
    events_total.labels(event["cluster"], event["queue"], name).inc()


def _move(job: Row, event: Row, second: timedelta | int) -> None:
    name, time = event["event"], event["time"]
    if job["state"]:
        seconds = (time - job["last_time"]) / second
        event["previous_event"], event["seconds_since_last_event"] = job["last_event"], seconds
        if job["state"] == "running":
            job["run_seconds"] = job.get("run_seconds", 0) + seconds
    job["state"], job["last_event"], job["last_time"] = STATES[name], name, time
    if name == "submitted":
        job["submitted_at"] = time
    elif name == "running":
        job["num_runs"] += 1
        if job.setdefault("started_at", time) == time and "submitted_at" in job:
            job["wait_seconds"] = (time - job["submitted_at"]) / second
            wait_seconds.labels(event["cluster"], event["queue"]).observe(job["wait_seconds"])


def end(job: Row, event: Row) -> Row:
    """The `jobs` row of a job that this event ended."""
    job.update(cluster=event["cluster"], job_id=event["job_id"], ended_at=event["time"])
    finished_total.labels(event["cluster"], event["queue"], job["state"]).inc()
    if "run_seconds" in job:
        run_seconds.labels(event["cluster"], event["queue"]).observe(job["run_seconds"])
    return job


def write_table(lake: Path, name: str, file_number: int, rows: list[Row]) -> None:
    path = lake / name / "date=all" / f"{file_number}.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_struct_array(pa.array(rows, pa.struct(TABLES[name].schema)))
    pq.write_table(table, path, compression="zstd")
