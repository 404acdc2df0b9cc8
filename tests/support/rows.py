"""Tables as plain rows that compare with the oracle's."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.oracle import SECOND

CASES = json.loads((Path(__file__).parents[1] / "data" / "lifecycle.json").read_text())["cases"]
SOURCE = (
    *("source", "source_partition", "source_offset", "import_id", "source_format"),
    *("sent_fields", "sent_labels"),
)
JOB_TABLES = ("events", "runs", "jobs", "tasks")


def plain_rows(table, without=()):
    """Dicts of the non-null values, with times in microseconds and maps as dicts."""
    columns = {
        name: (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist(
            maps_as_pydicts="strict"
        )
        for name, column in zip(table.schema.names, table.columns, strict=True)
        if name not in without
    }
    return [
        {name: value for name, value in zip(columns, values, strict=True) if value is not None}
        for values in zip(*columns.values(), strict=True)
    ]


def lake_rows(lake, table, without=()):
    files = sorted(Path(lake).glob(f"{table}/date=*/*.parquet"))
    return [row for file in files for row in plain_rows(pq.ParquetFile(file).read(), without)]


def in_any_order(rows):
    def as_text(row):
        # Through floats, so that the oracle's 4 and a column's 4.0 sort alike.
        return json.dumps(json.loads(json.dumps(row), parse_int=float), sort_keys=True)

    return sorted(rows, key=as_text)


def assert_lake_equals(lake, oracle, without=()):
    for table in JOB_TABLES:
        due = [{n: v for n, v in row.items() if n not in without} for row in oracle.tables[table]]
        assert in_any_order(lake_rows(lake, table, (*SOURCE, *without))) == in_any_order(due)


def assert_case(case, rows_of):
    """Check one of the lifecycle cases, given a function from a table's name to its rows."""
    for table, expected in case["expect"].items():
        rows = sorted(
            rows_of(table), key=lambda r: (r.get("time", r.get("ended_at")), r.get("run_index", -1))
        )
        assert len(rows) == len(expected), f"{case['name']}: {table}"
        for row, wanted in zip(rows, expected, strict=True):
            for column, value in wanted.items():
                if value is not None and column.endswith("_at"):
                    value *= SECOND
                close_to = pytest.approx(value) if isinstance(value, float) else value
                assert row.get(column) == close_to, f"{case['name']}: {table}.{column}"
