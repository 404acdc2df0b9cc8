"""Reads a table's committed rows, each once, whatever is being published or merged."""

import asyncio
from collections.abc import AsyncIterator, Callable

import pyarrow as pa

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake.encoding import from_parquet
from stream_svc.lake.listing import table_files
from stream_svc.lake.store import Store
from stream_svc.model.tables import Table, conformed

_MOST_WITHHELD_BYTES = 128 * 2**20


async def read_rows(
    store: Store, table: Table, columns: list[str], wants_date: Callable[[str], bool]
) -> AsyncIterator[pa.RecordBatch]:
    """A date's rows are withheld until all are read, so that it can start over if they are merged.

    If a date is too large for that, and is merged meanwhile, this raises FencedError: read again.
    """
    schema = pa.schema(map(table.schema.field, columns))
    keys, done = await _keys_by_date(store, table, wants_date), ""
    while date := min((date for date in keys if date > done), default=None):
        withheld: list[pa.RecordBatch] = []
        size_bytes = 0
        for key in keys[date]:
            if (data := await store.get(key)) is None:
                keys = await _keys_by_date(store, table, wants_date)
                if key in keys.get(date, ()):
                    raise HaltError(f"{key} is missing: run `stream-svc verify`")
                if size_bytes > _MOST_WITHHELD_BYTES:
                    raise FencedError(f"{key} was merged while its date was being read")
                break
            rows = await asyncio.to_thread(from_parquet, key, data, columns)
            withheld += [conformed(batch, schema) for batch in rows.to_batches()]
            size_bytes += rows.get_total_buffer_size()
            while withheld and (size_bytes > _MOST_WITHHELD_BYTES or key == keys[date][-1]):
                yield withheld.pop(0)
        else:
            done = date


async def _keys_by_date(
    store: Store, table: Table, wants_date: Callable[[str], bool]
) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for file in await table_files(store, table.name, wants_date):
        keys.setdefault(file.date, []).append(file.key)
    return keys
