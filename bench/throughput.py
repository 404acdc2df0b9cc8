"""Catching up on a backlog in real Kafka: the service beside what one might use instead.

python -m bench.throughput [--events N] [--runs N] [--beside NAME ...]
"""

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from bench import workload
from bench.contenders.agreement import check_agrees
from bench.contenders.commands import RIVALS
from bench.measuring import Cost, measure_command, median_of, print_table
from bench.service import catch_up_command, check_applied_in_order
from tests.testbed.servers import Kafka

TITLES = {
    "avro": "stream-svc",
    "json": "stream-svc, on JSON",
    "plain": "The plain loop",
    "quix": "Quix Streams",
    "flink": "Apache Flink",
    "fetch": "aiokafka, fetching only",
}
_OURS = ("avro", "json")
_WARM_UP_SHARE = 20


class Backlog:
    def __init__(self, kafka: Kafka, events: pa.Table, names: list[str]) -> None:
        self._brokers, self._events, self._names = kafka.address, events, names
        self._topics = {n: kafka.create_topic(workload.PARTITIONS) for n in names if n in _OURS}
        for encoding, topic in self._topics.items():
            workload.fill(kafka.address, topic, workload.records(events, encoding))

    def run_each(self, folder: Path, title: str) -> dict[str, Cost]:
        costs = {}
        for name in self._names:
            costs[name] = measure_command(self._command(name, folder / name))
            print(f"{title}, {TITLES[name]}: {costs[name]}", file=sys.stderr)
            self._check(name, folder)
        shutil.rmtree(folder)
        return costs

    def _command(self, name: str, lake: Path) -> list[str]:
        if name in _OURS:
            return catch_up_command(self._brokers, self._topics[name], lake)
        return RIVALS[name](self._brokers, self._topics["avro"], len(self._events), lake)

    def _check(self, name: str, folder: Path) -> None:
        if name == "avro":
            check_applied_in_order(folder / name, len(self._events["avro"].unique()))
        elif name != "fetch":
            # The rivals are spared the work of a reorder window.
            spared = [] if name in _OURS else workload.disordered_job_ids(self._events)
            check_agrees(folder / "avro", folder / name, spared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=workload.EVENTS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--beside", nargs="*", choices=[*TITLES][1:], default=[*TITLES][1:])
    options = parser.parse_args()
    names, events = ["avro", *options.beside], workload.encoded(options.events)
    costs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch)) as kafka:
        lakes = Path(scratch) / "lakes"
        few = events[: len(events) // _WARM_UP_SHARE]
        start_up = Backlog(kafka, few, names).run_each(lakes, "warm-up")
        backlog = Backlog(kafka, events, names)
        for run in range(options.runs):
            for name, cost in backlog.run_each(lakes, f"run {run + 1}").items():
                costs[name].append(cost)

    medians = {name: median_of(costs[name]) for name in names}
    # The warm-up's cost is mostly that of starting, and for a JVM, of compiling.
    further = {name: medians[name].cpu_seconds - start_up[name].cpu_seconds for name in names}
    print_table(
        ["", "Events per CPU-second", "Per second", "Peak MiB", "Our lead", "Without start-up"],
        (
            [
                TITLES[name],
                *(f"{x:,.0f}" for x in (len(events) / cpu, len(events) / wall, peak)),
                f"{cpu / medians['avro'].cpu_seconds:.2f}",
                f"{further[name] / further['avro']:.2f}",
            ]
            for name, (cpu, wall, peak) in medians.items()
        ),
    )


if __name__ == "__main__":
    main()
