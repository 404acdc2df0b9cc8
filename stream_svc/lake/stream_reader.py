"""Reads the state that one commit of a stream has stored. Nothing here writes."""

import asyncio
from collections.abc import AsyncIterator

from stream_svc.engine.engine import Checkpoint
from stream_svc.errors import HaltError
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.encoding import decode_side_state, decode_state
from stream_svc.lake.format import Commit, StateFile, StatePart, checksum
from stream_svc.lake.store import Store

_ENGINE_PARTS: tuple[StatePart, ...] = ("held", "jobs", "seen")


class StreamReader:
    """A writer may delete the commit's files at any time. Reading them then raises FencedError."""

    def __init__(self, store: Store, stream: str, commit: Commit) -> None:
        self._store, self._stream, self._commit = store, stream, commit
        self._bundle: tuple[str, bytes | None] = ("", None)

    async def checkpoints(self, *, with_hashes: bool = True) -> AsyncIterator[Checkpoint]:
        """Yield the engine's state in the order in which to restore it, one file at a time."""
        for part in _ENGINE_PARTS:
            for file in self.files(part) if with_hashes or part != "seen" else ():
                parts = dict.fromkeys(_ENGINE_PARTS, ()) | {
                    part: decode_state([await self.read(file)])
                }
                yield Checkpoint(self._commit.arrival_clock_micros, **parts)

    async def side_state(self) -> dict[str, bytes]:
        """Return what the adapters and trackers have saved, by name."""
        return {file.name: decode_side_state(await self.read(file)) for file in self.files("note")}

    def files(self, part: StatePart) -> list[StateFile]:
        """List the files of one part of the state, oldest first."""
        return [file for file in self._commit.state if file.part == part]

    async def read(self, file: StateFile) -> bytes:
        """Return the file's contents, once they have been checked against its checksum."""
        data = await self.download(file)
        if data is None or await asyncio.to_thread(checksum, data) != file.sha256:
            await CommitLog(self._store, self._stream).check_is_newest(self._commit)
            raise HaltError(
                f"the state file {file.key} is {'missing' if data is None else 'damaged'}: "
                "put an intact copy of it back, or build a new lake from Kafka"
            )
        return data

    async def download(self, file: StateFile) -> bytes | None:
        """Unchecked. The files of a bundle cost one request together."""
        if file.offset is None:
            return await self._store.get(file.key)
        if self._bundle[0] != file.key:
            self._bundle = (file.key, await self._store.get(file.key))
        return file.within(self._bundle[1])
