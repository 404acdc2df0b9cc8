"""Gets each message into the topic once: when in doubt, it reads the topic back."""

import asyncio
import time
from array import array
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_svc.backoff import Backoff
from stream_svc.codecs import wire
from stream_svc.columnar.arrays import Keys
from stream_svc.errors import ServiceError, UnavailableError
from stream_svc.forward import metrics
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.kafka.aiokafka_internals.clients import forbid_retries
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.reader import Reader, ReadRefusedError
from stream_svc.kafka.sender import LONGEST_PAUSE_SECONDS, Message, Sender
from stream_svc.logs import ThrottledWarning, log
from stream_svc.model.event import OVERSIZED_KEPT_BYTES, Reject
from stream_svc.model.topic_identity import TopicIdentity

T = TypeVar("T")
Offsets = dict[int, int]

_MESSAGES_AT_ONCE = 5000
_SETTLING_SECONDS = 0.25
_OFFSETS_PATIENCE_SECONDS, _READ_PATIENCE_SECONDS = 2, 30


class Delivery:
    """Waits out an outage. The service's dedup window is no help after a long one."""

    def __init__(
        self, brokers: Brokers, topic: str, recorder: ForwardRecorder, patience_seconds: float
    ) -> None:
        self._patience_seconds = patience_seconds
        self._sender, self._recorder = Sender(brokers, topic), recorder
        self.reader = Reader(brokers, [topic], committed_only=False)
        self._warn = ThrottledWarning("Kafka is unavailable; retrying")
        self._warn_refused = ThrottledWarning("cannot read the topic back, so records may double")
        self._topic = topic
        self._ends: Offsets = {}
        self.identity = TopicIdentity()
        """The topic's, as of the last `offsets`."""
        self.problem: str | None = None
        self.too_large = 0
        """Events, each of which became a reject."""

    async def connect(self) -> None:
        await self._sender.connect()
        await self._refresh_ends()

    async def close(self) -> None:
        await asyncio.gather(self._sender.close(), self.reader.close())

    async def offsets(self) -> Offsets:
        """The topic's ends or, in an outage, earlier ones: what is sent next lies after either."""
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(_OFFSETS_PATIENCE_SECONDS):
                await self._refresh_ends()
        return self._ends

    async def send(self, messages: Sequence[Message], offsets: Offsets) -> None:
        """`offsets` are from before the messages were first sent."""
        for start in range(0, len(messages), _MESSAGES_AT_ONCE):
            self._recorder.set(metrics.UNACKNOWLEDGED, len(messages) - start)
            some = messages[start : start + _MESSAGES_AT_ONCE]
            too_large = await self._send(some, offsets)
            if too_large:
                stand_ins = await self.missing([*map(_too_large_reject, too_large)], offsets)
                await self._send(stand_ins, offsets)
            large_events = len(too_large) - _count_rejects(too_large)
            rejects = _count_rejects(some) + large_events
            self.too_large += large_events
            self._recorder.count(metrics.RECORDS, "rejected", by=rejects)
            self._recorder.count(metrics.RECORDS, "sent", by=len(some) - rejects)
        self._recorder.set(metrics.UNACKNOWLEDGED, 0)

    async def missing(self, messages: Sequence[Message], offsets: Offsets) -> list[Message]:
        return await self._retrying(lambda: self._missing(messages, offsets))

    async def fingerprints_since(self, offsets: Offsets) -> Keys:
        async def read() -> Keys:
            found = array("Q")
            async for some in self._read_back(offsets):
                found.extend(some)
            return np.array(found, np.uint64)

        return await self._retrying(read)

    async def _send(self, messages: Sequence[Message], offsets: Offsets) -> list[Message]:
        in_doubt = False

        async def attempt() -> list[Message]:
            nonlocal in_doubt
            unsent = await self._missing(messages, offsets) if in_doubt else messages
            in_doubt = True
            forbid_retries(await self._sender.connect())
            try:
                return await self._sender.send(unsent, _give_up)
            except UnavailableError:
                await self._sender.close()
                raise

        return await self._retrying(attempt)

    async def _missing(self, messages: Sequence[Message], offsets: Offsets) -> list[Message]:
        wanted = [_fingerprint(*message) for message in messages]
        unseen = set(wanted)
        async for some in self._read_back(offsets):
            unseen.difference_update(some)
            if not unseen:
                break
        return [m for m, fingerprint in zip(messages, wanted, strict=True) if fingerprint in unseen]

    async def _read_back(self, offsets: Offsets) -> AsyncIterator[list[int]]:
        if self.identity.differs_from((await self.reader.identities())[self._topic]):
            offsets = {}
        beginnings = await self.reader.beginnings()
        # A broker that has just woken may still be writing what an earlier attempt sent.
        await asyncio.sleep(_SETTLING_SECONDS)
        ends = await self.reader.ends()
        at = {p: max(offsets.get(p.partition, 0), beginnings.get(p, 0)) for p in ends}
        moved_at = time.monotonic()
        try:
            while at := {tp: offset for tp, offset in at.items() if offset < ends[tp]}:
                if time.monotonic() - moved_at > _READ_PATIENCE_SECONDS:
                    await self.reader.close()
                    raise UnavailableError("reading the topic back gives no records")
                for tp, (records, following) in (await self.reader.fetch(at)).items():
                    if following > at[tp]:
                        at[tp], moved_at = following, time.monotonic()
                    yield [_fingerprint(record.key, record.value) for record in records]
        except ReadRefusedError as error:
            self._warn_refused(cause=str(error))

    async def _refresh_ends(self) -> None:
        identity = (await self.reader.identities())[self._topic]
        self._ends = {tp.partition: end for tp, end in (await self.reader.ends()).items()}
        self.identity = identity

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        backoff = Backoff(LONGEST_PAUSE_SECONDS, self._patience_seconds)
        while True:
            try:
                result = await attempt()
            except UnavailableError as error:
                if backoff.is_exhausted:
                    raise ServiceError(
                        f"Kafka stayed unavailable: {str(error).rstrip('.')}. Run this again."
                    ) from None
                self.problem = f"cannot send to Kafka: {error}"
                self._recorder.count(metrics.SEND_FAILURES)
                self._warn(cause=str(error))
                await backoff.pause()
                continue
            if self.problem:
                log.info("Kafka is available again")
            self.problem = None
            return result


def fingerprints(messages: list[Message]) -> Keys:
    """They are stored in positions: never change them."""
    return np.array([_fingerprint(*message) for message in messages], np.uint64)


def _fingerprint(key: bytes | None, value: bytes | None) -> int:
    return xxh3_64_intdigest(value or b"", seed=xxh3_64_intdigest(key or b""))


def _give_up(cause: str) -> None:
    raise UnavailableError(cause)


def _count_rejects(messages: Sequence[Message]) -> int:
    return sum(value.startswith(wire.REFUSED_HEADER) for _, value in messages)


def _too_large_reject(message: Message) -> Message:
    key, value = message
    what = "a bad record" if value.startswith(wire.REFUSED_HEADER) else "the event"
    reason = (
        f"{what} is too large for the broker ({len(value)} bytes): "
        "raise the topic's max.message.bytes"
    )
    return Message(key[:256], wire.encode_refused(Reject(reason, value[:OVERSIZED_KEPT_BYTES])))
