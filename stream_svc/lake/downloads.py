"""Downloads many files at a time, in bounded memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from stream_svc.lake.format import Published, StateFile
from stream_svc.lake.store import MANY, Store, in_parallel

R = TypeVar("R")
T = TypeVar("T")
Located = tuple[str, Published]
"""A file, with the key at which to read it."""
Downloaded = tuple[str, Published, bytes | None]
PORTION_BYTES = 32 * 2**20
_AHEAD_BYTES = PORTION_BYTES // 4


def weight_of(files: Iterable[Published | StateFile]) -> int:
    """Their bytes, with a floor that keeps a portion to MANY requests."""
    return sum(max(file.size_bytes, PORTION_BYTES // MANY) for file in files)


def portions(
    items: Iterable[T], weigh: Callable[[T], int], most: int = PORTION_BYTES
) -> Iterator[list[T]]:
    """In order, and at most MANY in each. An item that is too heavy is alone in its portion."""
    portion: list[T] = []
    total = 0
    for item in items:
        weight = max(weigh(item), most // MANY)
        if portion and total + weight > most:
            yield portion
            portion, total = [], 0
        portion.append(item)
        total += weight
    if portion:
        yield portion


async def in_portions(
    call: Callable[[T], Awaitable[R]], items: Iterable[T], weigh: Callable[[T], int]
) -> list[R]:
    """Like `in_parallel`, for calls whose weight is the bytes that they hold while they run."""
    return [
        result
        for portion in portions(items, weigh)
        for result in await in_parallel(call, portion, MANY)
    ]


class Downloads:
    """Keeps the latest files, up to `kept_bytes`, for those who read ahead or read again."""

    def __init__(self, store: Store, kept_bytes: int = PORTION_BYTES) -> None:
        self._store, self._room_bytes = store, kept_bytes
        self._kept: dict[Located, bytes] = {}
        self._turn = asyncio.Semaphore(MANY)

    async def of(self, files: Iterable[Located]) -> AsyncIterator[Downloaded]:
        async for portion in self.portions_of(files):
            for one in portion:
                yield one

    async def portions_of(self, files: Iterable[Located]) -> AsyncIterator[list[Downloaded]]:
        """While the caller works on one, the next is on its way, unless that is large."""
        planned, ahead = list(portions(files, lambda one: one[1].size_bytes)), None
        try:
            for portion, following in zip(planned, [*planned[1:], []], strict=False):
                contents, ahead = await (ahead or in_parallel(self._get, portion, MANY)), None
                if 0 < sum(file.size_bytes for _, file in following) <= _AHEAD_BYTES:
                    ahead = asyncio.create_task(in_parallel(self._get, following, MANY))
                yield [(*located, data) for located, data in zip(portion, contents, strict=True)]
        finally:
            if ahead:
                ahead.cancel()
                await asyncio.gather(ahead, return_exceptions=True)

    async def read_ahead(self, files: list[Located]) -> None:
        """Unless they are more than a portion."""
        if weight_of(file for _, file in files) <= PORTION_BYTES:
            await in_parallel(self._get, files, MANY)

    async def _get(self, file: Located) -> bytes | None:
        if (data := self._kept.get(file)) is not None:
            return data
        async with self._turn:
            data = await self._store.get(file[0])
        if data is not None and file not in self._kept:
            self._kept[file] = data
            self._room_bytes -= len(data)
            while self._room_bytes < 0:
                self._room_bytes += len(self._kept.pop(next(iter(self._kept))))
        return data


def downloaded(store: Store, files: Iterable[Located]) -> AsyncIterator[Downloaded]:
    return Downloads(store, kept_bytes=0).of(files)
