"""Values as people read them, on a terminal or in the report."""

import math
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from stream_svc.escaping import inert

UNKNOWN = "-"
_UNITS = {"cpu": "CPU", "gpu": "GPU", "percent": "%", "id": "ID"}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if round(seconds, 1) < 10:
        return f"{seconds:.2g}s" if seconds >= 0.001 else "0s"
    whole = round(seconds)
    if whole < 3600:
        return f"{whole // 60}m {whole % 60:02}s" if whole >= 60 else f"{whole}s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours < 48:
        return f"{hours}h {minutes:02}m"
    days, hours = divmod(round(seconds / 3600), 24)
    return f"{days:,}d {hours:02}h"


def size(count: float) -> str:
    power = min(int(math.log2(max(count, 1))) // 10, 5)
    number = f"{count / 1024**power:.1f}".removesuffix(".0")
    return f"{number} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def amount(number: float, decimals: int = 2) -> str:
    """A small amount keeps two digits, so that it does not read as none."""
    if 0 < abs(number) < 10**-decimals:
        decimals = min(1 - math.floor(math.log10(abs(number))), 9)
    return f"{number:,.{decimals}f}"


def heading(column: str) -> str:
    """Of a named query's column. Its cells show their own units."""
    if column.startswith("labels."):
        return column
    for unit in ("_seconds", "_bytes", "_at"):
        column = column.removesuffix(unit)
    return " ".join(_UNITS.get(word, word) for word in column.split("_"))


def cell(column: str, value: Any) -> str:
    """A named query's value, in the unit that its column's name gives."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return UNKNOWN
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, str | date):
        return inert(str(value))
    if isinstance(value, Decimal):
        return f"{value:,f}"
    if column.endswith("_seconds"):
        return duration(value)
    if column.endswith("_bytes"):
        return size(value)
    if column.endswith("_percent"):
        return f"{value:,.1f}"
    if column.endswith(("_hours", "cost")):
        return amount(value)
    return f"{value:,.0f}" if value == round(value) else amount(value)
