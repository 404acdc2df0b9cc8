"""Rows to Parquet files by date, and state to Arrow files."""

import base64
import io
import math
from collections.abc import Iterable, Iterator

import cramjam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_svc.columnar.arrays import Ints, concat, stable_order
from stream_svc.columnar.coded import Coded
from stream_svc.columnar.segments import grouped
from stream_svc.columnar.sizes import BATCH_BYTES, USUAL_BYTES, portions
from stream_svc.errors import HaltError
from stream_svc.model.event import CARRIED, MICROS_PER_DAY
from stream_svc.model.frame import Frame, concat_column
from stream_svc.model.tables import Table

_ROW_GROUP_ROWS = 2**17
_SMALL_FILE_ROWS = 64  # below it, a dictionary's own page outweighs what it saves
_WRITTEN_AT_ONCE_BYTES = 2**22  # of a column; only then does the writer look at its page limits
# A dictionary only costs time and space where nearly every value differs.
_REPETITIVE = [
    *(name for name in CARRIED if name not in ("labels", "eligible_at")),
    *("cluster", "event", "node", "worker", "reason", "state", "previous_event", "outcome"),
    *("exit_code", "num_runs", "run_index", "source", "source_partition", "hosts.list.element"),
    *("import_id", "source_format", "sent_fields", "from_snapshot"),
    *("labels.key_value.key", "labels.key_value.value", "counters.key_value.key"),
]
_REPETITIVE_FIELDS = {path.partition(".")[0] for path in _REPETITIVE}
_LEAST_DICTIONARY_ROWS, _LARGEST_DICTIONARY_BYTES = 1000, 2**22


def days_of(micros: Ints) -> Ints:
    return micros // MICROS_PER_DAY


def date_text(day: int) -> str:
    return str(np.datetime64(day, "D"))


def parquet_by_date(
    table: Table, batches: list[Frame | pa.RecordBatch]
) -> Iterator[tuple[str, int, bytes]]:
    """Yield the date, the number of rows and the file. The batches must be of one kind."""
    has_large_values = any(map(_has_large_values, batches))
    if not has_large_values and _make_small_files(table, batches):
        yield from _small_files(table, batches)
        return
    by_day: dict[int, list[tuple[Frame | pa.RecordBatch, Ints | None]]] = {}
    for batch in batches:
        for day, rows in rows_by_day(days_of(table.micros(batch))):
            by_day.setdefault(day, []).append((batch, rows))
    for day, places in sorted(by_day.items()):
        # Rows are copied out one date at a time, to bound the memory.
        pieces = [batch if rows is None else batch.take(rows) for batch, rows in places]
        if not isinstance(pieces[0], Frame):
            data = as_parquet(pa.Table.from_batches(pieces, table.schema), table.schema)
        elif has_large_values:
            data = _parquet_of(_spelt_out(pieces, table.schema), table.schema)
        else:
            joined = pa.table({name: _for_parquet(pieces, name) for name in table.schema.names})
            data = _parquet_of([joined], table.schema, may_be_large=False)
        yield date_text(day), sum(map(len, pieces)), data


def _make_small_files(table: Table, batches: list[Frame | pa.RecordBatch]) -> bool:
    if not batches or not isinstance(batches[0], Frame):
        return False
    if (rows := sum(map(len, batches))) > _ROW_GROUP_ROWS // 4:
        return False
    days = len(np.unique(np.concatenate([days_of(table.micros(batch)) for batch in batches])))
    return rows < max(days * _SMALL_FILE_ROWS, _LEAST_DICTIONARY_ROWS)


def _small_files(table: Table, frames: list[Frame]) -> Iterator[tuple[str, int, bytes]]:
    """Making Arrow's arrays costs as much for one row as for hundreds, so the work is shared."""
    if all(frame.slice_of_the_whole for frame in frames):
        batch = concat([frame.as_batch() for frame in frames])
    else:
        batch = Frame.concat([frame.select(table.schema.names) for frame in frames]).as_batch()
    days = days_of(table.micros(batch))
    if (days[1:] < days[:-1]).any():
        batch = batch.take(stable_order(days))
    rows, start = pa.Table.from_batches([batch]), 0
    for day, count in zip(*np.unique(days, return_counts=True), strict=True):
        data = _parquet_of(
            [rows[start : (start := start + count)]], table.schema, may_be_large=False
        )
        yield date_text(int(day)), int(count), data


