"""Pushing metrics for as long as a command runs."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stream_svc.metrics.exporters.dogstatsd import DogStatsD
from stream_svc.metrics.exporters.graphite import Graphite
from stream_svc.metrics.exporters.pusher import Pusher, ReadGauges
from stream_svc.metrics.exporters.sink import Sink
from stream_svc.metrics.recorder import Recorder
from stream_svc.settings.outputs import OutputSettings


@asynccontextmanager
async def pushing(
    settings: OutputSettings, recorder: Recorder, gauges: ReadGauges, role: str
) -> AsyncIterator[None]:
    """`role` tells this process from others on its host."""
    sinks: list[Sink] = []
    if settings.graphite:
        sinks.append(Graphite(settings.graphite))
    if settings.dogstatsd:
        sinks.append(DogStatsD(settings.dogstatsd))
    replica, stop = settings.replica or f"{socket.gethostname()}-{role}", asyncio.Event()
    tasks = [
        asyncio.create_task(
            Pusher(sink, recorder, gauges).run(replica, settings.push_interval, stop)
        )
        for sink in sinks
    ]
    try:
        yield
        stop.set()
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
