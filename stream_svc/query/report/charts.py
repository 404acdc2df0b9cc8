"""The data of a page's charts, as report.js draws them. Each method gives None for an empty one."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.escaping import inert
from stream_svc.query import formatting
from stream_svc.query.database import Row, rows_of
from stream_svc.query.grouping import CALENDAR
from stream_svc.query.report.contents import Contents

Chart = dict[str, Any]
_MOST_BARS, _MOST_STACKED, _MOST_EFFICIENCIES = 10, 6, 6
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))
_QUANTILES = {
    "median_wait_seconds": "pale",
    "p95_wait_seconds": "cpu",
    "median_eligible_wait_seconds": "mint",
    "p95_eligible_wait_seconds": "gpu",
}
_ENDINGS = {"succeeded": "good", "failed": "bad", "cancelled": "grey", "lost": "warn"}
_SHARES = {"cpu_percent": "cpu", "memory_percent": "gpu", "time_percent": "grey"}
_OF_USAGE = {"cpu_hours": "cpu", "gpu_hours": "gpu", "cost": "violet"}
_OF_STACKS = ("cpu", "gpu", "warn", "violet", "bad", "pale")


def load(contents: Contents, resource: str) -> Chart | None:
    used, capacity = ([row[n] for row in contents.load] for n in (resource, f"{resource}_capacity"))
    if not contents.scope.has_every_owner:  # it would flatten their share to nothing
        capacity = []
    if not any(used) and not any(capacity):
        return None
    # With no offset, or the browser would decide the zone.
    *times, end = (
        f"{moment:%Y-%m-%d %H:%M}"
        for moment in (*(row["time"] for row in contents.load), contents.load[-1]["until"])
    )
    shown = {"used": used, "capacity": capacity if any(capacity) else None}
    return {"kind": "load", "colour": resource, "times": times, "end": end, **shown}


def usage(table: pa.Table, column: str) -> Chart | None:
    """By whatever the table is grouped by. A unit of the calendar goes from left to right."""
    by = table.schema.names[: table.schema.names.index("runs")]
    if column not in table.schema.names or not by:
        return None
    if units := [name for name in by if name in CALENDAR]:
        return _columns(table, units[0], [name for name in by if name != units[0]], column)
    rows = [row for row in _top(table, column) if row[column]]
    return _bars(rows, _named(*by), {column: _OF_USAGE[column]})


def waits(table: pa.Table) -> Chart | None:
    rows = _top(table, "jobs")
    longest = max((row["p95_wait_seconds"] for row in rows), default=0)
    unit, seconds = next((u for u in _TIME_UNITS if longest >= 3 * u[1]), ("seconds", 1))
    colours = {name: colour for name, colour in _QUANTILES.items() if name in table.schema.names}
    label = _queue_and_size if "size" in table.schema.names else _named("queue")
    return _bars(rows, label, colours, unit=unit, per=seconds)


def endings(table: pa.Table) -> Chart | None:
    return _bars(_top(table), _named("queue"), _ENDINGS, unit="jobs", stacked=True)


def lost(table: pa.Table) -> Chart | None:
    return _bars(_top(table), _named("cause"), {"cpu_hours": "bad"})


def failures(table: pa.Table) -> Chart | None:
    return _bars(_top(table), _failure, {"jobs": "bad"})


def efficiency(table: pa.Table) -> Chart | None:
    """An owner whose use of the CPU is unknown has no rank among those whose use is known."""
    rows = rows_of(table[:_MOST_EFFICIENCIES])
    ranked = [row for row in rows if row["used_cpu_hours"] is not None]
    return _bars(ranked or rows, _named("owner"), _SHARES, unit="% used")


def _top(table: pa.Table, by: str | None = None) -> list[Row]:
    return rows_of((table.sort_by([(by, "descending")]) if by else table)[:_MOST_BARS])


def _named(*columns: str) -> Callable[[Row], str]:
    return lambda row: ", ".join("(none)" if row[n] is None else row[n] for n in columns)


def _queue_and_size(row: Row) -> str:
    cores = f", {row['size']} core{'s' * (row['size'] != '1')}" if row["size"] else ""
    return _named("queue")(row) + cores


def _failure(row: Row) -> str:
    code = "" if row["exit_code"] is None else f", exit {row['exit_code']}"
    return f"{row['reason'] or 'no reason'}{code}"


def _series(name: str, colour: str, column: str, values: Sequence[Any], per: float = 1) -> Chart:
    return {
        "name": inert(name),
        "colour": colour,
        "values": [None if value is None else value / per for value in values],
        "texts": [formatting.cell(column, value) for value in values],
    }


def _bars(
    rows: list[Row],
    label: Callable[[Row], str],
    colours: dict[str, str],
    *,
    unit: str = "",
    per: float = 1,
    stacked: bool = False,
) -> Chart | None:
    series = [
        _series(formatting.heading(column), colour, column, [row[column] for row in rows], per)
        for column, colour in colours.items()
        if any(row[column] for row in rows)
    ]
    if not series:
        return None
    labels = [inert(label(row)) for row in rows]
    shape = {"unit": unit, "stacked": stacked, "legend": len(colours) > 1}
    return {"kind": "bars", "labels": labels, "series": series, **shape}


def _columns(table: pa.Table, unit: str, by: list[str], column: str) -> Chart | None:
    """The largest groups are stacked, and the rest are one. Each has one colour in all charts."""
    if not pc.sum(table[column]).as_py():
        return None
    measures = [n for n in _OF_USAGE if n in table.schema.names and pc.sum(table[n]).as_py()]
    shares = (pc.divide(table[n].fill_null(0), pc.sum(table[n])) for n in measures)
    weighed = table.append_column("_share", reduce(pc.add, shares))
    groups = weighed.group_by(by).aggregate([("_share", "sum")])
    largest = _top(groups, "_share_sum")[:_MOST_STACKED]
    places = {tuple(row[name] for name in by): place for place, row in enumerate(largest)}
    stacks = [dict.fromkeys(table[unit].unique().to_pylist(), 0.0) for _ in range(len(largest) + 1)]
    for batch in table.select([unit, column, *by]).to_batches(4096):
        for when, value, *group in zip(*batch.to_pydict().values(), strict=True):
            stacks[places.get(tuple(group), -1)][when] += value or 0
    names = [_named(*by)(row) or formatting.heading(column) for row in largest]
    colours = _OF_STACKS if by else [_OF_USAGE[column]]
    styles = [*zip(names, colours, strict=False), ("all others", "grey")]
    series = [
        _series(name, colour, column, list(stack.values()))
        for (name, colour), stack in zip(styles, stacks, strict=True)
        if any(stack.values())
    ]
    labels = list(stacks[0])
    return {"kind": "columns", "unit": unit, "labels": labels, "series": series, "legend": bool(by)}
