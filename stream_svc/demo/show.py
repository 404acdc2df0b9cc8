"""Runs the simulated cluster through the embedded broker and the real service."""

import asyncio
import heapq
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from stream_svc.app.service import service
from stream_svc.app.signals import stop_on_signals
from stream_svc.codecs import wire
from stream_svc.codecs.loose import Event
from stream_svc.demo.broker import embedded_broker
from stream_svc.demo.simulator import simulate
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.sender import Message, Sender
from stream_svc.logs import log
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import TABLES
from stream_svc.pipeline.context import wall_micros
from stream_svc.pipeline.replica import Replica
from stream_svc.settings.engine import DemoSettings, RunSettings

_EVENTS_PER_ROUND = 5000  # well within what the broker keeps
_ROUND_SECONDS = 0.2
_FIRST_LIVE_ID = 10_000_000


async def run_demo(settings: DemoSettings, say: Callable[[str], None]) -> None:
    stop, start = stop_on_signals(), wall_micros()
    lake = settings.lake or tempfile.mkdtemp(prefix="stream-svc-demo-")
    # A lake knows a topic by its name, and this broker's topic is a new one every time.
    topic = f"demo-{start // 1000}"
    with embedded_broker(topic) as broker:
        run_settings = RunSettings.model_validate(
            {"brokers": broker, "topic": topic, "lake": lake, "http": settings.http}
            | {"flush_interval": "5s", "reorder_window": "1s", "log_level": settings.log_level}
        )
        async with service(run_settings) as (replica, http):
            say(_INTRODUCTION.format(http=http, lake=lake, broker=broker, topic=topic))
            say(_things_to_try(lake, str(http)))
            say("Ctrl-C stops it.\n" if settings.duration is None else "")
            feeder = _Feeder(Sender(Brokers((broker,)), topic), replica)
            feeding = asyncio.create_task(feeder.feed(_events(settings, start), settings, stop))
            serving = asyncio.create_task(replica.run(asyncio.Event(), on_started=lambda: None))
            try:
                for task in asyncio.as_completed([feeding, serving]):
                    await task
            finally:
                feeding.cancel()
                serving.cancel()
                await asyncio.wait([feeding, serving])
    say(f"Done. {feeder.sent:,} events went through Kafka's protocol into {lake}")


def _events(settings: DemoSettings, start: int) -> Iterator[Event]:
    """Realistic jobs from the past on, and from now on also some that are quick enough to watch."""
    past = max(start - round(settings.history * MICROS_PER_SECOND), 0)
    slow = simulate(settings.seed, past, jobs_per_hour=60)
    quick = simulate(settings.seed, start, jobs_per_hour=10_000, speed=300, first_id=_FIRST_LIVE_ID)
    return heapq.merge(slow, quick, key=lambda event: event["time"])


class _Feeder:
    def __init__(self, sender: Sender, replica: Replica) -> None:
        self._sender, self._replica = sender, replica
        self.sent = 0

    async def feed(
        self, events: Iterator[Event], settings: DemoSettings, stop: asyncio.Event
    ) -> None:
        """Send each event when its time has come; at the end, have the service drain and exit."""
        await self._until_read()
        if settings.duration is not None:
            asyncio.get_running_loop().call_later(settings.duration, stop.set)
        upcoming = next(events)
        try:
            while not stop.is_set():
                due: list[Message] = []
                while upcoming["time"] <= wall_micros() and len(due) < _EVENTS_PER_ROUND:
                    due.append(
                        Message(wire.event_key(upcoming, "job_id"), wire.encode_event(upcoming))
                    )
                    upcoming = next(events)
                await self._sender.send(due, lambda cause: log.warning("retrying", cause=cause))
                self.sent += len(due)
                await self._until_read()
                if len(due) < _EVENTS_PER_ROUND:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(stop.wait(), _ROUND_SECONDS)
        finally:
            await self._sender.close()
        self._replica.drain = True

    async def _until_read(self) -> None:
        """The broker drops old records by size, so never run ahead of the service."""
        while self._replica.problems() or self.sent > sum(
            partition.follower.inbox.position
            for partition in self._replica.partitions
            if partition.follower
        ):
            await asyncio.sleep(0.02)


_INTRODUCTION = f"""\
A simulated cluster is sending job events through an embedded broker to stream-svc.

  Metrics  http://{{http}}/metrics
  Lake     {{lake}}  ({", ".join(TABLES)})
  Broker   {{broker}}, topic {{topic}}
"""


def _things_to_try(lake: str, http: str) -> str:
    text = f"""\
In a few seconds, try these in another terminal.

  Open jobs by queue and state:
    curl -s http://{http}/metrics | grep '^stream_svc_jobs{{'
"""
    if lake.startswith("s3://"):
        return text
    jobs = Path(lake).expanduser().absolute() / "jobs"
    program = (
        f'import pyarrow.parquet as p; print(p.read_table("{jobs}").group_by("account")'
        '.aggregate([("cpu_hours", "sum")]).to_pylist())'
    )
    query = f"SELECT queue, count(*), median(wait_seconds) FROM '{jobs}/*/*.parquet' GROUP BY 1"
    return f"""{text}
  CPU hours by account:
    {shlex.quote(sys.executable)} -c {shlex.quote(program)}

  Waits by queue, if you have DuckDB:
    duckdb -c "{query}"
"""
