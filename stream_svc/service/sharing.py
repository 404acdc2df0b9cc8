"""Lets callers share one run of an expensive call."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def one_at_a_time(call: Callable[[], Coroutine[Any, Any, T]]) -> Callable[[], Awaitable[T]]:
    """Whoever asks while it runs gets that result. Scrapes that pile up would starve the engine."""
    running: asyncio.Task[T] | None = None

    def shared() -> Awaitable[T]:
        nonlocal running
        if running is None or running.done():
            running = asyncio.create_task(call())
        return asyncio.shield(running)

    return shared
