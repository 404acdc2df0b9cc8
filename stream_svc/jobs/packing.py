"""Columns in less memory, still open to look-ups by row. Job state is mostly null or repeated."""

import numpy as np
import pyarrow as pa

from stream_svc.model.columns import UNKNOWN, as_arrow, is_set

SMALLEST_PACKED = 12_000  # a smaller block is soon merged away
_SAMPLE_ROWS, _FEW_VALUES = 512, 1024
_INDEX_TYPES = ((2**7, pa.int8()), (2**15, pa.int16()), (2**31, pa.int32()))


def packed(values: pa.Array) -> pa.Array:
    """Its first rows must be typical of all, as they are in the order of a hash."""
    if len(values) < SMALLEST_PACKED:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values))
    if pa.types.is_nested(values.type):
        return values
    sample = values[:_SAMPLE_ROWS].drop_null()
    if 2 * len(sample.unique()) <= len(sample):
        return _narrowed(values.dictionary_encode())
    if 2 * values.null_count < len(values):
        return values
    # Hashing is of no use where the few values all differ.
    has_value = is_set(values)
    indices = as_arrow(np.where(has_value, np.cumsum(has_value) - 1, UNKNOWN), pa.int64())
    return _narrowed(pa.DictionaryArray.from_arrays(indices, values.drop_null(), safe=False))


def unpacked(values: pa.Array, type_: pa.DataType) -> pa.Array:
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), type_)
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def gathered(parts: list[pa.Array], rows: pa.Array, type_: pa.DataType) -> pa.Array:
    """Those rows of the joined parts, packed. Parts with few values need no unpacking."""
    if all(part.null_count == len(part) for part in parts):
        return pa.nulls(len(rows))
    longest = max(parts, key=len)
    if pa.types.is_dictionary(longest.type) and len(longest.dictionary) <= _FEW_VALUES:
        joined = pa.concat_arrays([_widened(part, type_) for part in parts])
        if len(joined.dictionary) <= _FEW_VALUES:
            return _narrowed(joined).take(rows)
    return packed(pa.concat_arrays([unpacked(part, type_) for part in parts]).take(rows))


def _widened(values: pa.Array, type_: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return values.cast(pa.dictionary(pa.int32(), type_))
    return unpacked(values, type_).dictionary_encode()


def _narrowed(encoded: pa.Array) -> pa.Array:
    index_type = next(type_ for most, type_ in _INDEX_TYPES if len(encoded.dictionary) <= most)
    indices = encoded.indices.cast(index_type, safe=False)
    return pa.DictionaryArray.from_arrays(indices, encoded.dictionary, safe=False)
