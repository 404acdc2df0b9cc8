"""Declared job sets: now and then, a sweep of equal jobs for a few workers, with a deadline."""

import heapq
import itertools
import random
from collections.abc import Generator, Iterator

from stream_svc.codecs.lenient import Event
from stream_svc.demo.simulator import CLUSTER
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.job_sets import Declaration

QUEUE = "sweep"
_PAUSE_SECONDS, _JOBS, _TASKS_PER_JOB, _TASK_SECONDS = 120, 200, 2, 8.0
# The deadline is about right for five workers, so a sweep with three or four will miss it.
_DEADLINE_SECONDS, _WORKERS, _MOST_WORKERS = 720, (3, 4, 6, 6, 8, 8), 12


def sweeps(seed: int, start_micros: int, prefix: str) -> Iterator[Declaration | Event]:
    """An endless series in order of time. `prefix` goes before each job set's name."""
    rng, start = random.Random(seed), start_micros
    for number in itertools.count(1):
        end = yield from _sweep(rng, f"{prefix}sweep-{number}", start)
        start = end + _PAUSE_SECONDS * MICROS_PER_SECOND


def _sweep(rng: random.Random, name: str, start: int) -> Generator[Declaration | Event, None, int]:
    """Returns the time of its end."""
    workers = rng.choice(_WORKERS)
    yield Declaration(
        time=start,
        cluster=CLUSTER,
        job_set=name,
        service_name="sweeper",
        deadline_at=start + _DEADLINE_SECONDS * MICROS_PER_SECOND,
        task_seconds_estimate=_TASK_SECONDS,
        replicas_min=1,
        replicas_max=_MOST_WORKERS,
        replicas_running=workers,
    )
    events: list[Event] = []
    free = [(start + 1000, worker) for worker in range(workers)]
    for number in range(_JOBS):
        job = {"cluster": CLUSTER, "job_id": f"{name}.{number}", "job_set": name, "queue": QUEUE}
        asked = {"owner": "user01", "account": "climate", "name": "sweep", "cpu": 1.0}
        events.append(job | asked | {"time": start, "event": "submitted"})
        now, worker = heapq.heappop(free)
        place = {"node": f"short-{worker:03}", "worker": f"worker-{worker}"}
        events.append(job | place | {"time": now, "event": "running"})
        for index in range(_TASKS_PER_JOB):
            task = job | place | {"task_id": str(index)}
            events.append(task | {"time": now, "event": "running"})
            # The first job is a trial, so that there is progress to see from the start.
            seconds = rng.gammavariate(4, _TASK_SECONDS / 4) if number else 0.2
            now += round(seconds * MICROS_PER_SECOND) + 1
            events.append(task | {"time": now, "event": "succeeded", "exit_code": 0})
        events.append(job | {"time": now, "event": "succeeded", "exit_code": 0})
        heapq.heappush(free, (now + 1000, worker))
    yield from sorted(events, key=lambda event: event["time"])
    return max(free)[0]
