"""Owns one stream of the lake: claims it, loads its state, and stages and commits its flushes."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from stream_svc.errors import FencedError, HaltError
from stream_svc.jobs.engine import Checkpoint
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog, successor
from stream_svc.lake.encoding import (
    decode_note,
    decode_state,
    encode_note,
    encode_state,
    parquet_by_date,
)
from stream_svc.lake.format import Commit, DataFile, Progress, StateFile, StatePart
from stream_svc.lake.parallel import in_parallel
from stream_svc.lake.retrying import stage
from stream_svc.model.frame import Frame
from stream_svc.model.tables import TABLES
from stream_svc.ports import Store

_ENGINE_PARTS: tuple[StatePart, ...] = ("held", "jobs", "seen")
_MOST_DELTAS = 64
_CLEAN_EVERY_COMMITS = 10


@dataclass(frozen=True)
class Flush:
    """Rows, state and progress, all as of one instant."""

    rows: dict[str, list[Frame | pa.RecordBatch]]
    records: Counter[str]
    state: Checkpoint
    snapshot: bool
    """Whether `state` is whole, or only what changed since the last flush."""
    progress: Progress
    notes: dict[str, bytes]
    """Those that changed."""


@dataclass(frozen=True)
class Encoder:
    """Writers that share one take turns, which bounds their memory."""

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

    async def claim(self, beginning: Callable[[], Awaitable[Progress]] | None = None) -> str:
        """Fence the previous writer, finish its publishing, and return its last token.

        `beginning` says where a stream starts that has read nothing yet.
        """
        self.last = previous = await self._log.newest()
        claim = replace(successor(previous), recent=await self._log.recent_files(previous))
        if beginning and previous.progress.next_offset is None:
            claim = replace(claim, progress=await beginning())
        self.last = await self._log.commit(claim)
        await self.clean()
        return previous.token

    async def load(self) -> Checkpoint:
        parts = {
            part: decode_state([await self._read(f) for f in self.last.state if f.part == part])
            for part in _ENGINE_PARTS
        }
        return Checkpoint(self.last.arrival_clock_micros, **parts)

    async def load_notes(self) -> dict[str, bytes]:
        notes = [file for file in self.last.state if file.part == "note"]
        return {file.name: decode_note(await self._read(file)) for file in notes}

    async def peek_notes(self) -> dict[str, bytes]:
        """The newest commit's, with no claim."""
        while True:
            self.last = await self._log.newest()
            with suppress(FencedError):
                return await self.load_notes()

    def changed_notes(self, notes: dict[str, bytes]) -> dict[str, bytes]:
        stored = {(file.name, file.sha256) for file in self.last.state}
        return {
            name: note
            for name, note in notes.items()
            if (name, fmt.checksum(encode_note(note))) not in stored
        }

    async def _read(self, file: StateFile) -> bytes:
        data = await self._store.get(file.key)
        if data is None or await asyncio.to_thread(fmt.checksum, data) != file.sha256:
            await self._log.check_is_newest(self.last)
            raise HaltError(
                f"the state file {file.key} is {'missing' if data is None else 'damaged'}: "
                "put an intact copy of it back, or build a new lake from Kafka"
            )
        return data

    def wants_snapshot(self, *, would_shrink: bool = True) -> bool:
        """While state only grows, a snapshot would merely repeat the deltas."""
        kept = [file for file in self.last.state if file.part in ("jobs", "seen")]
        deltas = [file for file in kept if not file.snapshot]
        delta_bytes = sum(file.size_bytes for file in deltas)
        outweigh = would_shrink and 2 * delta_bytes >= sum(file.size_bytes for file in kept)
        return outweigh or len({fmt.seq_of(file.key) for file in deltas}) >= _MOST_DELTAS

    async def write(self, flush: Flush, *, in_a_backlog: bool = False) -> None:
        async with self._encoder.turn:
            compute = self._encoder.compute if in_a_backlog and not flush.snapshot else None
            commit, objects = await (compute or asyncio.to_thread)(lambda: self._prepare(flush))
        keys = await in_parallel(lambda key: stage(self._store, key, objects[key]), objects)
        staged = dict(zip(objects, keys, strict=True))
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

    def _prepare(self, flush: Flush) -> tuple[Commit, dict[str, bytes]]:
        commit = successor(self.last)
        objects: dict[str, bytes] = {}

        def add(data: bytes) -> str:
            key = fmt.staged_key(self.stream, commit.seq, commit.token, len(objects))
            objects[key] = data
            return key

        files, rows = [], {table: dict(counts) for table, counts in commit.rows.items()}
        for table, batches in flush.rows.items():
            for date, count, data in parquet_by_date(TABLES[table], batches):
                visible = fmt.visible_key(table, date, self.stream, commit.seq)
                files.append(DataFile(add(data), visible, count, len(data), fmt.checksum(data)))
                counts = rows.setdefault(table, {})
                counts[date] = counts.get(date, 0) + count

        state = [
            file
            for file in commit.state
            if (file.part in ("jobs", "seen") and not flush.snapshot)
            or (file.part == "note" and file.name not in flush.notes)
        ]
        for name, note in flush.notes.items():
            data = encode_note(note)
            state.append(StateFile("note", add(data), len(data), fmt.checksum(data), True, name))
        for part in _ENGINE_PARTS:
            if content := encode_state(getattr(flush.state, part)):
                whole = flush.snapshot or part == "held"
                state.append(
                    StateFile(part, add(content), len(content), fmt.checksum(content), whole)
                )

        return replace(
            commit,
            progress=flush.progress,
            arrival_clock_micros=flush.state.clock,
            records=dict(Counter(commit.records) + flush.records),
            rows=rows,
            state=tuple(state),
            files=tuple(files),
        ), objects
