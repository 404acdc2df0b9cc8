"""The commit protocol. Its order of calls is what makes the lake exact; docs/architecture.md
gives the reason for each step."""

import secrets
import time
from datetime import date, timedelta

from msgspec.structs import replace

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Commit
from stream_svc.model.tables import TABLES
from stream_svc.ports import Store

COMMITS_KEPT = 100


def successor(commit: Commit) -> Commit:
    """The same contents under the next number and a new token."""
    return replace(
        commit, format_version=fmt.FORMAT_VERSION, seq=commit.seq + 1, token=secrets.token_hex(8)
    )


class CommitLog:
    """One stream's commits. The store must retry a call, with the same bytes, until it is clear."""

    def __init__(self, store: Store, stream: str) -> None:
        self._store, self._stream = store, stream

    async def newest(self) -> Commit:
        """An empty commit if the stream is new."""
        while True:
            seq = await self._newest_seq()
            key = fmt.commit_key(self._stream, seq)
            data = await self._store.get(key) if seq else None
            commit = Commit() if data is None else fmt.decode(key, data, Commit)
            ahead = await self._published_after(commit)
            if (data is not None or not seq) and not ahead:
                return commit
            if await self._newest_seq() != seq:
                continue  # another writer is at work
            if seq and data is None:
                raise HaltError(f"{key} is missing: put it back, under that name")
            raise HaltError(
                f"{ahead[0]} is newer than any commit in {fmt.commits_folder(self._stream)}, so "
                f"going on would lose or double rows: put the commits back, or remove every file "
                f"of {self._stream} that is numbered above {seq} to have its records read again"
            )

    async def commit(self, commit: Commit) -> Commit:
        """Make it the newest and publish its files, or raise FencedError and publish nothing."""
        commit = replace(commit, committed_at=round(time.time(), 3))
        key, data = fmt.commit_key(self._stream, commit.seq), fmt.encode(commit)
        if not await self._store.create(key, data) and await self._store.get(key) != data:
            raise FencedError(f"another writer made commit {commit.seq} of {self._stream}")
        # Once old commits are deleted, their numbers can be created again by a writer that slept.
        await self.check_is_newest(commit)
        for file in commit.files:
            if not await self._store.copy(file.staged, file.visible):
                await self.check_is_newest(commit)
                raise HaltError(
                    f"{file.staged} is missing, and {file.visible} is published from it: restore "
                    "it from a backup, or copy the published file there"
                )
        return commit

    async def check_is_newest(self, commit: Commit) -> None:
        if await self._newest_seq() > commit.seq:
            raise FencedError(f"another writer has taken over {self._stream}")

    async def clean(self, passed: Commit) -> None:
        """Delete what nobody can need any more, given a commit for which `commit` returned."""
        named = {file.key for file in passed.state} | {file.staged for file in passed.files}
        staged = await self._numbered(fmt.staged_folder(self._stream))
        commits = await self._numbered(fmt.commits_folder(self._stream))
        await self._store.delete(
            [key for key, seq in staged.items() if seq <= passed.seq and key not in named]
            + [key for key, seq in commits.items() if seq <= passed.seq - COMMITS_KEPT]
        )

    async def _newest_seq(self) -> int:
        return max((await self._numbered(fmt.commits_folder(self._stream))).values(), default=0)

    async def _numbered(self, folder: str) -> dict[str, int]:
        keys = await self._store.list(folder)
        return {key: seq for key in keys if (seq := fmt.seq_of(key)) is not None}

    async def _published_after(self, commit: Commit) -> list[str]:
        """Files that show the commits to have been lost, or restored from an older backup.

        Listing a whole lake at every claim would be too slow, so unless the log is empty this
        looks where the next commits would have written: on the last date and the one after.
        """
        folders = list(TABLES) if not commit.rows else []
        for table, dates in commit.rows.items():
            recent = [fmt.date_of(f.visible) for f in commit.files if f.visible.startswith(table)]
            last = date.fromisoformat(max(recent or dates))
            folders += [f"{table}/date={day}" for day in (last, last + timedelta(days=1))]
        keys = [key for folder in folders for key in await self._store.list(folder)]
        return [key for key in keys if fmt.published_by(key, self._stream) > commit.seq]
