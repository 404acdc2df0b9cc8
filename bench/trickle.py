"""50 events a second: the share of a core, the delay to /metrics, and the requests to S3.

python -m bench.trickle [--release DIR] [--partitions N ...] [--minutes N] [--s3] [-- FLAG ...]

DIR is a checkout of another release. It reads the same topic at the same time, into its own lake.
"""

import argparse
import itertools
import os
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import duckdb
import numpy as np

from bench import workload
from bench.measuring import measure_command, print_table
from bench.service import Service, catch_up_command
from stream_svc.codecs import wire
from tests.testbed.fake_s3 import FakeS3
from tests.testbed.servers import Kafka

_WARM_UP_SECONDS = 30  # so that each minute after it has one round of flushes, in its middle
_PROBE_EVERY_EVENTS, _MINUTES_A_MONTH = 10, 30 * 24 * 60
# S3 Standard in us-east-1. Deleting is free.
_DOLLARS_A_MILLION = {"put": 5, "copy": 5, "list": 5, "get": 0.4, "head": 0.4, "delete": 0}
REQUEST_COLUMNS = ("Requests a minute", "Writes and listings", "Files a minute", "Dollars a month")
_PROBES_SHOWN = re.compile(r'^stream_svc_events_total{cluster="probe",.* (\S+)$', re.M)


class Contender:
    """One replica, scraped as Prometheus would."""

    def __init__(self, service: Service, s3: FakeS3 | None) -> None:
        self.service, self._s3 = service, s3
        self._scrapes: list[tuple[float, float, int]] = []
        self._most_files = 0

    def scrape(self, every_seconds: float, stop: threading.Event) -> None:
        while not stop.wait(every_seconds - time.monotonic() % every_seconds):
            asked = time.monotonic()
            if not (metrics := self.service.metrics()):
                raise SystemExit(f"a scrape failed\n{self.service.log}")
            shown = int(sum(map(float, _PROBES_SHOWN.findall(metrics))))
            self._scrapes.append((asked, time.monotonic() - asked, shown))
            if self._s3:
                keys = (key for key in list(self._s3.objects) if key.endswith(".parquet"))
                folders = Counter(key.rpartition("/")[0] for key in keys)
                self._most_files = max([self._most_files, *folders.values()])

    def counts(self) -> Counter[str]:
        calls = self._s3.calls.copy() if self._s3 else Counter()
        return calls + Counter(cpu=self.service.cpu_seconds())

    def cells(self, spent: Counter[str], minutes: float, probes_sent_at: list[float]) -> list[str]:
        """A scrape that shows n probes is as far behind as the next one is old."""
        asked, took, shown = map(np.array, zip(*self._scrapes, strict=True))
        delays = asked - np.array(probes_sent_at)[shown]
        cells = [
            f"{spent['cpu'] / 60 / minutes:.1%}",
            f"{np.median(delays):.1f}, {delays.max():.1f}",
            f"{np.median(took):.2f}, {took.max():.2f}",
        ]
        if not self._s3:
            return cells
        rates = Counter({call: count / minutes for call, count in spent.items()})
        return [*cells, *request_cells(rates), f"{self._most_files:,}"]


def request_cells(a_minute: Counter[str]) -> list[str]:
    """The cells under REQUEST_COLUMNS. Each file of a table is published by one copy."""
    dollars = sum(a_minute[call] * price for call, price in _DOLLARS_A_MILLION.items()) / 1e6
    requests = sum(a_minute[call] for call in _DOLLARS_A_MILLION)
    dear = a_minute["put"] + a_minute["copy"] + a_minute["list"]
    return [f"{x:,.0f}" for x in (requests, dear, a_minute["copy"], dollars * _MINUTES_A_MONTH)]


