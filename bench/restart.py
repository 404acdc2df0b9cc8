"""How long a replica takes to be ready on a lake with a day of unmerged files.

python -m bench.restart [--partitions N] [--flushes N] [--delay-ms N]

The commits and the state come from a real run. The day's earlier files are names with no rows.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec.structs import replace

from bench import workload
from bench.measuring import measure_command, print_table
from bench.service import Service, catch_up_command
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import COMMITS_KEPT
from tests.testbed.fake_s3 import FakeS3
from tests.testbed.process import http_get
from tests.testbed.servers import Kafka

_ROUNDS, _EVENTS = 2, 200_000


def write_a_lake(brokers: str, topic: str, lake: Path) -> None:
    """In several runs, so that each stream's state is a snapshot and deltas."""
    events = workload.encoded(_EVENTS)
    for sent in range(0, _EVENTS, size := _EVENTS // _ROUNDS):
        workload.fill(brokers, topic, workload.records(events.slice(sent, size)), sent)
        cost = measure_command(catch_up_command(brokers, topic, lake))
        print(f"Writing {size:,} events: {cost}", file=sys.stderr)


def a_day_later(lake: Path, flushes: int) -> Iterator[tuple[str, bytes]]:
    """The objects that so many more flushes of each stream would have added."""
    for commits in lake.glob("_meta/kafka-*/commits"):
        stream, newest = commits.parent.name, max(commits.iterdir())
        commit = fmt.decode(newest.name, newest.read_bytes(), fmt.Commit)
        for seq in range(commit.seq + 1, commit.seq + flushes + 1):
            for table, dates in commit.rows.items():
                yield fmt.visible_key(table, max(dates), stream, seq), b""
            if seq > commit.seq + flushes - COMMITS_KEPT:
                yield fmt.commit_key(stream, seq), fmt.encode(replace(commit, seq=seq))


def serve(lake: Path, flushes: int, delay_seconds: float, parent: Connection) -> None:
    """In a process of its own, so that it does not delay the probes."""
    with FakeS3(delay_seconds) as s3:
        stored = {str(p.relative_to(lake)): p.read_bytes() for p in lake.rglob("*") if p.is_file()}
        s3.add(stored | dict(a_day_later(lake, flushes)))
        parent.send(s3.variables)
        parent.recv()
        parent.send(sum(count for call, count in s3.calls.items() if call != "listed keys"))


def restart(service: Service) -> list[str]:
    longest, is_done = 0.0, threading.Event()

    def probe() -> None:
        nonlocal longest
        while not is_done.wait(0.1):
            asked = time.monotonic()
            http_get(f"{service.url}/healthz")
            longest = max(longest, time.monotonic() - asked)

    began = time.monotonic()
    threading.Thread(target=probe, daemon=True).start()
    with service:
        seconds = time.monotonic() - began
        status = Path(f"/proc/{service.child.pid}/status").read_text()
        is_done.set()
    [peak_kib] = re.findall(r"VmHWM:\s+(\d+)", status)
    return [f"{seconds:.1f}", f"{int(peak_kib) / 1024:,.0f}", f"{longest:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.restart", description=__doc__)
    parser.add_argument("--partitions", type=int, default=200)
    parser.add_argument("--flushes", type=int, default=1440, help="of each partition")
    parser.add_argument("--delay-ms", type=int, default=80, help="of each request to the bucket")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        topic, lake = kafka.create_topic(options.partitions), Path(scratch, "lake")
        write_a_lake(kafka.address, topic, lake)
        state_files = sum(1 for _ in lake.glob("_meta/kafka-*/staged/*"))

        ours, theirs = multiprocessing.Pipe()
        arguments = (lake, options.flushes, options.delay_ms / 1000, theirs)
        multiprocessing.get_context("spawn").Process(target=serve, args=arguments).start()
        os.environ.update(ours.recv())
        try:
            # A group of its own each time, or it would wait for the last member's session to end.
            flags = ("--lake", "s3://lakes", "--group", "bucket")
            in_a_bucket = restart(Service(kafka.address, topic, lake, *flags))
        finally:
            ours.send("stop")
        requests = ours.recv()

        for key, data in a_day_later(lake, options.flushes):
            (lake / key).write_bytes(data)
        files = sum(len(os.listdir(folder)) for folder in lake.glob("*/date=*"))  # noqa: PTH208
        in_a_directory = restart(Service(kafka.address, topic, lake, "--group", "directory"))
    print(f"{files:,} files in the tables, {state_files:,} staged, {requests:,} requests to S3")
    print_table(
        ["Store", "Seconds until ready", "Peak MiB", "Longest /healthz, s"],
        [[f"S3, {options.delay_ms} ms away", *in_a_bucket], ["Directory", *in_a_directory]],
    )


if __name__ == "__main__":
    main()
