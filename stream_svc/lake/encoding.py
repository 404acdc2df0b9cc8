"""Rows to Parquet files by date, and state to Arrow files."""

from collections.abc import Iterable, Iterator

import cramjam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_svc.errors import HaltError
from stream_svc.model.columns import Ints
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import Table

_MICROS_PER_DAY = 86400 * MICROS_PER_SECOND
_ROW_GROUP_ROWS = 2**17
# A dictionary only costs time and space where nearly every value differs.
_REPETITIVE = [
    *("cluster", "event", "queue", "job_set", "owner", "account", "name", "priority_class"),
    *("node", "worker", "reason", "state", "previous_event", "outcome", "source"),
    *("cpu", "memory_bytes", "gpu", "ephemeral_storage_bytes", "num_nodes", "time_limit_seconds"),
    *("exit_code", "num_runs", "run_index", "source_partition", "hosts.list.element"),
    *("labels.key_value.key", "labels.key_value.value", "counters.key_value.key"),
]


def days_of(micros: Ints) -> Ints:
    return micros // _MICROS_PER_DAY


def date_text(day: int) -> str:
    return str(np.datetime64(day, "D"))


def parquet_by_date(
    table: Table, batches: list[pa.RecordBatch]
) -> Iterator[tuple[str, int, bytes]]:
    """Yield the date, the number of rows and the file."""
    by_day: dict[int, list[tuple[pa.RecordBatch, Ints | None]]] = {}
    for batch in batches:
        for day, rows in _rows_by_day(days_of(table.micros(batch))):
            by_day.setdefault(day, []).append((batch, rows))
    for day, places in sorted(by_day.items()):
        # Rows are copied out one date at a time, to bound the memory.
        pieces = [batch if rows is None else batch.take(rows) for batch, rows in places]
        data = as_parquet(pa.Table.from_batches(pieces, table.schema))
        yield date_text(day), sum(map(len, pieces)), data


def as_parquet(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(
        rows,
        sink,
        row_group_size=_ROW_GROUP_ROWS,
        compression="zstd",
        use_dictionary=_REPETITIVE,
        write_statistics=True,
        write_batch_size=2**14,
    )
    data: bytes = sink.getvalue().to_pybytes()
    return data


def from_parquet(key: str, data: bytes, columns: list[str] | None = None) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise HaltError(f"{key} is damaged ({error}): restore it from a backup") from None


def _rows_by_day(days: Ints) -> Iterator[tuple[int, Ints | None]]:
    """None stands for all."""
    if days.min() == days.max():
        yield int(days[0]), None
        return
    order = np.argsort(days, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(days[order])) + 1):
        yield int(days[rows[0]]), rows


def encode_state(batches: Iterable[pa.RecordBatch]) -> bytes | None:
    """An Arrow IPC stream that keeps the batches apart and in order; None if there are none."""
    sink, writer = pa.BufferOutputStream(), None
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    for batch in batches:
        writer = writer or pa.ipc.new_stream(sink, batch.schema, options=options)
        writer.write_batch(batch)
    if writer is None:
        return None
    writer.close()
    data: bytes = sink.getvalue().to_pybytes()
    return data


def decode_state(files: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    for data in files:
        yield from pa.ipc.open_stream(data)


def encode_note(note: bytes) -> bytes:
    return bytes(cramjam.zstd.compress(note, level=3))


def decode_note(data: bytes) -> bytes:
    return bytes(cramjam.zstd.decompress(data))
