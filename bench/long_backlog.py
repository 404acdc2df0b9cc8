"""A backlog ten times as long: how time and memory grow, and how HTTP answers while catching up.

python -m bench.long_backlog [--events N]
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import workload
from bench.measuring import print_table
from bench.service import Service
from tests.testbed.process import http_get
from tests.testbed.servers import Kafka

_MANY_SERIES = ("--metric-label", "dataset", "--metric-label", "num_nodes")


def catch_up(service: Service, events: int) -> list[str]:
    """From the start of the process until it has exited, with everything committed."""
    resident, started = [], time.monotonic()
    with service:
        while service.is_running():
            resident.append(service.resident_mib())
            time.sleep(0.1)
        seconds, cpu_seconds = time.monotonic() - started, service.cpu_seconds()
        if service.child.wait():
            raise SystemExit(service.log)
    by_fifth = ", ".join(f"{part.max():,.0f}" for part in np.array_split(resident, 5))
    return [f"{events:,}", f"{seconds:.1f}", f"{cpu_seconds:.1f}", by_fifth]


def answers(service: Service, events: int) -> list[list[str]]:
    """Each route is asked twice a second."""
    millis: dict[str, list[float]] = {"/healthz": [], "/metrics": []}
    with service:
        while service.total("records_total") < events:
            for route, taken in millis.items():
                time.sleep(0.25)
                asked = time.monotonic()
                status, text = http_get(service.url + route)
                taken.append((time.monotonic() - asked) * 1000)
                if status != 200:
                    raise SystemExit(f"{route} answered {status}")
    series = sum(not line.startswith("#") for line in text.splitlines())
    titles = ["`/healthz`", f"`/metrics`, {series:,} series"]
    return [
        [title, str(len(taken)), f"{statistics.median(taken):.0f}", f"{max(taken):.0f}"]
        for title, taken in zip(titles, millis.values(), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="in the shorter one")
    short = parser.parse_args().events
    source, rows = workload.encoded(), []
    with tempfile.TemporaryDirectory() as scratch, Kafka(folder := Path(scratch)) as kafka:
        for events in (short, 10 * short):
            topic = kafka.create_topic(workload.PARTITIONS)
            workload.fill(kafka.address, topic, itertools.islice(workload.endless(source), events))
            lake = folder / f"lake-{events}"
            service = Service(kafka.address, topic, lake, "--exit-when-idle", "0s")
            rows.append(catch_up(service, events))
        scraped = Service(kafka.address, topic, folder / "scraped", *_MANY_SERIES)
        http_rows = answers(scraped, 3 * short)
    print_table(["Events", "Seconds", "CPU seconds", "Peak MiB in each fifth"], rows)
    print_table(["While catching up", "Requests", "Median, ms", "Longest, ms"], http_rows)


if __name__ == "__main__":
    main()
