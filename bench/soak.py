"""A live feed of 5,000 events a second: the delay to /metrics, memory over time, and idling.

python -m bench.soak [--minutes N]
"""

import argparse
import itertools
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench import workload
from bench.measuring import print_table
from bench.service import Service
from stream_svc.codecs import wire
from tests.testbed.servers import Kafka

_TICKS_PER_SECOND, _SCRAPE_SECONDS, _IDLE_SECONDS = 20, 0.2, 60
_PROBES_SHOWN = re.compile(
    r'^stream_svc_events_total{cluster="probe",.*queue="(\d+)".* (\S+)$', re.M
)


class Probes:
    """One-event jobs. Each partition's are counted under a queue of their own, in their order."""

    def __init__(self) -> None:
        self.sent_at: list[list[float]] = [[] for _ in range(workload.PARTITIONS)]
        self.shown_at: list[list[float]] = [[] for _ in range(workload.PARTITIONS)]

    def next(self, number: int) -> tuple[int, bytes]:
        partition = number % workload.PARTITIONS
        self.sent_at[partition].append(time.monotonic())
        job = {"cluster": "probe", "job_id": str(number), "queue": str(partition)}
        event = job | {"time": time.time_ns() // 1000, "event": "cancelled"}
        return partition, wire.encode_event(event)

    def see(self, metrics: str) -> None:
        for partition, count in _PROBES_SHOWN.findall(metrics):
            shown = self.shown_at[int(partition)]
            shown += [time.monotonic()] * (int(float(count)) - len(shown))

    def all_shown(self) -> bool:
        return list(map(len, self.shown_at)) == list(map(len, self.sent_at))

    def delays(self) -> np.ndarray:
        return np.concatenate(self.shown_at) - np.concatenate(self.sent_at)


def feed(
    brokers: str, topic: str, records: Iterator[workload.Record], probes: Probes, seconds: float
) -> None:
    producer, started = workload.producer_for(brokers), time.monotonic()
    per_tick = workload.ARRIVALS_PER_SECOND // _TICKS_PER_SECOND
    for tick in range(int(seconds * _TICKS_PER_SECOND)):
        time.sleep(max(started + tick / _TICKS_PER_SECOND - time.monotonic(), 0))
        for key, value in itertools.islice(records, per_tick):
            producer.produce(topic, value, key)
        partition, probe = probes.next(tick)
        producer.produce(topic, probe, partition=partition)
        producer.poll(0)
    producer.flush()
    if time.monotonic() - started > seconds * 1.02 + 1:
        raise SystemExit("the producer could not keep up its rate")


def core_share(service: Service, seconds: float) -> float:
    before = service.cpu_seconds()
    time.sleep(seconds)
    return (service.cpu_seconds() - before) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = parser.parse_args().minutes * 60
    records, probes = workload.endless(workload.encoded()), Probes()
    records, resident = itertools.chain([next(records)], records), []  # the first is slow to come
    with tempfile.TemporaryDirectory() as scratch, Kafka(folder := Path(scratch)) as kafka:
        topic = kafka.create_topic(workload.PARTITIONS)
        service = Service(kafka.address, topic, folder / "lake", "--dedup-window", "5m")
        with service, ThreadPoolExecutor(1) as thread:
            feeding = thread.submit(feed, kafka.address, topic, records, probes, seconds)
            while not feeding.done():
                probes.see(service.metrics())
                resident.append(service.resident_mib())
                time.sleep(_SCRAPE_SECONDS)
            feeding.result()
            while not probes.all_shown() and service.is_running():
                probes.see(service.metrics())
                time.sleep(_SCRAPE_SECONDS)
            rows = service.total("events_total")
            committed = 'rows_committed_total{table="events"}'
            service.wait_for(lambda: service.total(committed) >= rows, "the last flush")
            idle = core_share(service, _IDLE_SECONDS)

    delays = np.percentile(probes.delays(), [50, 99, 100])
    sixths = np.array_split(resident, 6)
    print_table(
        ["", f"{seconds / 60:g} minutes, {rows:,.0f} events"],
        [
            ["Seconds to /metrics: median, 99%, longest", ", ".join(f"{s:.2f}" for s in delays)],
            ["Mean MiB in each sixth", ", ".join(f"{part.mean():,.0f}" for part in sixths)],
            ["Peak MiB in each sixth", ", ".join(f"{part.max():,.0f}" for part in sixths)],
            ["Share of a core when idle afterwards", f"{idle:.1%}"],
        ],
    )


if __name__ == "__main__":
    main()
