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
from stream_svc.forward import metrics, sorting
from stream_svc.forward.delivery import Delivery
from stream_svc.forward.forwarder import Forwarder
from stream_svc.forward.message_builder import MessageBuilder
from stream_svc.forward.messages import JobKeys
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.position import (
    Position,
    PositionFile,
    damaged,
    default_path,
    forget_old_calls,
)
from stream_svc.forward.since import SinceFilter
from stream_svc.forward.sources import polling
from stream_svc.forward.sources.arguments import SourceList, parse_sources, version_of
from stream_svc.forward.sources.celery import CeleryBroker, CelerySource
from stream_svc.forward.sources.daily import DailyTail
from stream_svc.forward.sources.pipe import Pipe
from stream_svc.forward.sources.polling import Poller
from stream_svc.forward.sources.source import Source
from stream_svc.forward.sources.tail import FileTail
from stream_svc.forward.sources.topics import MessageFormats, TopicSource
from stream_svc.kafka.from_settings import brokers_of, registry_of
from stream_svc.kafka.registry import Registry
from stream_svc.logs import log
from stream_svc.metrics.exporters.http import serving
from stream_svc.settings.commands import HTTP_PORTS, ForwardSettings
from stream_svc.settings.credentials import Options
from stream_svc.settings.types import Address
from stream_svc.signals import stop_on_signals


class Forwarded(NamedTuple):
    """What a call did, for its summary."""

    read: ReadReport
    records: dict[str, int]
    """By result."""
    too_large: int
    jobs_of_unknown_set: int
    problems: list[str]
    was_stopped: bool


class Forwarding(NamedTuple):
    """The parts of a connected forwarder."""

    forwarder: Forwarder
    builder: MessageBuilder
    delivery: Delivery
    recorder: ForwardRecorder
    file: PositionFile | None
    source_list: SourceList


async def forward(settings: ForwardSettings, arguments: list[str], display: Display) -> Forwarded:
    # Without --follow a signal ends the process at once, which is as safe.
    stop = stop_on_signals() if settings.follow else asyncio.Event()
    async with forwarding(settings, arguments, stop) as parts:
        forwarder, builder, delivery, recorder, file, source_list = parts
        if stop.is_set() or await _send_whole_files(parts, display, again=settings.resend):
            await forwarder.run(follow=settings.follow)
        if file and not source_list.keeps_position:
            forget_old_calls(file.path.parent)
    return Forwarded(
        builder.translator.report,
        {result: int(recorder.value(metrics.RECORDS, result)) for result in metrics.RESULTS},
        delivery.too_large,
        builder.keys.jobs_of_unknown_set,
        [] if settings.follow else forwarder.problems(),
        stop.is_set(),
    )


@asynccontextmanager
async def forwarding(
    settings: ForwardSettings, arguments: list[str], stop: asyncio.Event
) -> AsyncIterator[Forwarding]:
    """A forwarder that is connected, has finished any interrupted round, and is ready to be run."""
    source_list, recorder = parse_sources(arguments, settings), ForwardRecorder()
    for source in source_list.kafka:
        if set(source.brokers.addresses) & set(settings.brokers):
            _refuse_a_loop(source.topics, settings)
    for topic in settings.mapping.keys() - {"", *(t for k in source_list.kafka for t in k.topics)}:
        raise SettingsError(f"--mapping names {topic!r}, which is no topic of a kafka:// source")
    async with AsyncExitStack() as stack:
        position, pending = Position(topic=settings.topic), None
        if file := _locked_file(source_list, settings):
            stack.callback(file.unlock)
            position, pending = file.load(settings.topic)
            position = pending.then if pending else position
        registry = await stack.enter_async_context(registry_of(settings))
        patience_seconds = math.inf if settings.follow else settings.give_up_after
        delivery = Delivery(brokers_of(settings), settings.topic, recorder, patience_seconds)
        stack.push_async_callback(delivery.close)
        try:
            builder = _message_builder(settings, position)
            sources = _live_sources(source_list, settings, builder.translator, registry, recorder)
            await delivery.connect()
            for live in sources:
                stack.push_async_callback(live.close)
                await _open(live, position, delivery, settings)
        except msgspec.ValidationError as error:
            raise damaged(file.path if file else "", error) from None
        forwarder = Forwarder(sources, builder, delivery, file, position, recorder, stop)
        if settings.follow and file:
            http = await _serve(stack, settings.http, forwarder, recorder)
            log.info("started", http=str(http), position=str(file.path), new=not position.round)
        if pending:
            await forwarder.resume(pending)
        yield Forwarding(forwarder, builder, delivery, recorder, file, source_list)


