"""A dataset that reads only a little ahead. pyarrow's own fills memory if its reader is slow."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from stream_svc.lake.listing import TableFile
from stream_svc.lake.store import MANY
from stream_svc.lake.stores.clouds import cloud_of

_GROUPS_AHEAD = 4
_POOL = ThreadPoolExecutor(_GROUPS_AHEAD + MANY)


def arrow_scan(url: str, schema: pa.Schema, files: list[TableFile]) -> "PacedDataset":
    """DuckDB needs no extension for it, and no access to any file."""
    if is_remote := bool(cloud_of(url)):
        from stream_svc.query.bucket_files import BucketFiles

        bucket = BucketFiles(url)
        filesystem, root = fs.PyFileSystem(bucket), bucket.root
    else:
        filesystem, root = fs.LocalFileSystem(), Path(url).expanduser().absolute().as_posix()
    on_date = {day: ds.field("date") == date.fromisoformat(day) for day in {f.date for f in files}}
    parquet = ds.ParquetFileFormat(pre_buffer=is_remote)
    fragments = [
        parquet.make_fragment(f"{root}/{file.key}", filesystem, on_date[file.date])
        for file in files
    ]
    return PacedDataset(fragments, schema, parquet, filesystem)


class PacedDataset(ds.FileSystemDataset):  # type: ignore[misc]
    def scanner(self, columns: list[str] | None = None, filter: Any = None) -> Any:
        """As much of a scanner as DuckDB uses."""
        schema, is_remote = self.schema, isinstance(self.filesystem, fs.PyFileSystem)

        def row_groups(file: Any) -> Any:
            # A fragment keeps its footer for good, so one that is thrown away is opened instead.
            opened = self.format.make_fragment(
                file.path, file.filesystem, file.partition_expression
            )
            return opened.split_by_row_group(filter, schema)

        def rows(group: Any) -> Any:
            return group.to_table(schema, columns, filter, use_threads=False).to_batches()

        def to_reader() -> pa.RecordBatchReader:
            # Opening a file takes one request and little memory, and fetches a small one whole.
            files, ahead = self.get_fragments(filter), MANY if is_remote else _GROUPS_AHEAD
            groups = chain.from_iterable(_ahead(row_groups, files, ahead))
            wanted = schema if columns is None else pa.schema(map(schema.field, columns))
            batches = chain.from_iterable(_ahead(rows, groups, _GROUPS_AHEAD))
            return pa.RecordBatchReader.from_batches(wanted, batches)

        return SimpleNamespace(to_reader=to_reader)


def _ahead(work: Callable[[Any], Any], items: Iterable[Any], count: int) -> Iterator[Any]:
    started: deque[Future[Any]] = deque()
    for item in items:
        started.append(_POOL.submit(work, item))
        if len(started) == count:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
