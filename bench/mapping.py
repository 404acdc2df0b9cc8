"""Catching up through a ten-column mapping, beside the same ten fields as native JSON.

python -m bench.mapping [--events N] [--runs N]
"""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from bench import workload
from bench.measuring import Cost, measure_command, median_of, print_table
from bench.service import catch_up_command
from tests.testbed.servers import Kafka

MAPPING = """
SELECT value->>'$.meta.ts' AS time, value->>'$.job.id' AS job_id, value->>'$.job.step' AS task_id,
       CASE value->>'status' WHEN 'PENDING' THEN 'submitted' WHEN 'ACTIVE' THEN 'running'
                             WHEN 'DONE' THEN 'succeeded' ELSE value->>'status' END AS event,
       value->>'$.job.pool' AS queue, value->>'$.job.user' AS owner,
       value->>'$.job.team' AS account,
       (value->>'$.job.millicores')::DOUBLE / 1000 AS cpu, value->>'$.job.memory' AS memory_bytes,
       value->>'$.job.host' AS node
WHERE value->>'kind' = 'job'
"""
_IN_THE_JOB = {"job_id": "id", "task_id": "step", "queue": "pool", "owner": "user"}
_IN_THE_JOB |= {"account": "team", "memory_bytes": "memory", "node": "host"}
_STATUSES = {"submitted": "PENDING", "running": "ACTIVE", "succeeded": "DONE"}

Fields = dict[str, Any]


def native(event: Fields) -> Fields:
    return {name: event[name] for name in ("time", "event", "cpu", *_IN_THE_JOB) if name in event}


def in_house(event: Fields) -> Fields:
    job = {theirs: event[ours] for ours, theirs in _IN_THE_JOB.items() if ours in event}
    job |= {"millicores": event["cpu"] * 1000} if "cpu" in event else {}
    status = _STATUSES.get(event["event"], event["event"].upper())
    return {"kind": "job", "meta": {"ts": event["time"]}, "status": status, "job": job}


SHAPES = {"Native JSON": native, "Through the mapping": in_house}


def _reshaped(events: pa.Table, shape: Callable[[Fields], Fields]) -> Iterator[workload.Record]:
    for key, value in workload.records(events, "json"):
        yield key, json.dumps(shape(json.loads(value))).encode()


def _check_agree(*lakes: Path) -> None:
    def totals(lake: Path) -> list[tuple[int, int]]:
        return duckdb.sql(
            f"SELECT count(*), sum(hash(j)) FROM '{lake}/jobs/*/*.parquet' j"
        ).fetchall()

    if totals(lakes[0]) != totals(lakes[1]):
        raise SystemExit("the mapping's jobs differ from those of native JSON")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=workload.EVENTS)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    events, costs = workload.encoded(options.events), defaultdict[str, list[Cost]](list)
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        (sql := Path(scratch, "jobs.sql")).write_text(MAPPING)
        lakes, commands = Path(scratch, "lakes"), {}
        for title, shape in SHAPES.items():
            topic = kafka.create_topic(workload.PARTITIONS)
            workload.fill(kafka.address, topic, _reshaped(events, shape))
            flags = ["--mapping", str(sql)] * (shape is in_house)
            commands[title] = catch_up_command(kafka.address, topic, lakes / shape.__name__, *flags)
        for _ in range(options.runs):
            for title, command in commands.items():
                costs[title].append(measure_command(command))
            _check_agree(*lakes.iterdir())
            shutil.rmtree(lakes)
    medians = {title: median_of(some) for title, some in costs.items()}
    print_table(
        ["", "Events per CPU-second", "Per second", "Peak MiB", "Share of native JSON's rate"],
        (
            [
                title,
                *(f"{x:,.0f}" for x in (len(events) / cpu, len(events) / wall, peak)),
                f"{medians['Native JSON'].cpu_seconds / cpu:.0%}",
            ]
            for title, (cpu, wall, peak) in medians.items()
        ),
    )


if __name__ == "__main__":
    main()
