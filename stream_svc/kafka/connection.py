"""Where the brokers are, how to connect to them, and how to disconnect."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from aiokafka.errors import KafkaError

from stream_svc.errors import SettingsError, UnavailableError
from stream_svc.kafka.aiokafka_internals.clients import disconnect
from stream_svc.kafka.diagnosis import Diagnosis
from stream_svc.kafka.tokens import Tokens
from stream_svc.settings.access import Compression, KafkaAccess
from stream_svc.settings.credentials import Secret, Tls

CONTACT_TIMEOUT_SECONDS = 5
KAFKA_FAILURES = (KafkaError, TimeoutError, OSError)
_closing: set[asyncio.Task[None]] = set()  # the event loop keeps only weak references


@dataclass(frozen=True)
class Brokers:
    """Where a cluster is, and how to be let in."""

    addresses: tuple[str, ...]
    access: KafkaAccess = field(default_factory=KafkaAccess, compare=False)
    rack: str | None = field(default=None, compare=False)
    compression: Compression = field(default="zstd", compare=False)

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self.access)

    def __str__(self) -> str:
        return ",".join(self.addresses)

    def client_options(self) -> dict[str, Any]:
        """For any of aiokafka's clients."""
        try:
            self.access.read_files()
        except SettingsError as error:
            raise UnavailableError(str(error)) from None
        options: dict[str, Any] = {"security_protocol": self.access.protocol}
        if tls := self.access.tls:
            options["ssl_context"] = _CurrentContext.of(tls)
        if self.access.issuer:
            options["sasl_mechanism"] = self.access.mechanism
            options["sasl_oauth_token_provider"] = self._tokens
        elif login := self.access.login:
            options["sasl_mechanism"] = self.access.mechanism
            options["sasl_plain_username"] = login.username
            options["sasl_plain_password"] = _CurrentPassword(login.password)
        return {"bootstrap_servers": list(self.addresses), "client_id": "stream-svc", **options}


class _CurrentContext(ssl.SSLContext):
    """aiokafka keeps one context for ever. This one hands each connection to the newest."""

    _tls: Tls

    @classmethod
    def of(cls, tls: Tls) -> ssl.SSLContext:
        context = cls(ssl.PROTOCOL_TLS_CLIENT)
        context._tls = tls
        return context

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self._tls.context().wrap_bio(*args, **kwargs)


class _CurrentPassword:
    """The same for the password, which aiokafka's PLAIN formats and its SCRAM encodes."""

    def __init__(self, secret: Secret) -> None:
        self._secret = secret

    def __format__(self, _: str) -> str:
        return self._secret.reveal()

    def encode(self, encoding: str) -> bytes:
        return self._secret.reveal().encode(encoding)


@asynccontextmanager
async def contacting(brokers: Brokers) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(CONTACT_TIMEOUT_SECONDS * len(brokers.addresses)):
            yield
    except KAFKA_FAILURES as error:
        silent = isinstance(error, TimeoutError)
        cause = await what_is_wrong(brokers, 2 if silent else CONTACT_TIMEOUT_SECONDS) or (
            f"{'no answer in time' if silent else 'the connection failed'}. Check the address, "
            "that the broker is up, and that its advertised.listeners can be reached from here."
        )
        raise UnavailableError(f"cannot reach a Kafka broker at {brokers}: {cause}") from None


async def what_is_wrong(brokers: Brokers, seconds: float) -> str | None:
    """The cause and the remedy, if a new connection fails for a reason that shows in that time."""
    return await Diagnosis(brokers.access, brokers.client_options()).of(brokers.addresses, seconds)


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
        await disconnect(client)
