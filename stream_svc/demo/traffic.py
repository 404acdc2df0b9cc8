"""All that the simulated cluster sends to Kafka, each record when its time has come."""

import asyncio
import heapq
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from stream_svc.clock import wall_micros
from stream_svc.codecs import wire
from stream_svc.codecs.lenient import Event
from stream_svc.demo.simulator import CLUSTER, simulate
from stream_svc.kafka.sender import Message
from stream_svc.model.auxiliary import Declaration, PoolSnapshot, Slot
from stream_svc.model.event import MICROS_PER_SECOND

_RECORDS_PER_ROUND = 5000  # well within what the embedded broker keeps
_ROUND_SECONDS = 0.2
_FIRST_LIVE_ID = 10_000_000
_PAST_SNAPSHOT_MICROS, _LIVE_SNAPSHOT_MICROS = 3600 * MICROS_PER_SECOND, 30 * MICROS_PER_SECOND

_Snapshot = int
"""A pool snapshot's time. It is taken once the events before it are known."""


class Traffic:
    """Realistic jobs from the past on, and from `start` also some that are quick enough to watch.

    `prefix` goes before every job's id, and before the name of every declared job set.
    """

    def __init__(self, seed: int, start: int, history_seconds: float, prefix: str = "") -> None:
        past = max(start - round(history_seconds * MICROS_PER_SECOND), 0)
        slow = simulate(seed, past, jobs_per_hour=60)
        quick = simulate(seed, start, jobs_per_hour=10_000, speed=300, first_id=_FIRST_LIVE_ID)
        self._records = heapq.merge(
            *((e | {"job_id": prefix + e["job_id"]} for e in jobs) for jobs in (slow, quick)),
            _sweeps(seed, start, prefix),
            range(past, start, _PAST_SNAPSHOT_MICROS),
            itertools.count(start, _LIVE_SNAPSHOT_MICROS),
            key=_time_of,
        )
        self._upcoming = next(self._records)
        self._pool = Pool()
        self.events = 0
        """How many of the records so far were events."""

    async def rounds(self, stop: asyncio.Event) -> AsyncIterator[list[Message]]:
        """What is due, a few times a second, or without a pause while there is more."""
        while not stop.is_set():
            messages = self.due_by(wall_micros())
            yield messages
            if len(messages) < _RECORDS_PER_ROUND:
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), _ROUND_SECONDS)

    def due_by(self, now: int) -> list[Message]:
        """At most one round's worth."""
        due: list[Message] = []
        while _time_of(self._upcoming) <= now and len(due) < _RECORDS_PER_ROUND:
            record, self._upcoming = self._upcoming, next(self._records)
            if isinstance(record, dict):
                due.append(self._of_event(record))
            else:
                auxiliary = self._pool.snapshot(record) if isinstance(record, int) else record
                due.append(Message(wire.auxiliary_key(auxiliary), wire.encode_auxiliary(auxiliary)))
        return due

    def shut_down(self, now: int, jobs: list[Event] | None = None) -> list[Message]:
        """Cancel these or its own open jobs, which would stay open until they count as lost."""
        return [
            self._of_event(
                {name: job[name] for name in ("cluster", "job_id", "job_set", "queue")}
                | {"time": max(now, job["time"]), "event": "cancelled", "reason": "shutdown"}
            )
            for job in (list(self._pool.open_jobs.values()) if jobs is None else jobs)
        ]

    def _of_event(self, event: Event) -> Message:
        self._pool.follow(event)
        self.events += 1
        key = wire.event_key(event, "job_set" if event.get("queue") == _SWEEP_QUEUE else "job_id")
        return Message(key, wire.encode_event(event))


def _time_of(record: Event | Declaration | _Snapshot) -> int:
    if isinstance(record, Declaration):
        return record.time
    return record if isinstance(record, int) else int(record["time"])


class _Size(NamedTuple):
    cpu: float
    gpu: float
    memory_bytes: int


_NODES = {
    f"{queue}-{number:03}": _Size(cpu, gpu, cpu * 8 * 2**30)
    for queue, cpu, gpu in (("short", 8, 0), ("long", 256, 0), ("gpu", 64, 8), ("scavenger", 8, 2))
    for number in range(40)
}
_ENDINGS = ("succeeded", "failed", "cancelled")
_STATUS_AFTER = {
    **dict.fromkeys(("submitted", "released", "preempted", "requeued"), "idle"),
    **dict.fromkeys(("leased", "running", "resumed"), "running"),
    "held": "held",
    "suspended": "suspended",
}


class Pool:
    """The simulated cluster's nodes and open jobs, as they follow from its events."""

    def __init__(self) -> None:
        self.open_jobs: dict[str, Event] = {}
        """Each job's fields so far, by its id."""

    def follow(self, event: Event) -> None:
        if "task_id" in event or event["event"] == "usage":
            return
        if event["event"] in _ENDINGS:
            self.open_jobs.pop(event["job_id"], None)
        else:
            self.open_jobs.setdefault(event["job_id"], {}).update(event)

    def snapshot(self, time: int) -> PoolSnapshot:
        statuses = Counter(dict.fromkeys(_STATUS_AFTER.values(), 0))
        used: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for job in self.open_jobs.values():
            status = _STATUS_AFTER[job["event"]]
            statuses[status] += 1
            if status in ("running", "suspended"):
                hosts = job.get("hosts") or [job["node"]]
                for host in hosts:
                    for resource in _Size._fields:
                        used[host][resource] += job.get(resource, 0) / len(hosts)
        slots = [_slot(node, size, used[node]) for node, size in _NODES.items()]
        return PoolSnapshot(time=time, cluster=CLUSTER, slots=slots, jobs=dict(statuses))


def _slot(node: str, size: _Size, used: dict[str, float]) -> Slot:
    """The simulator places jobs at random, so a node may be asked for more than it has."""
    cpu = min(used["cpu"], size.cpu)
    return Slot(
        name=node,
        node=node,
        activity="idle" if not cpu else "mixed" if cpu < size.cpu else "allocated",
        cpu=size.cpu,
        cpu_used=cpu,
        gpu=size.gpu,
        gpu_used=min(used["gpu"], size.gpu),
        memory_bytes=size.memory_bytes,
        memory_used_bytes=min(int(used["memory_bytes"]), size.memory_bytes),
    )


_SWEEP_QUEUE = "sweep"
_PAUSE_SECONDS, _JOBS, _TASKS_PER_JOB, _TASK_SECONDS = 120, 200, 2, 8.0
# The deadline is about right for five workers, so a sweep with three or four will miss it.
_DEADLINE_SECONDS, _WORKERS, _MOST_WORKERS = 720, (3, 4, 6, 6, 8, 8), 12


def _sweeps(seed: int, start_micros: int, prefix: str) -> Iterator[Declaration | Event]:
    """Declared job sets, in order of time: equal jobs for a few workers, with a deadline.

    `prefix` goes before each set's name.
    """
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
        job = {
            "cluster": CLUSTER,
            "job_id": f"{name}.{number}",
            "job_set": name,
            "queue": _SWEEP_QUEUE,
        }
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
