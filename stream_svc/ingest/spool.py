"""An import's events, compressed while they wait: all must be read before any can apply."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.chunks import Chunk, joined
from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, concat, with_column
from stream_svc.columnar.segments import among, grouped
from stream_svc.columnar.sizes import BATCH_BYTES, large_bytes
from stream_svc.engine.histories import Histories, Timed
from stream_svc.engine.identity import Identity, identify
from stream_svc.ingest.revisions import as_revisions
from stream_svc.lake.spill import Packed, Spill
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.model.tables import INT, TEXT
from stream_svc.stream.auxiliary import SourcedRecord

_PACKED_AT_ONCE = 20_000
_MOST_UNPACKED_BYTES = 32 * 2**20
_KEPT_BYTES_PER_EVENT = 256
"""So ordinary events stay in memory, and what large values add goes to a temporary file."""


class Spool:
    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._spill = Spill(_KEPT_BYTES_PER_EVENT)
        self._packed: list[tuple[int, Packed]] = []
        self._large_bytes: list[Ints | None] = []
        self.no_events = joined([]).events
        self.sources: set[str] = set()
        """Those that have events."""
        self._formats: dict[str, str] = {}
        self._import_id: int | None = None
        self.revisions: Keys = np.empty(0, np.uint64)
        """Sorted. These events get an id, since the lake has them with less in them."""
        rest, keys = [], []
        for chunk in _gathered(chunks):
            rest.append(chunk._replace(events=self.no_events))
            self._packed.append((len(chunk.events), self._spill.pack(chunk.events)))
            self.sources.update(chunk.events["source"].unique().to_pylist())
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

    def mark(self, import_id: int, formats: dict[str, str]) -> None:
        """From now on its rows say which import added them. The formats are by source."""
        self._import_id, self._formats = import_id, formats
        self.rejects = self._with_import_id(self.rejects)

    def sourced(self) -> list[SourcedRecord]:
        return [
            SourcedRecord(one, source, None, line, self._import_id)
            for source, line, one in self.auxiliary
            if isinstance(one, AuxiliaryRecord)
        ]

    def slices(self, wanted: Mask, size: int) -> Iterator[tuple[pa.RecordBatch, bool]]:
        """Whole jobs, oldest first. Each says whether its last job goes on in the next."""
        slices = self.histories.slices(wanted, size, self.large_bytes())
        sources, formats = (
            pa.array(texts, TEXT) for texts in ([*self._formats], [*self._formats.values()])
        )
        for number, events in self.in_slices(slices.of_row):
            of_rows = formats.take(pc.index_in(events["source"], sources))
            marked = with_column(self._with_import_id(events), "source_format", of_rows)
            if len(self.revisions):
                marked = as_revisions(marked, among(identify(events).event_key, self.revisions))
            yield marked, number in slices.unfinished

    def _with_import_id(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return with_column(rows, "import_id", pa.repeat(pa.scalar(self._import_id, INT), len(rows)))

    def whole(self) -> Chunk:
        events = concat([self._spill.unpack(packed) for _, packed in self._packed])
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
        first_needed: dict[int, list[tuple[int, int, Packed]]] = defaultdict(list)
        pack, unpack, start = self._spill.pack, self._spill.unpack, 0
        for size, packed in self._packed:
            numbers = slice_of_row[start : start + size]
            if len(wanted := numbers[numbers != UNKNOWN]):
                first_needed[int(wanted.min())].append((start, size, packed))
            start += size
        parts: dict[int, dict[int, pa.RecordBatch | Packed]] = defaultdict(dict)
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
    for number, rows in grouped(numbers):
        if number != UNKNOWN:
            # A view holds on to the whole batch, so it must be a good part of it.
            are_adjacent = len(events) // 4 <= rows[-1] - rows[0] + 1 == len(rows)
            yield number, events[rows[0] : rows[-1] + 1] if are_adjacent else events.take(rows)
