"""The styles and scripts. A name has its contents' hash, so browsers may keep the file for ever."""

import gzip
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple

from aiohttp import web

from stream_svc.query.report.page import SCRIPTS, STYLE
from stream_svc.serve.visit import Visit

_TYPES = {".js": "text/javascript", ".css": "text/css"}


class _File(NamedTuple):
    name: str
    compressed: bytes


@cache
def _files() -> dict[str, _File]:
    contents = {
        one.name: one.read_bytes() for one in (STYLE, files(__package__) / "site.css", *SCRIPTS)
    }
    return {
        f"static/{hashlib.sha256(data).hexdigest()[:12]}-{name}": _File(
            name, gzip.compress(data, 4)
        )
        for name, data in contents.items()
    }


def static_paths() -> dict[str, str]:
    """By the file's name."""
    return {file.name: path for path, file in _files().items()}


async def static_file(visit: Visit) -> web.Response:
    if not (file := _files().get(visit.request.path[1:])):
        raise web.HTTPNotFound(text="There is no such file.")
    headers = {"Cache-Control": "private, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    body = file.compressed
    if "gzip" in visit.request.headers.get("Accept-Encoding", ""):
        headers["Content-Encoding"] = "gzip"
    else:
        body = gzip.decompress(body)
    kind = _TYPES[PurePath(file.name).suffix]
    return web.Response(body=body, headers=headers, content_type=kind, charset="utf-8")
