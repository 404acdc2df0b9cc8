"""Owns one stream of the lake: claims it, loads its state, and stages and commits its flushes."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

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
from stream_svc.model.tables import TABLES
from stream_svc.ports import Store

_ENGINE_PARTS: tuple[StatePart, ...] = ("held", "jobs", "seen")
_MOST_DELTAS = 64
_CLEAN_EVERY_COMMITS = 10
_PARALLEL_UPLOADS = 8


@dataclass(frozen=True)
class Flush:
    """Rows, state and progress, all as of one instant."""

    rows: dict[str, list[pa.RecordBatch]]
    records: Counter[str]
    state: Checkpoint
    snapshot: bool
    """Whether `state` is whole, or only what changed since the last flush."""
    progress: Progress
    notes: dict[str, bytes]
    """Those that changed."""


class StreamWriter:
    """Any method may raise FencedError or HaltError; the writer is then of no further use."""

    def __init__(self, store: Store, stream: str) -> None:
        self._store, self.stream = store, stream
        self._log = CommitLog(store, stream)
        self.last = Commit()

    async def claim(self) -> str:
        """Fence the previous writer, finish its publishing, and return its last token."""
        self.last = previous = await self._log.newest()
        self.last = await self._log.commit(successor(previous))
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
            if (name, _checksum(encode_note(note))) not in stored
        }

    async def _read(self, file: StateFile) -> bytes:
        data = await self._store.get(file.key)
        if data is None or await asyncio.to_thread(_checksum, data) != file.sha256:
            await self._log.check_is_newest(self.last)
            raise HaltError(
                f"the state file {file.key} is {'missing' if data is None else 'damaged'}: "
                "put an intact copy of it back, or build a new lake from Kafka"
            )
        return data

    @property
    def wants_snapshot(self) -> bool:
        kept = [file for file in self.last.state if file.part in ("jobs", "seen")]
        deltas = [file for file in kept if not file.snapshot]
        delta_bytes = sum(file.size_bytes for file in deltas)
        outweigh = 2 * delta_bytes >= sum(file.size_bytes for file in kept)
        return outweigh or len({fmt.seq_of(file.key) for file in deltas}) >= _MOST_DELTAS

    async def write(self, flush: Flush) -> None:
        commit, objects = await asyncio.to_thread(self._prepare, flush)
        for start in range(0, len(objects), _PARALLEL_UPLOADS):
            # The names are new, so "it exists" can only come from a retry of the same bytes.
            group = objects[start : start + _PARALLEL_UPLOADS]
            await asyncio.gather(*(self._store.create(key, data) for key, data in group))
        self.last = await self._log.commit(commit)
        if commit.seq % _CLEAN_EVERY_COMMITS == 0:
            await self.clean()

    async def clean(self) -> None:
        await self._log.clean(self.last)

    def _prepare(self, flush: Flush) -> tuple[Commit, list[tuple[str, bytes]]]:
        commit = successor(self.last)
        objects: list[tuple[str, bytes]] = []

        def stage(data: bytes) -> str:
            objects.append(
                (fmt.staged_key(self.stream, commit.seq, commit.token, len(objects)), data)
            )
            return objects[-1][0]

        files, rows = [], {table: dict(counts) for table, counts in commit.rows.items()}
        for table, batches in flush.rows.items():
            for date, count, data in parquet_by_date(TABLES[table], batches):
                visible = fmt.visible_key(table, date, self.stream, commit.seq)
                files.append(DataFile(stage(data), visible, count, len(data), _checksum(data)))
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
            state.append(StateFile("note", stage(data), len(data), _checksum(data), True, name))
        for part in _ENGINE_PARTS:
            if content := encode_state(getattr(flush.state, part)):
                whole = flush.snapshot or part == "held"
                state.append(
                    StateFile(part, stage(content), len(content), _checksum(content), whole)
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


def _checksum(data: bytes) -> str:
    return sha256(data).hexdigest()
