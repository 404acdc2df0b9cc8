"""A column as its values and, for each row, a place among them.

Job events mostly repeat a few values or have none. Moving integers about in NumPy costs far less
than copying text in Arrow, so the engine codes such columns once and spells them out last.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Floats,
    Ints,
    Mask,
    as_floats,
    is_set,
    lengths,
    offsets,
    pick,
    ranges,
    unnest,
    with_validity,
)

Codes = NDArray[np.signedinteger[Any]]
_SHORT_BYTES, _LONG_BYTES, OFFSET_BYTES = 32, 256, 4
_FEW_VALUES, _FEW_BYTES, _FIRST_ROWS = 256, 8192, 4096


class Coded(msgspec.Struct, frozen=True, gc=False):  # a batch makes thousands
    values: pa.Array
    """None is null or an empty list or map. They may repeat, and need not all be in use."""
    codes: Codes
    """UNKNOWN for null, and for an empty list or map."""

    @classmethod
    def of(cls, column: "pa.Array | Coded") -> "Coded":
        if isinstance(column, Coded):
            return column
        if column.null_count == len(column):
            return cls.nulls(column.type, len(column))
        is_nested = pa.types.is_nested(column.type)
        if not column.null_count and not is_nested:
            return cls(*_hashed(column))
        rows = np.flatnonzero(is_set(column))
        if is_nested:
            bounds = offsets(column)
            values = _nested(column.type, np.append(bounds.take(rows), bounds[-1]), column.values)
            places: Codes = np.arange(len(rows))
        else:
            values, places = _hashed(_taken(column, rows))
        codes = np.full(len(column), UNKNOWN, code_type(len(values)))
        codes[rows] = places
        return cls(values, codes)

    @classmethod
    def nulls(cls, type_: pa.DataType, length: int) -> "Coded":
        return cls(_no_values(type_), _null_codes(length))

    @classmethod
    def concat(cls, parts: Sequence["Coded"]) -> "Coded":
        if len(parts) == 1:
            return parts[0]
        counts = [len(part.codes) for part in parts]
        users = Counter([id(part.values) for part in parts if len(part.values)])
        if not users:
            return cls(parts[0].values, _null_codes(sum(counts)))
        # Values that several parts share are taken once, and need no trimming.
        parts = [
            part.trimmed() if users.get(id(part.values)) == 1 and part._outweighs_rows else part
            for part in parts
        ]
        shared = {id(part.values): part.values for part in parts if len(part.values)}
        first, *others = shared.values() or [parts[0].values]
        codes = [part.codes for part in parts]
        # Often they are all the same few, such as one cluster's name.
        if all(len(other) == len(first) and first.equals(other) for other in others):
            return cls(first, np.concatenate(codes, dtype=code_type(len(first))))
        values = pa.concat_arrays(shared.values())
        starts = dict(zip(shared, accumulate(map(len, shared.values()), initial=0), strict=False))
        joined = np.concatenate(codes, dtype=code_type(len(values)))
        shifts = np.array([starts.get(id(part.values), 0) for part in parts], joined.dtype)
        joined += shifts.repeat(counts) * (joined >= 0)
        return cls(values, joined)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> "Coded":
        return Coded(self.values, self.codes[rows])

    @property
    def is_set(self) -> Mask:
        return self.codes >= 0

    @property
    def nbytes(self) -> int:
        size: int = self.values.get_total_buffer_size() + len(self) * self.codes.strides[0]
        return size

    @property
    def plain_bytes(self) -> int:
        """About what it takes when spelt out. Only long values are added up row by row."""
        values, count = self.values, len(self)
        if not len(values) or pa.types.is_primitive(values.type):
            return count * (OFFSET_BYTES + (len(values) and values.type.byte_width))
        sizes = value_bytes(values)
        if sizes.max() > _LONG_BYTES:
            return count * OFFSET_BYTES + int(pick(sizes.astype(np.int64), self.codes, 0).sum())
        known = int(np.count_nonzero(self.is_set))
        return count * OFFSET_BYTES + int(sizes.sum()) * known // len(sizes)

    @property
    def _outweighs_rows(self) -> bool:
        """As when a few rows were taken from many."""
        count, rows = len(self.values), len(self.codes)
        is_heavy = self.values.get_total_buffer_size() > _FEW_BYTES + _SHORT_BYTES * rows
        return is_heavy or count > max(rows, _FEW_VALUES)

    def take(self, rows: Codes) -> "Coded":
        if not len(self.values):
            return Coded(self.values, _null_codes(len(rows)))
        return Coded(self.values, self.codes.take(rows))

    def pick(self, rows: Codes) -> "Coded":
        """As `take`, with null where a row is UNKNOWN."""
        if not len(self.values):
            return self.take(rows)
        return Coded(self.values, pick(self.codes, rows))

    def trimmed(self) -> "Coded":
        """Without the values that no row has."""
        used = self._used()
        return (
            self
            if len(used) == len(self.values)
            else self._recoded(used, _taken(self.values, used))
        )

    def _used(self) -> Ints:
        is_used = np.zeros(len(self.values) + 1, np.bool_)
        # The first rows of a long column mostly have all of a few values.
        for codes in (self.codes[:_FIRST_ROWS], self.codes[_FIRST_ROWS:]):
            if len(codes) and not is_used[:-1].all():
                is_used[codes.astype(np.intp)] = True
        return np.flatnonzero(is_used[:-1])

    def _recoded(self, used: Ints, values: pa.Array, places: Codes | None = None) -> "Coded":
        """Each of the values in use has that place among the new ones, or else the next."""
        new = np.full(len(self.values) + 1, UNKNOWN, code_type(len(values)))
        new[used] = np.arange(len(used)) if places is None else places
        return Coded(values, new[self.codes.astype(np.intp)])

    def lean(self) -> "Coded":
        """Trimmed, unless its values are too few and small for that to pay."""
        is_light = (
            len(self.values) <= _FEW_VALUES and self.values.get_total_buffer_size() <= _FEW_BYTES
        )
        return self if is_light else self.trimmed()

    def distinct(self) -> "Coded":
        """Trimmed, and with each value once."""
        used, values = self._used(), self.values
        if len(used) < len(values):
            values = _taken(values, used)
        places = None
        if len(values) > 1:
            values, places = (_hashed_nested if pa.types.is_nested(values.type) else _hashed)(
                values
            )
        return self if len(values) == len(self.values) else self._recoded(used, values, places)

    def row_bytes(self) -> Ints | int:
        """What each row's value takes when spelt out; if none is long, the most that any does."""
        values = self.values
        if not len(values):
            return 0
        if pa.types.is_primitive(values.type):
            return int(values.type.byte_width)
        sizes = value_bytes(values)
        longest = int(sizes.max())
        return longest if longest <= _SHORT_BYTES else pick(sizes.astype(np.int64), self.codes, 0)

    def as_floats(self) -> Floats:
        return pick(as_floats(self.values), self.codes, np.nan)

    def as_array(self, *, dictionary: bool = False) -> pa.Array:
        """With `dictionary`, its text is spelt out only once, in Arrow's dictionary type."""
        type_ = self.values.type
        if not len(self.values):
            return pa.nulls(len(self), type_)
        if pa.types.is_primitive(type_):
            numbers = np.asarray(self.values)[self.codes.astype(np.intp)]
            return with_validity(type_, numbers, self.is_set)
        if pa.types.is_nested(type_):
            return self._as_nested(dictionary)
        # Parquet stores a whole dictionary, and `erase` looks only where a row has the name.
        column = self.distinct() if dictionary else self
        codes = np.ascontiguousarray(column.codes)
        indices = with_validity(pa.from_numpy_dtype(codes.dtype), codes, column.is_set)
        if dictionary:
            return pa.DictionaryArray.from_arrays(indices, column.values, safe=False)
        return pc.call_function("array_take", [column.values, indices])

    def _as_nested(self, dictionary: bool) -> pa.Array:
        starts, sizes, codes = (
            offsets(self.values),
            lengths(self.values),
            self.codes.astype(np.intp),
        )
        bounds = np.zeros(len(self) + 1, np.int32)
        np.cumsum(pick(sizes, codes, 0), out=bounds[1:])
        codes = codes.take(np.flatnonzero(self.is_set))
        entries = (starts - starts[0]).take(codes)
        if len(entries) < bounds[-1]:  # or else each has one, as hosts and labels mostly do
            entries = ranges(entries, sizes.take(codes))
        members = [
            Coded.of(member).take(entries).as_array(dictionary=True)
            if dictionary and member.type == pa.string()
            else member.take(entries)
            for member in unnest(self.values)[1:]
        ]
        joined = pa.MapArray if pa.types.is_map(self.values.type) else pa.ListArray
        dense = joined.from_arrays(bounds, *members)
        return _nested(dense.type, bounds, dense.values, self.is_set)


