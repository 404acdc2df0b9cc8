"""The sync and the async producer, and the context managers that they give."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from numbers import Integral, Real
from typing import Any, Literal, Self, TypedDict, Unpack, get_args

from stream_svc.client.fields import EventFields, EventName, JobSetFields, SnapshotFields, StateName
from stream_svc.client.outbox import CLOSE_TIMEOUT_SECONDS, Outbox, log
from stream_svc.codecs import wire
from stream_svc.codecs.lenient import LenientDecoder, read_auxiliary
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import SettingsError
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.sender import Message
from stream_svc.model.event import MAX_STRING_BYTES
from stream_svc.settings.access import ONLY_FOR, Compression, KafkaAccess
from stream_svc.settings.credentials import Options

_File = str | os.PathLike[str] | None
Send = Callable[[str, str | int, dict[str, Any]], bool]
# A task inherits nothing from its job in the service, so the client repeats these.
_SHARED_WITH_TASKS = ("cluster", "queue", "job_set", "owner", "account")


class Activity:
    """Reports a job or task as running, and then how it ended.

    Use it with `with` or `async with`. It never swallows or raises an exception.
    """

    def __init__(self, send: Send, job_id: str | int, fields: dict[str, Any]) -> None:
        self._send, self._job_id, self._fields = send, job_id, fields

    def send(self, event: EventName, **fields: Unpack[EventFields]) -> bool:
        """Send another event of this job or task, such as `usage`. False if it was dropped."""
        names = {name: self._fields.get(name) for name in ("cluster", "task_id", "job_set")}
        return self._send(event, self._job_id, names | fields)

    def __enter__(self) -> Self:
        self._send("running", self._job_id, self._fields)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        match error:
            case None | SystemExit(code=None | 0):
                self.send("succeeded", exit_code=0)
            case SystemExit(code=code):
                self.send(
                    "failed", reason="error", exit_code=int(code) if isinstance(code, int) else 1
                )
            case KeyboardInterrupt() | asyncio.CancelledError() | GeneratorExit():
                self.send("cancelled", reason="cancelled")
            case _:
                # Only the exception's type: its message can hold anything, secrets included.
                reason = "oom" if isinstance(error, MemoryError) else "error"
                self.send("failed", reason=reason, labels={"exception": type(error).__name__})

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class Job(Activity):
    def task(self, task_id: str | int, /, **fields: Unpack[EventFields]) -> Activity:
        """A task of this job, with the job's queue, job set, owner and account."""
        shared = {name: self._fields.get(name) for name in _SHARED_WITH_TASKS}
        return Activity(self._send, self._job_id, shared | fields | {"task_id": task_id})


class SecurityOptions(TypedDict, total=False):
    """Each defaults to its variable, such as STREAM_SVC_SASL_PASSWORD."""

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None
    sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    )
    sasl_username: str | None
    sasl_password: str | None
    sasl_password_file: _File
    sasl_oauth_token_url: str | None
    sasl_oauth_scope: str | None
    sasl_oauth_audience: str | None
    sasl_oauth_ca_file: _File
    sasl_oauth_extension: Mapping[str, str] | Sequence[str] | None
    sasl_aws_region: str | None
    tls_ca_file: _File
    tls_cert_file: _File
    tls_key_file: _File
    tls_key_password: str | None
    tls_key_password_file: _File


def access_from(keywords: Mapping[str, Any], brokers: Sequence[str] = ()) -> KafkaAccess:
    """Files are not read here: one that is missing on some node must not break the job there."""
    for name in keywords.keys() - SecurityOptions.__annotations__:
        raise TypeError(f"a producer has no keyword {name!r}")
    given = {name: value for name, value in keywords.items() if value is not None}
    variables = {
        name: os.environ.get(f"STREAM_SVC_{name.upper()}")
        for name in SecurityOptions.__annotations__
        if not _is_overruled(name, given)
    }
    try:
        return KafkaAccess.of(Options(variables | given | {"brokers": brokers}, spell=str))
    except SettingsError as error:
        raise ValueError(str(error)) from None


