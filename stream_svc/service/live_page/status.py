"""What the live page shows of a replica. Times are in epoch seconds, and unknown is None."""

import asyncio
import socket
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from stream_svc.clock import wall_micros
from stream_svc.codecs.reject_causes import RecentReject, without_quotations
from stream_svc.columnar.arrays import Floats
from stream_svc.metrics import catalog as m
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.service.gauges import bring_up_to_date, partition_gauges
from stream_svc.service.partition import Partition
from stream_svc.service.replica import Replica
from stream_svc.stream.operator import StreamOperator

_STEP_SECONDS, _STEPS = 5, 60
_FRESH_SECONDS = 1
_MOST_QUEUES = 100


@asynccontextmanager
async def watching(
    replica: Replica,
    recorder: Recorder,
    operators: Mapping[str, StreamOperator],
    recent_rejects: deque[RecentReject],
    reject_causes: Callable[[], list[tuple[int, RecentReject]]] = list,
) -> AsyncIterator[Callable[[], Awaitable[dict[str, Any]]]]:
    """Yield what reads the status. Throughput is sampled meanwhile, whether anyone looks or not."""
    started_at, shared = time.time(), _SharedFigures(recorder, operators)
    samples: deque[tuple[float, float]] = deque(maxlen=_STEPS + 1)

    async def keep_sampling() -> None:
        while True:
            records = recorder.totals()[m.RECORDS]
            samples.append((time.monotonic(), float(sum(records.values()))))
            await asyncio.sleep(_STEP_SECONDS)

    async def read() -> dict[str, Any]:
        await bring_up_to_date(replica.partitions)
        figures, partitions = await shared.read(), replica.partitions
        gauges = partition_gauges(partitions, wall_micros())
        rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(samples)]
        return {
            "host": socket.gethostname(),
            "group": replica.group,
            "started_at": started_at,
            "now": time.time(),
            "problems": replica.problems(),
            "notices": replica.notices(),
            "throughput": {
                "step_seconds": _STEP_SECONDS,
                "records_per_second": [None] * (_STEPS - len(rates)) + rates,
            },
            "partitions": [_partition(partition, gauges) for partition in partitions],
            "recent_rejects": list(map(_shown, reversed(recent_rejects.copy()))),
            "reject_causes": [_shown(last) | {"records": n} for n, last in reject_causes()],
            **figures,
        }

    sampling = asyncio.create_task(keep_sampling())
    try:
        yield read
    finally:
        sampling.cancel()


class _SharedFigures:
    """They come from going through every open job, so all viewers share one count."""

    def __init__(self, recorder: Recorder, operators: Mapping[str, StreamOperator]) -> None:
        self._recorder, self._operators = recorder, operators
        self._counting = asyncio.Lock()
        self._figures: dict[str, Any] = {}
        self._stale_at = 0.0

    async def read(self) -> dict[str, Any]:
        async with self._counting:
            if (began := time.monotonic()) >= self._stale_at:
                states = [operator.engine.state for operator in self._operators.values()]
                read = self._recorder.read
                figures = await asyncio.to_thread(lambda: job_figures(read(states, wall_micros())))
                # A state stays once it was seen, or its column would come and go.
                figures["jobs"] = dict.fromkeys(self._figures.get("jobs", ()), 0) | figures["jobs"]
                self._figures = figures
                self._stale_at = began + max(_FRESH_SECONDS, 10 * (time.monotonic() - began))
            return self._figures


def _partition(partition: Partition, gauges: Readings) -> dict[str, Any]:
    feed, processor = partition.feed, partition.processor
    labels = (feed.topic, str(feed.partition))
    state = "halted" if partition.halt else "loading"
    if processor and not partition.halt:
        state = "paused" if processor.paused else "following"
    return {
        "topic": feed.topic,
        "partition": feed.partition,
        "state": state,
        "lag_records": gauges[m.LAG_RECORDS].get(labels),
        "lag_seconds": gauges[m.LAG_SECONDS].get(labels),
        "held_events": gauges[m.HELD_EVENTS].get(labels),
        "last_commit_at": gauges[m.LAST_COMMIT].get(labels),
    }


def job_figures(readings: Readings) -> dict[str, Any]:
    """By cluster and queue, whatever --metric-label adds."""
    jobs: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for metric in (m.JOBS, m.JOBS_FINISHED):
        for labels, count in readings[metric].items():
            jobs[labels[:2]][labels[-1]] += int(count)
    no_waits = np.zeros(len(m.JOB_WAIT.buckets) + 2)
    waits: dict[tuple[str, ...], Floats] = {}
    for labels, cells in readings[m.JOB_WAIT].items():
        waits[labels[:2]] = waits.get(labels[:2], no_waits) + cells
    oldest: dict[tuple[str, ...], float] = {}
    for labels, age in readings[m.OLDEST_QUEUED].items():
        oldest[labels[:2]] = max(oldest.get(labels[:2], 0), float(age))
    open_jobs: Counter[tuple[str, ...]] = Counter()
    for labels, count in readings[m.JOBS].items():
        open_jobs[labels[:2]] += int(count)
    # The busiest are chosen, and then listed by name so that rows keep their places.
    busiest = sorted(jobs, key=lambda queue: (-open_jobs[queue], -jobs[queue].total(), queue))
    return {
        "records": {result: int(count) for (result,), count in readings[m.RECORDS].items()},
        "jobs": dict(sum(jobs.values(), Counter[str]())),
        "oldest_queued_seconds": max(oldest.values(), default=None),
        "waits": _waits(sum(waits.values(), no_waits)),
        "wait_bucket_seconds": m.JOB_WAIT.buckets,
        "queues": [
            {
                "cluster": queue[0],
                "queue": queue[1] or None,
                "jobs": dict(jobs[queue]),
                "oldest_queued_seconds": oldest.get(queue),
                "waits": _waits(waits.get(queue, no_waits)),
            }
            for queue in sorted(busiest[:_MOST_QUEUES])
        ],
        "queues_left_out": len(busiest[_MOST_QUEUES:]),
    }


def _waits(cells: Floats) -> dict[str, Any]:
    counts = [int(count) for count in cells[:-1]]
    mean = float(cells[-1]) / sum(counts) if any(counts) else None
    return {"by_bucket": counts, "mean_seconds": mean}


def _shown(reject: RecentReject) -> dict[str, Any]:
    return reject._asdict() | {
        "received_at": reject.received_at / MICROS_PER_SECOND,
        "reason": without_quotations(reject.reason),
    }
