"""A query's rows as CSV, as JSON or as a table of text."""

import csv
import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import zip_longest
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from stream_svc.escaping import inert
from stream_svc.query import formatting

# Controls, and the marks that reorder text. A tab or a line break is harmless.
_DRIVES_A_TERMINAL = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)"
)
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_GAP = "  "


def _python_rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*map(_values, batch.columns), strict=True)


def _values(column: pa.Array) -> list[Any]:
    try:
        return list(column.to_pylist(maps_as_pydicts="lossy"))
    except (ValueError, OverflowError, TypeError):
        return [_value(scalar) for scalar in column]


def _value(scalar: pa.Scalar) -> Any:
    """For what Python lacks: nanoseconds, an infinite time, a list as a map's key."""
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):
        return None if pa.types.is_nested(scalar.type) else scalar.cast(pa.string()).as_py()


def _plain(value: Any) -> Any:
    """As JSON has it."""
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case datetime() | time():
            return value.isoformat().replace("+00:00", "Z")
        case date():
            return value.isoformat()
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case bytes():
            return value.decode(errors="backslashreplace")
        case dict():
            return {str(_plain(key)): _plain(item) for key, item in value.items()}
        case pa.MonthDayNano():
            return (value.months * 30 + value.days) * 86400 + value.nanoseconds / 1e9
        case list() | tuple():
            return list(map(_plain, value))
    return str(value)


def as_json(value: Any, indent: int | None = None) -> str:
    text = json.dumps(_plain(value), ensure_ascii=False, indent=indent)
    return _DRIVES_A_TERMINAL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def json_pieces(names: list[str], batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
    """One array, with an object on each line. Nothing comes before the first batch is read."""
    keys: list[str] = []
    for name in names:
        taken = {*keys, *names} if name in keys else set()
        candidates = (f"{name}_{n}" if n else name for n in range(2 * len(names)))
        keys.append(next(key for key in candidates if key not in taken))
    opened = False
    for batch in filter(len, batches):
        objects = (as_json(dict(zip(keys, row, strict=True))) for row in _python_rows(batch))
        yield (",\n" if opened else "[\n") + ",\n".join(objects)
        opened = True
    yield "\n]\n" if opened else "[]\n"


def csv_pieces(names: list[str], batches: Iterable[pa.RecordBatch], raw: bool) -> Iterator[str]:
    def field(value: Any) -> Any:
        if isinstance(value, Decimal):
            return value
        value = _plain(value)
        if isinstance(value, dict | list | bool):
            return as_json(value)
        if raw or not isinstance(value, str):
            return value
        text = _DRIVES_A_TERMINAL.sub(lambda found: ascii(found[0])[1:-1], value)
        return f"'{text}" if _FORMULA.match(value) else text

    def lines(rows: Iterable[Iterable[Any]]) -> str:
        # Only with its default ending, CRLF, does the writer quote a cell that has a lone CR.
        written: list[str] = []
        csv.writer(SimpleNamespace(write=written.append)).writerows(map(field, r) for r in rows)
        return "".join(f"{line[:-2]}\n" for line in written)

    header = lines([names])
    for batch in batches:
        yield header + lines(_python_rows(batch))
        header = ""
    yield header


def table_lines(table: pa.Table, *, in_words: bool, width: int | None) -> Iterator[str]:
    """`in_words` is for a named query. Rows too wide for `width` are shown one under another."""
    names = table.schema.names
    if names == ["explain_key", "explain_value"]:  # a drawing already
        return map(inert, "\n".join(table["explain_value"].to_pylist()).split("\n"))
    rows = [
        [
            formatting.cell(name, value) if in_words else _exact(value)
            for name, value in zip(names, row, strict=True)
        ]
        for batch in table.to_batches()
        for row in _python_rows(batch)
    ]
    headings = [inert(formatting.heading(name) if in_words else name) for name in names]
    numbers = [is_number(kind) for kind in table.schema.types]
    lines = list(grid(headings, rows, numbers))
    if width and cell_len(lines[1]) > width:
        lines = list(grid(headings, rows, numbers, wrap=True))
        if max(map(cell_len, lines)) > width and len(names) > 1 and rows and not in_words:
            return _records(headings, rows)
    return iter(lines)


def grid(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    to_the_right: Sequence[bool],
    *,
    wrap: bool = False,
) -> Iterator[str]:
    """The texts must be inert already. `wrap` breaks headings that are wider than their cells."""
    widths = [max((cell_len(row[i]) for row in rows), default=1) for i in range(len(headings))]
    stacks = [
        (textwrap.wrap(text, max(width, 5), break_long_words=False) if wrap else []) or [text]
        for text, width in zip(headings, widths, strict=True)
    ]
    widths = [max(w, *map(cell_len, stack)) for w, stack in zip(widths, stacks, strict=True)]
    top = list(zip_longest(*map(reversed, stacks), fillvalue=""))[::-1]
    for row in (*top, ["─" * width for width in widths], *rows):
        cells = []
        for text, width, right in zip(row, widths, to_the_right, strict=True):
            padding = " " * (width - cell_len(text))
            cells.append(padding + text if right else text + padding)
        yield _GAP.join(cells).rstrip()


def _records(headings: list[str], rows: list[list[str]]) -> Iterator[str]:
    width = max(map(cell_len, headings))
    for number, row in enumerate(rows, 1):
        yield f"── row {number} ".ljust(width + 24, "─")
        for heading, text in zip(headings, row, strict=True):
            yield heading + " " * (width - cell_len(heading)) + _GAP + text


def is_number(kind: pa.DataType) -> bool:
    return any(
        is_a(kind) for is_a in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def _exact(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, datetime | Decimal):
        return str(value)
    value = _plain(value)
    return inert(value if isinstance(value, str) else as_json(value))
