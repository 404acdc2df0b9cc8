"""The commit protocol. Its order of calls is what makes the lake exact; docs/architecture.md
gives the reason for each step."""

import secrets
import time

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
        while (seq := await self._newest_seq()) or await self._has_published():
            if not seq and not await self._newest_seq():  # another writer may just have begun
                raise HaltError(
                    f"the lake has files of {self._stream} but none of its commits, so reading "
                    f"again would double rows: restore {fmt.commits_folder(self._stream)}, or "
                    "remove those files"
                )
            key = fmt.commit_key(self._stream, seq)
            if (data := await self._store.get(key)) is not None:
                return fmt.decode(key, data, Commit)
        return Commit()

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

    async def _has_published(self) -> bool:
        for table in TABLES:
            if self._stream in map(fmt.stream_of, await self._store.list(table)):
                return True
        return False
