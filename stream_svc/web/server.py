"""Serves the live page, the metrics and the health routes."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from stream_svc import __version__
from stream_svc.errors import ServiceError
from stream_svc.metrics.prometheus import CONTENT_TYPE
from stream_svc.settings.types import Address

_INDEX = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<link rel="icon" href="data:,">
<title>stream-svc</title>
<h1>stream-svc {__version__}</h1>
<ul>
<li><a href="metrics">/metrics</a>: this replica's metrics, for Prometheus
<li><a href="healthz">/healthz</a>: whether it is alive
<li><a href="readyz">/readyz</a>: whether it is working, and if not, why
</ul>
"""
_POLICY = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
Status = Callable[[], Awaitable[dict[str, Any]]]


@asynccontextmanager
async def serving(
    address: Address,
    metrics: Callable[[], Awaitable[bytes]],
    problems: Callable[[], list[str]],
    status: Status | None = None,
) -> AsyncIterator[Address]:
    """Yield the address that was bound, which differs if the port was 0."""

    async def metrics_route(_: web.Request) -> web.Response:
        return web.Response(body=await metrics(), headers={"Content-Type": CONTENT_TYPE})

    async def health_route(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready_route(_: web.Request) -> web.Response:
        lines = problems()
        return web.Response(text="\n".join(lines or ["ready"]) + "\n", status=503 if lines else 200)

    app = web.Application()
    app.on_response_prepare.append(_add_headers)
    app.add_routes(_live_routes(status) if status else [web.get("/", _index_route)])
    app.router.add_get("/favicon.ico", _no_icon_route)
    app.router.add_get("/metrics", metrics_route)
    app.router.add_get("/healthz", health_route)
    app.router.add_get("/readyz", ready_route)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ServiceError(
                f"cannot listen on {address}: {cause}. Choose another address or port with --http."
            ) from None
        yield Address(address.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


def _live_routes(status: Status) -> list[web.RouteDef]:
    from stream_svc.web.page import LivePage  # the forwarder has no use for Jinja

    page = LivePage()
    headers = {"Content-Security-Policy": f"{_POLICY}; {page.allowed}"}

    async def page_route(_: web.Request) -> web.Response:
        text = page.render(await status())
        return web.Response(text=text, content_type="text/html", headers=headers)

    async def status_route(_: web.Request) -> web.Response:
        return web.json_response(await status())

    return [web.get("/", page_route), web.get("/status.json", status_route)]


async def _index_route(_: web.Request) -> web.Response:
    return web.Response(text=_INDEX, content_type="text/html")


async def _no_icon_route(_: web.Request) -> web.Response:
    return web.Response(status=204)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
