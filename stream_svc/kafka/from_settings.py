"""Makes connections from settings. It is separate so that the client loads no pydantic."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from stream_svc.errors import UnavailableError
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.registry import Registry
from stream_svc.settings.kafka import (
    ConsumerSettings,
    KafkaSettings,
    ProducerSettings,
    RegistrySettings,
)


def brokers_of(settings: KafkaSettings) -> Brokers:
    rack = settings.client_rack if isinstance(settings, ConsumerSettings) else None
    compression = settings.compression if isinstance(settings, ProducerSettings) else "zstd"
    return Brokers(settings.brokers, settings.kafka_access, rack, compression)


@asynccontextmanager
async def registry_of(settings: RegistrySettings) -> AsyncIterator[Registry | None]:
    if not (access := settings.registry_access):
        yield None
        return
    async with aiohttp.ClientSession() as session:
        registry = Registry(access, session)
        if refusal := await registry.refusal():  # or else it shows only at the first such record
            raise UnavailableError(refusal)
        yield registry
