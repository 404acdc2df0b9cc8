"""Gathers the small pieces of work that tasks ask for at one moment into one call."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

R = TypeVar("R")
T = TypeVar("T")
_MOST_AT_ONCE = 16
"""Of the largest that is small, which bounds a call's memory and how long others wait for it."""


class Together(Generic[T, R]):
    """`start` begins the work for some items, and gives a result for each."""

    def __init__(self, start: Callable[[list[T]], asyncio.Future[list[R]]]) -> None:
        self._start = start
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._weight = 0.0

    def submit(self, item: T, weight: float) -> asyncio.Future[R]:
        """One that weighs 1 or more gains nothing from company, and is done alone."""
        loop = asyncio.get_running_loop()
        result: asyncio.Future[R] = loop.create_future()
        if weight >= 1:
            self._run([(item, result)])
            return result
        if self._weight + weight > _MOST_AT_ONCE:
            self._run_waiting()
        if not self._waiting:
            loop.call_soon(self._run_waiting)  # after the tasks that were woken with this one
        self._waiting.append((item, result))
        self._weight += weight
        return result

    def _run_waiting(self) -> None:
        # Whoever gave up must find no work queued behind its own next.
        wanted = [(item, result) for item, result in self._waiting if not result.cancelled()]
        self._waiting, self._weight = [], 0
        if wanted:
            self._run(wanted)

    def _run(self, requests: list[tuple[T, asyncio.Future[R]]]) -> None:
        try:
            work = self._start([item for item, _ in requests])
        except Exception as error:  # in a callback, nobody would hear of it
            (work := asyncio.get_running_loop().create_future()).set_exception(error)
        work.add_done_callback(partial(_hand_out, [result for _, result in requests]))


def _hand_out(results: list[asyncio.Future[R]], work: asyncio.Future[list[R]]) -> None:
    for place, result in enumerate(results):
        if work.cancelled():
            result.cancel()
        elif result.cancelled():
            continue
        elif error := work.exception():
            result.set_exception(error)
        else:
            result.set_result(work.result()[place])
