"""Sends keyed records to one topic, through any outage."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer
from aiokafka.errors import (
    KafkaConnectionError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    TopicAuthorizationFailedError,
)

from stream_svc.backoff import Backoff
from stream_svc.errors import UnavailableError
from stream_svc.kafka.aiokafka_internals.clients import new_producer, track_topic
from stream_svc.kafka.connection import (
    CONTACT_TIMEOUT_SECONDS,
    KAFKA_FAILURES,
    Brokers,
    close_client,
    contacting,
)
from stream_svc.model.event import MAX_RECORD_BYTES

LONGEST_PAUSE_SECONDS = 2
_REQUEST_BYTES, _RECORD_OVERHEAD_BYTES = 900_000, 16
"""Event Hubs, which has no zstd, hangs up on a request of over 1 MB."""
_TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)


class Message(NamedTuple):
    key: bytes
    value: bytes


class Sender:
    """Delivers at least once: the service drops what a retry repeats.

    aiokafka hashes keys with murmur2, as Java does. Its idempotent mode is not used, because that
    never gives up on a batch and so cannot be closed while the brokers are away.
    """

    def __init__(self, brokers: Brokers, topic: str) -> None:
        self._brokers, self._topic = brokers, topic
        self._producer: AIOKafkaProducer | None = None

    async def connect(self) -> AIOKafkaProducer:
        """Raise UnavailableError unless the brokers and the topic are there."""
        if self._producer is None:
            codec = self._brokers.compression
            producer = new_producer(
                **self._brokers.client_options(),
                acks="all",
                compression_type=None if codec == "none" else codec,
                max_batch_size=256 * 2**10,
                max_request_size=2 * MAX_RECORD_BYTES,
                request_timeout_ms=10_000,
                # Azure drops a connection in silence once it has been idle for 4 minutes.
                connections_max_idle_ms=180_000,
                metadata_max_age_ms=180_000,
            )
            try:
                await self._start(producer)
            except BaseException:
                await close_client(producer)
                raise
            self._producer = producer
        return self._producer

    async def send(
        self, messages: Sequence[Message], on_outage: Callable[[str], None]
    ) -> list[Message]:
        """Return once Kafka has acknowledged all but those returned, which are too large for it."""
        too_large: list[Message] = []
        backoff, sent_alone = Backoff(LONGEST_PAUSE_SECONDS), len(messages) == 1
        while messages:
            try:
                results = await self._attempt(messages)
            except UnavailableError as error:
                results = [error] * len(messages)
            failed = [p for p in zip(messages, results, strict=True) if isinstance(p[1], Exception)]
            too_large += [message for message, error in failed if isinstance(error, _TOO_LARGE)]
            failed = [pair for pair in failed if not isinstance(pair[1], _TOO_LARGE)]
            if messages := [message for message, _ in failed]:
                on_outage(str(failed[0][1]) or type(failed[0][1]).__name__)
                await self.close()
                await backoff.pause()
        if sent_alone or not too_large:
            return too_large
        # Kafka refuses a whole batch, so close in on those that are too large by themselves.
        halves = too_large[: len(too_large) // 2], too_large[len(too_large) // 2 :]
        return [message for half in halves for message in await self.send(half, on_outage)]

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await close_client(producer)

    async def _start(self, producer: AIOKafkaProducer) -> None:
        async with contacting(self._brokers):
            await producer.start()
            if not await track_topic(producer, self._topic):
                raise KafkaConnectionError
        try:
            async with asyncio.timeout(CONTACT_TIMEOUT_SECONDS):
                await producer.partitions_for(self._topic)
        except TopicAuthorizationFailedError:
            raise UnavailableError(
                f"Kafka refused access to the topic {self._topic!r}: grant WRITE on it."
            ) from None
        except KAFKA_FAILURES:
            raise UnavailableError(
                f"the topic {self._topic!r} does not exist at {self._brokers}: create it first."
            ) from None

    async def _attempt(self, messages: Sequence[Message]) -> list[Any]:
        """For each message, Kafka's acknowledgement or the exception."""
        producer = await self.connect()
        receipts, unsent = [], []
        is_limited, unflushed_bytes = self._brokers.compression != "zstd", 0
        for key, value in messages:
            try:
                unflushed_bytes += (size := len(key) + len(value) + _RECORD_OVERHEAD_BYTES)
                if is_limited and unflushed_bytes > _REQUEST_BYTES:
                    await producer.flush()
                    unflushed_bytes = size
                receipts.append(await producer.send(self._topic, value, key))
            except MessageSizeTooLargeError as error:
                receipts.append(asyncio.sleep(0, result=error))
            except KAFKA_FAILURES as error:
                # Sending the later ones first would reorder a job's events.
                unsent = [error] * (len(messages) - len(receipts))
                break
        return [*await asyncio.gather(*receipts, return_exceptions=True), *unsent]
