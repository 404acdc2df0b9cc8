"""The live page. The server renders all of it, and its script only fetches it again."""

import base64
import hashlib
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any

import jinja2
from aiohttp import web
from markupsafe import Markup

from stream_svc import __version__
from stream_svc.metrics.exporters.http import CONTENT_POLICY
from stream_svc.service.live_page import figures


def _asset(name: str) -> str:
    return files("stream_svc.service.live_page").joinpath(name).read_text(encoding="utf-8")


def _hash_of(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


class LivePage:
    """One document with nothing to load, so that it works under any path."""

    def __init__(self) -> None:
        style, script = _asset("live.css"), _asset("live.js")
        self.allowed = (
            f"script-src {_hash_of(script)}; style-src {_hash_of(style)}; connect-src 'self'"
        )
        """Its additions to a Content-Security-Policy that allows nothing."""
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters |= figures.FILTERS
        constants = {"style": Markup(style), "script": Markup(script), "version": __version__}
        self._template = environment.from_string(_asset("live.html"), constants)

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
