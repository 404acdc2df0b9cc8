"""Moves columns between Arrow, which holds them, and NumPy, which computes on them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Keys = NDArray[np.uint64]

UNKNOWN = -1
"""Null among integers, none of which is otherwise negative. Among floats it is NaN."""


def as_mask(values: pa.Array) -> Mask:
    """Null is false."""
    filled = values.fill_null(False) if values.null_count else values
    mask: Mask = filled.to_numpy(zero_copy_only=False)
    return mask


def as_ints(values: pa.Array) -> Ints:
    if values.null_count:
        values = values.cast(pa.int64()).fill_null(UNKNOWN)
    return np.asarray(values.to_numpy(), np.int64)


def as_floats(values: pa.Array) -> Floats:
    if values.null_count == len(values):
        return np.full(len(values), np.nan)
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)


def as_arrow(values: NDArray[Any] | pa.Array, type_: pa.DataType) -> pa.Array:
    """UNKNOWN and NaN become null."""
    if isinstance(values, pa.Array):
        return values
    if values.dtype.kind not in "if" or (values.dtype.kind == "i" and values.min(initial=0) >= 0):
        return pa.array(values, type_)
    unknown = np.isnan(values) if values.dtype.kind == "f" else values < 0
    if (count := np.count_nonzero(unknown)) == len(values):
        return pa.nulls(len(values), type_)
    if not count:
        return pa.array(values, type_)
    # Faster than pa.array(mask=), which sets the bits one at a time.
    validity = pa.py_buffer(np.packbits(~unknown, bitorder="little"))
    data = pa.array(values, type_).buffers()[1]
    return pa.Array.from_buffers(type_, len(values), [validity, data], count)


def batch_of(schema: pa.Schema, columns: dict[str, Any]) -> pa.RecordBatch:
    """A batch of the schema's columns, each given as an Arrow or a NumPy array."""
    arrays = [as_arrow(columns[column.name], column.type) for column in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema=schema)


def concat(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def take(values: pa.Array, rows: Ints) -> pa.Array:
    """The values at those rows, and null where a row is UNKNOWN."""
    if values.null_count == len(values):
        return pa.nulls(len(rows), values.type)
    return values.take(as_arrow(rows, pa.int64()))


def offsets(values: pa.Array) -> NDArray[np.int32]:
    """Where each string, list or map starts, and where the last one ends."""
    if not len(values):
        return np.zeros(1, np.int32)
    return np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, values.offset * 4)


def lengths(values: pa.Array) -> NDArray[np.int32]:
    """Bytes in each string, or entries in each list or map."""
    bounds = offsets(values)
    return bounds[1:] - bounds[:-1]


def is_set(values: pa.Array) -> Mask:
    """Where a value is neither null nor an empty list or map."""
    if pa.types.is_nested(values.type):
        return lengths(values) > 0
    if not values.null_count:
        return np.ones(len(values), np.bool_)
    bitmap = np.frombuffer(values.buffers()[0], np.uint8)
    bits = np.unpackbits(bitmap, count=values.offset + len(values), bitorder="little")
    return bits[values.offset :].view(np.bool_)


def never_null(values: pa.Array) -> pa.Array:
    """Lists or maps, with empty ones in place of nulls."""
    if not values.null_count:
        return values
    buffers = [None, values.buffers()[1]]
    return pa.Array.from_buffers(
        values.type, len(values), buffers, 0, values.offset, children=[values.values]
    )


def unnest(values: pa.Array) -> tuple[Any, ...]:
    """Each entry's row, then the entries: a list's items, or a map's keys and values."""
    bounds = offsets(values)
    entries = values.values[bounds[0] : bounds[-1]]
    rows = np.repeat(np.arange(len(values)), np.diff(bounds))
    return (rows, *entries.flatten()) if pa.types.is_map(values.type) else (rows, entries)


def pick(values: NDArray[Any], rows: Ints, missing: float = UNKNOWN) -> NDArray[Any]:
    """The values at those rows, and `missing` where a row is UNKNOWN."""
    return np.concatenate((values, np.array([missing], values.dtype))).take(rows)
