"""Catching up on a backlog in real Kafka: the service beside the plain loop.

python -m bench.throughput [--events N] [--runs N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import duckdb

from bench.workload import fill
from tests.testbed.servers import Kafka

PARTITIONS = 4
TOTALS = """
SELECT * FROM
  (SELECT count(*), sum(seconds_since_last_event::DECIMAL(18, 6)) FROM '{0}/events/*/*.parquet'),
  (SELECT count(*), sum(run_seconds::DECIMAL(18, 6)), sum(num_runs) FROM '{0}/jobs/*/*.parquet')
"""


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float


def measure(arguments: list[str]) -> Cost:
    """Of the whole process, from its start to its exit."""
    started = time.monotonic()
    child = subprocess.Popen([sys.executable, "-m", *arguments])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments[0]} failed")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - started, peak_mib)


def contenders(brokers: str, topic: str, events: int, folder: Path) -> dict[str, list[str]]:
    """Each command ends with its lake."""
    service = ["stream_svc", "run", "--brokers", brokers, "--topic", topic, "--http", "127.0.0.1:0"]
    service += ["--exit-when-idle", "0s", "--log-level", "warning", "--lake"]
    return {
        "plain loop": ["bench.plain_loop", brokers, topic, str(events), str(folder / "plain")],
        "stream-svc": [*service, str(folder / "service")],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    costs: dict[str, list[Cost]] = {}
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        topic = kafka.create_topic(PARTITIONS)
        fill(kafka.address, topic, options.events)
        for run in range(options.runs + 1):
            commands = contenders(kafka.address, topic, options.events, Path(scratch) / str(run))
            for name, command in commands.items():
                cost = measure(command)
                print(f"{'run' if run else 'warm-up'}, {name}: {cost}", file=sys.stderr)
                costs.setdefault(name, []).extend([cost] if run else [])
            totals = [duckdb.sql(TOTALS.format(c[-1])).fetchall() for c in commands.values()]
            if totals[0] != totals[1]:
                raise SystemExit(f"the outputs differ: {totals}")

    medians = {
        name: Cost(*map(statistics.median, zip(*c, strict=True))) for name, c in costs.items()
    }
    print("| | Events per CPU-second | Events per second | Peak memory, MiB |\n|---|---|---|---|")
    for name, (cpu, wall, peak) in medians.items():
        print(
            f"| {name} | {options.events / cpu:,.0f} | {options.events / wall:,.0f} | {peak:,.0f} |"
        )
    ratio = medians["plain loop"].cpu_seconds / medians["stream-svc"].cpu_seconds
    print(f"\nstream-svc handles {ratio:.1f} times the plain loop's events per CPU-second.")


if __name__ == "__main__":
    main()
