"""Owns one stream of the lake: claims it, loads its state, and stages and commits its flushes."""

import asyncio
import dataclasses
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from stream_svc.engine.engine import Checkpoint, Engine
from stream_svc.engine.rules import Rules
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog, successor
from stream_svc.lake.encoding import decode_side_state
from stream_svc.lake.flush import INCREMENTAL_PARTS, Draft, Flush, is_small
from stream_svc.lake.format import Commit, SourcePosition, StateFile
from stream_svc.lake.rollback import RollbackCheck
from stream_svc.lake.store import Store, in_parallel
from stream_svc.lake.stream_reader import StreamReader

_MOST_DELTAS = 64
_CLEAN_EVERY_COMMITS = _COMMITS_LEFT_TO_READERS = 10


@dataclass(frozen=True)
class Encoder:
    """Where flushes are encoded. Writers that share one take turns, which bounds their memory."""

    compute: Callable[[Callable[[], Any]], Awaitable[Any]] | None = None
    """Runs work on the engine's thread. In a backlog, a second would fight it for the GIL.

    A live feed's events must not wait behind a flush, nor any behind a large snapshot.
    """
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class StreamWriter:
    """Any method may raise FencedError or HaltError; the writer is then of no further use."""

    def __init__(self, store: Store, stream: str, encoder: Encoder | None = None) -> None:
        self._store, self.stream = store, stream
        self._encoder = encoder or Encoder()
        self._log = CommitLog(store, stream)
        self.last = Commit()
        self._earlier_state = deque[set[str]](maxlen=_COMMITS_LEFT_TO_READERS)

    async def claim(
        self,
        beginning: Callable[[], Awaitable[SourcePosition]] | None = None,
        rollback: RollbackCheck | None = None,
    ) -> str:
        """Fence the previous writer, finish its publishing, and return its last token.

        `beginning` says where a stream starts that has read nothing yet.
        """
        self.last = previous = await self._log.newest(rollback)
        claim = replace(successor(previous), recent=await self._log.recent_files(previous))
        if beginning and previous.progress.next_offset is None:
            claim = replace(claim, progress=await beginning())
        self.last = await self._log.commit(claim)
        await self.clean()
        return previous.token

    @property
    def outage(self) -> str | None:
        """Why the store is unavailable, if it is."""
        return self._store.outage

    @property
    def reader(self) -> StreamReader:
        """A reader of the last commit's state."""
        return StreamReader(self._store, self.stream, self.last)

    async def load_engine(self, rules: Rules, *, with_hashes: bool = True) -> Engine:
        engine = Engine(rules, Checkpoint(self.last.arrival_clock_micros, (), (), ()))
        async for saved in self.reader.checkpoints(with_hashes=with_hashes):
            await (self._encoder.compute or asyncio.to_thread)(partial(engine.restore, saved))
        return engine

    def without_adapters_state(self) -> dict[str, bytes]:
        """Side state that deletes what imports kept up to format 3. It can hold owners' names."""
        return {file.name: b"" for file in self.last.state if file.name.startswith("adapter/")}

    async def check_is_newest(self) -> None:
        await self._log.check_is_newest(self.last)

    def wants_snapshot(self, *, would_shrink: bool = True) -> bool:
        """Whether to write all the state next. While it only grows, that would repeat deltas."""
        if self._has_small_state:
            return True
        deltas = [file for file in self._incremental_state if not file.snapshot]
        outweigh = would_shrink and 2 * _bytes_of(deltas) >= _bytes_of(self._incremental_state)
        return outweigh or len({fmt.seq_of(file.key) for file in deltas}) >= _MOST_DELTAS

    async def write(self, flush: Flush, *, in_a_backlog: bool = False) -> None:
        is_brief = not flush.snapshot or self._has_small_state
        compute = self._encoder.compute if in_a_backlog and is_brief else None
        if flush.snapshot:
            flush = await self._with_bundled_side_state(flush)
        draft, staged = Draft(self.stream, successor(self.last), flush), dict[str, str]()
        while not draft.is_complete:
            async with self._encoder.turn:
                objects = await (compute or asyncio.to_thread)(draft.encode_more)
            staged |= await self._stage(objects)
            del objects
        commit = draft.commit()
        new = (file.published(round(time.time(), 3)) for file in commit.files)
        commit = replace(
            commit,
            files=tuple(replace(file, staged=staged[file.staged]) for file in commit.files),
            state=tuple(replace(file, key=staged.get(file.key, file.key)) for file in commit.state),
            recent=(*await self._log.file_away(self.last), *new),
        )
        self._earlier_state.append({file.key for file in self.last.state})
        self.last = await self._log.commit(commit)
        if commit.seq % _CLEAN_EVERY_COMMITS == 0:
            await self.clean_behind_readers()

    async def clean(self) -> None:
        await self._log.clean(self.last)

    async def clean_behind_readers(self) -> None:
        """Like `clean`, but a reader that began a few commits ago can still fetch their state."""
        await self._log.clean(self.last, spared=set[str]().union(*self._earlier_state))

    @property
    def _incremental_state(self) -> list[StateFile]:
        return [file for file in self.last.state if file.part in INCREMENTAL_PARTS]

    @property
    def _has_small_state(self) -> bool:
        return is_small(_bytes_of(self._incremental_state))

    async def _with_bundled_side_state(self, flush: Flush) -> Flush:
        """Unchanged side state is written again, or it would keep its outdated bundle."""
        reader, side_state = self.reader, dict(flush.side_state)
        for file in reader.files("note"):
            if file.offset is not None and file.name not in side_state:
                side_state[file.name] = decode_side_state(await reader.read(file))
        return dataclasses.replace(flush, side_state=side_state)

    async def _stage(self, objects: dict[str, bytes]) -> dict[str, str]:
        """Upload them, and return the key that each was given."""
        keys = await in_parallel(lambda key: self._store.stage(key, objects[key]), objects)
        return dict(zip(objects, keys, strict=True))


def _bytes_of(files: list[StateFile]) -> int:
    return sum(file.size_bytes for file in files)
