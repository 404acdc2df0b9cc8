"""All that the simulated cluster sends to Kafka, each record when its time has come."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import suppress

from stream_svc.clock import wall_micros
from stream_svc.codecs import wire
from stream_svc.codecs.lenient import Event
from stream_svc.demo import sweeps
from stream_svc.demo.pool import Pool
from stream_svc.demo.simulator import simulate
from stream_svc.kafka.sender import Message
from stream_svc.model.auxiliary import Other
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.job_sets import Declaration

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
            sweeps.sweeps(seed, start, prefix),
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
                other = self._pool.snapshot(record) if isinstance(record, int) else record
                due.append(_of_other(other))
        return due

    def shut_down(self, now: int) -> list[Message]:
        """Cancel the open jobs, which would otherwise stay open until they count as lost."""
        return [
            self._of_event(
                {name: job[name] for name in ("cluster", "job_id", "job_set", "queue")}
                | {"time": max(now, job["time"]), "event": "cancelled", "reason": "shutdown"}
            )
            for job in list(self._pool.open_jobs.values())
        ]

    def _of_event(self, event: Event) -> Message:
        self._pool.follow(event)
        self.events += 1
        key = wire.event_key(event, "job_set" if event.get("queue") == sweeps.QUEUE else "job_id")
        return Message(key, wire.encode_event(event))


def _of_other(record: Other) -> Message:
    return Message(wire.other_key(record), wire.encode_other(record))


def _time_of(record: Event | Declaration | _Snapshot) -> int:
    if isinstance(record, Declaration):
        return record.time
    return record if isinstance(record, int) else int(record["time"])
