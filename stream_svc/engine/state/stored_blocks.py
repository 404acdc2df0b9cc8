"""Packed columns as they are stored in the lake: a block is an Arrow batch of one row.

Each field is a list of its values. With an entry in `_codes`, each row has a signed little-endian
place among them, or -1 for null. With one in `_known`, each row has a bit that says whether it has
the next value. With neither, there is a value for each row or for none, and null is as in memory:
NaN, -1, or 0 if unsigned. Format 1 stored plain rows.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from stream_svc.columnar.coded import Coded
from stream_svc.engine.state.packing import (
    Packed,
    SharedCodes,
    Sparse,
    null_column,
    sparse,
)
from stream_svc.model.frame import Frame

_BY_FIELD = pa.map_(pa.string(), pa.binary())
_LAYOUT = ("_codes", "_known")


def as_stored(schema: pa.Schema, columns: Mapping[str, Packed]) -> pa.RecordBatch:
    lists, codes, known = [], {}, {}
    for name, type_ in zip(schema.names, schema.types, strict=True):
        column = columns[name] if name in columns else null_column(name, type_)
        if isinstance(column, Coded):
            values = column.values
            if len(values):
                codes[name] = column.codes.tobytes()
        else:
            numbers = column.values[:-1] if isinstance(column, Sparse) else column
            values = pa.Array.from_buffers(type_, len(numbers), [None, _buffer(numbers, type_)])
            if isinstance(column, Sparse) and column.codes is not None:
                known[name] = np.packbits(column.codes >= 0, bitorder="little").tobytes()
        lists.append(pa.ListArray.from_arrays(_bounds_of_one(len(values)), values))
    layout = [pa.array([entries], _BY_FIELD) for entries in (codes, known)]
    return pa.RecordBatch.from_arrays([*lists, *layout], [*schema.names, *_LAYOUT])


def is_packed(stored: pa.Schema) -> bool:
    return _LAYOUT[0] in stored.names


def needed_fields(stored: pa.Schema, names: list[str]) -> list[int]:
    """The places of the stored columns that reading these fields needs."""
    needed = {"key", *names, *_LAYOUT}
    return [place for place, name in enumerate(stored.names) if name in needed]


def stored_columns(stored: pa.RecordBatch) -> dict[str, Packed]:
    """The columns of a batch in either format."""
    if not is_packed(stored.schema):
        return dict(Frame.of(stored).columns)
    codes, known = (dict(stored[name][0].as_py()) for name in _LAYOUT)
    length, shared = len(stored["key"].values), SharedCodes()
    columns: dict[str, Packed] = {}
    for name in stored.schema.names[: -len(_LAYOUT)]:
        values = stored[name].values
        null = null_column(name, values.type)
        if not len(values):
            columns[name] = Coded.nulls(values.type, length) if isinstance(null, Coded) else null
        elif name in codes:
            width = len(codes[name]) // length
            columns[name] = Coded(values, np.frombuffer(codes[name], f"<i{width}"))
        elif name in known:
            bits = np.unpackbits(
                np.frombuffer(known[name], np.uint8), count=length, bitorder="little"
            )
            columns[name] = sparse(_numbers(values), shared.of(bits.view(np.bool_))[1])
        else:
            columns[name] = _numbers(values)
    return columns


@lru_cache(maxsize=256)
def _bounds_of_one(length: int) -> pa.Array:
    return pa.array([0, length], pa.int32())


def _buffer(numbers: Any, type_: pa.DataType) -> pa.Buffer:
    return pa.py_buffer(np.ascontiguousarray(numbers, _dtype(type_)))


def _numbers(values: pa.Array) -> Any:
    return values.to_numpy().view(_dtype(values.type))


@cache
def _dtype(type_: pa.DataType) -> Any:
    return np.int64 if pa.types.is_timestamp(type_) else pa.array([], type_).to_numpy().dtype
