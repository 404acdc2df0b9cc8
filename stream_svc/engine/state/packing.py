"""Columns in less memory, still open to look-ups by row. Job state is mostly null or repeated.

Coded columns are trimmed, so that a name is stored only where a row has it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, empty_batch
from stream_svc.columnar.coded import Coded, Codes, code_type
from stream_svc.model.frame import Frame, FrameColumn

SMALLEST_PACKED = 2000  # a smaller block is soon merged away
_NEVER_PACKED = ("key", "job_key", "heard_at", "state")
_SELDOM_REPEATED = ("job_id", "task_id", "counters")
_NULL = {"f": np.nan, "i": UNKNOWN, "u": 0}


@dataclass(frozen=True, slots=True)
class Sparse:
    values: NDArray[Any]
    """Those that are known, in the order of their rows, and then a null."""
    codes: Codes | None
    """Columns that are known in the same rows share these. None if no row is."""


Packed = FrameColumn | Sparse


class SharedCodes:
    """Makes the sparse columns of one block."""

    def __init__(self) -> None:
        self._by_pattern: dict[bytes, tuple[Ints, Codes]] = {}

    def of(self, known: Mask) -> tuple[Ints, Codes]:
        """The known rows, and each row's place among them."""
        pattern = np.packbits(known).tobytes()
        if pattern not in self._by_pattern:
            rows = np.flatnonzero(known)
            codes = np.full(len(known), UNKNOWN, code_type(len(rows)))
            codes[rows] = np.arange(len(rows))
            self._by_pattern[pattern] = rows, codes
        return self._by_pattern[pattern]


def sparse(known_values: NDArray[Any], codes: Codes | None) -> Sparse:
    null = np.array([_NULL[known_values.dtype.kind]], known_values.dtype)
    return Sparse(np.concatenate([known_values, null]), codes if len(known_values) else None)


def packed(columns: Iterable[tuple[str, FrameColumn]]) -> dict[str, Packed]:
    shared = SharedCodes()
    result: dict[str, Packed] = {}
    for name, column in columns:
        is_small = len(column) < SMALLEST_PACKED
        if isinstance(column, Coded):
            is_as_it_is = is_small or name in _SELDOM_REPEATED
            result[name] = _narrowed(column.trimmed() if is_as_it_is else column.distinct())
        elif is_small or name in _NEVER_PACKED or column.itemsize < 8:
            result[name] = column
        else:
            result[name] = _sparse_if_smaller(column, shared)
    return result


def rows_of(column: Packed, rows: Ints) -> FrameColumn:
    return unpacked({"": column}, rows)[""] if isinstance(column, Sparse) else column.take(rows)


def unpacked(columns: Mapping[str, Packed], rows: Ints) -> dict[str, FrameColumn]:
    """Those rows of each."""
    places: dict[int, Ints] = {}
    result: dict[str, FrameColumn] = {}
    for name, column in columns.items():
        if not isinstance(column, Sparse):
            result[name] = column.take(rows)
        elif column.codes is None:
            result[name] = column.values.repeat(len(rows))
        else:
            if id(column.codes) not in places:
                places[id(column.codes)] = column.codes.take(rows).astype(np.int64)
            result[name] = column.values.take(places[id(column.codes)])
    return result


def subset(columns: Mapping[str, Packed], rows: Ints) -> dict[str, Packed]:
    """Those rows of each, still packed."""
    shared = SharedCodes()
    renumbered: dict[int, tuple[Ints, Codes]] = {}
    result: dict[str, Packed] = {}
    for name, column in columns.items():
        if isinstance(column, Coded):
            result[name] = _narrowed(column.take(rows).trimmed())
        elif not isinstance(column, Sparse):
            result[name] = column.take(rows)
        elif column.codes is None:
            result[name] = column
        else:
            if id(column.codes) not in renumbered:
                earlier = column.codes.take(rows)
                known_rows, codes = shared.of(earlier >= 0)
                renumbered[id(column.codes)] = earlier.take(known_rows).astype(np.int64), codes
            places, codes = renumbered[id(column.codes)]
            result[name] = sparse(column.values.take(places), codes)
    return result


@cache
def null_column(name: str, type_: pa.DataType) -> Packed:
    """A column of nulls that serves for any number of rows."""
    column = Frame.of(empty_batch(pa.schema([(name, type_)])))[name]
    return column if isinstance(column, Coded) else sparse(column, None)


def packed_bytes(columns: Mapping[str, Packed]) -> int:
    parts = [c.values if isinstance(c, Sparse) else c for c in columns.values()]
    codes = {id(c.codes): c.codes for c in columns.values() if isinstance(c, Sparse)}
    return sum(part.nbytes for part in (*parts, *codes.values()) if part is not None)


def _narrowed(column: Coded) -> Coded:
    if not len(column.values):
        return Coded.nulls(column.values.type, len(column))
    return Coded(column.values, column.codes.astype(code_type(len(column.values)), copy=False))


def _sparse_if_smaller(numbers: NDArray[Any], shared: SharedCodes) -> Packed:
    kind = numbers.dtype.kind
    known: Mask = ~np.isnan(numbers) if kind == "f" else numbers != _NULL[kind]
    count = int(np.count_nonzero(known))
    if not count:
        return sparse(numbers[:0], None)
    if 2 * count > len(numbers):
        return numbers
    rows, codes = shared.of(known)
    return sparse(numbers.take(rows), codes)