def _has_large_values(batch: Frame | pa.RecordBatch) -> bool:
    size = int(np.sum(batch.large_bytes())) if isinstance(batch, Frame) else 0
    return size > 2 * USUAL_BYTES * len(batch)


def _spelt_out(frames: list[Frame], schema: pa.Schema) -> Iterator[pa.Table]:
    """A few rows at a time: in a frame, many rows can share one large value."""
    types = pa.schema(zip(schema.names, schema.types, strict=True))
    starts = np.cumsum([0, *map(len, frames)]).tolist()
    sizes = np.concatenate([np.broadcast_to(f.large_bytes(), len(f)) for f in frames])
    for rows in portions(sizes):
        parts = [
            frame.take(np.arange(max(rows.start - start, 0), min(rows.stop - start, len(frame))))
            for frame, start in zip(frames, starts, strict=False)
        ]
        batches = (part.select(schema.names).as_batch() for part in parts if len(part))
        yield pa.Table.from_batches([batch.cast(types) for batch in batches])


def _for_parquet(frames: list[Frame], name: str) -> pa.Array:
    """Repeated text goes as a dictionary, which the writer then need not work out."""
    column = concat_column([frame[name] for frame in frames])
    is_repeated = (
        name in _REPETITIVE_FIELDS
        and len(column) >= _LEAST_DICTIONARY_ROWS
        and isinstance(column, Coded)
        and column.values.nbytes <= _LARGEST_DICTIONARY_BYTES
    )
    return Frame(frames[0].schema, {name: column}).array(name, dictionary=is_repeated)


def as_parquet(rows: pa.Table, schema: pa.Schema) -> bytes:
    """The writer takes many times the size of a row group's lists, so large ones are cut short."""
    widest = max(column.nbytes for column in rows.columns)
    step = min(max(4 * BATCH_BYTES * len(rows) // max(widest, 1), 1), _ROW_GROUP_ROWS)
    return _parquet_of((rows[at : at + step] for at in range(0, len(rows) or 1, step)), schema)


def _parquet_of(
    parts: Iterable[pa.Table], schema: pa.Schema, *, may_be_large: bool = True
) -> bytes:
    """Readers are given `schema`, whichever of the rows' columns are dictionaries.

    Weighing a few rows is a large part of writing them, so it is done only if it can matter.
    """
    sink, rows = pa.BufferOutputStream(), next(parts := iter(parts))
    are_few = len(rows) < _SMALL_FILE_ROWS
    widest = max(column.nbytes for column in rows.columns) if may_be_large or not are_few else 0
    is_small = are_few and widest < USUAL_BYTES * len(rows)
    with pq.ParquetWriter(
        sink,
        rows.schema,
        compression="zstd",
        use_dictionary=not is_small and _REPETITIVE,
        write_statistics=True,
        write_batch_size=max(_WRITTEN_AT_ONCE_BYTES * len(rows) // max(widest, 1), 1),
        max_rows_per_page=_ROW_GROUP_ROWS,
        store_schema=False,
    ) as writer:
        writer.write_table(rows, _ROW_GROUP_ROWS)
        for rows in parts:
            writer.write_table(rows, _ROW_GROUP_ROWS)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(schema.serialize())})
    return bytes(sink.getvalue())


def from_parquet(key: str, data: bytes, columns: list[str] | None = None) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise HaltError(f"{key} is damaged ({error}): restore it from a backup") from None


def rows_by_day(days: Ints) -> Iterator[tuple[int, Ints | None]]:
    """None stands for all."""
    if days.min() == days.max():
        yield int(days[0]), None
        return
    yield from grouped(days)


def encode_state(batches: Iterable[pa.RecordBatch], enough_bytes: float = math.inf) -> bytes | None:
    """An Arrow IPC stream that keeps the batches apart and in order; None if there are none.

    It takes no more of them once it has `enough_bytes`.
    """
    sink, writer = io.BytesIO(), None
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    for batch in batches:
        writer = writer or pa.ipc.new_stream(sink, batch.schema, options=options)
        writer.write_batch(batch)
        if sink.tell() >= enough_bytes:
            break
    if writer is None:
        return None
    writer.close()
    return sink.getvalue()


def decode_state(files: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    for data in files:
        yield from pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False))


def encode_side_state(side_state: bytes) -> bytes:
    return bytes(cramjam.zstd.compress(side_state, level=3))


def decode_side_state(data: bytes) -> bytes:
    return bytes(cramjam.zstd.decompress(data))
