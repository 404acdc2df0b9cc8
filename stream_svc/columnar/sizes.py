"""What rows weigh, so that a batch is bounded in bytes. One host list can be megabytes."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Ints, concat
from stream_svc.columnar.coded import value_bytes

BATCH_BYTES = 8 * 2**20
"""Of large values in one batch. Every stage makes several copies of what it is given."""
USUAL_BYTES = 512
"""What ordinary rows stay within, on average. Their number alone bounds a batch of them."""


def large_bytes(rows: pa.RecordBatch) -> Ints | None:
    """Each row's, in the columns whose values are large on average. None if no column's are."""
    sizes = [
        value_bytes(column).astype(np.int64)
        for column in rows.columns
        if column.get_total_buffer_size() > USUAL_BYTES * len(rows)
        and (pa.types.is_nested(column.type) or column.type in (pa.string(), pa.binary()))
    ]
    return np.sum(sizes, axis=0) if sizes else None


def coalesced(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows in order, with small batches joined: each batch has a cost of its own."""
    waiting: list[pa.RecordBatch] = []
    size_bytes = 0
    for batch in batches:
        if waiting and size_bytes + batch.get_total_buffer_size() > BATCH_BYTES:
            yield concat(waiting)
            waiting, size_bytes = [], 0
        waiting.append(batch)
        size_bytes += batch.get_total_buffer_size()
    if waiting:
        yield concat(waiting)


def portions(sizes: Ints) -> list[slice]:
    """Runs of rows that each come to BATCH_BYTES at most, without their last."""
    portion = (np.cumsum(sizes) - sizes) // BATCH_BYTES
    starts = np.flatnonzero(np.diff(portion, prepend=-1)).tolist()
    return list(map(slice, starts, [*starts[1:], len(sizes)]))
