"""First contact with the brokers, and the words for when it fails."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from aiokafka.errors import KafkaError

from stream_svc.errors import UnavailableError

CONTACT_TIMEOUT_SECONDS = 5
KAFKA_FAILURES = (KafkaError, TimeoutError, OSError)
_closing: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references


@dataclass(frozen=True)
class Brokers:
    """Where a cluster is, and how to be let in."""

    addresses: tuple[str, ...]

    def __str__(self) -> str:
        return ",".join(self.addresses)

    def client_options(self) -> dict[str, Any]:
        """For any of aiokafka's clients."""
        return {"bootstrap_servers": list(self.addresses), "client_id": "stream-svc"}


@asynccontextmanager
async def contacting(brokers: Brokers) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(CONTACT_TIMEOUT_SECONDS * len(brokers.addresses)):
            yield
    except KAFKA_FAILURES as error:
        cause = "no answer in time" if isinstance(error, TimeoutError) else "the connection failed"
        raise UnavailableError(
            f"cannot reach a Kafka broker at {brokers}: {cause}. Check the address, that "
            "the broker is up, and that its advertised.listeners can be reached from here."
        ) from None


async def close_client(client: Any) -> None:
    """Stop a consumer or producer. If its brokers are away, that goes on in the background."""
    closing = asyncio.create_task(_close(client))
    _closing.add(closing)
    closing.add_done_callback(_closing.discard)
    await asyncio.wait([closing], timeout=CONTACT_TIMEOUT_SECONDS)


async def _close(client: Any) -> None:
    try:
        await client.stop()
    except (*KAFKA_FAILURES, asyncio.CancelledError):
        # aiokafka lets the cancellation of its inner tasks escape, before it has disconnected.
        await (getattr(client, "client", None) or client._client).close()
