"""64-bit hashes of texts and of rows. Those of texts are stored in the lake: never change them."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from stream_svc.columnar.arrays import Keys, is_set, offsets, pick, unnest, with_any_for_null
from stream_svc.columnar.coded import Coded


def text_hashes(texts: Coded | pa.Array) -> Keys:
    """0 for null."""
    coded = Coded.of(texts)
    if not len(coded.values):
        return np.zeros(len(coded), np.uint64)
    hashes = map(xxh3_64_intdigest, coded.values.cast(pa.binary()).to_pylist())
    return pick(np.fromiter(hashes, np.uint64, len(coded.values)), coded.codes, 0)


def mix(first: Keys, second: Keys) -> Keys:
    """Combine two hashes so that their order matters. The constants are SplitMix64's."""
    mixed: Keys = first * np.uint64(0x9E3779B97F4A7C15) + second
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def digests(rows: pa.RecordBatch, names: Iterable[str] | None = None) -> Keys:
    """Of those columns. The sum of two sets of columns' digests is that of all the columns.

    A missing column, null and an empty list or map are alike, and so are a map's orders.
    """
    total = np.zeros(len(rows), np.uint64)
    for name in rows.schema.names if names is None else names:
        if name in rows.schema.names and (column := rows[name]).null_count < len(rows):
            salt = np.full(1, xxh3_64_intdigest(name.encode()), np.uint64)
            total += mix(salt, _of_values(column)) * is_set(column)
    return total


def _of_values(values: pa.Array) -> Keys:
    if pa.types.is_nested(values.type):
        row, *members = unnest(values)
        bounds = offsets(values) - offsets(values)[0]
        places = (np.arange(len(row)) - bounds[row]).astype(np.uint64)
        first = _of_values(members[0]) if len(members) > 1 else places
        entries = mix(first, _of_values(members[-1]) * is_set(members[-1]))
        sums: Keys = np.diff(np.append(np.uint64(0), np.cumsum(entries))[bounds])
        return sums
    if not pa.types.is_primitive(values.type) or not len(values):
        return text_hashes(values)
    numbers = values.cast(pa.int8()) if values.type == pa.bool_() else values
    return with_any_for_null(numbers).view(f"u{numbers.type.byte_width}").astype(np.uint64)
