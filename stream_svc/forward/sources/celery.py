"""Receives a Celery broker's task events, as they were on the wire."""

import asyncio
import logging
import ssl
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
from xxhash import xxh3_64_hexdigest

from stream_svc.errors import ServiceError, SettingsError, UnavailableError
from stream_svc.forward import metrics
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.sources.source import (
    ROUND_BYTES,
    ROUND_MESSAGES,
    RawInput,
    Source,
    message_piece,
)
from stream_svc.logs import ThrottledWarning

SCHEMES = ("redis", "rediss", "amqp", "amqps", "pyamqp")
BUFFER_BYTES = 64 * 2**20
_PREFETCH = 2000
_QUEUE_EXPIRY_SECONDS = 7 * 86400
_TURN_SECONDS, _QUIET_SECONDS, _RETRY_SECONDS, _CONTACT_SECONDS = 0.1, 1, 0.5, 5
_NEEDS_EXTRA = "reading a Celery broker needs the extra: pip install 'stream-svc[celery]'"


class CeleryBroker(NamedTuple):
    url: str
    password: str | None
    exchange: str
    queue: str
    transport_options: dict[str, str]


class _Received(NamedTuple):
    body: bytes
    at: int
    message: Any
    """To acknowledge, where the broker keeps what is not."""


