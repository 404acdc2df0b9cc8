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
_NAN_BITS = 0x7FF8 << 48


def as_mask(values: pa.Array) -> Mask:
    """Null is false."""
    filled = values.fill_null(False) if values.null_count else values
    mask: Mask = filled.to_numpy(zero_copy_only=False)
    return mask


def as_ints(values: pa.Array | NDArray[Any]) -> Ints:
    if isinstance(values, np.ndarray):
        return values.astype(np.int64, copy=False)
    if values.null_count == len(values):
        return np.full(len(values), UNKNOWN)
    if values.null_count and not pa.types.is_signed_integer(values.type):
        values = values.cast(pa.int64())
    if not values.null_count:
        numbers = values.to_numpy()
        return numbers.view(np.int64) if numbers.dtype.kind == "M" else as_ints(numbers)
    return only(is_set(values), as_ints(with_any_for_null(values)))


def as_floats(values: pa.Array) -> Floats:
    if values.null_count == len(values):
        return np.full(len(values), np.nan)
    if values.null_count and values.type == pa.float64():
        bits = with_any_for_null(values).view(np.int64)
        return choose(is_set(values), bits, _NAN_BITS).view(np.float64)
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)


def with_any_for_null(values: pa.Array) -> NDArray[Any]:
    """The numbers as they lie in memory, with no copy."""
    kind = "f" if pa.types.is_floating(values.type) else "i"
    width = values.type.byte_width
    return np.frombuffer(values.buffers()[1], f"{kind}{width}", len(values), values.offset * width)


def as_arrow(values: NDArray[Any] | pa.Array, type_: pa.DataType) -> pa.Array:
    """UNKNOWN and NaN become null."""
    if isinstance(values, pa.Array):
        return values
    if values.dtype.kind not in "if":
        return pa.array(values, type_)
    known = ~np.isnan(values) if values.dtype.kind == "f" else values >= 0
    if not known.any():
        return pa.nulls(len(values), type_)
    return with_validity(type_, pa.array(values, type_).buffers()[1], known)


def with_validity(type_: pa.DataType, numbers: NDArray[Any] | pa.Buffer, known: Mask) -> pa.Array:
    """Faster than pa.array(mask=), which sets the bits one at a time."""
    nulls = len(known) - np.count_nonzero(known)
    validity = pa.py_buffer(np.packbits(known, bitorder="little")) if nulls else None
    data = pa.py_buffer(numbers.view(np.uint8)) if isinstance(numbers, np.ndarray) else numbers
    return pa.Array.from_buffers(type_, len(known), [validity, data], nulls)


def batch_of(schema: pa.Schema, columns: dict[str, Any]) -> pa.RecordBatch:
    """A batch of the schema's columns, each given as an Arrow or a NumPy array."""
    arrays = [as_arrow(columns[column.name], column.type) for column in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist([], schema=schema)


def concat(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def concat_shifted(places: list[Ints], counts: list[int]) -> Ints:
    """Places in lists of these lengths, as places in all of them end to end. UNKNOWN stays."""
    if len(places) == 1:
        return places[0]
    joined = np.concatenate(places)
    shifts = np.repeat(np.cumsum(counts) - counts, list(map(len, places)))
    return only(joined != UNKNOWN, joined + shifts)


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


def choose(mask: Mask, if_true: Ints, if_false: Ints | int) -> Ints:
    """np.where, which branches, and so is several times slower on a mask with no pattern."""
    chosen: Ints = np.multiply(if_true - if_false, mask) + if_false
    return chosen


def only(mask: Mask, values: Ints) -> Ints:
    """UNKNOWN where the mask is false."""
    masked: Ints = values | (mask.view(np.int8) - 1)
    return masked


def ranges(starts: NDArray[Any], counts: NDArray[Any]) -> Ints:
    """From each start, that many consecutive numbers."""
    shifts = np.repeat(starts - np.cumsum(counts) + counts, counts)
    numbers: Ints = shifts + np.arange(len(shifts))
    return numbers


def stable_order(values: NDArray[Any]) -> Ints:
    """A stable argsort of integers. Sorting each with its row in its low bits is 5 times faster."""
    if (values[1:] >= values[:-1]).all():
        return np.arange(len(values))
    above_least, row_bits = (values - values.min()).astype(np.uint64), len(values).bit_length()
    dropped_bits = max(int(above_least.max()).bit_length() + row_bits - 64, 0)
    joined = above_least >> dropped_bits << row_bits | np.arange(len(values), dtype=np.uint64)
    joined.sort()
    order: Ints = (joined & 2**row_bits - 1).view(np.int64)
    if dropped_bits and ((ordered := values.take(order))[1:] < ordered[:-1]).any():
        return order.take(np.argsort(ordered, kind="stable"))
    return order


def pick(values: NDArray[Any], rows: NDArray[Any], missing: float = UNKNOWN) -> NDArray[Any]:
    """The values at those rows, and `missing` where a row is UNKNOWN."""
    # `take` branches on each row's sign, and indexing is slow to widen narrow rows by itself.
    padded = np.concatenate((values, np.array([missing], values.dtype)))
    picked: NDArray[Any] = padded[rows.astype(np.intp, copy=False)]
    return picked


def with_column(rows: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    return rows.set_column(rows.schema.names.index(name), name, values)


def count_line_ends(data: bytes) -> int:
    """Many times faster than bytes.count."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
