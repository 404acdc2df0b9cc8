"""Connections from settings. Apart from the rest, so that the client loads no pydantic."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.registry import Registry
from stream_svc.settings.kafka import KafkaSettings, RegistrySettings


def brokers_of(settings: KafkaSettings) -> Brokers:
    return Brokers(settings.brokers, settings.kafka_access)


@asynccontextmanager
async def registry_of(settings: RegistrySettings) -> AsyncIterator[Registry | None]:
    if not settings.schema_registry:
        yield None
        return
    async with aiohttp.ClientSession() as session:
        yield Registry(settings.schema_registry, session)
