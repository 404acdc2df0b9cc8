"""Serves the metrics and the health routes."""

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
<title>stream-svc</title>
<h1>stream-svc {__version__}</h1>
<ul>
<li><a href="metrics">/metrics</a>: this replica's metrics, for Prometheus
<li><a href="healthz">/healthz</a>: whether it is alive
<li><a href="readyz">/readyz</a>: whether it is working, and if not, why
</ul>
"""


@asynccontextmanager
async def serving(
    address: Address,
    metrics: Callable[[], Awaitable[bytes]],
    problems: Callable[[], list[str]],
    status: Callable[[], Awaitable[dict[str, Any]]] | None = None,
) -> AsyncIterator[Address]:
    """Yield the address that was bound, which differs if the port was 0."""

    async def index_route(_: web.Request) -> web.Response:
        return web.Response(text=_INDEX, content_type="text/html")

    async def metrics_route(_: web.Request) -> web.Response:
        return web.Response(body=await metrics(), headers={"Content-Type": CONTENT_TYPE})

    async def health_route(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def ready_route(_: web.Request) -> web.Response:
        lines = problems()
        return web.Response(text="\n".join(lines or ["ready"]) + "\n", status=503 if lines else 200)

    app = web.Application()
    app.router.add_get("/", index_route)
    app.router.add_get("/metrics", metrics_route)
    app.router.add_get("/healthz", health_route)
    app.router.add_get("/readyz", ready_route)
    if status:

        async def status_route(_: web.Request) -> web.Response:
            return web.json_response(await status())

        app.router.add_get("/status.json", status_route)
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
