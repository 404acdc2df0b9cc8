"""Fills the report's templates, which the site's pages use too."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from stream_svc import __version__
from stream_svc.escaping import inert, policy_hash
from stream_svc.query import formatting
from stream_svc.query.output import as_json
from stream_svc.query.report import charts
from stream_svc.query.report.contents import Contents
from stream_svc.query.report.sheets import Links, sheet_of

SCRIPTS = (files("plotly") / "package_data" / "plotly.min.js", files(__package__) / "report.js")
STYLE = files(__package__) / "report.css"


@cache
def templates(*packages: str) -> jinja2.Environment:
    """The report's, and those of these packages."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p, "") for p in (__package__, *packages)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"sheet": sheet_of, "inert": inert, "amount": _amount, "data": _data}
    environment.filters |= {"duration": formatting.duration}
    environment.globals |= {"charts": charts, "version": __version__}
    return environment


def about(contents: Contents, links: Links) -> dict[str, Any]:
    """What the parts need. They add each chart that they place to `drawn`."""
    return {"contents": contents, "scope": contents.scope, "links": links, "drawn": {}}


def page_of(contents: Contents) -> str:
    scripts = [source.read_text(encoding="utf-8") for source in SCRIPTS]
    return (
        templates()
        .get_template("report.html")
        .render(
            about(contents, Links()),
            style=Markup(STYLE.read_text(encoding="utf-8")),
            scripts=list(map(Markup, scripts)),
            script_hashes=Markup(" ".join(map(policy_hash, scripts))),
        )
    )


def _amount(value: float | None, decimals: int = 2) -> str:
    return formatting.UNKNOWN if value is None else formatting.amount(value, decimals)


def _data(value: object) -> Markup:
    return Markup(as_json(value).replace("<", "\\u003c"))
