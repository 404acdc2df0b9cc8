"""Rows as the engine works on them: each column is coded, or a NumPy array."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_svc.columnar.arrays import Ints, as_arrow, as_floats, as_ints, never_null
from stream_svc.columnar.coded import OFFSET_BYTES, Coded
from stream_svc.model.event import CARRIED

FrameColumn = Coded | NDArray[Any]
"""In a NumPy array, null is UNKNOWN or NaN."""
# What is carried repeats, and an exit code can be negative.
_CODED_NUMBERS = {*CARRIED, "exit_code"}
_REPEATED_COLLECTIONS = ("labels", "hosts")
_FEW_ROWS, _FEW_BYTES, _JOINED_AT_ONCE = 500, 2**18, 100
_SPELT_TOGETHER_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Frame:
    schema: pa.Schema
    """It may have fields that `columns` lacks."""
    columns: dict[str, FrameColumn]
    row_bytes: Ints | None = None
    """Only a part that `split` made has them. Its values are the whole's, and so tell no size."""
    slice_of_the_whole: Callable[[], pa.RecordBatch] | None = None
    """The parts of a small whole are spelt out together, once the first is asked for."""

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Frame":
        named = zip(batch.schema.names, batch.columns, strict=True)
        return cls(batch.schema, {name: _column(name, values) for name, values in named})

    @classmethod
    def from_columns(cls, schema: pa.Schema, columns: Mapping[str, FrameColumn]) -> "Frame":
        """Those of the columns that the schema names."""
        return cls(schema, {name: columns[name] for name in schema.names})

    @classmethod
    def concat(cls, frames: Sequence["Frame"]) -> "Frame":
        if len(frames) == 1:
            return frames[0]
        names = frames[0].columns
        columns = {name: concat_column([f.columns[name] for f in frames]) for name in names}
        return cls(frames[0].schema, columns)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    @property
    def nbytes(self) -> int:
        if self.row_bytes is not None:
            return self.plain_bytes
        return sum(column.nbytes for column in self.columns.values())

    @property
    def plain_bytes(self) -> int:
        """About what it takes as a batch."""
        if self.row_bytes is not None:
            return int(self.row_bytes.sum())
        return sum(
            c.plain_bytes if isinstance(c, Coded) else c.nbytes for c in self.columns.values()
        )

    def large_bytes(self) -> Ints | int:
        """What each row's long texts, lists and maps take when spelt out. 0 if none is long."""
        if self.row_bytes is not None:
            return self.row_bytes
        sizes = (c.row_bytes() for c in self.columns.values() if isinstance(c, Coded))
        return sum((each for each in sizes if not isinstance(each, int)), 0)

    def select(self, names: Collection[str]) -> "Frame":
        return Frame(self.schema, {name: self.columns[name] for name in names}, self.row_bytes)

    def with_columns(self, **columns: FrameColumn) -> "Frame":
        return Frame(self.schema, self.columns | columns, self.row_bytes)

    def take(self, rows: Ints) -> "Frame":
        row_bytes = None if self.row_bytes is None else self.row_bytes.take(rows)
        return Frame(self.schema, {n: c.take(rows) for n, c in self.columns.items()}, row_bytes)

    def split(self, bounds: Sequence[int]) -> list["Frame"]:
        """The rows between each bound and the next, with no copy. The bounds cover all rows."""
        if len(bounds) == 2:
            return [self]
        whole = self.lean()
        columns, as_batch = whole.columns, cache(whole.as_batch)
        sizes = (
            c.row_bytes() + OFFSET_BYTES if isinstance(c, Coded) else c.itemsize
            for c in columns.values()
        )
        row_bytes = np.zeros(len(self), np.int64) + sum(sizes)
        # Any part holds on to what is spelt out, and counts only its own rows.
        is_small = row_bytes.sum() <= _SPELT_TOGETHER_BYTES

        def part(rows: slice) -> Frame:
            own = {name: column[rows] for name, column in columns.items()}
            of_the_whole = (lambda: as_batch()[rows]) if is_small else None
            return Frame(self.schema, own, row_bytes[rows], of_the_whole)

        return [part(slice(*span)) for span in pairwise(bounds)]

    def lean(self) -> "Frame":
        """Holding on to few values that neither it nor another part uses."""
        if self.row_bytes is not None:
            return self
        columns = {n: c.lean() if isinstance(c, Coded) else c for n, c in self.columns.items()}
        return Frame(self.schema, columns)

    def array(self, name: str, *, dictionary: bool = False) -> pa.Array:
        column = self.columns[name]
        if not isinstance(column, Coded):
            return as_arrow(column, self.schema.field(name).type)
        values = column.as_array(dictionary=dictionary)
        return never_null(values) if name == "labels" else values

    def as_batch(self) -> pa.RecordBatch:
        if self.slice_of_the_whole:
            return self.slice_of_the_whole()
        return pa.RecordBatch.from_arrays(list(map(self.array, self.columns)), list(self.columns))


def small_joined(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The same rows in another order. Most work costs the same for one row as for thousands."""
    small: list[Frame] = []
    for frame in frames:
        if len(frame) > _FEW_ROWS or frame.plain_bytes > _FEW_BYTES:
            yield frame
        else:
            small.append(frame)
        if len(small) == _JOINED_AT_ONCE:
            yield Frame.concat(small)
            small = []
    if small:
        yield Frame.concat(small)


def concat_column(parts: Sequence[Any]) -> FrameColumn:
    if len(parts) == 1:
        only: FrameColumn = parts[0]
        return only
    return Coded.concat(parts) if isinstance(parts[0], Coded) else np.concatenate(parts)


def _column(name: str, values: pa.Array) -> FrameColumn:
    type_ = values.type
    if name in _REPEATED_COLLECTIONS:
        return Coded.of(values).distinct()
    if name in _CODED_NUMBERS or not pa.types.is_primitive(type_):
        return Coded.of(values)
    if pa.types.is_floating(type_):
        return as_floats(values)
    is_wide = type_.bit_width == 64 and type_ != pa.uint64()
    return as_ints(values) if is_wide or values.null_count else np.asarray(values)
