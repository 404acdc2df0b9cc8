"""The baseline: aiokafka, fastavro, a dict, prometheus_client and pyarrow, one event at a time.

It decodes, drops duplicates, keeps each job's state, derives durations, counts and writes `events`
and `jobs`. It has no reorder window, no `runs` or `tasks` table, and nothing survives a restart.
"""

import asyncio
import gc
import io
import itertools
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import fastavro
from aiokafka import AIOKafkaConsumer

from bench.contenders.job_logic import ENDINGS, Row, apply, end, write_table
from stream_svc.model.event import EVENT_SCHEMA

SCHEMA = fastavro.parse_schema(EVENT_SCHEMA)
SECOND = timedelta(seconds=1)
FLUSH_ROWS = 50_000


class PlainLoop:
    def __init__(self, lake: Path) -> None:
        self._lake, self._file_numbers = lake, itertools.count()
        self._jobs: dict[tuple[str, str, str | None], Row] = {}
        self._seen: set[int] = set()
        self._rows: dict[str, list[Row]] = {"events": [], "jobs": []}

    def handle(self, value: bytes) -> None:
        event: Any = fastavro.schemaless_reader(io.BytesIO(value[10:]), SCHEMA)
        key, name = (event["cluster"], event["job_id"], event["task_id"]), event["event"]
        if (identity := hash((key, name, event["time"], event["event_id"]))) in self._seen:
            return
        self._seen.add(identity)
        job = self._jobs.get(key) or self._jobs.setdefault(key, {"state": None, "num_runs": 0})
        apply(job, event, SECOND)
        self._rows["events"].append(event)
        if name in ENDINGS:
            del self._jobs[key]
            if event["task_id"] is None:
                self._rows["jobs"].append(end(job, event))
        if len(self._rows["events"]) >= FLUSH_ROWS:
            self.flush()

    def flush(self) -> None:
        for name, rows in self._rows.items():
            write_table(self._lake, name, next(self._file_numbers), rows)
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
