"""A seeded batch cluster, as an endless series of events in order of time."""

import heapq
import itertools
import random
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND

CLUSTER = "demo"
_GIB = 2**30
_ACCOUNTS = ("climate", "genomics", "physics", "vision")
_OWNERS = 12
_FAILURES = (("error", 1), ("error", 2), ("oom", 137), ("timeout", 143))


@dataclass(frozen=True)
class _Queue:
    name: str
    share: float
    cores: tuple[int, ...]
    gpus: tuple[int, ...]
    typical_wait_seconds: float
    typical_run_seconds: float
    preemption_odds: float


_QUEUES = (
    _Queue("short", 0.45, (1, 1, 2, 4), (0,), 45, 420, 0.01),
    _Queue("long", 0.2, (8, 32, 64, 128), (0,), 1800, 14400, 0.03),
    _Queue("gpu", 0.2, (8, 16), (1, 1, 2, 4, 8), 1200, 5400, 0.05),
    _Queue("scavenger", 0.15, (1, 4), (0, 0, 1), 300, 3600, 0.35),
)


def simulate(
    seed: int, start_micros: int, jobs_per_hour: float, speed: float = 1, first_id: int = 1
) -> Iterator[Event]:
    """`speed` shortens every job's life by that factor."""
    rng, tiebreak = random.Random(seed), itertools.count()
    upcoming: list[tuple[int, int, Event]] = []
    now = start_micros
    for job_id in itertools.count(first_id):
        now += round(rng.expovariate(jobs_per_hour / 3600) * MICROS_PER_SECOND)
        while upcoming and upcoming[0][0] <= now:
            yield heapq.heappop(upcoming)[2]
        for event in _Job(rng, job_id, now, speed).life():
            heapq.heappush(upcoming, (event["time"], next(tiebreak), event))


class _Job:
    def __init__(self, rng: random.Random, job_id: int, now: int, speed: float) -> None:
        self._rng, self._id, self._now, self._speed = rng, job_id, now, speed
        self._queue = rng.choices(_QUEUES, [queue.share for queue in _QUEUES])[0]
        self._cores = rng.choice(self._queue.cores)
        self._nodes = max(self._cores // 32, 1)
        self._memory = self._cores * rng.choice((2, 4, 8)) * _GIB
        self._efficiency = rng.betavariate(4, 2)

    def life(self) -> Iterator[Event]:
        rng, queue = self._rng, self._queue
        yield self._submitted()
        if rng.random() < 0.04:
            yield self._event("held", after=20, reason="quota")
            yield self._event("released", after=1800)
        if rng.random() < 0.03:
            yield self._event("cancelled", after=queue.typical_wait_seconds, reason="cancelled")
            return
        while True:
            seconds = yield from self._run()
            used = {"cpu_seconds_used": round(seconds * self._cores * self._efficiency, 3)}
            if rng.random() < queue.preemption_odds:
                yield self._event("preempted", reason="preempted", **used)
            elif rng.random() < 0.03:
                yield self._event("requeued", reason="node_failure", **used)
            elif rng.random() < 0.1:
                reason, exit_code = rng.choice(_FAILURES)
                yield self._event("failed", reason=reason, exit_code=exit_code, **used)
                return
            else:
                yield self._event("succeeded", exit_code=0, **used)
                return

    def _submitted(self) -> Event:
        rng, queue = self._rng, self._queue
        owner = min(int(rng.expovariate(0.3)), _OWNERS - 1)
        account = _ACCOUNTS[owner % len(_ACCOUNTS)]
        return self._event(
            "submitted",
            queue=queue.name,
            owner=f"user{owner + 1:02}",
            account=account,
            job_set=f"{account}-{self._id // 200}",
            name=rng.choice(("align", "fit", "reduce", "simulate", "train")),
            cpu=float(self._cores),
            gpu=float(rng.choice(queue.gpus)),
            memory_bytes=self._memory,
            num_nodes=self._nodes,
            time_limit_seconds=queue.typical_run_seconds * 12 / self._speed,
            labels={"dataset": f"set-{rng.randrange(20)}"},
        )

    def _run(self) -> Generator[Event, None, float]:
        """Up to the moment of its end. Returns the seconds that it ran."""
        rng, queue = self._rng, self._queue
        hosts = [f"{queue.name}-{n:03}" for n in rng.sample(range(40), self._nodes)]
        yield self._event("leased", after=queue.typical_wait_seconds, node=hosts[0], hosts=hosts)
        yield self._event("running", after=8)
        started = self._now
        if queue.name == "short" and rng.random() < 0.1:
            yield from self._tasks()
        elif queue.name != "short":
            for _ in range(rng.randrange(3)):
                yield self._sample(rng.choice(hosts))
        ran = self._now - started
        if rng.random() < 0.02:
            yield self._event("suspended")
            yield self._event("resumed", after=600)
        return (ran + self._pass(queue.typical_run_seconds / 2)) / MICROS_PER_SECOND

    def _tasks(self) -> Iterator[Event]:
        for _ in range(self._rng.randint(2, 5)):
            task = {"task_id": f"{self._rng.getrandbits(32):08x}", "queue": self._queue.name}
            yield self._event("running", after=2, **task)
            failed = self._rng.random() < 0.08
            yield self._event(
                "failed" if failed else "succeeded", 90, exit_code=int(failed), **task
            )

    def _sample(self, host: str) -> Event:
        interval = self._pass(self._queue.typical_run_seconds / 2) / MICROS_PER_SECOND
        return self._event(
            "usage",
            node=host,
            interval_seconds=interval,
            gflops=round(self._rng.lognormvariate(1.8, 0.5) * self._efficiency, 3),
            memory_used_bytes=int(self._memory / self._nodes * self._rng.betavariate(2, 3)),
            counters={"io_read_bytes": float(self._rng.randrange(_GIB))},
        )

    def _pass(self, typical_seconds: float) -> int:
        seconds = typical_seconds * self._rng.lognormvariate(0, 0.9) / self._speed
        micros = round(seconds * MICROS_PER_SECOND) + 1
        self._now += micros
        return micros

    def _event(self, name: str, /, after: float = 0, **fields: object) -> Event:
        if after:
            self._pass(after)
        own = {"time": self._now, "cluster": CLUSTER, "job_id": str(self._id), "event": name}
        return own | fields
