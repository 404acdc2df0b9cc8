"""Reads a lake that changes, for many requests, within one memory limit."""

import asyncio
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from stream_svc.lake.listing import TableFile
from stream_svc.logs import log
from stream_svc.query.database import Copied, Database, Shared, explained, limited, until_still
from stream_svc.query.snapshot import MovedError, Snapshot
from stream_svc.serve.edition import Edition
from stream_svc.serve.local_copy import LocalCopy, Part

T = TypeVar("T")
Work = Callable[[Database, Edition], T]
_AT_ONCE = 3
"""DuckDB spreads one query over the cores. The others keep a slow one from blocking everybody."""
_COPY_EVERY_SECONDS = 60
_LONGEST_YIELD_SECONDS = 2


class Reader:
    def __init__(self, database: Database, copy: LocalCopy, threads: ThreadPoolExecutor) -> None:
        self._database, self._copy, self._threads = database, copy, threads
        self._edition, self._checked_at = Edition(database.snapshot), time.monotonic()
        self._checking, self._copying = threading.Lock(), asyncio.Lock()
        self._under_way, self._is_idle = 0, asyncio.Event()
        self._is_idle.set()

    async def read(self, work: Work[T]) -> T:
        """It sees all that was committed before the call, and is repeated if a file moves."""
        self._under_way += 1
        self._is_idle.clear()
        try:
            return await self._read(work, time.monotonic())
        finally:
            self._under_way -= 1
            if not self._under_way:
                self._is_idle.set()

    async def copy_all(self) -> None:
        """Brings the local copy up to date. Requests go first."""
        asked_at = time.monotonic()
        async with self._copying:
            while await self._read(lambda db, one: self._copy.advance(db, one.lineage), asked_at):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_idle.wait(), _LONGEST_YIELD_SECONDS)

    async def keep_copying(self) -> None:
        is_whole = False
        while True:
            try:
                await self.copy_all()
                if not is_whole:
                    log.info("the local copy is complete")
                is_whole = True
            except Exception as error:  # answers are right without it
                log.warning("cannot copy the lake, so pages are slower", cause=str(error))
                is_whole = False
            await asyncio.sleep(_COPY_EVERY_SECONDS)

    async def _read(self, work: Work[T], asked_at: float) -> T:
        def attempt() -> T:
            edition = self._edition_since(asked_at)
            try:
                return self._on(edition, work)
            except MovedError:
                edition.has_moved = True
                raise

        return await asyncio.get_running_loop().run_in_executor(self._threads, until_still, attempt)

    def _on(self, edition: Edition, work: Work[T], *, shares_open_jobs: bool = True) -> T:
        used: list[Part] = []

        def copied(name: str, files: list[TableFile]) -> Copied | None:
            used.extend(parts := self._copy.parts_for(name, files, edition.lineage))
            return self._copy.rows_of(name, parts) if parts else None

        def open_jobs() -> pa.Table:
            return self._on(edition, lambda alone, _: alone.open_jobs(), shares_open_jobs=False)

        kept = (lambda: edition.open_jobs(open_jobs)) if shares_open_jobs else None
        session = self._database.session(edition.snapshot, Shared(kept, copied))
        with closing(session.connection), explained(session):
            try:
                return work(session, edition)
            finally:
                if not self._copy.still_has(used):
                    raise MovedError

    def _edition_since(self, asked_at: float) -> Edition:
        with self._checking:
            if self._edition.has_moved or self._checked_at < asked_at:
                now = time.monotonic()
                self._edition = self._edition.or_later(Snapshot(self._edition.snapshot.url))
                self._checked_at = now
            return self._edition


@asynccontextmanager
async def reading(url: str, zone: str, memory_bytes: int) -> AsyncIterator[Reader]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-svc-")))
        database = stack.enter_context(limited(url, zone, memory_bytes))
        threads = ThreadPoolExecutor(_AT_ONCE, "reader")
        try:
            yield Reader(database, LocalCopy(database, folder), threads)
        finally:
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
