"""A store whose calls are repeated until they succeed, and whose writes are read back.

Real stores answer 409 for keys that do not exist, and 200 to copies that have failed.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from stream_svc.backoff import Backoff
from stream_svc.errors import UnavailableError
from stream_svc.lake.stores.backend import Backend

R = TypeVar("R")
T = TypeVar("T")
_LONGEST_PAUSE_SECONDS = 5
MANY = 100
"""How many small requests a command makes at a time. macOS allows a process 256 sockets."""


class Store:
    """Raises UnavailableError only once a call has failed for `patience_seconds`."""

    def __init__(
        self,
        backend: Backend,
        on_failure: Callable[[str], None],
        patience_seconds: float = float("inf"),
    ) -> None:
        self._backend, self._on_failure, self._patience = backend, on_failure, patience_seconds
        self._failing: dict[object, str] = {}

    @property
    def outage(self) -> str | None:
        """Why a call is being retried, if one is."""
        return next(iter(self._failing.values()), None)

    async def get(self, key: str) -> bytes | None:
        return await self._retry(lambda: self._backend.get(key))

    async def get_part(self, key: str, start: int, length: int) -> bytes | None:
        return await self._retry(lambda: self._backend.get_part(key, start, length))

    async def create(self, key: str, data: bytes) -> bool:
        """Write if absent. True if the key then has these bytes, and False if it has others."""
        # MinIO closes the connection on which it refuses a write, which can fail the next read.
        # Writing again would fail that read again.
        is_answered = False

        async def attempt() -> bool:
            nonlocal is_answered
            failure = None
            if not is_answered:
                failure = await _failure_of(self._backend.put_if_absent(key, data))
                is_answered = failure is None
            if (stored := await self._backend.get(key)) is None:
                is_answered = False
                raise failure or _not_stored(key)
            return stored == data

        return await self._retry(attempt)

    async def stage(self, key: str, data: bytes) -> str:
        """Upload under this new key or one like it, and return where it was then seen.

        A request that timed out can land much later. Had it the name that gets committed, it could
        bring back a source that compaction has removed, and its rows could be published again.
        """
        stem, _, suffix = key.rpartition(".")
        attempts = itertools.count()

        async def attempt() -> str:
            name = f"{stem}.{number}.{suffix}" if (number := next(attempts)) else key
            await self._backend.put_if_absent(name, data)
            if await self._retry(lambda: self._backend.size(name)) != len(data):
                raise _not_stored(name)
            return name

        return await self._retry(attempt)

    async def publish(self, source: str, target: str, size_bytes: int) -> bool:
        """Copy until the target is seen at that size. False if neither has it."""

        async def is_whole(key: str) -> bool:
            return await self._backend.size(key) == size_bytes

        async def attempt() -> bool:
            failure = await _failure_of(self._backend.copy(source, target))
            if await is_whole(target):
                return True
            if await is_whole(source):
                raise failure or _not_stored(target)
            return await is_whole(target)  # another may just have published it

        return await self._retry(attempt)

    async def delete(self, keys: Sequence[str]) -> None:
        """Repeat until they are seen to be gone: what is published next may have their rows."""

        async def attempt() -> None:
            await self._backend.delete(keys)
            for folder in sorted({key.rpartition("/")[0] for key in keys}):
                if left := set(keys).intersection(await self._backend.list(folder)):
                    raise UnavailableError(f"the store still has {min(left)}, which was deleted")

        await self._retry(attempt)

    async def children(self, folder: str) -> list[str]:
        return await self._retry(lambda: self._backend.children(folder))

    async def page(self, folder: str, after: str = "") -> tuple[list[str], bool]:
        return await self._retry(lambda: self._backend.page(folder, after))

    async def list(self, folder: str) -> list[str]:
        return await self._retry(lambda: self._backend.list(folder))

    async def _retry(self, call: Callable[[], Awaitable[T]]) -> T:
        backoff = Backoff(_LONGEST_PAUSE_SECONDS, self._patience)
        try:
            while True:
                try:
                    return await call()
                except UnavailableError as error:
                    if backoff.is_exhausted:
                        raise
                    self._failing[call] = str(error)
                    if backoff.is_outage:
                        self._on_failure(str(error))
                await backoff.pause()
        finally:
            self._failing.pop(call, None)


async def in_parallel(
    call: Callable[[T], Awaitable[R]], items: Iterable[T], at_once: int = 8
) -> list[R]:
    """Make several calls at a time, and return their results in order. If one fails, all stop."""
    waiting, results = enumerate(listed := list(items)), {}

    async def work() -> None:
        for index, item in waiting:
            results[index] = await call(item)

    workers = [asyncio.create_task(work()) for _ in listed[:at_once]]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [results[index] for index in range(len(listed))]


async def _failure_of(write: Awaitable[object]) -> UnavailableError | None:
    try:
        await write
    except UnavailableError as error:
        return error
    return None


def _not_stored(key: str) -> UnavailableError:
    return UnavailableError(f"the store answered as if it had {key}, but does not have it whole")
