"""The commit protocol. Its order of calls is what makes the lake exact; docs/architecture.md
gives the reason for each step."""

import secrets
import time
from collections.abc import Collection

from msgspec.structs import replace

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Commit, DataFile, Manifest, Published
from stream_svc.lake.intent_log import newest_intent
from stream_svc.lake.rollback import RollbackCheck
from stream_svc.lake.store import Store, in_parallel

COMMITS_KEPT = 100
FILES_PER_MANIFEST = 100


def successor(commit: Commit) -> Commit:
    """The same contents under the next number and a new token."""
    return replace(
        commit, format_version=fmt.FORMAT_VERSION, seq=commit.seq + 1, token=secrets.token_hex(8)
    )


class CommitLog:
    """One stream's commits."""

    def __init__(self, store: Store, stream: str) -> None:
        self._store, self._stream = store, stream

    async def peek(self) -> Commit:
        """The newest commit as of some moment of this call; an empty one if the stream is new."""
        seq = await self._newest_seq()
        while seq:
            key = fmt.commit_key(self._stream, seq)
            data, latest = await self._store.get(key), await self._newest_seq()
            # A number old enough to have been deleted may now be that of a writer that slept.
            if data is not None and seq > latest - COMMITS_KEPT:
                if (commit := fmt.decode(key, data, Commit)).seq != seq:
                    raise HaltError(
                        f"{key} is damaged (it holds commit {commit.seq}): put an intact copy of "
                        "it back"
                    )
                return commit
            if latest == seq:
                raise HaltError(f"{key} is missing: put it back, under that name")
            seq = latest
        return Commit()

    async def newest(self, rollback: RollbackCheck | None = None) -> Commit:
        """The commit from which to go on writing."""
        rollback = rollback or RollbackCheck(self._store)
        while True:
            commit = await self.peek()
            if not (ahead := await rollback.evidence(self._stream, commit)):
                return commit
            if await self._newest_seq() == commit.seq:  # or another writer is at work
                raise HaltError(ahead)

    async def commit(self, commit: Commit) -> Commit:
        """Make it the newest and publish its files, or raise FencedError and publish nothing."""
        commit = replace(commit, committed_at=round(time.time(), 3))
        key = fmt.commit_key(self._stream, commit.seq)
        if not await self._store.create(key, fmt.encode(commit)):
            raise FencedError(f"another writer made commit {commit.seq} of {self._stream}")
        # Once old commits are deleted, their numbers can be created again by a writer that slept.
        await self.check_is_newest(commit)
        published = await in_parallel(self.publish, commit.files)
        for file, is_published in zip(commit.files, published, strict=True):
            if not is_published:
                await self.check_is_newest(commit)
                raise HaltError(
                    f"{file.visible} is missing or damaged, and so is its source {file.staged}: "
                    "restore either from a backup"
                )
        return commit

    async def publish(self, file: DataFile) -> bool:
        """False if it is lost. Compaction removes a published file's source, and later the file."""
        if await self._store.publish(file.staged, file.visible, file.size_bytes):
            return True
        intent = await newest_intent(self._store, fmt.folder_of(file.visible))
        return intent.replaces(file.visible)

    async def check_is_newest(self, commit: Commit) -> None:
        if (newest := await self._newest_seq()) > commit.seq:
            raise FencedError(f"another writer has taken over {self._stream}")
        if newest < commit.seq:  # then it may lack a newer one as well
            raise FencedError(f"the store's listing lacks commit {commit.seq} of {self._stream}")

    async def recent_files(self, commit: Commit) -> tuple[Published, ...]:
        """Its `recent`, or if it has none, the files of the commits that are kept."""
        if commit.recent is not None:
            return commit.recent
        seqs = range(max(commit.seq - COMMITS_KEPT, 0) + 1, commit.seq + 1)
        keys = [fmt.commit_key(self._stream, seq) for seq in seqs]
        files: dict[str, Published] = {}
        for key, data in zip(keys, await in_parallel(self._store.get, keys), strict=True):
            earlier = fmt.decode(key, data, Commit) if data else Commit()
            for file in earlier.files:
                files.setdefault(file.visible, file.published(earlier.committed_at))
        return tuple(files.values())

    async def file_away(self, passed: Commit) -> tuple[Published, ...]:
        """Once it has many recent files, list them in manifests. Return those still to carry."""
        if len(recent := passed.recent or ()) < FILES_PER_MANIFEST:
            return recent
        by_date: dict[str, list[Published]] = {}
        for file in recent:
            by_date.setdefault(fmt.date_of(file.visible), []).append(file)

        async def write(day: str) -> None:
            manifest = fmt.encode(Manifest(files=tuple(by_date[day])))
            await self._store.create(fmt.manifest_key(day, self._stream, passed.seq), manifest)

        await in_parallel(write, by_date)
        return ()

    async def clean(self, passed: Commit, spared: Collection[str] = ()) -> None:
        """Delete what nobody can need any more, given a commit for which `commit` returned."""
        named = {*spared, *(f.key for f in passed.state), *(f.staged for f in passed.files)}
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
