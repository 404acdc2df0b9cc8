"""Reads Kafka's record batches into columns.

A record is a run of zigzag numbers and counted bytes, and so happens to be valid Avro. Batches
whose records are laid out alike are read that way, with no Python object for each record.
aiokafka reads the rest.
"""

import io
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.avro_columns import ColumnReader
from stream_svc.codecs.context import context_of, context_of_columns
from stream_svc.columnar.arrays import Ints
from stream_svc.kafka import schema_header
from stream_svc.kafka.aiokafka_internals.fetching import DECOMPRESSORS, Batch
from stream_svc.kafka.feed import Records

# The base offset, the format's version, attributes, the first and greatest timestamp, the count.
_HEADER = struct.Struct(">q8xb4xh4xqq14xi")
_VERSION_AT, _VERSION = 16, 2
_CODEC_BITS, _BROKER_TIME_BIT = 0x07, 0x08
_DECOMPRESSORS: dict[int, Callable[[Any], Any]] = {0: lambda body: body, **DECOMPRESSORS}
_BYTES_AT_ONCE, _LARGEST_BODY = 4 * 2**20, 64 * 2**20
_MOST_HEADERS = 16
_FEW_RECORDS = 50  # for so few, making objects costs less than setting up columns
_NULL = -1


class _Opened(NamedTuple):
    batch: Batch
    body: Any
    base_offset: int
    base_millis: int
    has_own_times: bool
    size: int


def read_batches(batches: Iterator[Batch], *, with_context: bool = False) -> Records | None:
    """Take batches until they come to a few MiB. None if there are none."""
    parts: list[Records] = []
    run: list[_Opened] = []
    size, wanted_from = 0, None
    for batch in batches:
        wanted_from = batch.wanted_from if wanted_from is None else wanted_from
        if opened := _opened(batch):
            run.append(opened)
            size += len(opened.body)
        else:
            parts += [*_read_run(run, with_context), _one_by_one([batch], with_context)]
            run, size = [], size + parts[-1].nbytes
        if size >= _BYTES_AT_ONCE:
            break
    if wanted_from is None:
        return None
    records = Records.concat([*parts, *_read_run(run, with_context)])
    return records[int(np.searchsorted(records.offsets, wanted_from)) :]


def _opened(batch: Batch) -> _Opened | None:
    if batch.data[_VERSION_AT] != _VERSION:
        return None
    base_offset, _, attributes, first_millis, last_millis, count = _HEADER.unpack_from(batch.data)
    if count <= 0 or not (decompress := _DECOMPRESSORS.get(attributes & _CODEC_BITS)):
        return None
    body = decompress(batch.data[_HEADER.size :])
    has_own_times = not attributes & _BROKER_TIME_BIT
    base_millis = first_millis if has_own_times else last_millis
    opened = _Opened(batch, body, base_offset, base_millis, has_own_times, count)
    return opened if len(body) <= _LARGEST_BODY else None


def _read_run(run: list[_Opened], with_context: bool) -> list[Records]:
    if not run:
        return []
    rows = _as_rows(run) if sum(opened.size for opened in run) > _FEW_RECORDS else None
    if rows is None:
        return [_one_by_one([opened.batch for opened in run], with_context)]
    _, _, *bases, counts = zip(*run, strict=True)
    base_offset, base_millis, has_own_times = np.repeat(np.array(bases, np.int64), counts, axis=1)
    offsets = base_offset + rows["offset"].to_numpy()
    millis = base_millis + rows["millis"].to_numpy() * has_own_times
    values = rows["value"].cast(pa.large_binary())
    headers = [rows[n].cast(pa.large_binary()) for n in rows.column_names if "header_" in n]
    micros, schema_ids = _as_micros(millis), _schema_ids(headers, values, with_context)
    context = _context(rows["key"], micros, headers) if with_context else None
    return [Records(values, offsets, micros, schema_ids, context)]


def _context(keys: pa.Array, micros: Ints, headers: list[pa.Array]) -> pa.RecordBatch:
    """Each header has a column of names, and then one of contents."""
    size, count = len(keys), len(headers) // 2
    by_record = (np.arange(size)[:, None] + size * np.arange(count)).ravel()
    names, contents = (
        pa.chunked_array(columns, pa.large_binary()).combine_chunks().take(by_record)
        for columns in (headers[::2], headers[1::2])
    )
    keys = keys.cast(pa.binary()) if keys.type == pa.string() else pa.nulls(size, pa.binary())
    return context_of_columns(keys, micros, np.full(size, count), names, contents)


def _schema_ids(headers: list[pa.Array], values: pa.Array, is_mapped: bool) -> pa.Array | None:
    sent = None
    for names, contents in zip(headers[::2], headers[1::2], strict=True):
        if (is_id := pc.equal(names, schema_header.NAME.encode())).true_count:
            sent = pc.if_else(is_id, contents, sent)
    if sent is None:
        return None
    if_needed = partial(schema_header.if_needed, is_mapped=is_mapped)
    return _as_ids(map(if_needed, values.to_pylist(), sent.to_pylist()))


def _as_ids(schema_ids: Iterable[bytes | None]) -> pa.Array | None:
    found = pa.array(list(schema_ids), pa.large_binary())
    return found if found.null_count < len(found) else None


def _as_rows(run: list[_Opened]) -> pa.RecordBatch | None:
    """The first record that is laid out otherwise fails the reading, or shows in its own row."""
    has_key, header_count = _layout(run[0].body)
    if not 0 <= header_count <= _MOST_HEADERS:
        return None
    reader = _reader(has_key, header_count)
    rows = reader.read((opened.body for opened in run), sum(opened.size for opened in run))
    expected = {"attributes": 0, "headers": header_count} | ({} if has_key else {"key": _NULL})
    if rows is None or any((rows[name].to_numpy() != n).any() for name, n in expected.items()):
        return None
    return rows


def _layout(body: Any) -> tuple[bool, int]:
    """Whether the first record has a key, and its number of headers."""
    stream = io.BytesIO(memoryview(body)[: 2**20])

    def number() -> Any:
        return fastavro.schemaless_reader(stream, "long", None)

    try:
        *_, key_bytes = (number() for _ in range(5))
        stream.seek(max(key_bytes, 0), io.SEEK_CUR)
        stream.seek(max(number(), 0), io.SEEK_CUR)
        return key_bytes != _NULL, number()
    except (EOFError, IndexError, OverflowError):
        return False, _NULL


@cache
def _reader(has_key: bool, header_count: int) -> ColumnReader:
    types = dict.fromkeys(("length", "attributes", "millis", "offset"), "long")
    types |= {"key": "string" if has_key else "long", "value": "string", "headers": "long"}
    return ColumnReader(types | {f"header_{n}": "string" for n in range(2 * header_count)})


def _one_by_one(batches: list[Batch], with_context: bool) -> Records:
    records = [record for batch in batches for record in batch.parsed]
    millis = np.array([_NULL if (t := r.timestamp) is None else t for r in records], np.int64)
    schema_id_of = partial(schema_header.schema_id_of, is_mapped=with_context)
    return Records(
        pa.array([record.value for record in records], pa.large_binary()),
        np.array([record.offset for record in records], np.int64),
        micros := _as_micros(millis),
        _as_ids(schema_id_of(record.value, record.headers) for record in records),
        context_of(records, micros) if with_context else None,
    )


def _as_micros(millis: Ints) -> Ints:
    micros: Ints = np.clip(millis, _NULL, 2**52) * 1000
    return micros
