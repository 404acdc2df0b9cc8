"""Draws rows as a table of text."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import zip_longest
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from stream_svc.query import formatting
from stream_svc.query.output import as_json, plain, python_rows

_GAP = "  "


def table_lines(table: pa.Table, *, in_words: bool, width: int | None) -> Iterator[str]:
    """`in_words` is for a named query. Rows too wide for `width` are shown one under another."""
    names = table.schema.names
    if names == ["explain_key", "explain_value"]:  # a drawing already
        return map(formatting.inert, "\n".join(table["explain_value"].to_pylist()).split("\n"))
    rows = [
        [
            formatting.cell(name, value) if in_words else _exact(value)
            for name, value in zip(names, row, strict=True)
        ]
        for batch in table.to_batches()
        for row in python_rows(batch)
    ]
    headings = [formatting.inert(formatting.heading(name) if in_words else name) for name in names]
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
    value = plain(value)
    return formatting.inert(value if isinstance(value, str) else as_json(value))