def feed(
    brokers: str, topic: str, rate: int, probes_sent_at: list[float], stop: threading.Event
) -> None:
    """One event in ten is a probe: a job of one event, in a cluster of its own."""
    producer, started = workload.producer_for(brokers), time.monotonic()
    records: Iterator[workload.Record] = workload.endless(workload.encoded(20_000))
    for number in itertools.count():
        if stop.wait(max(started + number / rate - time.monotonic(), 0)):
            break
        if number % _PROBE_EVERY_EVENTS:
            key, value = next(records)
        else:
            job = {"cluster": "probe", "job_id": str(number), "time": workload.START_MICROS}
            key, value = b"probe/%d" % number, wire.encode_event(job | {"event": "cancelled"})
            probes_sent_at.append(time.monotonic())
        producer.produce(topic, value, key)
        producer.poll(0)
    producer.flush()


def check_rows(brokers: str, topic: str, lake: Path) -> None:
    """They must be those that one pass over the whole topic gives."""
    at_once = lake.with_name(f"{lake.name}-at-once")
    for one in (lake, at_once):
        measure_command(catch_up_command(brokers, topic, one))
    for table in ("events", "runs", "jobs"):
        ours, theirs = (f"FROM '{one}/{table}/*/*.parquet'" for one in (lake, at_once))
        differing = f"({ours} EXCEPT ALL {theirs}) UNION ALL ({theirs} EXCEPT ALL {ours})"
        if count := len(duckdb.sql(differing)):
            raise SystemExit(f"{count} rows of {table} differ from those of one pass")


def measure(kafka: Kafka, folder: Path, partitions: int, options: argparse.Namespace) -> list[list]:
    topic, stop, probes_sent_at = kafka.create_topic(partitions), threading.Event(), []
    contenders: dict[str, Contender] = {}
    with ExitStack() as stack:
        for name, checkout in {"this": None, "release": options.release}.items():
            if checkout or name == "this":
                s3 = stack.enter_context(FakeS3()) if options.s3 else None
                flags = [
                    *(["--lake", s3.new_lake()] if s3 else []),
                    *options.flags * (not checkout),
                ]
                service = Service(kafka.address, topic, folder / f"{name}-{partitions}", *flags)
                service.environment = os.environ | (s3.variables if s3 else {})
                if checkout:  # and not the package in the working directory
                    service.environment |= {"PYTHONPATH": str(checkout), "PYTHONSAFEPATH": "1"}
                contenders[name] = Contender(stack.enter_context(service), s3)
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(stop.set)
        work = [threads.submit(feed, kafka.address, topic, options.rate, probes_sent_at, stop)]
        time.sleep(_WARM_UP_SECONDS)
        work += [threads.submit(one.scrape, options.scrape, stop) for one in contenders.values()]
        before = {name: one.counts() for name, one in contenders.items()}
        time.sleep(options.minutes * 60)
        spent = {name: one.counts() - before[name] for name, one in contenders.items()}
        stop.set()
        for done in work:
            done.result()
        (ours := contenders["this"].service.child).terminate()
        ours.wait()
    if not options.s3:
        check_rows(kafka.address, topic, folder / f"this-{partitions}")
    return [
        [str(partitions), name, *one.cells(spent[name], options.minutes, probes_sent_at)]
        for name, one in contenders.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.trickle", description=__doc__)
    parser.add_argument("--release", type=Path, metavar="DIR")
    parser.add_argument("--partitions", type=int, nargs="+", default=[4, 20, 200])
    parser.add_argument("--minutes", type=float, default=1, help="for each number of partitions")
    parser.add_argument("--rate", type=int, default=50, help="events a second")
    parser.add_argument("--scrape", type=float, default=15, help="seconds between scrapes")
    parser.add_argument("--s3", action="store_true", help="a bucket in memory, for its counts")
    parser.add_argument("flags", nargs="*", help="for this checkout's replica")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Kafka(folder := Path(scratch)) as kafka:
        rows = [row for n in options.partitions for row in measure(kafka, folder, n, options)]
    head = ["Partitions", "Checkout", "Share of a core"]
    head += ["Seconds behind: median, most", "Seconds a scrape: median, most"]
    if options.s3:
        head += [*REQUEST_COLUMNS, "Most files in a folder"]
    print_table(head, rows)


if __name__ == "__main__":
    main()