def _is_overruled(name: str, given: Mapping[str, Any]) -> bool:
    """By the other way to give that secret, or by a protocol or mechanism with no use for it."""
    if given.keys() & {name.removesuffix("_file"), f"{name}_file"}:
        return True
    if mechanism := str(given.get("sasl_mechanism", "")).upper():
        unused = [prefix for other, prefix in ONLY_FOR.items() if other != mechanism]
        unused += ["sasl_username", "sasl_password"] * (mechanism == "AWS_MSK_IAM")
        if name.startswith(tuple(unused)):
            return True
    protocol = str(given.get("security_protocol", "SASL_SSL")).upper()
    if name.startswith("tls_"):
        return not protocol.endswith("SSL")
    return name.startswith("sasl_") and not protocol.startswith("SASL")


class _BaseProducer:
    def __init__(
        self,
        brokers: str | Sequence[str],
        topic: str,
        *,
        cluster: str = "default",
        key_by: Literal["job_id", "job_set"] = "job_id",
        max_buffered_events: int = 100_000,
        max_buffered_bytes: int = 32 * 2**20,
        compression: Compression | None = None,
        **security: Unpack[SecurityOptions],
    ) -> None:
        """Connects in the background, at the first event.

        With `key_by="job_set"`, give `job_set` on every event, or a job is split over partitions.
        """
        if key_by not in ("job_id", "job_set"):
            raise ValueError(f"key_by is {key_by!r}: it must be 'job_id' or 'job_set'")
        addresses = brokers.split(",") if isinstance(brokers, str) else brokers
        addresses = tuple(address.strip() for address in addresses)
        codec: Any = compression or os.environ.get("STREAM_SVC_COMPRESSION") or "zstd"
        if codec not in get_args(Compression):
            raise ValueError(f"compression is {codec!r}: it must be one of {get_args(Compression)}")
        self._outbox = Outbox(
            Brokers(addresses, access_from(security, addresses), compression=codec),
            topic,
            max_buffered_events,
            max_buffered_bytes,
        )
        self._decoder = LenientDecoder(TimeReader(), cluster)
        self._cluster, self._key_by = cluster, key_by
        self._warned_of_key = False
        self._last_now = threading.local()

    @property
    def sent(self) -> int:
        """Events that Kafka has acknowledged."""
        return self._outbox.sent

    @property
    def buffered(self) -> int:
        """Events that are waiting for that."""
        return len(self._outbox)

    @property
    def dropped(self) -> int:
        """Events that were invalid, found the buffer full, or were still in it at the close."""
        return self._outbox.dropped

    def job(self, job_id: str | int, /, **fields: Unpack[EventFields]) -> Job:
        """Reports `running` on entry, and `succeeded`, `failed` or `cancelled` on exit."""
        return Job(self._send, job_id, dict(fields))

    def task(
        self, job_id: str | int, task_id: str | int, /, **fields: Unpack[EventFields]
    ) -> Activity:
        """The same for a task of a job that something else reports."""
        return self.job(job_id).task(task_id, **fields)

    def _send(self, name: str | None, job_id: str | int, fields: dict[str, Any]) -> bool:
        try:
            given = {key: value for key, value in fields.items() if value is not None}
            given = {"time": self._now(), "job_id": job_id, "event": name} | given
            event = self._decoder.read({key: _plain(value) for key, value in given.items()})
            if "reason" in event:  # a whole traceback must not cost the job its ending
                event["reason"] = (
                    event["reason"].encode()[:MAX_STRING_BYTES].decode(errors="ignore")
                )
            encode = wire.encode_snapshot if "state" in event else wire.encode_event
            return self._outbox.put(Message(wire.event_key(event, self._key_by), encode(event)))
        except Exception as error:  # reporting must never break the job that it reports on
            return self._outbox.drop("it could not be sent", f": {error}")

    def _declare(self, job_set: str, fields: dict[str, Any]) -> bool:
        if self._key_by != "job_set" and not self._warned_of_key:
            self._warned_of_key = True
            log.warning("stream-svc: a job set's jobs stay together only with key_by='job_set'")
        try:
            given = {key: _plain(value) for key, value in fields.items() if value is not None}
            given = {"time": self._now()} | given | {"kind": "job_set", "job_set": job_set}
            record = read_auxiliary(given, TimeReader(), self._cluster)
            return self._outbox.put(
                Message(wire.auxiliary_key(record), wire.encode_auxiliary(record))
            )
        except Exception as error:
            return self._outbox.drop("it could not be sent", f": {error}")

    def _now(self) -> int:
        """Rises strictly, so that a clock that steps back makes no event late or a duplicate."""
        micros = max(time.time_ns() // 1000, getattr(self._last_now, "micros", 0) + 1)
        self._last_now.micros = micros
        return micros


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone()  # with no zone it is local time, as `datetime.now()` gives it
    if isinstance(value, Real) and not isinstance(value, int):  # NumPy's numbers among them
        return int(value) if isinstance(value, Integral) else float(value)
    return value


class Producer(_BaseProducer):
    """Sends events from any thread. Only `flush` and `close` wait, and nothing raises."""

    def send(self, event: EventName, job_id: str | int, **fields: Unpack[EventFields]) -> bool:
        """Buffer an event. False if it was dropped, which is also counted and logged."""
        return self._send(event, job_id, dict(fields))

    def snapshot(
        self, state: StateName, job_id: str | int, **fields: Unpack[SnapshotFields]
    ) -> bool:
        """Buffer the state that a job is in. It may be sent again and again."""
        return self._send(None, job_id, {**fields, "state": state})

    def declare_job_set(self, job_set: str, /, **fields: Unpack[JobSetFields]) -> bool:
        """Buffer a job set's deadline and limits. False if that was dropped."""
        return self._declare(job_set, dict(fields))

    def flush(self, timeout_seconds: float = CLOSE_TIMEOUT_SECONDS) -> bool:
        """Wait for the buffer to empty. False if the time ran out; the events then stay in it."""
        return self._outbox.flush(timeout_seconds)

    def close(self, timeout_seconds: float = CLOSE_TIMEOUT_SECONDS) -> None:
        """Flush, then drop whatever is left. The interpreter's exit does this too."""
        self._outbox.close(timeout_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncProducer(_BaseProducer):
    """`Producer` for asyncio. It never blocks the event loop."""

    async def send(
        self, event: EventName, job_id: str | int, **fields: Unpack[EventFields]
    ) -> bool:
        """Buffer an event. False if it was dropped, which is also counted and logged."""
        return self._send(event, job_id, dict(fields))

    async def snapshot(
        self, state: StateName, job_id: str | int, **fields: Unpack[SnapshotFields]
    ) -> bool:
        """Buffer the state that a job is in. It may be sent again and again."""
        return self._send(None, job_id, {**fields, "state": state})

    async def declare_job_set(self, job_set: str, /, **fields: Unpack[JobSetFields]) -> bool:
        """Buffer a job set's deadline and limits. False if that was dropped."""
        return self._declare(job_set, dict(fields))

    async def flush(self, timeout_seconds: float = CLOSE_TIMEOUT_SECONDS) -> bool:
        """Wait for the buffer to empty. False if the time ran out; the events then stay in it."""
        return await asyncio.to_thread(self._outbox.flush, timeout_seconds)

    async def close(self, timeout_seconds: float = CLOSE_TIMEOUT_SECONDS) -> None:
        """Flush, then drop whatever is left. The interpreter's exit does this too."""
        await asyncio.to_thread(self._outbox.close, timeout_seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
