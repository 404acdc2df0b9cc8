"""Runs the simulated cluster through the embedded broker and the real service."""

import asyncio
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Producer

from stream_svc.clock import wall_micros
from stream_svc.demo.traffic import Traffic
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.sender import Sender
from stream_svc.lake.stores.clouds import cloud_of
from stream_svc.logs import log
from stream_svc.service.command import service
from stream_svc.service.replica import Replica
from stream_svc.settings.commands import DemoSettings, RunSettings
from stream_svc.signals import stop_on_signals


async def run_demo(settings: DemoSettings, say: Callable[[str], None]) -> None:
    stop, start = stop_on_signals(), wall_micros()
    lake = settings.lake or tempfile.mkdtemp(prefix="stream-svc-demo-")
    # A lake knows a topic by its name, and this broker's topic is a new one every time.
    topic = f"demo-{start // 1000}"
    traffic = Traffic(settings.seed, start, settings.history)
    with _embedded_broker(topic) as broker:
        run_settings = RunSettings.model_validate(
            {"brokers": broker, "topic": topic, "lake": lake, "http": settings.http}
            | {"flush_interval": "5s", "reorder_window": "1s", "log_level": settings.log_level}
        )
        async with service(run_settings) as (replica, http):
            say(_INTRODUCTION.format(http=http, lake=lake, broker=broker, topic=topic))
            say(_things_to_try(lake, str(http)))
            say("Ctrl-C stops it.\n" if settings.duration is None else "")
            sender = Sender(Brokers((broker,)), topic)
            feeding = asyncio.create_task(_feed(traffic, sender, replica, settings.duration, stop))
            serving = asyncio.create_task(replica.run(asyncio.Event(), on_started=lambda: None))
            try:
                for task in asyncio.as_completed([feeding, serving]):
                    await task
            finally:
                feeding.cancel()
                serving.cancel()
                await asyncio.wait([feeding, serving])
    say(f"Done. {traffic.events:,} events went through Kafka's protocol into {lake}")


async def _feed(
    traffic: Traffic, sender: Sender, replica: Replica, duration: float | None, stop: asyncio.Event
) -> None:
    """Send each record when its time has come; at the end, have the service drain and exit."""
    sent = 0
    await _until_read(replica, sent)
    if duration is not None:
        asyncio.get_running_loop().call_later(duration, stop.set)
    try:
        async for due in traffic.rounds(stop):
            await sender.send(due, lambda cause: log.warning("retrying", cause=cause))
            sent += len(due)
            await _until_read(replica, sent)
    finally:
        await sender.close()
    replica.drain = True


async def _until_read(replica: Replica, sent: int) -> None:
    """The broker drops old records by size, so never run ahead of the service."""
    while replica.problems() or sent > sum(
        one.processor.fetch_buffer.position for one in replica.partitions if one.processor
    ):
        await asyncio.sleep(0.02)


_INTRODUCTION = """\
A simulated cluster is sending job events through an embedded broker to stream-svc.

  Live page  http://{http}/
  Metrics    http://{http}/metrics
  Lake       {lake}
  Broker     {broker}, topic {topic}
"""


def _things_to_try(lake: str, http: str) -> str:
    # The other terminal may have another directory, and no active virtual environment.
    place = lake if cloud_of(lake) else str(Path(lake).expanduser().absolute())
    script = Path(sys.argv[0]).absolute()
    program = [str(script)] if script.stem == "stream-svc" else [sys.executable, "-m", "stream_svc"]

    def command(*arguments: str) -> str:
        return shlex.join([*program, *arguments, "--lake", place])

    sql = "SELECT queue, state, count(*) FROM open_jobs GROUP BY ALL ORDER BY ALL"
    return f"""\
Open http://{http}/ in a browser. In a few seconds, try these in another terminal.

  CPU hours by account:
    {command("query", "usage")}

  Where one job's time went:
    {command("job", "1")}

  A report with charts:
    {command("report", "--out", "report.html")}

  Any SQL:
    {command("query", sql)}
"""


@contextmanager
def _embedded_broker(topic: str) -> Iterator[str]:
    """librdkafka's broker, which keeps a few megabytes in memory. Yields its address on loopback.

    It lives as long as the producer that made it.
    """
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0, "enable.metrics.push": False})
    try:
        [broker] = owner.list_topics(topic, timeout=10).brokers.values()  # this creates the topic
        yield f"{broker.host}:{broker.port}"
    finally:
        owner.close()
