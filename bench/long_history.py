"""Catching up on a few events that are spread over years, and then a report on all of them.

python -m bench.long_history [--release DIR] [--events N] [--years N]
"""

import argparse
import itertools
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from bench import workload
from bench.beside import add_release, checkouts, from_checkout, records_of
from bench.measuring import measure_command, print_table
from bench.service import catch_up_command, check_applied_in_order
from stream_svc.demo.simulator import simulate
from tests.testbed.servers import Kafka

_HOURS_A_YEAR, _EVENTS_A_JOB = 8760, 5.4


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.long_history", description=__doc__)
    add_release(parser)
    parser.add_argument("--events", type=int, default=30_000)
    parser.add_argument("--years", type=float, default=3)
    options, rows = parser.parse_args(), []
    hours = options.years * _HOURS_A_YEAR
    start = workload.START_MICROS - round(hours * 3600e6)
    endless = simulate(1, start, jobs_per_hour=options.events / _EVENTS_A_JOB / hours)
    events = list(itertools.islice(endless, options.events))
    first, last = (datetime.fromtimestamp(events[n]["time"] / 1e6, UTC).date() for n in (0, -1))
    records = records_of(events)
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        workload.fill(kafka.address, topic := kafka.create_topic(workload.PARTITIONS), records)
        for side, checkout in checkouts(options).items():
            lake = Path(scratch, side)
            run = catch_up_command(kafka.address, topic, lake)[3:]
            period = ["--from", str(first), "--to", str(last)]
            report = ["report", *period, "--lake", str(lake), "--out", f"{lake}.html"]
            for command in (run, report):
                cpu, wall, peak = measure_command(from_checkout(checkout, *command))
                files = sum(1 for _ in lake.glob("*/date=*/*.parquet"))
                figures = [f"{files:,}", f"{wall:.1f}", f"{cpu:.1f}", f"{peak:,.0f}"]
                rows.append([f"`{command[0]}`", side, *figures])
            check_applied_in_order(lake, options.events)
    title = f"{options.events:,} events from {first} to {last}"
    print_table([title, "Code", "Files", "Seconds", "CPU-seconds", "Peak MiB"], rows)


if __name__ == "__main__":
    main()
