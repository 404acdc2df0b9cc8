"""Reads a lake that changes, for many requests, within one memory limit."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

from stream_svc.query.database import Database, explained, limited, until_still
from stream_svc.query.snapshot import MovedError, Snapshot

T = TypeVar("T")
_AT_ONCE = 3
"""DuckDB spreads one query over the cores. The others keep a slow one from blocking everybody."""
_LONGEST_KEPT_SECONDS = 60


class Edition:
    """A snapshot, and what its readers share."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.taken_at = snapshot, time.monotonic()
        self.has_moved = False
        self._kept: dict[str, Any] = {}
        self._turns: dict[str, threading.Lock] = {}

    def once(self, name: str, work: Callable[[], T]) -> T:
        with self._turns.setdefault(name, threading.Lock()):
            if name not in self._kept:
                self._kept[name] = work()
            kept: T = self._kept[name]
            return kept


class Reader:
    def __init__(self, database: Database, threads: ThreadPoolExecutor) -> None:
        self._database, self._threads = database, threads
        self._edition, self._checked_at = Edition(database.snapshot), time.monotonic()
        self._checking = threading.Lock()

    async def read(self, work: Callable[[Database, Edition], T]) -> T:
        """It sees all that was committed before the call, and is repeated if a file moves."""
        asked_at = time.monotonic()

        def attempt() -> T:
            edition = self._edition_since(asked_at)
            try:
                return self._on(edition, work)
            except MovedError:
                edition.has_moved = True
                raise

        return await asyncio.get_running_loop().run_in_executor(self._threads, until_still, attempt)

    def _on(self, edition: Edition, work: Callable[[Database, Edition], T]) -> T:
        def open_jobs() -> Any:
            with closing((alone := self._database.session(edition.snapshot)).connection):
                return alone.open_jobs()

        session = self._database.session(edition.snapshot, lambda: edition.once("open", open_jobs))
        with closing(session.connection), explained(session):
            return work(session, edition)

    def _edition_since(self, asked_at: float) -> Edition:
        """Commits are cheap to read. While they stay the same, so do the listings and open jobs."""
        with self._checking:
            kept, now = self._edition, time.monotonic()
            if kept.has_moved or self._checked_at < asked_at:
                fresh = Snapshot(kept.snapshot.url)
                is_old = kept.has_moved or now - kept.taken_at > _LONGEST_KEPT_SECONDS
                if is_old or fresh.commits != kept.snapshot.commits:
                    self._edition = Edition(fresh)
                self._checked_at = now
            return self._edition


@asynccontextmanager
async def reading(url: str, zone: str, memory_bytes: int) -> AsyncIterator[Reader]:
    with limited(url, zone, memory_bytes) as database:
        threads = ThreadPoolExecutor(_AT_ONCE, "reader")
        try:
            yield Reader(database, threads)
        finally:
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
