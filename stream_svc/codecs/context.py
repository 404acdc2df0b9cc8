"""What a mapping sees of a Kafka record besides its value: its key, timestamp and headers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.codecs.checks import without_repeated_keys
from stream_svc.columnar.arrays import Ints
from stream_svc.model.tables import TEXT, TIMESTAMP

CONTEXT = pa.schema({"key": TEXT, "timestamp": TIMESTAMP, "headers": pa.map_(TEXT, TEXT)})


class KafkaRecord(NamedTuple):
    value: bytes | None
    key: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


def context_of(records: Sequence[KafkaRecord], micros: Ints) -> pa.RecordBatch:
    """aiokafka's own records will do as well."""
    headers = [header for record in records for header in record.headers]
    return context_of_columns(
        pa.array([record.key for record in records], pa.binary()),
        micros,
        np.array([len(record.headers) for record in records], np.int64),
        pa.array([name for name, _ in headers], pa.binary()),
        pa.array([content for _, content in headers], pa.binary()),
    )


def context_of_columns(
    keys: pa.Array, micros: Ints, header_counts: Ints, names: pa.Array, contents: pa.Array
) -> pa.RecordBatch:
    """The headers come end to end. Of several with one name, the last counts."""
    bounds = pa.array(np.append(0, np.cumsum(header_counts)), pa.int32())
    names, rows = _as_text(names), np.repeat(np.arange(len(keys)), header_counts)
    headers = pa.MapArray.from_arrays(bounds, names, _as_text(contents))
    timestamps = pa.array(micros, TIMESTAMP, mask=micros < 0)
    columns = [_as_text(keys), timestamps, without_repeated_keys(headers, rows, names)]
    return pa.record_batch(columns, CONTEXT)


def _as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(TEXT)
    except pa.ArrowInvalid:
        texts = [value and value.decode(errors="backslashreplace") for value in values.to_pylist()]
        return pa.array(texts, TEXT)
