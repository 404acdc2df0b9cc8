"""Downloads many files at a time, in bounded memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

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


async def one_ahead(
    download: Callable[[list[T]], Coroutine[Any, Any, R]],
    planned: Iterable[list[T]],
    files_of: Callable[[T], Iterable[Published | StateFile]],
) -> AsyncIterator[R]:
    """While the caller works on one portion, the next is on its way, unless that is large."""
    ahead = None
    try:
        for portion, following in pairwise([*planned, []]):
            result, ahead = await (ahead or download(portion)), None
            size_bytes = sum(file.size_bytes for one in following for file in files_of(one))
            if following and size_bytes <= _AHEAD_BYTES:
                ahead = asyncio.create_task(download(following))
            yield result
    finally:
        if ahead:
            ahead.cancel()
            await asyncio.gather(ahead, return_exceptions=True)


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

    def portions_of(self, files: Iterable[Located]) -> AsyncIterator[list[Downloaded]]:
        async def download(portion: list[Located]) -> list[Downloaded]:
            contents = await in_parallel(self._get, portion, MANY)
            return [(*located, data) for located, data in zip(portion, contents, strict=True)]

        planned = portions(files, lambda one: one[1].size_bytes)
        return one_ahead(download, planned, lambda one: [one[1]])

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
