"""First contact with the brokers, and the words for when it fails."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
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
    # In a task of its own, because aiokafka lets the cancellation of its inner tasks escape.
    stopping = asyncio.create_task(client.stop())
    await asyncio.wait([stopping], timeout=CONTACT_TIMEOUT_SECONDS)
    if stopping.cancel() or stopping.cancelled() or stopping.exception():
        connections = getattr(client, "client", None) or client._client
        await connections.close()