def _taken(values: pa.Array, rows: Ints) -> pa.Array:
    """For a few rows, `values.take` spends most of its time on its arguments."""
    indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)], 0)
    return pc.call_function("array_take", [values, indices])


def code_type(value_count: int) -> Any:
    return np.int8 if value_count <= 2**7 else np.int16 if value_count <= 2**15 else np.int32


@cache
def _no_values(type_: pa.DataType) -> pa.Array:
    return pa.array([], type_)


@lru_cache(maxsize=256)
def _null_codes(length: int) -> Codes:
    return np.ndarray(length, np.int8, b"\xff", strides=(0,))


def _hashed(values: pa.Array) -> tuple[pa.Array, Codes]:
    """The distinct ones, in the order of their first rows, and each row's place among them."""
    if len(values) > _FEW_VALUES and _is_one_text(values):
        return values.take([0]), np.zeros(len(values), np.int8)
    encoded = values.dictionary_encode()
    distinct = encoded.dictionary
    return distinct, encoded.indices.to_numpy().astype(code_type(len(distinct)), copy=False)


def _is_one_text(values: pa.Array) -> bool:
    """As a cluster's name mostly is. Comparing is quicker than hashing."""
    if values.type != pa.string() or ((sizes := lengths(values)) != sizes[0]).any():
        return False
    text, size = np.frombuffer(values.buffers()[2], np.uint8), int(sizes[0])
    text = text[offsets(values)[0] :][: size * len(values)]
    return np.array_equal(text[size:], text[: len(text) - size])


