"""Tells records' encodings apart by their first bytes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import IO, Any
from uuid import UUID

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs import wire
from stream_svc.columnar.arrays import Ints, Mask, as_ints, as_mask
from stream_svc.model.event import MAX_RECORD_BYTES, RawRecord, Reject

JSON, NO_RECORD = b"json", b"no record"
GUID_MAGIC = b"\x01"
_ID_BYTES = {wire.CONFLUENT_MAGIC: wire.CONFLUENT_HEADER_BYTES, GUID_MAGIC: 17}
HEADER_BYTES = {wire.SINGLE_OBJECT_MAGIC: wire.SINGLE_OBJECT_HEADER_BYTES} | _ID_BYTES
REGISTRY_MAGICS = tuple(_ID_BYTES)
_SORTED_BY_COLUMN = 4  # so many kinds; any further records are sorted one at a time


@dataclass(frozen=True)
class Framed:
    """Records, with their positions grouped by encoding and writer schema."""

    values: pa.Array
    groups: dict[bytes, Ints]
    rejects: dict[int, Reject]
    """What a file's reader has already rejected. These are null among the values."""
    topic: str
    """A registry's ids are unique only within a context, and each topic can have its own."""
    ids_in_headers: frozenset[bytes]
    context: pa.RecordBatch | None = None
    """In the schema `CONTEXT`, if a mapping is to see it."""

    def record(self, position: int) -> RawRecord:
        record: RawRecord = self.rejects.get(position) or self.values[position].as_py()
        return record


def frame(
    records: Sequence[RawRecord] | pa.Array,
    topic: str = "",
    schema_ids: pa.Array | None = None,
    context: pa.RecordBatch | None = None,
) -> Framed:
    """An array must be of large_binary. Ids that came in Kafka's headers go before the values."""
    values, rejects = records, {}
    if not isinstance(records, pa.Array):
        rejects = {at: one for at, one in enumerate(records) if isinstance(one, Reject)}
        values = pa.array([r if isinstance(r, bytes) else None for r in records], pa.large_binary())
    ids_in_headers: frozenset[bytes] = frozenset()
    if schema_ids is not None:
        nothing = pa.scalar(b"", pa.large_binary())
        values = pc.binary_join_element_wise(schema_ids.fill_null(nothing), values, nothing)
        ids_in_headers = frozenset(schema_ids.unique().drop_null().to_pylist())
    return Framed(values, _groups(values), rejects, topic, ids_in_headers, context)


def is_schema_id(header: bytes) -> bool:
    """Whether it is the whole of a registry's number or GUID."""
    return _ID_BYTES.get(header[:1]) == len(header)


def message_indexes(stream: IO[bytes]) -> tuple[int, ...]:
    """The path to a Protobuf record's type in its schema. Raises IndexError if there is none."""

    def number() -> int:
        try:
            value: Any = fastavro.schemaless_reader(stream, "long", None)  # the same zigzag
        except (EOFError, OverflowError):
            raise IndexError from None
        if value < 0:
            raise IndexError
        return int(value)

    return tuple(number() for _ in range(number())) or (0,)


def schema_name(header: bytes) -> str:
    if header.startswith(wire.CONFLUENT_MAGIC):
        return f"schema id {int.from_bytes(header[1:])}"
    if header.startswith(GUID_MAGIC):
        return f"schema GUID {UUID(bytes=header[1:])}"
    return f"schema fingerprint {header[2:].hex()}"


def is_whole(header: bytes) -> bool:
    return any(header.startswith(m) and len(header) == n for m, n in HEADER_BYTES.items())


def _groups(values: pa.Array) -> dict[bytes, Ints]:
    sizes = as_ints(pc.binary_length(values))
    is_left = (sizes >= 0) & (sizes <= MAX_RECORD_BYTES)
    found: dict[bytes, list[int]] = defaultdict(list)
    found[NO_RECORD] = np.flatnonzero(~is_left).tolist()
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
    for magic, size in HEADER_BYTES.items():
        if record.startswith(magic):
            return record[:size]
    return JSON


def _have_header(values: pa.Array, sizes: Ints, header: bytes) -> Mask:
    def start_with(prefix: bytes) -> Mask:
        return as_mask(pc.starts_with(values, prefix))

    if header == JSON:
        return ~reduce(np.logical_or, map(start_with, HEADER_BYTES))
    return start_with(header) if is_whole(header) else start_with(header) & (sizes == len(header))
