"""A store whose calls are repeated until they succeed."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from stream_svc.errors import UnavailableError
from stream_svc.ports import Store

T = TypeVar("T")
_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.1, 5.0


class RetryingStore:
    """Raises UnavailableError only once a call has failed for `patience_seconds`."""

    def __init__(
        self,
        store: Store,
        on_failure: Callable[[str], None],
        patience_seconds: float = float("inf"),
    ) -> None:
        self._store, self._on_failure, self._patience = store, on_failure, patience_seconds
        self._failing: dict[object, str] = {}

    @property
    def outage(self) -> str | None:
        """Why a call is being retried, if one is."""
        return next(iter(self._failing.values()), None)

    async def get(self, key: str) -> bytes | None:
        return await self._retry(lambda: self._store.get(key))

    async def create(self, key: str, data: bytes) -> bool:
        return await self._retry(lambda: self._store.create(key, data))

    async def create_in_one_request(self, key: str, data: bytes) -> str:
        """Each retry takes a new name. Return the one that was written."""
        stem, _, suffix = key.rpartition(".")
        attempts = itertools.count()

        async def attempt() -> str:
            name = f"{stem}.{number}.{suffix}" if (number := next(attempts)) else key
            await self._store.create(name, data)
            return name

        return await self._retry(attempt)

    async def copy(self, source: str, target: str) -> bool:
        return await self._retry(lambda: self._store.copy(source, target))

    async def delete(self, keys: Sequence[str]) -> None:
        await self._retry(lambda: self._store.delete(keys))

    async def children(self, folder: str) -> list[str]:
        return await self._retry(lambda: self._store.children(folder))

    async def list(self, folder: str) -> list[str]:
        return await self._retry(lambda: self._store.list(folder))

    async def _retry(self, call: Callable[[], Awaitable[T]]) -> T:
        deadline, delay = time.monotonic() + self._patience, _FIRST_DELAY_SECONDS
        try:
            while True:
                try:
                    return await call()
                except UnavailableError as error:
                    is_outage = delay > _FIRST_DELAY_SECONDS  # one closed connection is none
                    if is_outage and time.monotonic() >= deadline:
                        raise
                    self._failing[call] = str(error)
                    if is_outage:
                        self._on_failure(str(error))
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(delay * 2, _LONGEST_DELAY_SECONDS)
        finally:
            self._failing.pop(call, None)


async def stage(store: Store, key: str, data: bytes) -> str:
    """Upload a file that is to be published, under a new key, and return where it went.

    A request that timed out can land much later. Had it the name that gets committed, it could
    bring back a source that compaction has removed, and its rows could be published again.
    """
    if isinstance(store, RetryingStore):
        return await store.create_in_one_request(key, data)
    await store.create(key, data)
    return key
