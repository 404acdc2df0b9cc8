"""The live page. The server renders all of it, and its script only fetches it again."""

import math
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from importlib.resources import files
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from aiohttp import web
from markupsafe import Markup

from stream_svc import __version__, escaping
from stream_svc.metrics.exporters.http import CONTENT_POLICY

if TYPE_CHECKING:
    from jinja2 import Template

_UNKNOWN = "-"
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_OPEN_STATES = ("running", "queued", "held", "suspended", "leased", "starting")
_WAIT_BAR_SECONDS = (0, 5, 60, 300, 1800, 7200, 28800, 86400, math.inf)


def _asset(name: str) -> str:
    return files("stream_svc.service.live_page").joinpath(name).read_text(encoding="utf-8")


class LivePage:
    """One document with nothing to load, so that it works under any path."""

    def __init__(self) -> None:
        self._style, self._script = style, script = _asset("live.css"), _asset("live.js")
        script_hash, style_hash = map(escaping.policy_hash, (script, style))
        self.allowed = f"script-src {script_hash}; style-src {style_hash}; connect-src 'self'"
        """Its additions to a Content-Security-Policy that allows nothing."""

    @cached_property
    def _template(self) -> "Template":
        import jinja2

        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= _FILTERS
        inline = {"style": Markup(self._style), "script": Markup(self._script)}
        return environment.from_string(_asset("live.html"), inline | {"version": __version__})

    def render(self, status: dict[str, Any]) -> str:
        return self._template.render(status)


def live_routes(status: Callable[[], Awaitable[dict[str, Any]]]) -> list[web.RouteDef]:
    page = LivePage()
    headers = {"Content-Security-Policy": f"{CONTENT_POLICY}; {page.allowed}"}

    async def page_route(_: web.Request) -> web.Response:
        text = page.render(await status())
        return web.Response(text=text, content_type="text/html", headers=headers)

    async def status_route(_: web.Request) -> web.Response:
        return web.json_response(await status())

    return [web.get("/", page_route), web.get("/status.json", status_route)]


def inert(text: str | None) -> str:
    return escaping.inert(text or _UNKNOWN)


def amount(number: float | None) -> str:
    if number is None:
        return _UNKNOWN
    return f"{number:.2g}" if 0 < number < 10 else f"{number:,.0f}"


def duration(seconds: float | None) -> str:
    """In its largest unit and the next."""
    if seconds is None:
        return _UNKNOWN
    if (whole := round(seconds)) < 1:
        return f"{max(round(seconds, 1), 0):g}s"
    for (unit, size), (next_unit, next_size) in pairwise(_UNITS):
        if whole >= size:
            rest = whole % size // next_size
            return f"{whole // size:,}{unit}" + (f" {rest:02}{next_unit}" if rest else "")
    return f"{whole}s"


def clock(epoch_seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(epoch_seconds, UTC):%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError, OSError):  # a producer chooses its records' timestamps
        return _UNKNOWN


def percentile(counts: Sequence[int], bounds: Sequence[float], percent: int) -> str:
    """The end of the histogram's bucket that holds it: no more is known."""
    if not any(counts):
        return _UNKNOWN
    index = next(i for i, n in enumerate(accumulate(counts)) if 100 * n >= percent * sum(counts))
    return f"≤ {duration(bounds[index])}" if index < len(bounds) else f"> {duration(bounds[-1])}"


def wait_bars(counts: Sequence[int], bounds: Sequence[float]) -> list[tuple[str, int]]:
    by_bound = list(zip([*bounds, math.inf], counts, strict=True))
    return [
        (
            f"≤ {duration(high)}" if high < math.inf else "more",
            sum(count for bound, count in by_bound if low < bound <= high),
        )
        for low, high in pairwise(_WAIT_BAR_SECONDS)
    ]


def axis_top(values: Sequence[float | None]) -> float:
    """A round number that none exceeds, and whose half is round too."""
    highest = max(1, *(value or 0 for value in values))
    power: int = 10 ** math.floor(math.log10(highest))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= highest)


def shown_states(jobs: dict[str, int]) -> list[str]:
    """Most schedulers have only some of the states."""
    return [one for one in _OPEN_STATES if one in ("running", "queued") or one in jobs]


def open_count(jobs: dict[str, int]) -> int:
    return sum(jobs.get(state, 0) for state in _OPEN_STATES)


_OF_VALUES = (inert, amount, duration, clock, percentile)
_FILTERS: dict[str, Callable[..., Any]] = {
    one.__name__: one for one in (*_OF_VALUES, wait_bars, axis_top, shown_states, open_count)
}
