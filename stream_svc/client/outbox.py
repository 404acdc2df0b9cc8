"""A bounded buffer of messages, and the thread that empties it into Kafka."""

import asyncio
import atexit
import logging
import os
import threading
import time
import weakref
from collections import deque
from itertools import islice
from typing import Any

from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.sender import Message, Sender

log = logging.getLogger("stream_svc.client")
CLOSE_TIMEOUT_SECONDS = 5.0
_THREAD_NAME = "stream-svc-client"
_MESSAGES_PER_ROUND = 2000
_WARN_EVERY_SECONDS = 60
_outboxes: "weakref.WeakSet[Outbox]" = weakref.WeakSet()


class Outbox:
    """Safe to use from any thread, and in a forked child, which starts with an empty one."""

    def __init__(self, brokers: Brokers, topic: str, max_events: int, max_bytes: int) -> None:
        self._brokers, self._topic = brokers, topic
        self._max_events, self._max_bytes = max_events, max_bytes
        self._closed = False
        self._start_afresh()
        _outboxes.add(self)

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._messages: deque[Message] = deque()
        self._bytes = self.sent = self.dropped = 0
        self._worker: _Worker | None = None
        self._quiet_until: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, message: Message) -> bool:
        with self._changed:
            if self._closed:
                return self.drop("the producer is closed")
            if len(self) >= self._max_events or self._bytes + len(message.value) > self._max_bytes:
                return self.drop("the buffer is full")
            self._worker = self._worker or _Worker(self)
            self._messages.append(message)
            self._bytes += len(message.value)
            if len(self) == 1:
                self._worker.wake()
            return True

    def drop(self, why: str, detail: str = "", count: int = 1) -> bool:
        with self._changed:
            self.dropped += count
            self._warn(f"dropped an event, {why}", f"{detail} ({self.dropped} dropped so far)")
        return False

    def flush(self, timeout_seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._messages, timeout_seconds)

    def close(self, timeout_seconds: float) -> None:
        with self._changed:
            self._closed = True
            self.flush(timeout_seconds)
            worker, self._worker = self._worker, None
            if self._messages:
                self.drop("Kafka did not take it before the producer closed", count=len(self))
                self._messages.clear()
                self._changed.notify_all()
        if worker:
            worker.stop()

    async def deliver(self, wake: asyncio.Event) -> None:
        sender = Sender(self._brokers, self._topic)
        try:
            while await wake.wait():
                wake.clear()
                while batch := self._first_messages():
                    try:
                        too_large = await sender.send(batch, self._on_outage)
                    except Exception as error:  # whatever it is, the next event deserves a try
                        self._on_outage(repr(error))
                        await sender.close()
                        await asyncio.sleep(1)
                    else:
                        self._settle(batch, len(too_large))
        finally:
            await sender.close()

    def _first_messages(self) -> list[Message]:
        with self._changed:
            return list(islice(self._messages, _MESSAGES_PER_ROUND))

    def _settle(self, batch: list[Message], too_large: int) -> None:
        with self._changed:
            if self._messages:  # unless `close` has given up on them
                self._bytes -= sum(len(self._messages.popleft().value) for _ in batch)
                self.sent += len(batch) - too_large
                if too_large:
                    self.drop("it is too large for the broker", count=too_large)
                self._changed.notify_all()

    def _on_outage(self, cause: str) -> None:
        self._warn("Kafka is unavailable, so events are buffered", f": {cause}")

    def _warn(self, what: str, detail: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(what, 0):
            self._quiet_until[what] = now + _WARN_EVERY_SECONDS
            log.warning("stream-svc: %s%s", what, detail)


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """Name look-ups and SASL come here. A pool refuses work once the interpreter is exiting."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class _Worker:
    def __init__(self, outbox: Outbox) -> None:
        self._runner = asyncio.Runner(loop_factory=_Loop)
        self._loop = self._runner.get_loop()
        self._wake, self._stop = asyncio.Event(), asyncio.Event()
        self._thread = threading.Thread(
            target=self._run, args=(outbox,), name=_THREAD_NAME, daemon=True
        )
        self._thread.start()

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._wake.set)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(0.5)  # if the brokers are away, it finishes closing by itself

    def _run(self, outbox: Outbox) -> None:
        async def until_stopped() -> None:
            delivering = asyncio.create_task(outbox.deliver(self._wake))
            await self._stop.wait()
            delivering.cancel()
            await asyncio.wait([delivering])

        with self._runner:
            self._runner.run(until_stopped())


def _close_all() -> None:
    deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
    for outbox in list(_outboxes):
        outbox.close(max(deadline - time.monotonic(), 0))


def _forget_the_parents_events() -> None:
    for outbox in _outboxes:
        outbox._start_afresh()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_events)
# aiokafka logs every retry as an error. The application's own use of it is left alone.
for _name in ("aiokafka", "aiokafka.cluster", "aiokafka.conn", "aiokafka.producer.sender"):
    logging.getLogger(_name).addFilter(lambda record: record.threadName != _THREAD_NAME)