class CelerySource(Source):
    """AMQP keeps events in a durable queue until they are in Kafka. Redis keeps nothing."""

    def __init__(self, broker: CeleryBroker, recorder: ForwardRecorder, *, follow: bool) -> None:
        super().__init__(without_secrets(broker.url), recorder)
        self._broker, self._follow = broker, follow
        self.is_volatile = broker.url.startswith("redis")
        if self.is_volatile and not follow:
            raise SettingsError(f"{self.name}: Redis keeps no events, so this needs --follow")
        try:
            parts = urlsplit(broker.url)
            is_valid = parts.port != 0 and "@" not in parts.path + parts.query + parts.fragment
        except ValueError:  # its text may quote a part of the password
            is_valid = False
        if not is_valid:
            raise SettingsError(f"{self.name}: the URL has a bad port, or needs %-escapes")
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._received: deque[_Received] = deque()
        self._bytes = self._count = 0
        self._recent: deque[str] = deque(maxlen=_PREFETCH)
        """Of the messages that the broker may deliver again."""
        self._last_read: Any = None
        self._to_acknowledge: Any = None
        self._contacted = threading.Event()
        self._quiet_since = time.monotonic()
        self._thread = threading.Thread(target=self._keep_receiving, name="celery", daemon=True)
        self._warn_full = ThrottledWarning("dropping Celery events: too many wait for Kafka")

    async def open(self, saved: Any) -> None:
        try:
            import kombu  # noqa: F401

            if self.is_volatile:
                import redis  # noqa: F401
        except ImportError:
            raise ServiceError(_NEEDS_EXTRA) from None
        for name in ("kombu", "amqp"):  # they log each retry, some with the URL
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._recent.extend(msgspec.convert(saved or [], list[str]))
        self._thread.start()
        await asyncio.to_thread(self._contacted.wait, 3 * _CONTACT_SECONDS)
        if self.problem or not self._contacted.is_set():
            raise UnavailableError(f"cannot reach {self.problem or self.name}")

    async def read(self) -> list[RawInput]:
        inputs: list[RawInput] = []
        recent, size = set(self._recent), 0
        with self._lock:
            while self._received and len(inputs) < ROUND_MESSAGES and size < ROUND_BYTES:
                body, at, self._last_read = self._received.popleft()
                size, self._count = size + len(body), self._count + 1
                if not self.is_volatile:
                    if (fingerprint := xxh3_64_hexdigest(body)) in recent:
                        continue
                    self._recent.append(fingerprint)
                    recent.add(fingerprint)
                inputs.append(message_piece("celery", f"{self.name}:{self._count}", body, at))
            self._bytes -= size
            self.is_behind = bool(self._received) or len(inputs) >= _PREFETCH
        if not (self._follow or self.problem or self.is_behind):
            self.is_behind = time.monotonic() - self._quiet_since < _QUIET_SECONDS
            await asyncio.sleep(_TURN_SECONDS)
        return inputs

    def position(self) -> Any:
        return list(self._recent)

    async def acknowledge(self) -> None:
        with self._lock:
            self._to_acknowledge, self._last_read = self._last_read or self._to_acknowledge, None

    async def stop_receiving(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, 2)

    async def close(self) -> None:
        await self.stop_receiving()

    def _keep_receiving(self) -> None:
        while not self._stopping.is_set():
            try:
                self._receive()
            except Exception as error:  # each transport has its own
                was_receiving = self._contacted.is_set() and not self.problem
                if was_receiving and self.is_volatile:
                    self._recorder.count(metrics.SOURCE_GAPS, self.name)
                self._failed(self._scrubbed(str(error)) or type(error).__name__)
                self._contacted.set()
                self._stopping.wait(0 if was_receiving else _RETRY_SECONDS)

    def _receive(self) -> None:
        import kombu

        broker, is_redis = self._broker, self.is_volatile
        options: dict[str, Any] = {}
        if is_redis:
            options = {"socket_connect_timeout": _CONTACT_SECONDS, "socket_keepalive": True}
        connection = kombu.Connection(
            broker.url,
            password=broker.password,
            ssl=_verified_tls(broker.url),
            connect_timeout=_CONTACT_SECONDS,
            heartbeat=0 if is_redis else 30,
            transport_options={"max_retries": 0, **options, **broker.transport_options},
        )
        queue = kombu.Queue(
            broker.queue,
            kombu.Exchange(broker.exchange, type="fanout" if is_redis else "topic"),
            routing_key="task.#",
            expires=None if is_redis else _QUEUE_EXPIRY_SECONDS,
        )
        try:
            connection.connect()
            channel = connection.channel()
            consumer = kombu.Consumer(channel, [queue], no_ack=is_redis, on_message=self._take)
            consumer.qos(prefetch_count=0 if is_redis else _PREFETCH)
            consumer.consume()
            self._quiet_since = time.monotonic()
            while not self._stopping.is_set():
                with suppress(TimeoutError):
                    connection.drain_events(timeout=_TURN_SECONDS)
                connection.heartbeat_check()
                self._acknowledge_on(channel)
                self._works()
                self._contacted.set()
            self._acknowledge_on(channel)
            connection.release()
        finally:
            with suppress(Exception):
                connection.collect(socket_timeout=1)

    def _take(self, message: Any) -> None:
        body = message.body.encode() if isinstance(message.body, str) else bytes(message.body)
        self._quiet_since = time.monotonic()
        with self._lock:
            if self.is_volatile and self._bytes > BUFFER_BYTES:
                self._recorder.count(metrics.SOURCE_GAPS, self.name)
                self._warn_full(source=self.name)
                return
            kept = None if self.is_volatile else message
            self._received.append(_Received(body, time.time_ns() // 1000, kept))
            self._bytes += len(body)

    def _acknowledge_on(self, channel: Any) -> None:
        """Here, since a connection is for one thread. An earlier one's messages come again."""
        with self._lock:
            message, self._to_acknowledge = self._to_acknowledge, None
        if message is not None and message.channel is channel:
            channel.basic_ack(message.delivery_tag, multiple=True)

    def _scrubbed(self, text: str) -> str:
        in_url = self._broker.url.rpartition("@")[0].partition("://")[2].partition(":")[2]
        for secret in filter(None, (in_url, unquote(in_url), self._broker.password)):
            text = text.replace(secret, "***")
        return text


def _verified_tls(url: str) -> dict[str, Any] | bool:
    """kombu would accept any certificate. Redis's own ssl_ parameters in the URL replace these."""
    parts = urlsplit(url)
    if parts.scheme == "rediss":
        return {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return parts.scheme == "amqps" and {
        "cert_reqs": ssl.CERT_REQUIRED,
        "server_hostname": parts.hostname,
    }


def without_secrets(url: str) -> str:
    """Also for a password with a character that should have been escaped."""
    scheme, _, rest = url.partition("://")
    with suppress(ValueError):
        parts = urlsplit(f"{scheme}://{rest.rpartition('@')[2]}")
        return f"{scheme}://{parts.netloc}{parts.path}"
    return f"{scheme}://"
