"""Puts the contents, the charts' data and plotly.js into one file."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import pyarrow as pa
from markupsafe import Markup

from stream_svc import __version__
from stream_svc.escaping import inert, policy_hash
from stream_svc.query import formatting
from stream_svc.query.database import Row, rows_of
from stream_svc.query.output import as_json, is_number
from stream_svc.query.report.contents import Contents

Chart = dict[str, Any]
_MOST_BARS = 10
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


class Sheet(NamedTuple):
    """A table in words. Each cell comes with whether it is a number."""

    headings: list[tuple[str, bool]]
    rows: list[list[tuple[str, bool]]]
    left_out: int


def page_of(contents: Contents, currency: str | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"sheet": _sheet, "inert": inert, "amount": _amount}
    charts = _charts_of(contents)
    sources = [files("plotly") / "package_data" / "plotly.min.js", files(__package__) / "report.js"]
    scripts = [source.read_text(encoding="utf-8") for source in sources] if charts else []
    return environment.get_template("report.html").render(
        contents=contents,
        charts=charts,
        currency=currency or "",
        version=__version__,
        chart_data=Markup(as_json(charts).replace("<", "\\u003c")),
        style=Markup((files(__package__) / "report.css").read_text(encoding="utf-8")),
        scripts=list(map(Markup, scripts)),
        script_hashes=Markup(" ".join(map(policy_hash, scripts)) or "'none'"),
    )


def _amount(value: float | None, decimals: int = 2) -> str:
    return formatting.UNKNOWN if value is None else formatting.amount(value, decimals)


def _sheet(table: pa.Table, most_rows: int) -> Sheet:
    """Without the columns of which nothing is known, the first apart."""
    names = [
        name
        for place, name in enumerate(table.schema.names)
        if not place or table[name].null_count < len(table)
    ]
    numbers = {name: is_number(table[name].type) for name in names}

    def text(name: str, value: Any) -> str:
        is_a_name = pa.types.is_string(table[name].type)
        return "(none)" if value is None and is_a_name else formatting.cell(name, value)

    return Sheet(
        [(formatting.heading(name), numbers[name]) for name in names],
        [[(text(n, row[n]), numbers[n]) for n in names] for row in rows_of(table[:most_rows])],
        max(len(table) - most_rows, 0),
    )


def _charts_of(contents: Contents) -> dict[str, Chart]:
    """What report.js draws, by the id of its place in the page. An empty chart is left out."""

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
    labels = [inert(label(row)) for row in rows]
    shape = {"unit": unit, "stacked": stacked, "legend": len(colours) > 1}
    return {"kind": "bars", "labels": labels, "series": series, **shape}