def _locked_file(source_list: SourceList, settings: ForwardSettings) -> PositionFile | None:
    identity = [*sorted(source_list.identity), *sorted(settings.brokers), settings.topic]
    identity += [settings.cluster] * ("cluster" in settings.model_fields_set)
    try:
        file = PositionFile(
            settings.position_file
            or default_path(
                min(source_list.identity), identity, of_whole_files=not source_list.keeps_position
            )
        )
        file.lock()
    except ServiceError as error:
        if source_list.keeps_position:
            raise
        log.debug("going on with no position", cause=str(error))
        return None
    return file


def _message_builder(settings: ForwardSettings, position: Position) -> MessageBuilder:
    saved = {key: bytes(state) for key, state in position.adapters.items()}
    translator, times = translator_for(settings, saved), TimeReader(settings.timezone)
    # Restore adapters now: one may have kept records back, and its source may stay quiet.
    for kind in known.ADAPTERS:
        if any(key.startswith(f"adapter/{kind.name}/") for key in saved):
            translator.adapter(kind.formats[0])
    try:
        since = times.micros(settings.since) if settings.since else None
    except ValueError as error:
        raise SettingsError(f"--since: {settings.since!r} {error}") from None
    translator.report.remarks.assumed_utc = times.assumed_utc
    keys = JobKeys(settings.key_by, position.job_keys)
    since_filter = SinceFilter(since, position.since)
    return MessageBuilder(translator, keys, since_filter, follow=settings.follow)


async def _open(
    source: Source, position: Position, delivery: Delivery, settings: ForwardSettings
) -> None:
    await source.open(position.sources.get(source.key))
    if isinstance(source, TopicSource) and settings.topic in source.topics:
        theirs = source.identities[settings.topic]
        if theirs.name and theirs == delivery.identity:
            _refuse_a_loop(source.topics, settings)


def _refuse_a_loop(topics: tuple[str, ...], settings: ForwardSettings) -> None:
    if settings.topic in topics:
        raise SettingsError(
            f"the topic {settings.topic!r} would be forwarded into itself: give another --topic"
        )


async def _send_whole_files(parts: Forwarding, display: Display, *, again: bool) -> bool:
    """Send the files that are new, or have changed since they were sent. False if stopped."""
    forwarder, builder, _, recorder, _, source_list = parts
    paths, versions = [], {}
    for path in source_list.whole_files:
        key, version = source_name(os.path.abspath(path)), version_of(path)  # noqa: PTH100
        if again or not version or forwarder.position.sources.get(key) != version:
            paths.append(path)
            versions[key] = version
    if not paths:
        return True
    chunks = read_files(paths, builder.translator, wall_micros(), display.reading(paths))
    batches = sorting.messages_of(chunks, builder, recorder)
    return await forwarder.send_whole_files(
        batches, versions if source_list.keeps_position else None, again=again
    )


async def _serve(
    stack: AsyncExitStack, address: Address | None, forwarder: Forwarder, recorder: ForwardRecorder
) -> Address:
    async def at(address: Address) -> Address:
        return await stack.enter_async_context(
            serving(address, recorder.exposition, forwarder.problems)
        )

    for port in () if address else HTTP_PORTS:
        with suppress(ServiceError):
            return await at(Address("127.0.0.1", port))
    return await at(address or Address("127.0.0.1", 0))


def _live_sources(
    source_list: SourceList,
    settings: ForwardSettings,
    translator: Translator,
    registry: Registry | None,
    recorder: ForwardRecorder,
) -> list[Source]:
    follow, paths = settings.follow, source_list.whole_files + source_list.growing_files
    if position := settings.position_file:
        paths += [str(position), f"{position}.pending"]
    sources: list[Source] = [
        FileTail(path, translator, recorder, follow=follow, other_paths=paths)
        for path in source_list.growing_files
    ]
    sources += [
        DailyTail(path, translator, recorder, follow=follow) for path in source_list.daily_folders
    ]
    sources += [Pipe(path, translator, recorder) for path in source_list.pipes]
    for name, brokers, topics in source_list.kafka:
        formats = MessageFormats(
            translator, settings.format, registry, settings.schema_registry_wait
        )
        sources.append(TopicSource(name, brokers, topics, formats, recorder, follow=follow))
    if source_list.kafka:
        decoder = cast(Events, translator.adapter("events")).message_decoder
        for header, schema in schemas_in(settings.schema_dir).items():
            decoder.add_schema(header, schema)
    sources += [
        CelerySource(_celery_broker(url, settings), recorder, follow=follow)
        for url in source_list.celery_urls
    ]
    for scheduler in source_list.polled:
        adapter = translator.adapter(polling.FORMATS[scheduler])
        timing = settings.poll_interval, settings.poll_timeout
        sources.append(Poller(f"poll:{scheduler}", adapter, recorder, *timing))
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
