"""The charts' data. report.js draws it with plotly.js, in the colours of the reader's theme."""

from collections.abc import Callable
from typing import Any

from stream_svc.query import formatting
from stream_svc.query.database import Row, rows_of
from stream_svc.query.report.contents import Contents

Chart = dict[str, Any]
_MOST_BARS = 10
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def charts_of(contents: Contents) -> dict[str, Chart]:
    """By the id of their place in the page. A chart with nothing to show is left out."""

    def top(name: str, by: str | None = None) -> list[Row]:
        table = contents.tables[name]
        return rows_of((table.sort_by([(by, "descending")]) if by else table)[:_MOST_BARS])

    charts = {"cpu": _load(contents, "cpu"), "gpu": _load(contents, "gpu")}
    for group in ("account", "owner", "queue", "cluster"):
        for hours in ("cpu_hours", "gpu_hours"):
            rows = [row for row in top(f"usage by {group}", hours) if row[hours]]
            charts[f"{group}-{hours}"] = _bars(rows, _named(group), {hours: hours[:3]})
    waits = top("waits", "jobs")
    longest = max((row["p95_wait_seconds"] for row in waits), default=0)
    unit, seconds = next((u for u in _TIME_UNITS if longest >= 3 * u[1]), ("seconds", 1))
    quantiles = {"median_wait_seconds": "pale", "p95_wait_seconds": "cpu"}
    endings = {"succeeded": "good", "failed": "bad", "cancelled": "grey", "lost": "warn"}
    shares = {"cpu_percent": "cpu", "memory_percent": "gpu", "time_percent": "grey"}
    charts |= {
        "waits": _bars(waits, _queue_and_size, quantiles, unit=unit, per=seconds),
        "endings": _bars(top("endings"), _named("queue"), endings, unit="jobs", stacked=True),
        "lost": _bars(top("lost-hours"), _named("cause"), {"cpu_hours": "bad"}),
        "failures": _bars(top("failures"), _failure, {"jobs": "bad"}),
        "efficiency": _bars(top("efficiency")[:6], _named("owner"), shares, unit="% used"),
    }
    return {name: chart for name, chart in charts.items() if chart}


def _named(column: str) -> Callable[[Row], str]:
    return lambda row: "(none)" if row[column] is None else row[column]


def _queue_and_size(row: Row) -> str:
    cores = f", {row['size']} core{'s' * (row['size'] != '1')}" if row["size"] else ""
    return _named("queue")(row) + cores


def _failure(row: Row) -> str:
    code = "" if row["exit_code"] is None else f", exit {row['exit_code']}"
    return f"{row['reason'] or 'no reason'}{code}"


def _load(contents: Contents, resource: str) -> Chart | None:
    used, capacity = ([row[n] for row in contents.load] for n in (resource, f"{resource}_capacity"))
    if not any(used) and not any(capacity):
        return None
    return {
        "kind": "load",
        "colour": resource,
        # With no offset, or the browser would decide the zone.
        "times": [f"{row['time']:%Y-%m-%d %H:%M}" for row in contents.load],
        "used": used,
        "capacity": capacity if any(capacity) else None,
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
        {
            "name": formatting.heading(column),
            "colour": colour,
            "values": [None if row[column] is None else row[column] / per for row in rows],
            "texts": [formatting.cell(column, row[column]) for row in rows],
        }
        for column, colour in colours.items()
        if any(row[column] for row in rows)
    ]
    if not series:
        return None
    labels = [formatting.inert(label(row)) for row in rows]
    shape = {"unit": unit, "stacked": stacked, "legend": len(colours) > 1}
    return {"kind": "bars", "labels": labels, "series": series, **shape}
