"""Runs one mapping over batches of records, in a DuckDB that can reach nothing else."""

import hashlib
import re
from collections.abc import Iterator
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.context import CONTEXT
from stream_svc.codecs.mapping import columns
from stream_svc.codecs.mapping.purity import Node, Purity, nodes_in, parsed
from stream_svc.columnar.arrays import Ints, Mask, as_mask, empty_batch
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.model.event import FieldType
from stream_svc.model.tables import conformed

_INPUT = pa.schema(
    [("position", pa.int64()), ("value", pa.large_string()), ("topic", pa.string()), *CONTEXT]
)
_OUTPUT = pa.schema({"position": pa.int64(), "row": pa.large_binary()})
_CONFIG = {
    "threads": 1,
    "memory_limit": "1GiB",
    "temp_directory": "",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_RECORDS = """
    SELECT position AS "#position", value::JSON AS value, key, topic, timestamp,
           coalesce(headers, MAP {}) AS headers
    FROM (SELECT unnest(record) FROM (SELECT unnest("#batch"(0)) AS record))
"""
_BATCH_TYPE = """STRUCT(position BIGINT, value VARCHAR, topic VARCHAR, key VARCHAR,
    "timestamp" TIMESTAMPTZ, headers MAP(VARCHAR, VARCHAR))[]"""
_EPOCH_TO_PLAIN_TIME = ("epoch_ms", "make_timestamp", "make_timestamp_ms", "make_timestamp_ns")
_LONGEST_REASON = 300
_SEARCHED_AT_ONCE = 512  # each failure among them has the rest run again
_QUOTED = re.compile(r"""(['"])(.+?)\1""")


class Rows(NamedTuple):
    """A record that is in neither was skipped."""

    positions: Ints
    """Of each row's record, in order."""
    rows: pa.Array
    """As JSON objects. Those of one record are in the query's order."""
    failures: dict[int, str]


class SqlMapping:
    def __init__(
        self, name: str, text: str, zone: tzinfo | None = None, *, quotes_values: bool = True
    ) -> None:
        """Raises SettingsError, with the reason, unless it can be used.

        DuckDB's errors can quote a whole record. Without `quotes_values`, only their kind is given.
        """
        self._quotes_values = quotes_values
        self.name, self.sha256 = name, hashlib.sha256(text.encode()).hexdigest()
        self._connection = connection = duckdb.connect(config=_CONFIG)  # type: ignore[arg-type]
        connection.execute(Path(__file__).with_name("macros.sql").read_text("utf-8"))
        connection.execute("SET enable_external_access = false; SET enable_progress_bar = false")
        # A query over a table is planned anew each time, which takes ten times as long as a small
        # batch does. One over a function's result stays prepared.
        self._batch = batch = [_as_one_list(empty_batch(_INPUT))]
        options: dict[str, Any] = {"type": "arrow", "side_effects": True}
        connection.create_function("#batch", lambda _: batch[0], ["INT"], _BATCH_TYPE, **options)
        try:
            connection.execute("SET TimeZone = ?", [str(zone or "UTC")])
            sql, types = self._compiled(text, zone)
            connection.execute(f"PREPARE mapping AS {sql}")
        except (duckdb.Error, ValueError) as error:
            raise SettingsError(f"--mapping {name}: {_explained(error)}") from None
        self.doubts, self._text = list(columns.doubts(types)), text

    def misspelt(self, names: list[str]) -> Iterator[tuple[str, str]]:
        """A table's columns that it asks for in another letter case, and so would find null."""
        asked = set(re.findall(r"->>?\s*'(?:\$\.|/)?\"?([^'\"]+)", self._text))
        for wanted in sorted(asked.difference(names)):
            yield from ((wanted, name) for name in names if name.lower() == wanted.lower())

    def are_no_json(self, texts: pa.Array) -> Mask:
        valid = self._connection.from_arrow(pa.table({"v": texts})).select("NOT json_valid(v)")
        return as_mask(valid.to_arrow_table()[0].combine_chunks())

    def apply(
        self, positions: Ints, values: pa.Array, topic: str, context: pa.RecordBatch | None
    ) -> Rows:
        """Each value is valid JSON or null. `context` has a row for each."""
        given = {"position": positions, "value": values}
        given |= {"topic": pa.repeat(pa.scalar(topic or None, pa.string()), len(values))}
        given |= dict(zip(CONTEXT.names, context.columns, strict=True)) if context else {}
        records = conformed(pa.record_batch(given), _INPUT).cast(_INPUT)
        parts, failures = [_OUTPUT.empty_table()], {}
        pending = [records] if len(records) else []
        while pending:
            outcome = self._run(some := pending.pop())
            if not isinstance(outcome, str):
                parts.append(outcome)
            elif len(some) == 1:
                cause = outcome if self._quotes_values else outcome.partition(":")[0]
                failures[some["position"][0].as_py()] = f"the mapping failed: {cause}"
            else:  # one failure fails its whole query, so close in on it
                pending += _divided(some, outcome)

        found = pa.concat_tables(parts)
        positions, rows = found["position"].to_numpy(), found["row"].combine_chunks()
        if (positions[1:] < positions[:-1]).any():
            order = np.argsort(positions, kind="stable")
            positions, rows = positions[order], rows.take(order)
        return Rows(positions, rows, failures)

    def _run(self, records: pa.RecordBatch) -> pa.Table | str:
        """The rows, or else the error."""
        self._batch[0] = _as_one_list(records)
        try:
            return self._connection.sql("EXECUTE mapping").to_arrow_table().cast(_OUTPUT)
        except (duckdb.FatalException, duckdb.InternalError) as error:
            raise ServiceError(f"DuckDB failed on the mapping {self.name}: {error}") from None
        except duckdb.Error as error:
            return str(error).partition("\n")[0][:_LONGEST_REASON]

    def _compiled(self, text: str, zone: tzinfo | None) -> tuple[str, dict[str, str]]:
        """The query over a batch, and the type of each of the mapping's columns."""
        statements = self._connection.extract_statements(text)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise ValueError("it must be one SELECT, and nothing else")
        tree = parsed(self._connection, text)
        for fault in Purity(self._connection).faults(tree):
            raise ValueError(f"it {fault}. A record's rows must depend on that record alone.")
        query = f"(\n{_without_semicolons(text)}\n)"
        described = f"DESCRIBE SELECT given.* FROM ({_RECORDS}), LATERAL {query} given"
        types = {row[0]: row[1] for row in self._connection.execute(described).fetchall()}
        for fault in columns.faults(types):
            raise ValueError(f"it {fault}.")
        if str(zone or "UTC") != "UTC":
            _refuse_shifted_times(tree, types)
        # Unlike a lateral join, ARRAY keeps each record's rows in their order.
        rows = f"unnest(ARRAY(SELECT {columns.as_json(types)} FROM {query}))"
        return f'SELECT "#position" AS position, {rows}::VARCHAR AS row FROM ({_RECORDS})', types


def _divided(records: pa.RecordBatch, error: str) -> list[pa.RecordBatch]:
    """Into those that have the value that the error quotes and the rest, or else into halves."""
    if len(records) <= _SEARCHED_AT_ONCE and (quoted := _QUOTED.search(error)):
        has_it = as_mask(pc.match_substring(records["value"], f'"{quoted[2]}"'))
        if 0 < has_it.sum() < len(records):
            return [records.filter(~has_it), records.filter(has_it)]
    half = len(records) // 2
    return [records[half:], records[:half]]


def _as_one_list(records: pa.RecordBatch) -> pa.Array:
    return pa.ListArray.from_arrays([0, len(records)], records.to_struct_array())


def _without_semicolons(text: str) -> str:
    data = text.encode()  # DuckDB counts bytes
    ends = [at for at, _ in duckdb.tokenize(text) if data[at : at + 1] == b";"]
    return bytes(0x20 if at in ends else byte for at, byte in enumerate(data)).decode()


def _refuse_shifted_times(tree: Node, types: dict[str, str]) -> None:
    called = {str(node.get("function_name")).lower() for node in nodes_in(tree)}
    for name, type_ in types.items():
        field = columns.fields_of(types).get(name.lower())
        if field is FieldType.TIME and re.fullmatch(r"TIMESTAMP(_.+)?", type_):
            for function in called.intersection(_EPOCH_TO_PLAIN_TIME):
                raise ValueError(
                    f"{function}() gives a time in UTC with no zone, and the column {name} would "
                    "be read in --timezone. Give the number as it is, or use as_time()."
                )


def _explained(error: Exception) -> str:
    """Only a parser's error points into the mapping's own text."""
    if isinstance(error, duckdb.ParserException | ValueError):
        return str(error)
    first = re.split(r"\n+(?:LINE \d|Candidate bindings)", str(error))[0]
    if "Referenced column" in first:
        first += " A mapping sees value, key, topic, timestamp and headers: write value->>'name'."
    return first
