"""The `run` command: builds a replica with its HTTP routes and metric outputs, and runs it."""

import asyncio
import math
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from stream_svc.files.schemas import decoder_for
from stream_svc.kafka.from_settings import registry_of
from stream_svc.lake.opening import open_lake, patient_store
from stream_svc.logs import log
from stream_svc.metrics import catalog
from stream_svc.metrics.exporters.http import serving
from stream_svc.metrics.exporters.pusher import pushing
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.gauges import pushed_gauges, scrape
from stream_svc.service.live_page.page import live_routes
from stream_svc.service.live_page.status import watching
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.service.record_decoder import RecordDecoder
from stream_svc.service.replica import Replica
from stream_svc.settings.commands import RunSettings
from stream_svc.settings.types import Address
from stream_svc.signals import stop_on_signals

T = TypeVar("T")


class Service(NamedTuple):
    replica: Replica
    http: Address


@asynccontextmanager
async def service(settings: RunSettings) -> AsyncIterator[Service]:
    """A replica that serves HTTP and is ready to be run."""
    recorder = Recorder(settings.metric_label, settings.max_series, settings.series_ttl)
    decoder = decoder_for(settings)
    for doubt in decoder.doubts:
        log.warning(doubt)
    lake = await open_lake(settings.lake)
    on_retry = partial(recorder.count, catalog.COMMIT_FAILURES, "store")
    store = patient_store(lake.backend, math.inf, on_retry)
    async with AsyncExitStack() as stack:
        registry = await stack.enter_async_context(registry_of(settings))
        thread = stack.enter_context(ThreadPoolExecutor(1, "engine"))
        record_decoder = RecordDecoder(
            decoder,
            registry,
            settings.schema_registry_wait,
            keeps_payloads=settings.reject_payloads,
        )
        pool = OperatorPool(settings, recorder, record_decoder, thread)
        group = settings.group or f"stream-svc-{lake.lake_id}"
        replica = Replica(settings, store, recorder, pool, group)
        rejects = record_decoder.recent_rejects, record_decoder.reject_causes.most_common
        status = watching(replica, recorder, pool.active, *rejects)
        http = await stack.enter_async_context(
            serving(
                settings.http,
                _one_at_a_time(
                    lambda: scrape(replica.partitions, recorder, is_ready=not replica.problems())
                ),
                replica.problems,
                live_routes(await stack.enter_async_context(status)),
            )
        )
        gauges = partial(pushed_gauges, replica, pool, recorder)
        await stack.enter_async_context(pushing(settings, recorder, gauges, role=str(http.port)))
        yield Service(replica, http)


async def run(settings: RunSettings) -> None:
    # The engine gives up the GIL at each of its thousands of Arrow calls a batch, and during a
    # scrape it waits this long to have it back.
    sys.setswitchinterval(0.0005)
    stop = stop_on_signals()
    async with service(settings) as (replica, http):
        details = {"http": str(http), "lake": settings.lake, "group": replica.group}
        await replica.run(stop, on_started=lambda: log.info("started", **details))
    log.info("stopped")


def _one_at_a_time(call: Callable[[], Coroutine[Any, Any, T]]) -> Callable[[], Awaitable[T]]:
    """Whoever asks while it runs gets that result. Scrapes that pile up would starve the engine."""
    running: asyncio.Task[T] | None = None

    def shared() -> Awaitable[T]:
        nonlocal running
        if running is None or running.done():
            running = asyncio.create_task(call())
        return asyncio.shield(running)

    return shared
