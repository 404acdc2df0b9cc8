"""The `serve` command: the routes, and the login that stands before all of them."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from stream_svc.errors import ServiceError, SettingsError
from stream_svc.logs import log
from stream_svc.metrics.exporters.http import listening
from stream_svc.serve import api, pages
from stream_svc.serve.login import person_of
from stream_svc.serve.metrics import metrics
from stream_svc.serve.reader import Reader, reading
from stream_svc.serve.static import static_file, static_paths
from stream_svc.serve.visit import Visit
from stream_svc.settings.serve import ServeSettings
from stream_svc.settings.types import Address
from stream_svc.signals import stop_on_signals

View = Callable[[Visit], Awaitable[web.StreamResponse]]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
# plotly.js sets styles, and the tables do.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data: blob:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_FLAG = re.compile(r"(?<![\w'\"-])--(?=(?:by|from|to)\b)")


async def _health(_: Visit) -> web.Response:
    return web.Response(text="alive\n")


async def _not_found(_: Visit) -> web.Response:
    raise web.HTTPNotFound(text="There is nothing at this address.")


ROUTES: dict[str, View] = {
    **{f"/{tab}": pages.figures for tab in pages.TABS},
    "/jobs": pages.jobs,
    "/jobs/{cluster:[^/]+}/{id:.+}": pages.job,
    "/job": pages.job,
    "/query/{name}": pages.named_query,
    "/api{slash:/?}": api.index,
    "/api/jobs": api.jobs,
    "/api/jobs/{cluster:[^/]+}/{id:.+}": api.job,
    "/api/{name}": api.named_query,
    "/metrics": metrics,
    "/healthz": _health,
    "/static/{name}": static_file,
    "/{anything:.*}": _not_found,
}


async def serve(settings: ServeSettings) -> None:
    stop = stop_on_signals()
    async with site(settings) as (address, _):
        log.info("serving", url=f"http://{address}/", lake=settings.lake)
        if not settings.user_header and not settings.is_on_loopback:
            log.warning("whoever can reach this address sees every job; see --user-header")
        await stop.wait()
    log.info("stopped")


@asynccontextmanager
async def site(settings: ServeSettings) -> AsyncIterator[tuple[Address, Reader]]:
    """Yields the address that was bound, and what reads the lake."""

    static_paths()
    async with reading(settings.lake, settings.zone.key, settings.memory_limit) as reader:
        app = web.Application()
        app.add_routes(
            web.route("*", path, _handler(v, settings, reader)) for path, v in ROUTES.items()
        )
        async with listening(app, settings.http, _POLICY) as address:
            copying = asyncio.create_task(reader.keep_copying())
            try:
                yield address, reader
            finally:
                copying.cancel()


def _handler(view: View, settings: ServeSettings, reader: Reader) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        visit = Visit(request, settings, reader, person_of(request, settings))
        if request.method not in ("GET", "HEAD"):
            raise web.HTTPMethodNotAllowed(request.method, ("GET", "HEAD"))
        try:
            return await view(visit)
        except web.HTTPClientError as error:
            return _problem(visit, error.status, error.text or "")
        except SettingsError as error:
            return _problem(visit, 400, _FLAG.sub("", str(error)))
        except ServiceError as error:
            log.warning("a request failed", path=request.path, cause=str(error))
            cause = "the server's log says why" if visit.viewer else error
            return _problem(visit, 503, f"The lake could not be read: {cause}")
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as error:  # aiohttp's own logs are off
            log.error("a request failed", path=request.path, cause=repr(error))
            return _problem(visit, 500, "Something went wrong. The server's log says what.")

    return handle


def _problem(visit: Visit, status: int, message: str) -> web.Response:
    if visit.request.path.startswith(("/api/", "/metrics")):
        return api.json_response({"error": message}, status)
    return pages.problem(visit, status, HTTPStatus(status).phrase.capitalize(), message)
