"""An import's events, compressed while they wait: all must be read before any can apply."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple
from weakref import finalize

import numpy as np
import pyarrow as pa

from stream_svc.adapters.chunks import Chunk, joined
from stream_svc.columnar.arrays import UNKNOWN, Ints, concat
from stream_svc.columnar.segments import Segments
from stream_svc.columnar.sizes import BATCH_BYTES, large_bytes
from stream_svc.engine.histories import Histories, Timed
from stream_svc.engine.identity import Identity
from stream_svc.errors import ServiceError

_PACKED_AT_ONCE = 20_000
_MOST_UNPACKED_BYTES = 32 * 2**20
_KEPT_BYTES, _KEPT_BYTES_PER_EVENT = 32 * 2**20, 256
_LZ4 = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class _InFile(NamedTuple):
    start: int
    size: int


_Packed = bytes | _InFile


class _Packer:
    """Ordinary events stay in memory. What large values add goes to a temporary file."""

    def __init__(self) -> None:
        self._room_bytes = _KEPT_BYTES
        self._file: IO[bytes] | None = None

    def pack(self, events: pa.RecordBatch) -> _Packed:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, events.schema, options=_LZ4) as writer:
            writer.write_batch(events)
        data = sink.getvalue()
        self._room_bytes += min(_KEPT_BYTES_PER_EVENT * len(events), len(data))
        if len(data) > self._room_bytes:
            return self._spilled(data)
        self._room_bytes -= len(data)
        return bytes(data)  # the sink's own has room to spare

    def unpack(self, part: pa.RecordBatch | _Packed) -> pa.RecordBatch:
        if isinstance(part, pa.RecordBatch):
            return part
        if isinstance(part, _InFile):
            assert self._file
            self._file.seek(part.start)
            part = self._file.read(part.size)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(part, options=options).read_next_batch()

    def _spilled(self, data: pa.Buffer) -> _InFile:
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                finalize(self, self._file.raw.close)
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise ServiceError(
                f"cannot keep the events in a temporary file: {error}. Set TMPDIR to a folder "
                "with more room, and run this again."
            ) from None
        return _InFile(start, len(data))


class Spool:
    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._packer = _Packer()
        self._packed: list[tuple[int, _Packed]] = []
        self._large_bytes: list[Ints | None] = []
        self.no_events = joined([]).events
        rest, keys = [], []
        for chunk in _gathered(chunks):
            rest.append(chunk._replace(events=self.no_events))
            self._packed.append((len(chunk.events), self._packer.pack(chunk.events)))
            self._large_bytes.append(large_bytes(chunk.events))
            time, identity = Timed.of(chunk.events)
            keys.append((time, *identity))
        _, self.rejects, self.auxiliary = joined(rest)
        times, *identities = map(np.concatenate, zip(*keys, strict=True))
        del keys
        pa.default_memory_pool().release_unused()
        self.histories = Histories(Timed(times, Identity(*identities)))

    def __len__(self) -> int:
        """The number of events, without rejects and auxiliary records."""
        return len(self.histories.time)

    def whole(self) -> Chunk:
        events = concat([self._packer.unpack(packed) for _, packed in self._packed])
        return Chunk(events, self.rejects, self.auxiliary)

    def large_bytes(self) -> Ints | None:
        """What each event's large values take. None if no batch has any."""
        if all(sizes is None for sizes in self._large_bytes):
            return None
        batches = zip(self._packed, self._large_bytes, strict=True)
        return np.concatenate([np.zeros(n, np.int64) if s is None else s for (n, _), s in batches])

    def in_slices(self, slice_of_row: Ints) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each slice's number, and its events as they came. UNKNOWN leaves a row out.

        A batch is unpacked once, when first needed, and its other slices' rows are set aside.
        """
        first_needed: dict[int, list[tuple[int, int, _Packed]]] = defaultdict(list)
        pack, unpack, start = self._packer.pack, self._packer.unpack, 0
        for size, packed in self._packed:
            numbers = slice_of_row[start : start + size]
            if len(wanted := numbers[numbers != UNKNOWN]):
                first_needed[int(wanted.min())].append((start, size, packed))
            start += size
        parts: dict[int, dict[int, pa.RecordBatch | _Packed]] = defaultdict(dict)
        for number in range(int(slice_of_row.max(initial=UNKNOWN)) + 1):
            unpacked_bytes = 0
            for start, size, packed in first_needed.pop(number, ()):
                for owner, rows in _divided(unpack(packed), slice_of_row[start : start + size]):
                    unpacked_bytes += rows.get_total_buffer_size() * (owner == number + 1)
                    is_soon = owner <= number + (unpacked_bytes <= _MOST_UNPACKED_BYTES)
                    parts[owner][start] = rows if is_soon else pack(rows)
            if number in parts:
                yield number, concat([unpack(p) for _, p in sorted(parts.pop(number).items())])


def _gathered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Join small chunks together. Always yield at least one."""
    waiting: list[Chunk] = []
    events = size_bytes = 0
    for chunk in chunks:
        waiting.append(chunk)
        events += len(chunk.events)
        size_bytes += chunk.events.get_total_buffer_size()
        if events >= _PACKED_AT_ONCE or size_bytes >= BATCH_BYTES:
            yield joined(waiting) if len(waiting) > 1 else chunk
            waiting, events, size_bytes = [], 0, 0
    yield joined(waiting)


def _divided(events: pa.RecordBatch, numbers: Ints) -> Iterator[tuple[int, pa.RecordBatch]]:
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, Segments.of_equal(numbers[order]).first[1:]):
        if (number := int(numbers[rows[0]])) != UNKNOWN:
            # A view holds on to the whole batch, so it must be a good part of it.
            are_adjacent = len(events) // 4 <= rows[-1] - rows[0] + 1 == len(rows)
            yield number, events[rows[0] : rows[-1] + 1] if are_adjacent else events.take(rows)
