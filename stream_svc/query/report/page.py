"""Puts the contents, the charts' data and plotly.js into one file."""

import base64
import hashlib
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import pyarrow as pa
from markupsafe import Markup

from stream_svc import __version__
from stream_svc.query import formatting
from stream_svc.query.database import rows_of
from stream_svc.query.output import as_json
from stream_svc.query.report.charts import charts_of
from stream_svc.query.report.contents import Contents
from stream_svc.query.text_table import is_number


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
    environment.filters |= {"sheet": _sheet, "inert": formatting.inert, "amount": _amount}
    charts = charts_of(contents)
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
        script_hashes=Markup(" ".join(map(_hash, scripts)) or "'none'"),
    )


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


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
