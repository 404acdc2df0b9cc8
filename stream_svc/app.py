"""Builds the concrete objects for each command, and runs them."""

import asyncio
import math
import signal
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

import aiohttp

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import SettingsError, UnavailableError
from stream_svc.files.events import EventFiles, ReadReport
from stream_svc.files.progress import Display
from stream_svc.files.schemas import schemas_in
from stream_svc.forwarders.files import FileForwarder, without_jobs_ended_before
from stream_svc.kafka.registry import Registry
from stream_svc.kafka.sender import Sender
from stream_svc.lake.opening import open_lake
from stream_svc.lake.retrying import RetryingStore
from stream_svc.logs import ThrottledWarning, log
from stream_svc.metrics import catalog
from stream_svc.metrics.prometheus import write_exposition
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.columns import as_ints
from stream_svc.pipeline.context import Context, wall_micros
from stream_svc.pipeline.gauges import scrape
from stream_svc.pipeline.ingest import Import, Imported
from stream_svc.pipeline.replica import Replica
from stream_svc.ports import Store
from stream_svc.settings.commands import ForwardSettings, IngestSettings, RunSettings
from stream_svc.settings.types import Address
from stream_svc.web.server import serving

_INGEST_PATIENCE_SECONDS = 120


class Service(NamedTuple):
    replica: Replica
    http: Address


def stop_on_signals() -> asyncio.Event:
    """The first SIGTERM or Ctrl-C sets the event. A second ends the process, which is safe."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal() -> None:
        stop.set()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal)
    return stop


@asynccontextmanager
async def service(settings: RunSettings) -> AsyncIterator[Service]:
    """A replica that serves HTTP and is ready to be run."""
    recorder = Recorder(settings.metric_label, settings.max_series, settings.series_ttl)
    decoder = Decoder(settings.cluster, settings.timezone)
    for header, schema in schemas_in(settings.schema_dir).items():
        decoder.add_schema(header, schema)
    lake = await open_lake(settings.lake)
    store = _retrying(lake.store, recorder, patience_seconds=math.inf)
    async with AsyncExitStack() as stack:
        registry = None
        if settings.schema_registry:
            session = await stack.enter_async_context(aiohttp.ClientSession())
            registry = Registry(settings.schema_registry, session)
        thread = stack.enter_context(ThreadPoolExecutor(1, "engine"))
        context = Context(settings, store, recorder, decoder, registry, thread)
        replica = Replica(context, settings.group or f"stream-svc-{lake.lake_id}")
        http = await stack.enter_async_context(
            serving(settings.http, lambda: scrape(replica.partitions, recorder), replica.problems)
        )
        yield Service(replica, http)


async def run(settings: RunSettings) -> None:
    stop = stop_on_signals()
    async with service(settings) as (replica, http):
        details = {"http": str(http), "lake": settings.lake, "group": replica.group}
        await replica.run(stop, on_started=lambda: log.info("started", **details))
    log.info("stopped")


async def ingest(
    settings: IngestSettings, paths: list[str], display: Display
) -> tuple[ReadReport, Imported]:
    recorder = Recorder(settings.metric_label, settings.max_series, ttl_seconds=math.inf)
    on_read, now = display.reading(paths), wall_micros()
    if settings.metrics_file and not settings.metrics_file.absolute().parent.is_dir():
        raise SettingsError(f"--metrics-file: there is no folder {settings.metrics_file.parent}")
    lake = await open_lake(settings.lake)
    store = _retrying(lake.store, recorder, _INGEST_PATIENCE_SECONDS)
    files = EventFiles(settings, now, on_read)
    events, rejects = files.read_all(paths)
    importing = Import(store, settings, recorder, display.applying(len(events)))
    try:
        engine = await importing.run(events, rejects, now)
    except UnavailableError as error:
        raise UnavailableError(f"the lake stayed unavailable: {error}. Run this again.") from None
    if settings.metrics_file:
        # A file's events are history, so ages count up to the latest of them.
        latest = int(as_ints(events["time"]).max()) if len(events) else now
        readings = recorder.read([engine], latest)
        write_exposition(settings.metrics_file, readings, recorder.job_labels.values())
    return files.report, importing.imported


async def forward(
    settings: ForwardSettings, paths: list[str], display: Display
) -> tuple[ReadReport, FileForwarder]:
    files = EventFiles(settings, wall_micros(), display.reading(paths))
    times = TimeReader(settings.timezone)
    try:
        since = times.micros(settings.since) if settings.since else None
    except ValueError as error:
        raise SettingsError(f"--since: {settings.since!r} {error}") from None
    files.report.assumed_utc = times.assumed_utc
    sender = Sender(settings.brokers, settings.topic)
    forwarder = FileForwarder(sender, settings.key_by)
    try:
        await sender.connect()
        if since is None:
            await forwarder.forward(files.read(paths))
        else:  # only a job's last event tells whether to send its first
            await forwarder.forward(iter([without_jobs_ended_before(since, files.read_all(paths))]))
    finally:
        await sender.close()
    return files.report, forwarder


def _retrying(store: Store, recorder: Recorder, patience_seconds: float) -> RetryingStore:
    warn = ThrottledWarning("the lake is unavailable; retrying")

    def on_failure(cause: str) -> None:
        recorder.count(catalog.COMMIT_FAILURES, "store")
        warn(cause=cause)

    return RetryingStore(store, on_failure, patience_seconds)
