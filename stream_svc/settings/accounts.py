"""The site's table of accounts: a CSV file with `account` and any other columns."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from stream_svc.errors import SettingsError
from stream_svc.settings.types import nearest


@dataclass(frozen=True)
class Accounts:
    names: tuple[str, ...] = ()
    columns: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    """Each other column's values, in the order of `names`."""

    def completed(self, other: "Accounts", columns: Iterable[str]) -> "Accounts":
        """With these columns too: from `other` if it has them, and otherwise empty."""
        names = tuple(dict.fromkeys((*self.names, *other.names)))

        def values(column: str) -> tuple[str | None, ...]:
            source = self if column in self.columns else other
            return tuple(
                map(
                    dict(zip(source.names, source.columns.get(column, ()), strict=False)).get, names
                )
            )

        return Accounts(names, {column: values(column) for column in (*self.columns, *columns)})


def column_name(heading: str) -> str:
    """`Cost centre` is cost_centre."""
    return re.sub(r"\W+", "_", heading.lower()).strip("_")


def text_of(path: Path, what: str) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise SettingsError(f"the {what} {path} is not UTF-8 text: save it as UTF-8")
    return text


def read_accounts(path: Path) -> Accounts:
    text = text_of(path, "accounts file").replace("\N{NO-BREAK SPACE}", " ")
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    rows: dict[str, dict[str, str]] = {}
    try:
        for cells in filter(any, ([cell.strip() for cell in line] for line in reader)):
            if not header:
                header = _header(cells)
            elif list(map(column_name, cells)) != header:  # files that were joined repeat it
                row = _row(header, cells)
                if rows.setdefault(row["account"], row) != row:
                    raise ValueError(f"account {row['account']!r} is listed twice, differently")
    except (ValueError, csv.Error) as error:
        raise SettingsError(f"{path}, line {reader.line_num}: {error}") from None
    if not header:
        raise SettingsError(f"{path} is empty: it needs a header with the column `account`")
    others = [name for name in header if name not in ("", "account")]
    return Accounts(
        tuple(rows), {name: tuple(row[name] or None for row in rows.values()) for name in others}
    )


def _header(cells: list[str]) -> list[str]:
    names = list(map(column_name, cells))
    if "account" not in names:
        raise ValueError(
            "the first line must be a header with the column `account`; "
            f"the nearest is {nearest('account', cells)!r}"
        )
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"two columns are named {twice[0]}")
    return names


def _row(header: list[str], cells: list[str]) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise ValueError(f"it has more than {len(header)} cells: quote a value that has a comma")
    row = dict(zip(header, cells + [""] * len(header), strict=False))
    if not row["account"]:
        raise ValueError("it has no account")
    return row
