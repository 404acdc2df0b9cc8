"""Notices that a stream's commits were lost, or restored from a backup older than the tables."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeVar

from stream_svc.lake import format as fmt
from stream_svc.lake.format import Commit
from stream_svc.lake.intent_log import newest_intent
from stream_svc.lake.store import Store, in_parallel
from stream_svc.model.tables import TABLES

T = TypeVar("T")
_LISTINGS_AT_ONCE = 32
_NEWEST_DATES = 10


class _Folder(NamedTuple):
    """What the first page of a folder's listing shows, and what its newest intent does."""

    newest_file: dict[str, str]
    """By stream."""
    is_complete: bool
    merged_seq: dict[str, int]
    """By stream, the last commit whose rows are in a merged file."""
    intent_seq: int


class RollbackCheck:
    """For claims that are made together: they share its listings, which it never renews."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._listed: dict[str, Any] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._turn = asyncio.Semaphore(_LISTINGS_AT_ONCE)

    async def evidence(self, stream: str, commit: Commit) -> str | None:
        """A file that a later commit than this one published, and what to do about it."""
        look = partial(self._evidence_in, stream, commit.seq)
        found = await in_parallel(look, await self._likely_folders(commit), _LISTINGS_AT_ONCE)
        return next(filter(None, found), None)

    async def _likely_folders(self, commit: Commit) -> list[str]:
        """Where later commits would have written. Only with no commit at all is that everywhere."""
        folders = []
        for table, dates in commit.rows.items():
            ours = [file.visible for file in commit.files if file.visible.startswith(f"{table}/")]
            last = date.fromisoformat(max(map(fmt.date_of, ours), default=max(dates)))
            folders += _that_day_and_the_next(table, last)
        if folders:
            return folders
        for table, present in zip(TABLES, await in_parallel(self._folders_of, TABLES), strict=True):
            day = datetime.fromtimestamp(commit.committed_at or 0, UTC).date()
            likely = {*present[-_NEWEST_DATES:], *_that_day_and_the_next(table, day)}
            folders += [folder for folder in present if folder in likely or not commit.seq]
        return folders

    async def _folders_of(self, table: str) -> list[str]:
        names = await self._once(table, self._store.children)
        return [f"{table}/{n[:-1]}" for n in names if n.startswith("date=") and n.endswith("/")]

    async def _evidence_in(self, stream: str, seq: int, folder: str) -> str | None:
        listed = await self._once(folder, self._list)
        key = listed.newest_file.get(stream, "")
        if not listed.is_complete and fmt.origin_of(key).seq <= seq:
            async with self._turn:
                later, _ = await self._store.page(folder, after=_file_key(folder, stream, seq))
            key = _newest_by_stream(later).get(stream, "")
        ahead = (
            f"is newer than any commit in {fmt.commits_folder(stream)}, so going on would lose "
            "or double rows: put the commits back, or"
        )
        if fmt.origin_of(key).seq > seq:
            return (
                f"{key} {ahead} remove every file of {stream} that is numbered above "
                f"{seq} to have its records read again"
            )
        merged = listed.newest_file.get(fmt.COMPACTED, "")
        if (intent_seq := fmt.origin_of(merged).seq) > listed.intent_seq:
            return (
                f"{fmt.intent_key(folder, intent_seq)} is missing, so it is not known whose "
                f"rows {merged} has: put it back, or build a new lake from Kafka"
            )
        if listed.merged_seq.get(stream, 0) > seq:
            merged = _file_key(folder, fmt.COMPACTED, listed.intent_seq)
            return f"{merged} {ahead} build a new lake from Kafka"
        return None

    async def _list(self, folder: str) -> _Folder:
        keys, is_complete = await self._store.page(folder)
        newest_file = await asyncio.to_thread(_newest_by_stream, keys)
        intent = await newest_intent(self._store, folder)  # last: it precedes its merged file
        merged_seq = {sys.intern(stream): one.seq for stream, one in intent.covered.items()}
        return _Folder(newest_file, is_complete, merged_seq, intent.seq)

    async def _once(self, folder: str, read: Callable[[str], Awaitable[T]]) -> T:
        async with self._locks[folder]:
            if folder not in self._listed:
                async with self._turn:
                    self._listed[folder] = await read(folder)
        listed: T = self._listed[folder]
        return listed


def _that_day_and_the_next(table: str, day: date) -> list[str]:
    return [fmt.table_folder(table, str(day + timedelta(days))) for days in (0, 1)]


def _file_key(folder: str, stream: str, seq: int) -> str:
    return fmt.visible_key(folder.partition("/")[0], fmt.date_of(folder), stream, seq)


def _newest_by_stream(sorted_keys: list[str]) -> dict[str, str]:
    return {fmt.origin_of(key).stream: key for key in sorted_keys}
