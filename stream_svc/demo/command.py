"""Runs the simulated cluster through the embedded broker and the real service."""

import asyncio
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka import Producer

from stream_svc.clock import wall_micros
from stream_svc.demo.earlier import TOPIC_PREFIX, Earlier, earlier_start
from stream_svc.demo.traffic import Traffic
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.sender import Message, Sender
from stream_svc.lake.opening import open_lake
from stream_svc.lake.stores.clouds import cloud_of
from stream_svc.logs import log
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.query.database import read_lake
from stream_svc.serve.command import site
from stream_svc.service.command import service
from stream_svc.service.replica import Replica
from stream_svc.settings.commands import DemoSettings, RunSettings
from stream_svc.settings.serve import ServeSettings
from stream_svc.settings.site import Site
from stream_svc.settings.types import Address
from stream_svc.signals import stop_on_signals

_MEMORY_BYTES = 2**28
_BUDGETS = {"climate": 6000, "genomics": 3000, "physics": 1000}


async def run_demo(settings: DemoSettings, say: Callable[[str], None]) -> None:
    stop, start = stop_on_signals(), wall_micros()
    lake = settings.lake or tempfile.mkdtemp(prefix="stream-svc-demo-")
    await open_lake(lake)
    earlier = await asyncio.to_thread(read_lake, lake, earlier_start, "UTC", _MEMORY_BYTES)
    topic = earlier.topic if earlier else f"{TOPIC_PREFIX}{start // 1000}"
    traffic, endings = _traffic(settings, start, earlier)
    with _embedded_broker(topic) as broker:
        run_settings = RunSettings.model_validate(
            {"brokers": broker, "topic": topic, "lake": lake, "http": settings.http}
            | {"flush_interval": "5s", "reorder_window": "1s", "log_level": settings.log_level}
            | (await earlier.settings_to_go_on(broker) if earlier else {})
        )
        async with (
            service(run_settings) as (replica, http),
            site(_site_settings(lake, http.host)) as (pages, _),
        ):
            say(_INTRODUCTION.format(site=pages, http=http, lake=lake, broker=broker, topic=topic))
            say(_things_to_try(lake))
            say("Ctrl-C stops it.\n" if settings.duration is None else "")
            sender = Sender(Brokers((broker,)), topic)
            feeding = asyncio.create_task(
                _feed(traffic, endings, sender, replica, settings.duration, stop)
            )
            serving = asyncio.create_task(replica.run(asyncio.Event(), on_started=lambda: None))
            try:
                for task in asyncio.as_completed([feeding, serving]):
                    await task
            finally:
                feeding.cancel()
                serving.cancel()
                await asyncio.wait([feeding, serving])
    say(f"Done. {traffic.events:,} events went through Kafka's protocol into {lake}")


def _traffic(
    settings: DemoSettings, start: int, earlier: Earlier | None
) -> tuple[Traffic, list[Message]]:
    """A later start fills only the time since, with new ids, and first ends what was left open."""
    if not earlier:
        return Traffic(settings.seed, start, settings.history), []
    gap_seconds = max(start - earlier.last_time, 0) / MICROS_PER_SECOND
    traffic = Traffic(
        settings.seed, start, min(settings.history, gap_seconds), f"{start // 1000:x}-"
    )
    return traffic, traffic.shut_down(earlier.last_time, earlier.open_jobs)


def _site_settings(lake: str, host: str) -> ServeSettings:
    month = f"{datetime.now(UTC):%Y-%m}"
    budgets = [{"account": name, "period": month, "amount": n} for name, n in _BUDGETS.items()]
    prices = {"currency": "EUR", "rate": [{"cpu_hour": "0.02", "gpu_hour": 1}], "budget": budgets}
    return ServeSettings.model_validate(
        {"lake": lake, "http": Address(host, 0), "site": Site.model_validate(prices)}
    )


async def _feed(
    traffic: Traffic,
    first: list[Message],
    sender: Sender,
    replica: Replica,
    duration: float | None,
    stop: asyncio.Event,
) -> None:
    """Send each record when its time has come; at the end, have the service drain and exit."""
    sent = await _until_read(replica, 0)
    if duration is not None:
        asyncio.get_running_loop().call_later(duration, stop.set)
    try:
        async for due in traffic.rounds(stop):
            due, first = first + due, []
            await sender.send(due, lambda cause: log.warning("retrying", cause=cause))
            sent = await _until_read(replica, sent + len(due))
    finally:
        await sender.close()
    replica.drain = True


async def _until_read(replica: Replica, sent: int) -> int:
    """The broker drops old records by size, so never run ahead of the service."""
    while True:
        buffers = (one.processor.fetch_buffer for one in replica.partitions if one.processor)
        if not replica.problems() and (read := sum(one.position for one in buffers)) >= sent:
            return read
        await asyncio.sleep(0.02)


_INTRODUCTION = """\
A simulated cluster is sending job events through an embedded broker to stream-svc.

  Site       http://{site}/
  Live page  http://{http}/
  Metrics    http://{http}/metrics
  Lake       {lake}
  Broker     {broker}, topic {topic}
"""


def _things_to_try(lake: str) -> str:
    # The other terminal may have another directory, and no active virtual environment.
    place = lake if cloud_of(lake) else str(Path(lake).expanduser().absolute())
    script = Path(sys.argv[0]).absolute()
    program = [str(script)] if script.stem == "stream-svc" else [sys.executable, "-m", "stream_svc"]

    def command(*arguments: str) -> str:
        return shlex.join([*program, *arguments, "--lake", place])

    sql = "SELECT queue, state, count(*) FROM open_jobs GROUP BY ALL ORDER BY ALL"
    return f"""\
Open the site and the live page in a browser. In a few seconds, try these in another terminal.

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
