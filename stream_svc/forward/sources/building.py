"""Builds the live sources of `forward`."""

from typing import cast

from xxhash import xxh3_64_hexdigest

from stream_svc.adapters.events import Events
from stream_svc.adapters.translator import Translator
from stream_svc.errors import SettingsError
from stream_svc.files.schemas import schemas_in
from stream_svc.forward.metrics import Meter
from stream_svc.forward.sources import polling
from stream_svc.forward.sources.arguments import Named
from stream_svc.forward.sources.celery import CeleryBroker, CeleryEvents
from stream_svc.forward.sources.message_formats import MessageFormats
from stream_svc.forward.sources.pipe import Pipe
from stream_svc.forward.sources.polling import Poller
from stream_svc.forward.sources.source import Source
from stream_svc.forward.sources.tail import GrowingFile
from stream_svc.forward.sources.topics import Topics
from stream_svc.kafka.registry import Registry
from stream_svc.settings.credentials import Options
from stream_svc.settings.forward import ForwardSettings


def sources_of(
    named: Named,
    settings: ForwardSettings,
    translator: Translator,
    registry: Registry | None,
    meter: Meter,
) -> list[Source]:
    follow, paths = settings.follow, named.whole_files + named.growing_files
    if position := settings.position_file:
        paths += [str(position), f"{position}.pending"]
    sources: list[Source] = [
        GrowingFile(path, translator, meter, follow=follow, other_paths=paths)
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
