"""`forward`: files and live feeds into Kafka."""

import asyncio
import math
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple, cast

import msgspec
from xxhash import xxh3_64_hexdigest

from stream_svc.adapters import known
from stream_svc.adapters.events import Events
from stream_svc.adapters.translator import ReadReport, Translator
from stream_svc.clock import wall_micros
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.files.progress import Display
from stream_svc.files.reading import read_files, source_name, translator_for
from stream_svc.files.schemas import schemas_in
from stream_svc.forward import metrics, whole_files
from stream_svc.forward.delivery import Delivery
from stream_svc.forward.forwarder import Forwarder
from stream_svc.forward.messages import JobKeys
from stream_svc.forward.metrics import Meter
from stream_svc.forward.position import (
    Position,
    PositionFile,
    damaged,
    default_path,
    forget_old_calls,
)
from stream_svc.forward.since import Since
from stream_svc.forward.sources import polling
from stream_svc.forward.sources.arguments import Named, named_by, version_of
from stream_svc.forward.sources.celery import CeleryBroker, CeleryEvents
from stream_svc.forward.sources.message_formats import MessageFormats
from stream_svc.forward.sources.pipe import Pipe
from stream_svc.forward.sources.polling import Poller
from stream_svc.forward.sources.source import Source
from stream_svc.forward.sources.tail import FileTail
from stream_svc.forward.sources.topics import Topics
from stream_svc.forward.translation import Translation
from stream_svc.kafka.from_settings import brokers_of, registry_of
from stream_svc.kafka.registry import Registry
from stream_svc.logs import log
from stream_svc.metrics.exporters.http import serving
from stream_svc.settings.credentials import Options
from stream_svc.settings.forward import HTTP_PORTS, ForwardSettings
from stream_svc.settings.types import Address
from stream_svc.signals import stop_on_signals


class Forwarded(NamedTuple):
    read: ReadReport
    records: dict[str, int]
    """By result."""
    too_large: int
    jobs_of_unknown_set: int
    problems: list[str]
    was_stopped: bool


class Forwarding(NamedTuple):
    forwarder: Forwarder
    translation: Translation
    delivery: Delivery
    meter: Meter
    file: PositionFile | None
    named: Named


async def forward(settings: ForwardSettings, arguments: list[str], display: Display) -> Forwarded:
    # Without --follow a signal ends the process at once, which is as safe.
    stop = stop_on_signals() if settings.follow else asyncio.Event()
    async with forwarding(settings, arguments, stop) as parts:
        forwarder, translation, delivery, meter, file, named = parts
        if stop.is_set() or await _send_whole_files(parts, display, again=settings.resend):
            await forwarder.run(follow=settings.follow)
        if file and not named.keeps_position:
            forget_old_calls(file.path.parent)
    return Forwarded(
        translation.translator.report,
        {result: int(meter.value(metrics.RECORDS, result)) for result in metrics.RESULTS},
        delivery.too_large,
        translation.keys.jobs_of_unknown_set,
        [] if settings.follow else forwarder.problems(),
        stop.is_set(),
    )


@asynccontextmanager
async def forwarding(
    settings: ForwardSettings, arguments: list[str], stop: asyncio.Event
) -> AsyncIterator[Forwarding]:
    """A forwarder that is connected, has finished any interrupted round, and is ready to be run."""
    named, meter = named_by(arguments, settings), Meter()
    for source in named.kafka:
        if set(source.brokers.addresses) & set(settings.brokers):
            _refuse_a_loop(source.topics, settings)
    async with AsyncExitStack() as stack:
        position, pending = Position(topic=settings.topic), None
        if file := _locked_file(named, settings):
            stack.callback(file.unlock)
            position, pending = file.load(settings.topic)
            position = pending.then if pending else position
        registry = await stack.enter_async_context(registry_of(settings))
        patience_seconds = math.inf if settings.follow else settings.give_up_after
        delivery = Delivery(brokers_of(settings), settings.topic, meter, patience_seconds)
        stack.push_async_callback(delivery.close)
        try:
            translation = _translation(settings, position)
            sources = _sources_of(named, settings, translation.translator, registry, meter)
            await delivery.connect()
            for live in sources:
                stack.push_async_callback(live.close)
                await _open(live, position, delivery, settings)
        except msgspec.ValidationError as error:
            raise damaged(file.path if file else "", error) from None
        forwarder = Forwarder(sources, translation, delivery, file, position, meter, stop)
        if settings.follow and file:
            http = await _serve(stack, settings.http, forwarder, meter)
            log.info("started", http=str(http), position=str(file.path), new=not position.round)
        if pending:
            await forwarder.resume(pending)
        yield Forwarding(forwarder, translation, delivery, meter, file, named)


def _locked_file(named: Named, settings: ForwardSettings) -> PositionFile | None:
    identity = [*sorted(named.identity), *sorted(settings.brokers), settings.topic]
    identity += [settings.cluster] * ("cluster" in settings.model_fields_set)
    try:
        file = PositionFile(
            settings.position_file
            or default_path(min(named.identity), identity, of_whole_files=not named.keeps_position)
        )
        file.lock()
    except ServiceError as error:
        if named.keeps_position:
            raise
        log.debug("going on with no position", cause=str(error))
        return None
    return file


