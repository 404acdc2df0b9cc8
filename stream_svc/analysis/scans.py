"""The two ways in which DuckDB reads a table's files. Both skip the dates that a query excludes."""

import os
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa

from stream_svc.lake.listing import TableFile
from stream_svc.model.tables import Table


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def dated_schema(table: Table) -> pa.Schema:
    return table.schema.append(pa.field("date", pa.date32()))


def native_root(url: str) -> Path | None:
    """The lake's directory, unless DuckDB would take part of its name for a pattern or a column."""
    if url.startswith("s3://"):
        return None
    root = Path(url).expanduser().absolute()
    return None if set(root.as_posix()) & set("*?[=\\") else root


def native_scan(root: Path, files: list[TableFile]) -> str:
    """A SELECT for DuckDB's own reader, which is the faster."""
    published, parts = [], []
    for file in files:
        path = literal(f"{root.as_posix()}/{file.key}")
        if file.key.endswith(".parquet"):
            published.append(path)
        else:
            parts.append(f"SELECT *, DATE {literal(file.date)} AS date FROM read_parquet({path})")
    if published:
        options = "hive_partitioning = true, hive_types = {'date': DATE}"
        parts.append(f"FROM read_parquet([{', '.join(published)}], {options})")
    return " UNION ALL ".join(parts)


def arrow_scan(url: str, table: Table, files: list[TableFile]) -> Any:
    """A pyarrow dataset. DuckDB needs no extension for it, and no access to any file."""
    import pyarrow.dataset as ds

    from stream_svc.analysis.paced import PacedDataset

    filesystem, root = _filesystem(url)
    on_date = {day: ds.field("date") == date.fromisoformat(day) for day in {f.date for f in files}}
    parquet = ds.ParquetFileFormat(pre_buffer=url.startswith("s3://"))
    fragments = [
        parquet.make_fragment(f"{root}/{file.key}", filesystem, on_date[file.date])
        for file in files
    ]
    return PacedDataset(fragments, dated_schema(table), parquet, filesystem)


def _filesystem(url: str) -> tuple[Any, str]:
    from pyarrow import fs

    if not url.startswith("s3://"):
        return fs.LocalFileSystem(), Path(url).expanduser().absolute().as_posix()
    variable = os.environ.get
    # With no region, the AWS library would ask the instance's metadata service for one.
    options = {"region": variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or "us-east-1"}
    if endpoint := variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL"):
        parts = urlsplit(endpoint)
        options |= {"scheme": parts.scheme, "endpoint_override": parts.netloc + parts.path}
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    root = f"{bucket}/{prefix.strip('/')}".rstrip("/")
    return fs.S3FileSystem(connect_timeout=3, request_timeout=120, **options), root
