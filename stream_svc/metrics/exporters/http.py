"""Serves the metrics and the health routes, beside a page."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from aiohttp import web

from stream_svc import __version__
from stream_svc.errors import ServiceError
from stream_svc.metrics.exporters.prometheus import CONTENT_TYPE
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
CONTENT_POLICY = (
    "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def serving(
    address: Address,
    metrics: Callable[[], Awaitable[bytes]],
    problems: Callable[[], list[str]],
    page: Sequence[web.RouteDef] = (),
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
    app.add_routes(page or [web.get("/", _index_route)])
    app.router.add_get("/favicon.ico", _no_icon_route)
    app.router.add_get("/metrics", metrics_route)
    app.router.add_get("/healthz", health_route)
    app.router.add_get("/readyz", ready_route)
    async with listening(app, address, CONTENT_POLICY) as bound:
        yield bound


@asynccontextmanager
async def listening(app: web.Application, address: Address, policy: str) -> AsyncIterator[Address]:
    """`policy` is the Content-Security-Policy of the responses that set none."""

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        for name, value in {"Content-Security-Policy": policy, **_HEADERS}.items():
            response.headers.setdefault(name, value)

    app.on_response_prepare.append(add_headers)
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


async def _index_route(_: web.Request) -> web.Response:
    return web.Response(text=_INDEX, content_type="text/html")


async def _no_icon_route(_: web.Request) -> web.Response:
    return web.Response(status=204)