def _translation(settings: ForwardSettings, position: Position) -> Translation:
    saved = {key: bytes(state) for key, state in position.adapters.items()}
    translator, times = translator_for(settings, saved), TimeReader(settings.timezone)
    # Now, since one may have held records back, and its source may stay quiet.
    for kind in known.ADAPTERS:
        if any(key.startswith(f"adapter/{kind.name}/") for key in saved):
            translator.adapter(kind.formats[0])
    try:
        since = times.micros(settings.since) if settings.since else None
    except ValueError as error:
        raise SettingsError(f"--since: {settings.since!r} {error}") from None
    translator.report.remarks.assumed_utc = times.assumed_utc
    keys = JobKeys(settings.key_by, position.job_keys)
    return Translation(translator, keys, Since(since, position.since), follow=settings.follow)


async def _open(
    source: Source, position: Position, delivery: Delivery, settings: ForwardSettings
) -> None:
    await source.open(position.sources.get(source.key))
    if isinstance(source, Topics) and settings.topic in source.topics:
        theirs = source.identities[settings.topic]
        if theirs.name and theirs == delivery.identity:
            _refuse_a_loop(source.topics, settings)


def _refuse_a_loop(topics: tuple[str, ...], settings: ForwardSettings) -> None:
    if settings.topic in topics:
        raise SettingsError(
            f"the topic {settings.topic!r} would be forwarded into itself: give another --topic"
        )


async def _send_whole_files(parts: Forwarding, display: Display, *, again: bool) -> bool:
    """Those that the position does not have as they are now. False if stopped."""
    forwarder, translation, _, meter, _, named = parts
    paths, versions = [], {}
    for path in named.whole_files:
        key, version = source_name(os.path.abspath(path)), version_of(path)  # noqa: PTH100
        if again or not version or forwarder.position.sources.get(key) != version:
            paths.append(path)
            versions[key] = version
    if not paths:
        return True
    chunks = read_files(paths, translation.translator, wall_micros(), display.reading(paths))
    batches = whole_files.messages_of(chunks, translation, meter)
    return await forwarder.send_whole(
        batches, versions if named.keeps_position else None, again=again
    )


async def _serve(
    stack: AsyncExitStack, address: Address | None, forwarder: Forwarder, meter: Meter
) -> Address:
    async def at(address: Address) -> Address:
        return await stack.enter_async_context(
            serving(address, meter.exposition, forwarder.problems)
        )

    for port in () if address else HTTP_PORTS:
        with suppress(ServiceError):
            return await at(Address("127.0.0.1", port))
    return await at(address or Address("127.0.0.1", 0))


def _sources_of(
    named: Named,
    settings: ForwardSettings,
    translator: Translator,
    registry: Registry | None,
    meter: Meter,
) -> list[Source]:
    """Builds the live sources of `forward`."""
    follow, paths = settings.follow, named.whole_files + named.growing_files
    if position := settings.position_file:
        paths += [str(position), f"{position}.pending"]
    sources: list[Source] = [
        FileTail(path, translator, meter, follow=follow, other_paths=paths)
        for path in named.growing_files
    ]
    sources += [Pipe(path, translator, meter) for path in named.pipes]
    for name, brokers, topics in named.kafka:
        formats = MessageFormats(
            translator, settings.format, registry, settings.schema_registry_wait
        )
        sources.append(Topics(name, brokers, topics, formats, meter, follow=follow))
    if named.kafka:
        decoder = cast(Events, translator.adapter("events")).message_decoder
        for header, schema in schemas_in(settings.schema_dir).items():
            decoder.add_schema(header, schema)
    sources += [
        CeleryEvents(_celery_broker(url, settings), meter, follow=follow)
        for url in named.celery_urls
    ]
    for scheduler in named.polled:
        adapter = translator.adapter(polling.FORMATS[scheduler])
        timing = settings.poll_interval, settings.poll_timeout
        sources.append(Poller(f"poll:{scheduler}", adapter, meter, *timing))
    return sources


def _celery_broker(url: str, settings: ForwardSettings) -> CeleryBroker:
    pairs = [option.partition("=") for option in settings.celery_transport_option]
    if not all(equals for _, equals, _ in pairs):
        raise SettingsError("--celery-transport-option: it must be KEY=VALUE")
    secret = settings.celery_password
    given = {
        "celery_password": secret.get_secret_value() if secret else None,
        "celery_password_file": settings.celery_password_file,
    }
    password = Options(given).secret("celery_password")
    # The same wherever it is started, so that a forwarder that has moved finds its queue.
    destination = xxh3_64_hexdigest(",".join(sorted(settings.brokers)).encode())[:8]
    return CeleryBroker(
        url,
        password.reveal() if password else None,
        settings.celery_exchange,
        f"stream-svc.{settings.celery_exchange}.{settings.topic[:200]}.{destination}",
        {key: value for key, _, value in pairs},
    )