def _hashed_nested(values: pa.Array) -> tuple[pa.Array, Codes]:
    """Arrow cannot hash lists and maps, so each stands as the bytes of its entries' codes."""
    entries = np.column_stack([_hashed(member)[1] for member in unnest(values)[1:]])
    bounds = (offsets(values) - offsets(values)[0]) * np.int32(entries[0].nbytes)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(entries)]
    distinct, codes = _hashed(pa.Array.from_buffers(pa.binary(), len(values), buffers))
    example = np.empty(len(distinct), np.int64)
    example[codes] = np.arange(len(codes))
    return _taken(values, example), codes


def _nested(
    type_: pa.DataType, bounds: Codes, entries: pa.Array, known: Mask | None = None
) -> pa.Array:
    validity = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
    buffers = [validity, pa.py_buffer(bounds)]
    return pa.Array.from_buffers(type_, len(bounds) - 1, buffers, children=[entries])


def value_bytes(values: pa.Array) -> Codes:
    """What each text, list or map takes."""
    if not pa.types.is_nested(values.type):
        return lengths(values)
    bounds = offsets(values)
    members = values.values.flatten() if pa.types.is_map(values.type) else [values.values]
    ends = np.zeros(len(bounds), np.int64)
    for member in members:
        is_text = member.type == pa.string()
        ends += offsets(member).take(bounds) + bounds * OFFSET_BYTES if is_text else bounds * 8
    return np.diff(ends)
