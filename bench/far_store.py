"""The tools on a lake of many streams and small files, in a bucket that is far away.

python -m bench.far_store [--release DIR] [--partitions N] [--delay-ms N] [--keep DIR]

The oldest checkout writes the lake from Kafka, and each is given a copy of it.
"""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

import duckdb

from bench import workload
from bench.beside import add_release, checkouts, from_checkout, records_of
from bench.measuring import Cost, measure_command, print_table
from bench.service import catch_up_command, check_applied_in_order
from stream_svc.demo.simulator import simulate
from tests.testbed.fake_s3 import FakeS3
from tests.testbed.servers import Kafka

_ROUNDS, _EVENTS = 3, 60_000


def write_a_lake(checkout: Path, lake: Path, partitions: int) -> None:
    events, size = simulate(1, workload.START_MICROS, jobs_per_hour=4000), _EVENTS // _ROUNDS
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        topic = kafka.create_topic(partitions)
        for sent in range(0, _EVENTS, size):
            workload.fill(kafka.address, topic, records_of(islice(events, size)), sent)
            arguments = catch_up_command(kafka.address, topic, lake)[3:]
            measure_command(from_checkout(checkout, *arguments))
    check_applied_in_order(lake, _EVENTS)


def serve(lake: Path, delay_seconds: float, parent: Connection) -> None:
    """Answers each message with the number of requests since the last."""
    with FakeS3(delay_seconds) as s3:
        s3.add({str(p.relative_to(lake)): p.read_bytes() for p in lake.rglob("*") if p.is_file()})
        parent.send(s3.variables)
        while parent.recv():
            parent.send(s3.calls.total() - s3.calls["listed keys"])
            s3.calls.clear()


def measured(checkout: Path, lake: Path, delay_ms: int) -> Iterator[tuple[str, Cost, int]]:
    [(job_id,)] = duckdb.sql(f"SELECT max(job_id) FROM '{lake}/jobs/*/*.parquet'").fetchall()
    commands = {
        "`count(*)`": ["query", "SELECT count(*) FROM events"],
        "`job`": ["job", job_id],
        "`verify`": ["verify"],
        "`compact`": ["compact", "--older-than", "0s"],
    }
    ours, theirs = multiprocessing.Pipe()
    arguments = (lake, delay_ms / 1000, theirs)
    multiprocessing.get_context("spawn").Process(target=serve, args=arguments).start()
    os.environ.update(ours.recv())
    try:
        for name, command in commands.items():
            cost = measure_command(from_checkout(checkout, *command, "--lake", "s3://lakes"))
            ours.send(True)
            yield name, cost, ours.recv()
    finally:
        ours.send(False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.far_store", description=__doc__)
    add_release(parser)
    parser.add_argument("--partitions", type=int, default=200)
    parser.add_argument("--delay-ms", type=int, default=80, help="of each request to the bucket")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep or find the lake")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        lake = (options.keep or Path(scratch)).absolute() / f"streams-{options.partitions}"
        if not lake.exists():
            write_a_lake(next(iter(checkouts(options).values())), lake, options.partitions)
        files = sum(1 for _ in lake.glob("*/date=*/*.parquet"))
        for side, checkout in checkouts(options).items():
            for name, (cpu, wall, peak), requests in measured(checkout, lake, options.delay_ms):
                rows.append(
                    [name, side, f"{wall:.1f}", f"{cpu:.1f}", f"{requests:,}", f"{peak:,.0f}"]
                )
    title = f"{options.partitions} streams, {files:,} files, {options.delay_ms} ms away"
    head = [title, "Code", "Seconds", "CPU-seconds", "Requests", "Peak MiB"]
    print_table(head, sorted(rows, key=lambda row: row[0]))


if __name__ == "__main__":
    main()
