"""Owns one stream of the lake: claims it, loads its state, and stages and commits its flushes."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.engine.engine import Checkpoint, Engine
from stream_svc.engine.rules import Rules
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog, successor
from stream_svc.lake.encoding import encode_side_state, encode_state, parquet_by_date
from stream_svc.lake.format import Commit, DataFile, SourcePosition, StateFile, StatePart
from stream_svc.lake.rollback import RollbackCheck
from stream_svc.lake.store import Store, in_parallel
from stream_svc.lake.stream_reader import StreamReader
from stream_svc.model.frame import Frame
from stream_svc.model.tables import TABLES

_INCREMENTAL_PARTS: tuple[StatePart, ...] = ("jobs", "seen")
"""These are stored as a snapshot and deltas. The other parts are always written whole."""
_MOST_DELTAS = 64
_CLEAN_EVERY_COMMITS = 10


@dataclass(frozen=True)
class Flush:
    """What one commit stores: rows, state and the source's position, all as of one instant."""

    rows: dict[str, list[Frame | pa.RecordBatch]]
    records: Counter[str]
    state: Checkpoint
    snapshot: bool
    """Whether `state` is whole, or only what changed since the last flush."""
    position: SourcePosition
    side_state: dict[str, bytes]
    """Only the entries that have changed. An empty one is deleted."""
    thresholds: tuple[fmt.Thresholds, fmt.Thresholds] | None = None
    corrections: int = 0
    """The last correction whose amendments the state has taken in, if that has changed."""

    def row_counts(self) -> dict[str, int]:
        return {table: sum(map(len, batches)) for table, batches in self.rows.items()}


@dataclass(frozen=True)
class Encoder:
    """Where flushes are encoded. Writers that share one take turns, which bounds their memory."""

    compute: Callable[[Callable[[], Any]], Awaitable[Any]] | None = None
    """Runs work on the engine's thread. In a backlog, a second would fight it for the GIL.

    A live feed's events must not wait behind a flush, nor any behind a snapshot.
    """
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class StreamWriter:
    """Any method may raise FencedError or HaltError; the writer is then of no further use."""

    def __init__(self, store: Store, stream: str, encoder: Encoder | None = None) -> None:
        self._store, self.stream = store, stream
        self._encoder = encoder or Encoder()
        self._log = CommitLog(store, stream)
        self.last = Commit()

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
        kept = [file for file in self.last.state if file.part in _INCREMENTAL_PARTS]
        deltas = [file for file in kept if not file.snapshot]
        delta_bytes = sum(file.size_bytes for file in deltas)
        outweigh = would_shrink and 2 * delta_bytes >= sum(file.size_bytes for file in kept)
        return outweigh or len({fmt.seq_of(file.key) for file in deltas}) >= _MOST_DELTAS

    async def write(self, flush: Flush, *, in_a_backlog: bool = False) -> None:
        compute = self._encoder.compute if in_a_backlog and not flush.snapshot else None
        draft, staged = _Draft(self.stream, successor(self.last), flush), dict[str, str]()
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
        self.last = await self._log.commit(commit)
        if commit.seq % _CLEAN_EVERY_COMMITS == 0:
            await self.clean()

    async def clean(self) -> None:
        await self._log.clean(self.last)

    async def _stage(self, objects: dict[str, bytes]) -> dict[str, str]:
        """Upload them, and return the key that each was given."""
        keys = await in_parallel(lambda key: self._store.stage(key, objects[key]), objects)
        return dict(zip(objects, keys, strict=True))


class _Draft:
    """A commit in the making. Its files are encoded a few at a time, to bound the memory."""

    def __init__(self, stream: str, successor: Commit, flush: Flush) -> None:
        self._stream, self._commit, self._flush = stream, successor, flush
        self._rows = {table: dict(counts) for table, counts in successor.rows.items()}
        self._files: list[DataFile] = []
        self._state = [
            file
            for file in successor.state
            if (file.part in _INCREMENTAL_PARTS and not flush.snapshot)
            or (file.part == "note" and file.name not in flush.side_state)
        ]
        self._keys = (fmt.staged_key(stream, successor.seq, successor.token, n) for n in count())
        self._objects = chain(self._encoded_rows(), self._encoded_state())
        self.is_complete = False

    def encode_more(self) -> dict[str, bytes]:
        objects, size_bytes = {}, 0
        for key, data in self._objects:
            objects[key] = data
            if (size_bytes := size_bytes + len(data)) >= 2 * BATCH_BYTES:
                return objects
        self.is_complete = True
        return objects

    def commit(self) -> Commit:
        return replace(
            self._commit,
            progress=self._flush.position,
            arrival_clock_micros=self._flush.state.clock,
            records=dict(Counter(self._commit.records) + self._flush.records),
            rows=self._rows,
            state=tuple(self._state),
            files=tuple(self._files),
            corrections=max(self._commit.corrections, self._flush.corrections),
            thresholds=self._flush.thresholds or self._commit.thresholds,
        )

    def _encoded_rows(self) -> Iterator[tuple[str, bytes]]:
        for table, batches in self._flush.rows.items():
            for date, rows, data in parquet_by_date(TABLES[table], batches):
                key = next(self._keys)
                visible = fmt.visible_key(table, date, self._stream, self._commit.seq)
                self._files.append(DataFile(key, visible, rows, len(data), fmt.checksum(data)))
                counts = self._rows.setdefault(table, {})
                counts[date] = counts.get(date, 0) + rows
                yield key, data

    def _encoded_state(self) -> Iterator[tuple[str, bytes]]:
        for name, saved in self._flush.side_state.items():
            if saved:
                yield self._state_file("note", encode_side_state(saved), True, name)
        if data := encode_state(self._flush.state.held):  # readers expect one file of them
            yield self._state_file("held", data, True)
        for part in _INCREMENTAL_PARTS:
            batches = iter(getattr(self._flush.state, part))
            while data := encode_state(batches, BATCH_BYTES):
                yield self._state_file(part, data, self._flush.snapshot)

    def _state_file(
        self, part: StatePart, data: bytes, is_whole: bool, name: str = ""
    ) -> tuple[str, bytes]:
        key = next(self._keys)
        self._state.append(StateFile(part, key, len(data), fmt.checksum(data), is_whole, name))
        return key, data
