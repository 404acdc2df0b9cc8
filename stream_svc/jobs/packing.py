"""Columns in less memory, still open to look-ups by row. Job state is mostly null or repeated."""

import pyarrow as pa

SMALLEST_PACKED = 12_000  # a smaller block is soon merged away
_SAMPLE_ROWS = 512
_INDEX_TYPES = ((2**7, pa.int8()), (2**15, pa.int16()), (2**31, pa.int32()))


def packed(values: pa.Array) -> pa.Array:
    """Its first rows must be typical of all, as they are in the order of a hash."""
    if len(values) < SMALLEST_PACKED:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values))
    if pa.types.is_nested(values.type) or len(values[:_SAMPLE_ROWS].unique()) > _SAMPLE_ROWS // 2:
        return values
    encoded = values.dictionary_encode()
    index_type = next(type_ for most, type_ in _INDEX_TYPES if len(encoded.dictionary) <= most)
    indices = encoded.indices.cast(index_type, safe=False)
    return pa.DictionaryArray.from_arrays(indices, encoded.dictionary, safe=False)


def unpacked(values: pa.Array, type_: pa.DataType) -> pa.Array:
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), type_)
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
