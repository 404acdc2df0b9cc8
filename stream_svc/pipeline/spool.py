"""An import's events, compressed while they wait: all must be read before any can apply."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from stream_svc.adapters.chunks import Chunk, joined
from stream_svc.jobs.histories import Histories, Timed
from stream_svc.jobs.identity import Identity
from stream_svc.jobs.segments import Segments
from stream_svc.model.columns import UNKNOWN, Ints, concat

_PACKED_AT_ONCE = 20_000
_MOST_UNPACKED_BYTES = 32 * 2**20
_LZ4 = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spool:
    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._packed: list[tuple[int, pa.Buffer]] = []
        self.no_events = joined([]).events
        rest, keys = [], []
        for chunk in _gathered(chunks):
            rest.append(chunk._replace(events=self.no_events))
            self._packed.append((len(chunk.events), _pack(chunk.events)))
            time, identity = Timed.of(chunk.events)
            keys.append((time, *identity))
        _, self.rejects, self.others = joined(rest)
        times, *identities = map(np.concatenate, zip(*keys, strict=True))
        del keys
        pa.default_memory_pool().release_unused()
        self.histories = Histories(Timed(times, Identity(*identities)))

    def __len__(self) -> int:
        """Events only."""
        return len(self.histories.time)

    def whole(self) -> Chunk:
        events = concat([_unpack(packed) for _, packed in self._packed])
        return Chunk(events, self.rejects, self.others)

    def in_slices(self, slice_of_row: Ints) -> Iterator[pa.RecordBatch]:
        """Each slice's events in the order in which they came. UNKNOWN leaves a row out.

        A batch is unpacked once, when first needed, and its other slices' rows are set aside.
        """
        first_needed: dict[int, list[tuple[int, int, pa.Buffer]]] = defaultdict(list)
        start = 0
        for size, packed in self._packed:
            numbers = slice_of_row[start : start + size]
            if len(wanted := numbers[numbers != UNKNOWN]):
                first_needed[int(wanted.min())].append((start, size, packed))
            start += size
        parts: dict[int, dict[int, pa.RecordBatch | pa.Buffer]] = defaultdict(dict)
        for number in range(int(slice_of_row.max(initial=UNKNOWN)) + 1):
            unpacked_bytes = 0
            for start, size, packed in first_needed.pop(number, ()):
                for owner, rows in _divided(_unpack(packed), slice_of_row[start : start + size]):
                    unpacked_bytes += rows.get_total_buffer_size() * (owner == number + 1)
                    is_soon = owner <= number + (unpacked_bytes <= _MOST_UNPACKED_BYTES)
                    parts[owner][start] = rows if is_soon else _pack(rows)
            if number in parts:
                yield concat([_unpack(part) for _, part in sorted(parts.pop(number).items())])


def _gathered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Small ones joined, and at least one."""
    waiting: list[Chunk] = []
    events = size_bytes = 0
    for chunk in chunks:
        waiting.append(chunk)
        events += len(chunk.events)
        size_bytes += chunk.events.get_total_buffer_size()
        if events >= _PACKED_AT_ONCE or size_bytes >= _MOST_UNPACKED_BYTES:
            yield joined(waiting) if len(waiting) > 1 else chunk
            waiting, events, size_bytes = [], 0, 0
    yield joined(waiting)


def _divided(events: pa.RecordBatch, numbers: Ints) -> Iterator[tuple[int, pa.RecordBatch]]:
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, Segments.of_equal(numbers[order]).first[1:]):
        if (number := int(numbers[rows[0]])) != UNKNOWN:
            are_adjacent = rows[-1] - rows[0] + 1 == len(rows)
            yield number, events[rows[0] : rows[-1] + 1] if are_adjacent else events.take(rows)


def _pack(events: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, events.schema, options=_LZ4) as writer:
        writer.write_batch(events)
    return pa.py_buffer(sink.getvalue().to_pybytes())  # the sink's own has room to spare


def _unpack(part: pa.RecordBatch | pa.Buffer) -> pa.RecordBatch:
    if isinstance(part, pa.RecordBatch):
        return part
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(part, options=options).read_next_batch()
