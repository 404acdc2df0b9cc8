"""Groups a batch's rows by their label values."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from stream_svc.columnar.arrays import Ints
from stream_svc.columnar.coded import Coded
from stream_svc.model.event import ADDED, CARRIED
from stream_svc.model.frame import Frame

Labels = tuple[str, ...]
_LONGEST_VALUE = 200
_MOST_COUNTED = 2**18


def label_value(text: str) -> str:
    """One that is too long ends in a hash of the whole, so that two never become one."""
    if len(text) <= _LONGEST_VALUE:
        return text
    digest = xxh3_64_hexdigest(text.encode())
    return f"{text[: _LONGEST_VALUE - len(digest) - 1]}~{digest}"


class Groups(NamedTuple):
    labels: list[Labels]
    of_row: Ints

    def by(self, column: Coded) -> "Groups":
        """These groups, divided further by a column. Null is the empty text, as in Prometheus."""
        if not len(self.of_row):
            return Groups([], self.of_row)
        column = column.distinct()
        values = column.values
        values = values if values.type == pa.string() else values.cast(pa.string())
        texts = ["", *map(label_value, values.to_pylist())]
        pairs, of_row = _numbered(self.of_row * len(texts) + column.codes + 1)
        labels = [
            (*self.labels[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()
        ]
        return Groups(labels, of_row)


def _numbered(numbers: Ints) -> tuple[Ints, Ints]:
    """The distinct ones, and each row's place among them."""
    if numbers.max(initial=0) > _MOST_COUNTED:
        return np.unique(numbers, return_inverse=True)
    is_present = np.bincount(numbers) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1).take(numbers)


def columns_of(source: str) -> tuple[str, ...]:
    """The columns in which a label's source is: a field, or a key of `labels`.

    A newer field's name meant the key before, and still does where the field is null.
    """
    if source != "cluster" and source not in CARRIED:
        return ("labels",)
    return (source, "labels") if source in ADDED else (source,)


def group_rows(rows: Frame, sources: Iterable[str]) -> Groups:
    groups = Groups([()], np.zeros(len(rows), np.int64))
    for source in sources:
        first, *fallbacks = (_values(rows[name], source) for name in columns_of(source))
        if fallbacks:
            texts = (column.as_array().cast(pa.string()) for column in (first, *fallbacks))
            first = Coded.of(pc.coalesce(*texts))
        groups = groups.by(first)
    return groups


def _values(column: Coded, key: str) -> Coded:
    if not pa.types.is_map(column.values.type):
        return column
    return Coded.of(pc.map_lookup(column.values, pa.scalar(key), "first")).pick(column.codes)
