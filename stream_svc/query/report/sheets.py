"""A table in words, for a page."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from stream_svc.query import formatting
from stream_svc.query.database import Row, rows_of
from stream_svc.query.output import is_number

_LONGEST_UNBROKEN = 20
_OPTIONAL = ("display_id", "reason")
"""Any other text that is null stands for a group of its own."""


class Cell(NamedTuple):
    text: str
    kind: str = ""
    """Its class in the style sheet."""
    link: str | None = None


class Sheet(NamedTuple):
    headings: list[Cell]
    rows: list[list[Cell]]
    left_out: int = 0

    @property
    def labels(self) -> str:
        """The headings as CSS variables. A narrow screen repeats them in each row."""
        escaped = (
            re.sub(r"[^\w %]", lambda found: f"\\{ord(found[0]):06x}", heading.text)
            for heading in self.headings
        )
        return ";".join(f"--c{number}:'{text}'" for number, text in enumerate(escaped, 1))


class Links:
    """Where a page's cells and tables lead. In a file, nowhere."""

    most_rows = 2000

    def of_cell(self, column: str, row: Row) -> str | None:
        return None

    def of_csv(self, query: str, by: list[str] | None) -> str | None:
        return None

    def of_rows(self, table_id: str, rows: pa.Table | list[Row]) -> str | None:
        """The CSV of a table that no named query gives."""
        return None

    def of_all_rows(self, query: str, by: list[str] | None) -> str | None:
        return None


def cell_of(text: str, *, is_numeric: bool, link: str | None = None) -> Cell:
    """Only a long text may break inside a word, or it would squeeze the short ones into pieces."""
    return Cell(text, "n" if is_numeric else "long" * (len(text) > _LONGEST_UNBROKEN), link)


def sheet_of(table: pa.Table, most_rows: int, links: Links, hidden: Sequence[str] = ()) -> Sheet:
    """Without the columns of which nothing is known, the first apart."""
    kinds = {
        field.name: field.type
        for place, field in enumerate(table.schema)
        if field.name not in hidden and (not place or table[field.name].null_count < len(table))
    }

    def cell(name: str, row: dict[str, Any]) -> Cell:
        if row[name] is None and pa.types.is_string(kinds[name]) and name not in _OPTIONAL:
            return Cell("(none)")
        text = formatting.cell(name, row[name])
        if row[name] is None:
            return Cell(text, "n unknown" if is_number(kinds[name]) else "unknown")
        if pa.types.is_temporal(kinds[name]):
            return Cell(text, "time")
        if name == "state":
            return Cell(text, f"state {text}", links.of_cell(name, row))
        return cell_of(text, is_numeric=is_number(kinds[name]), link=links.of_cell(name, row))

    return Sheet(
        [Cell(formatting.heading(name), "n" * is_number(kind)) for name, kind in kinds.items()],
        [[cell(name, row) for name in kinds] for row in rows_of(table[:most_rows])],
        max(len(table) - most_rows, 0),
    )
