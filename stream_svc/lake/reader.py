"""Reads the lake's published rows."""

import asyncio
from collections.abc import AsyncIterator, Callable

import pyarrow as pa
import pyarrow.parquet as pq

from stream_svc.errors import HaltError
from stream_svc.lake.format import date_of
from stream_svc.model.tables import Table
from stream_svc.ports import Store


async def read_rows(
    store: Store, table: Table, columns: list[str], wants_date: Callable[[str], bool]
) -> AsyncIterator[pa.RecordBatch]:
    for key in await store.list(table.name):
        if key.endswith(".parquet") and wants_date(date_of(key)) and (data := await store.get(key)):
            try:
                rows = await asyncio.to_thread(_columns_of, data, columns)
            except (pa.ArrowException, OSError) as error:
                raise HaltError(f"{key} is damaged ({error}): restore it from a backup") from None
            for batch in rows.to_batches():
                yield batch


def _columns_of(data: bytes, columns: list[str]) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)
