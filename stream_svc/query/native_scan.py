"""SQL for DuckDB's own Parquet reader."""

from pathlib import Path

import duckdb
import pyarrow as pa

from stream_svc.lake.listing import TableFile
from stream_svc.lake.stores.clouds import cloud_of
from stream_svc.model.tables import Table, added_last


def literal(text: str) -> str:
    if "\0" in text:  # it would end the statement
        return f"({' || chr(0) || '.join(map(literal, text.split(chr(0))))})"
    return "'" + text.replace("'", "''") + "'"


def dated_schema(table: Table) -> pa.Schema:
    return pa.schema(added_last([*table.schema, pa.field("date", pa.date32())]))


def native_root(url: str) -> Path | None:
    """The lake's directory, unless DuckDB would take part of its name for a pattern or a column."""
    if cloud_of(url):
        return None
    root = Path(url).expanduser().absolute()
    return None if set(root.as_posix()) & set("*?[=\\") else root


def native_scan(
    connection: duckdb.DuckDBPyConnection, root: Path, table: Table, files: list[TableFile]
) -> str:
    """A SELECT for DuckDB's own reader, which is the faster."""
    # A file lacks the columns that were added after it. `union_by_name` would allow for that too,
    # but opens every file, even of the dates that a query excludes.
    types = connection.from_arrow(table.schema.empty_table()).types
    columns = (
        f"{name}: {{name: {name}, type: {literal(str(type_))}, default_value: NULL}}"
        for name, type_ in zip(map(literal, table.schema.names), types, strict=True)
    )
    schema = f"schema = MAP {{{', '.join(columns)}}}"
    published, parts = [], []
    for file in files:
        path = literal(f"{root.as_posix()}/{file.key}")
        if file.key.endswith(".parquet"):
            published.append(path)
        else:
            day = f"DATE {literal(file.date)}"
            parts.append(f"SELECT *, {day} AS date FROM read_parquet({path}, {schema})")
    if published:
        options = f"{schema}, hive_partitioning = true, hive_types = {{'date': DATE}}"
        parts.append(f"FROM read_parquet([{', '.join(published)}], {options})")
    names = ", ".join(f'"{name}"' for name in dated_schema(table).names)
    return f"SELECT {names} FROM ({' UNION ALL '.join(parts)})"
