"""First contact with the brokers, and the words for when it fails."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka.errors import KafkaError

from stream_svc.errors import UnavailableError

CONTACT_TIMEOUT_SECONDS = 5
KAFKA_FAILURES = (KafkaError, TimeoutError, OSError)


@asynccontextmanager
async def contacting(brokers: Sequence[str]) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(CONTACT_TIMEOUT_SECONDS * len(brokers)):
            yield
    except KAFKA_FAILURES as error:
        cause = "no answer in time" if isinstance(error, TimeoutError) else "the connection failed"
        raise UnavailableError(
            f"cannot reach a Kafka broker at {','.join(brokers)}: {cause}. Check the address, that "
            "the broker is up, and that its advertised.listeners can be reached from here."
        ) from None


async def close_client(client: Any) -> None:
    """Stop a consumer or producer in bounded time, even if its brokers are gone."""
    with suppress(*KAFKA_FAILURES):
        async with asyncio.timeout(CONTACT_TIMEOUT_SECONDS):
            await client.stop()
