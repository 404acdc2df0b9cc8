"""Groups a batch's rows by their label values."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from stream_svc.model.columns import Ints, as_ints
from stream_svc.model.event import CARRIED

Labels = tuple[str, ...]
_LONGEST_VALUE = 200


def label_value(text: str) -> str:
    """One that is too long ends in a hash of the whole, so that two never become one."""
    if len(text) <= _LONGEST_VALUE:
        return text
    digest = xxh3_64_hexdigest(text.encode())
    return f"{text[: _LONGEST_VALUE - len(digest) - 1]}~{digest}"


class Groups(NamedTuple):
    labels: list[Labels]
    of_row: Ints

    def by(self, values: pa.Array) -> "Groups":
        """These groups, divided further by a column. Null is the empty text, as in Prometheus."""
        if not len(values):
            return Groups([], self.of_row)
        encoded = values.dictionary_encode(null_encoding="encode")
        texts = [label_value(t or "") for t in encoded.dictionary.cast(pa.string()).to_pylist()]
        if len(texts) == 1:
            return Groups([(*labels, texts[0]) for labels in self.labels], self.of_row)
        if len(self.labels) == 1:
            return Groups([(*self.labels[0], text) for text in texts], as_ints(encoded.indices))
        pairs = pa.array(self.of_row * len(texts) + as_ints(encoded.indices)).dictionary_encode()
        labels = [
            (*self.labels[pair // len(texts)], texts[pair % len(texts)])
            for pair in pairs.dictionary.to_pylist()
        ]
        return Groups(labels, as_ints(pairs.indices))


def column_of(source: str) -> str:
    """The column that holds a label's source: a field, or a key of `labels`."""
    return source if source == "cluster" or source in CARRIED else "labels"


def group_rows(rows: pa.RecordBatch, sources: Iterable[str]) -> Groups:
    groups = Groups([()], np.zeros(len(rows), np.int64))
    for source in sources:
        values = rows[column_of(source)]
        if pa.types.is_map(values.type):
            values = pc.map_lookup(values, pa.scalar(source), "first")
        groups = groups.by(values)
    return groups
