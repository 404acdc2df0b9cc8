"""Tells records' encodings apart by their first bytes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs import wire
from stream_svc.model.columns import Ints, Mask, as_ints, as_mask
from stream_svc.model.event import MAX_RECORD_BYTES, RawRecord, Unreadable

JSON, UNREADABLE = b"json", b"unreadable"
_SORTED_BY_COLUMN = 4  # so many kinds; any further records are sorted one at a time


@dataclass(frozen=True)
class Framed:
    """Records, with their positions grouped by encoding and writer schema."""

    values: pa.Array
    groups: dict[bytes, Ints]
    unreadable: dict[int, Unreadable]
    """These are null among the values."""

    def record(self, position: int) -> RawRecord:
        record: RawRecord = self.unreadable.get(position) or self.values[position].as_py()
        return record


def frame(records: Sequence[RawRecord] | pa.Array) -> Framed:
    """An array must be of large_binary."""
    values, unreadable = records, {}
    if not isinstance(records, pa.Array):
        unreadable = {at: one for at, one in enumerate(records) if isinstance(one, Unreadable)}
        values = pa.array([r if isinstance(r, bytes) else None for r in records], pa.large_binary())
    return Framed(values, _groups(values), unreadable)


def _groups(values: pa.Array) -> dict[bytes, Ints]:
    sizes = as_ints(pc.binary_length(values))
    is_left = (sizes >= 0) & (sizes <= MAX_RECORD_BYTES)
    found: dict[bytes, list[int]] = defaultdict(list)
    found[UNREADABLE] = np.flatnonzero(~is_left).tolist()
    groups: dict[bytes, Ints] = {}
    while is_left.any() and len(groups) < _SORTED_BY_COLUMN:
        header = _header(values[is_left.argmax()].as_py())
        has_it = _have_header(values, sizes, header) & is_left
        groups[header], is_left = np.flatnonzero(has_it), is_left & ~has_it
    left = np.flatnonzero(is_left)
    for position, record in zip(left.tolist(), values.take(left).to_pylist(), strict=True):
        found[_header(record)].append(position)
    return groups | {header: np.array(at) for header, at in found.items() if at}


def _header(record: bytes) -> bytes:
    """It is short if the record ends inside it."""
    for magic, size in wire.HEADER_BYTES.items():
        if record.startswith(magic):
            return record[:size]
    return JSON


def _have_header(values: pa.Array, sizes: Ints, header: bytes) -> Mask:
    def start_with(prefix: bytes) -> Mask:
        return as_mask(pc.starts_with(values, prefix))

    if header == JSON:
        return ~(start_with(wire.SINGLE_OBJECT_MAGIC) | start_with(wire.CONFLUENT_MAGIC))
    is_whole = any(header.startswith(m) and len(header) == n for m, n in wire.HEADER_BYTES.items())
    return start_with(header) if is_whole else start_with(header) & (sizes == len(header))
