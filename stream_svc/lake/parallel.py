"""Several calls to a store at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def in_parallel(
    call: Callable[[T], Awaitable[R]], items: Iterable[T], at_once: int = 8
) -> list[R]:
    """The results, in order. If one call fails, none is left running."""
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
