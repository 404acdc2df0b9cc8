"""Many open jobs: the rate and the memory, and how long another replica needs to take them over.

python -m bench.open_jobs [--open N ...] [--events N] [--runs N]
"""

import argparse
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench import workload
from bench.measuring import Cost, measure_command, median_of, print_table
from bench.service import Service, catch_up_command, check_applied_in_order
from stream_svc.codecs import wire
from stream_svc.demo.simulator import CLUSTER, simulate
from tests.testbed.servers import Kafka

_LIVES, _NO_ID = 10_000, b"########"


def lives() -> list[list[bytes]]:
    """Simulated jobs' Avro events, all on one day, with room for another id."""
    events, ended = defaultdict(list), 0
    for event in simulate(1, workload.START_MICROS, jobs_per_hour=100_000, speed=100):
        if int(event["job_id"]) <= _LIVES:
            events[event["job_id"]].append(wire.encode_event(event | {"job_id": _NO_ID.decode()}))
            ended += event["event"] in workload.ENDINGS and "task_id" not in event
        if ended == _LIVES:
            break
    return list(events.values())


class Churn:
    """A fixed number of open jobs, with the same mix of events whatever that number is."""

    def __init__(self) -> None:
        self._rng, self._lives, self._ids = random.Random(1), lives(), itertools.count(10**7)
        self._open: list[tuple[bytes, list[bytes], int]] = []

    def opening(self, count: int) -> Iterator[workload.Record]:
        """Leaves each job at a random point of its life."""
        points = [(life, done) for life in self._lives for done in range(1, len(life))]
        for life, done in self._rng.choices(points, k=count):
            self._open.append((job_id := b"%d" % next(self._ids), life, done))
            yield from (_record(job_id, event) for event in life[:done])

    def moves(self) -> Iterator[workload.Record]:
        """Of jobs chosen at random. A new one replaces each that ends."""
        while True:
            slot = self._rng.randrange(len(self._open))
            job_id, life, done = self._open[slot]
            yield _record(job_id, life[done])
            if done + 1 == len(life):
                job_id, life, done = b"%d" % next(self._ids), self._rng.choice(self._lives), 0
                yield _record(job_id, life[0])
            self._open[slot] = job_id, life, done + 1


def _record(job_id: bytes, event: bytes) -> workload.Record:
    return b"%s/%s" % (CLUSTER.encode(), job_id), event.replace(_NO_ID, job_id, 1)


def take_over(brokers: str, topic: str, lake: Path, count: int) -> float:
    """Seconds from a new replica's start until it is ready with every job."""
    started = time.monotonic()
    with Service(brokers, topic, lake) as service:
        seconds = time.monotonic() - started
        if (found := service.total("jobs")) not in (count, count - 1):
            raise SystemExit(f"the new replica has {found:.0f} of {count} jobs")
        return seconds


class Case:
    """A lake with that many open jobs, and a topic that has moved on since."""

    def __init__(self, kafka: Kafka, folder: Path, count: int, events: int, runs: int) -> None:
        self._brokers, self._topic = kafka.address, kafka.create_topic(workload.PARTITIONS)
        self._opened, self._lake = folder / f"opened-{count}", folder / f"lake-{count}"
        self._count, self._events, churn = count, events, Churn()
        workload.fill(self._brokers, self._topic, churn.opening(count))
        self._before = sum(kafka.end_offsets(self._topic))
        self._opening = measure_command(catch_up_command(self._brokers, self._topic, self._opened))
        self._loading = median_of(self._resume() for _ in range(runs))
        moves = itertools.islice(churn.moves(), events)
        workload.fill(self._brokers, self._topic, moves, self._before)
        self._costs: list[Cost] = []

    def catch_up(self) -> None:
        self._costs.append(self._resume())
        print(f"{self._count:,} open: {self._costs[-1]}", file=sys.stderr)
        check_applied_in_order(self._lake, self._before + self._events)

    def figures(self) -> list[str]:
        cpu_seconds, _, peak_mib = median_of(self._costs)
        rates = (self._events / s for s in (cpu_seconds, cpu_seconds - self._loading.cpu_seconds))
        numbers = (self._count, self._opening.peak_mib, peak_mib, *rates)
        seconds = take_over(self._brokers, self._topic, self._lake, self._count)
        return [*(f"{number:,.0f}" for number in numbers), f"{seconds:.1f}"]

    def _resume(self) -> Cost:
        shutil.rmtree(self._lake, ignore_errors=True)
        shutil.copytree(self._opened, self._lake)
        return measure_command(catch_up_command(self._brokers, self._topic, self._lake))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--events", type=int, default=workload.EVENTS)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Kafka(folder := Path(scratch)) as kafka:
        cases = [Case(kafka, folder, n, options.events, options.runs) for n in options.open]
        for case in cases * options.runs:
            case.catch_up()
        rows = [case.figures() for case in cases]
    head = ["Open jobs", "Peak MiB, opening them", "Peak MiB, catching up"]
    head += ["Events per CPU-second", "Once loaded", "Takeover, seconds"]
    print_table(head, rows)


if __name__ == "__main__":
    main()
