"""A flush, and the files and the commit that are made of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count

import pyarrow as pa
from msgspec.structs import replace

from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.engine.engine import Checkpoint
from stream_svc.lake import format as fmt
from stream_svc.lake.encoding import encode_side_state, encode_state, parquet_by_date
from stream_svc.lake.format import Commit, DataFile, SourcePosition, StateFile, StatePart
from stream_svc.model.frame import Frame
from stream_svc.model.tables import TABLES

INCREMENTAL_PARTS: tuple[StatePart, ...] = ("jobs", "seen")
"""These are stored as a snapshot and deltas. The other parts are always written whole."""
_BUNDLE_BYTES = 2**18


def is_small(state_bytes: int) -> bool:
    """Whether it costs less to write all of it again, as one bundle, than its changes apart."""
    return state_bytes <= _BUNDLE_BYTES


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


class Draft:
    """A commit in the making. Its files are encoded a few at a time, to bound the memory."""

    def __init__(self, stream: str, successor: Commit, flush: Flush) -> None:
        self._stream, self._commit, self._flush = stream, successor, flush
        self._rows = {table: dict(counts) for table, counts in successor.rows.items()}
        self._files: list[DataFile] = []
        self._state = [
            file
            for file in successor.state
            if (file.part in INCREMENTAL_PARTS and not flush.snapshot)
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
        """Only a snapshot is bundled, so that the next can replace the bundle whole.

        Beside deltas, outdated files would be kept for long, and with them erased names.
        """
        files, bundled, size_bytes = self._state_files(), [], 0
        if self._flush.snapshot:
            for file, data in files:
                bundled.append((file, data))
                if not is_small(size_bytes := size_bytes + len(data)):
                    break
        if len(bundled) > 1 and is_small(size_bytes):
            key, offset = next(self._keys), 0
            for file, data in bundled:
                self._state.append(replace(file, key=key, offset=offset))
                offset += len(data)
            yield key, b"".join(data for _, data in bundled)
            return
        for file, data in chain(bundled, files):
            self._state.append(replace(file, key=(key := next(self._keys))))
            yield key, data

    def _state_files(self) -> Iterator[tuple[StateFile, bytes]]:
        """They have no keys yet."""
        for name, saved in self._flush.side_state.items():
            if saved:
                yield _state_file("note", encode_side_state(saved), True, name)
        if data := encode_state(self._flush.state.held):  # readers expect one file of them
            yield _state_file("held", data, True)
        for part in INCREMENTAL_PARTS:
            batches = iter(getattr(self._flush.state, part))
            while data := encode_state(batches, BATCH_BYTES):
                yield _state_file(part, data, self._flush.snapshot)


def _state_file(
    part: StatePart, data: bytes, is_whole: bool, name: str = ""
) -> tuple[StateFile, bytes]:
    return StateFile(part, "", len(data), fmt.checksum(data), is_whole, name), data
