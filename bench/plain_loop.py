"""The baseline: aiokafka, fastavro, a dict, prometheus_client and pyarrow, one event at a time.

It decodes, drops duplicates, keeps each job's state, derives durations, counts and writes `events`
and `jobs`. It has no reorder window, no `runs` or `tasks` table, and nothing survives a restart.
"""

import asyncio
import gc
import io
import itertools
import sys
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from aiokafka import AIOKafkaConsumer
from prometheus_client import Counter, Histogram

from stream_svc.model.event import CARRIED, EVENT_SCHEMA
from stream_svc.model.lifecycle import ENDED, EVENTS, STATE_AFTER
from stream_svc.model.tables import TABLES

SCHEMA = fastavro.parse_schema(EVENT_SCHEMA)
STATES = {name: STATE_AFTER[step].name.lower() for name, step in EVENTS.items() if name != "usage"}
ENDINGS = {state.name.lower() for state in ENDED}
FLUSH_ROWS = 50_000

events_total = Counter("events", "", ["cluster", "queue", "event"])
finished_total = Counter("jobs_finished", "", ["cluster", "queue", "state"])
wait_seconds = Histogram("job_wait_seconds", "", ["cluster", "queue"])
run_seconds = Histogram("job_run_seconds", "", ["cluster", "queue"])


class PlainLoop:
    def __init__(self, lake: Path) -> None:
        self._lake, self._file_numbers = lake, itertools.count()
        self._jobs: dict[tuple[str, str, str | None], dict[str, Any]] = {}
        self._seen: set[int] = set()
        self._rows: dict[str, list[dict[str, Any]]] = {"events": [], "jobs": []}

    def handle(self, value: bytes) -> None:
        event: Any = fastavro.schemaless_reader(io.BytesIO(value[10:]), SCHEMA)
        key, name = (event["cluster"], event["job_id"], event["task_id"]), event["event"]
        if (identity := hash((key, name, event["time"], event["event_id"]))) in self._seen:
            return
        self._seen.add(identity)
        job = self._jobs.get(key) or self._jobs.setdefault(key, {"state": None, "num_runs": 0})
        for field in CARRIED:
            if event[field] is not None and event[field] != {}:
                job[field] = event[field]
            else:
                event[field] = job.get(field)
        if name != "usage":
            self._move(job, event)
        event["state"], event["num_runs"] = job["state"], job["num_runs"]
        events_total.labels(event["cluster"], event["queue"], name).inc()
        self._rows["events"].append(event)
        if name in ENDINGS:
            self._end(self._jobs.pop(key), event)
        if len(self._rows["events"]) >= FLUSH_ROWS:
            self.flush()

    def _move(self, job: dict[str, Any], event: dict[str, Any]) -> None:
        name, time = event["event"], event["time"]
        if job["state"]:
            seconds = (time - job["last_time"]).total_seconds()
            event["previous_event"], event["seconds_since_last_event"] = job["last_event"], seconds
            if job["state"] == "running":
                job["run_seconds"] = job.get("run_seconds", 0) + seconds
        job["state"], job["last_event"], job["last_time"] = STATES[name], name, time
        if name == "submitted":
            job["submitted_at"] = time
        elif name == "running":
            job["num_runs"] += 1
            if job.setdefault("started_at", time) == time and "submitted_at" in job:
                job["wait_seconds"] = (time - job["submitted_at"]).total_seconds()
                wait_seconds.labels(event["cluster"], event["queue"]).observe(job["wait_seconds"])

    def _end(self, job: dict[str, Any], event: dict[str, Any]) -> None:
        if event["task_id"] is None:
            job.update(cluster=event["cluster"], job_id=event["job_id"], ended_at=event["time"])
            self._rows["jobs"].append(job)
            finished_total.labels(event["cluster"], event["queue"], job["state"]).inc()
            if "run_seconds" in job:
                run_seconds.labels(event["cluster"], event["queue"]).observe(job["run_seconds"])

    def flush(self) -> None:
        for name, rows in self._rows.items():
            path = self._lake / name / "date=all" / f"{next(self._file_numbers)}.parquet"
            path.parent.mkdir(parents=True, exist_ok=True)
            table = pa.Table.from_struct_array(pa.array(rows, pa.struct(TABLES[name].schema)))
            pq.write_table(table, path, compression="zstd")
            rows.clear()


async def main(brokers: str, topic: str, records: int, lake: Path) -> None:
    loop = PlainLoop(lake)
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=brokers, auto_offset_reset="earliest"
    ) as consumer:
        while records > 0:
            for batch in (await consumer.getmany(timeout_ms=500)).values():
                records -= len(batch)
                for record in batch:
                    loop.handle(record.value)
    loop.flush()


if __name__ == "__main__":
    gc.set_threshold(100_000)  # as the service does
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4])))
