"""A query's rows as CSV or JSON, and as the plain values from which a table is drawn."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

# Controls, and the marks that reorder text. A tab or a line break is harmless.
_DRIVES_A_TERMINAL = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)"
)
_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")


def python_rows(batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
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


def plain(value: Any) -> Any:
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
            return {str(plain(key)): plain(item) for key, item in value.items()}
        case pa.MonthDayNano():
            return (value.months * 30 + value.days) * 86400 + value.nanoseconds / 1e9
        case list() | tuple():
            return list(map(plain, value))
    return str(value)


def as_json(value: Any, indent: int | None = None) -> str:
    text = json.dumps(plain(value), ensure_ascii=False, indent=indent)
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
        objects = (as_json(dict(zip(keys, row, strict=True))) for row in python_rows(batch))
        yield (",\n" if opened else "[\n") + ",\n".join(objects)
        opened = True
    yield "\n]\n" if opened else "[]\n"


def csv_pieces(names: list[str], batches: Iterable[pa.RecordBatch], raw: bool) -> Iterator[str]:
    def field(value: Any) -> Any:
        if isinstance(value, Decimal):
            return value
        value = plain(value)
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
        yield header + lines(python_rows(batch))
        header = ""
    yield header
