"""The routes under /api/, and the answers that the pages share with them."""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import asdict
from typing import NamedTuple

import pyarrow as pa
from aiohttp import web

from stream_svc.errors import SettingsError
from stream_svc.query import caveats
from stream_svc.query.database import rows_of
from stream_svc.query.job_history import History, histories
from stream_svc.query.job_list import ROWS_AT_ONCE, Page, Place, page_of_jobs
from stream_svc.query.named_queries import NAMED, name_in
from stream_svc.query.output import as_json, csv_pieces
from stream_svc.query.runner import ask, ask_at_most
from stream_svc.query.scope import Scope
from stream_svc.serve.visit import MOST_ROWS, OF_A_SCOPE, OF_A_SEARCH, Visit, query_string
from stream_svc.settings.query import FILTERS
from stream_svc.settings.serve import Parameters
from stream_svc.settings.types import nearest

PAGING = ("limit", "after")
_ROWS_A_PAGE = 100


class Answer(NamedTuple):
    rows: pa.Table
    after: str | None
    """Where the next page begins, if there is one."""
    notes: list[str]


async def index(visit: Visit) -> web.Response:
    routes = {"jobs": "Open and ended jobs, newest first", "jobs/CLUSTER/ID": "One job"}
    return json_response(routes | {name: query.answers for name, query in NAMED.items()})


async def jobs(visit: Visit) -> web.StreamResponse:
    asked = visit.parameters(*OF_A_SCOPE, *OF_A_SEARCH, *PAGING, "output")
    if asked.output == "csv":
        return await _jobs_as_csv(visit, asked)
    return _paged(visit, await visit.read(asked, lambda scope, _: job_answer(scope, asked)))


async def job(visit: Visit) -> web.Response:
    place = visit.request.match_info
    asked = visit.parameters().model_copy(update={"cluster": (place["cluster"],)})
    *earlier, last = await visit.read(asked, lambda scope, _: jobs_with_id(scope, place["id"]))
    return json_response(asdict(last) | {"earlier": list(map(asdict, earlier))})


async def named_query(visit: Visit) -> web.Response:
    name = query_named(visit)
    asked = visit.parameters(*parameters_of(name), *PAGING, "output")
    if asked.output != "csv":
        return _paged(visit, await visit.read(asked, lambda s, _: named_answer(s, name, asked)))

    def rows(scope: Scope) -> pa.Table:
        if asked.limit or asked.after:
            return named_answer(scope, name, asked).rows
        return ask_at_most(scope, name, asked.by or None, MOST_ROWS)

    return await visit.read(asked, lambda scope, _: csv_response(name, rows(scope)))


def query_named(visit: Visit) -> str:
    if name := name_in(text := visit.request.match_info["name"]):
        return name
    hint = nearest(text, [*NAMED, "jobs"])
    raise web.HTTPNotFound(text=f"There is no named query {text!r}; did you mean {hint}?")


def parameters_of(name: str) -> tuple[str, ...]:
    query = NAMED[name]
    if name == "budgets":
        return ("account",)
    return (FILTERS if query.is_of_now else OF_A_SCOPE) + ("by",) * (query.by is not None)


def named_answer(scope: Scope, name: str, asked: Parameters) -> Answer:
    if not re.fullmatch(r"[0-9]{1,12}", asked.after or "0"):
        raise SettingsError("after: it must be the value that the page before gave")
    first, limit = int(asked.after or 0), asked.limit or _ROWS_A_PAGE
    rows = ask(scope, name, asked.by or None, range(first, first + limit + 1))
    notes = caveats.on_a_named_query(scope, name, has_rows=bool(len(rows) or first))
    return Answer(rows[:limit], str(first + limit) if len(rows) > limit else None, notes)


def job_answer(scope: Scope, asked: Parameters) -> Answer:
    page = page_of_jobs(scope, asked, asked.limit or _ROWS_A_PAGE, _place(asked))
    return Answer(page.rows, page.next and str(page.next), caveats.on_jobs(scope, page.rows))


def jobs_with_id(scope: Scope, job_id: str) -> list[History]:
    """Somebody else's job is answered just as one that does not exist."""
    scope.database.connection.execute("SET SESSION TimeZone = 'UTC'")  # as `histories` needs
    found = histories(scope.database, job_id, scope.only.get("cluster", ()), scope.now)
    scope.database.connection.execute("RESET SESSION TimeZone")
    if visible := [one for one in found if not scope.viewer or scope.viewer.may_see(one.job)]:
        return visible
    whose = " among yours" if scope.viewer else ""
    raise web.HTTPNotFound(
        text=f"There is no job {job_id!r}{whose}. A new job shows after the next flush or import."
    )


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(text=as_json(value) + "\n", status=status, content_type="application/json")


def csv_response(name: str, rows: pa.Table) -> web.Response:
    return web.Response(body=b"".join(_csv(rows)), headers=_csv_headers(name))


def _place(asked: Parameters) -> Place | None:
    return Place.of(asked.after) if asked.after else None


def _paged(visit: Visit, answer: Answer) -> web.Response:
    following = answer.after and query_string(visit.given | {"after": [answer.after]})
    return json_response({"rows": rows_of(answer.rows), "next": following, "notes": answer.notes})


async def _jobs_as_csv(visit: Visit, asked: Parameters) -> web.StreamResponse:
    """A part at a time, so that it holds neither much memory nor a turn of the reader."""

    async def part(after: Place | None) -> Page:
        limit = asked.limit or ROWS_AT_ONCE
        return await visit.read(asked, lambda scope, _: page_of_jobs(scope, asked, limit, after))

    page, has_header = await part(_place(asked)), True
    response = web.StreamResponse(headers=_csv_headers("jobs"))
    await response.prepare(visit.request)
    try:
        while True:
            pieces = iter(_csv(page.rows, has_header=has_header))
            while piece := await asyncio.to_thread(next, pieces, b""):
                await response.write(piece)
            if asked.limit or not page.next:
                return response
            page, has_header = await part(page.next), False
    except Exception:
        if transport := visit.request.transport:
            transport.abort()  # so that what was sent cannot pass for the whole file
        raise


def _csv(rows: pa.Table, *, has_header: bool = True) -> Iterable[bytes]:
    batches = filter(len, rows.to_batches(1024))
    pieces = (piece.encode() for piece in csv_pieces(rows.schema.names, batches, raw=False))
    first = next(pieces)
    yield first if has_header else first.partition(b"\n")[2]
    yield from pieces


def _csv_headers(name: str) -> dict[str, str]:
    file_name = re.sub(r"[^a-z0-9-]+", "-", name)
    return {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": f'attachment; filename="{file_name}.csv"',
    }
