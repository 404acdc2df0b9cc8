"""The pages. Each is drawn whole by the server, from the named queries and the report's parts."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import pyarrow as pa
from aiohttp import web

from stream_svc.errors import SettingsError
from stream_svc.query import job_summary
from stream_svc.query.grouping import CALENDAR
from stream_svc.query.job_history import History
from stream_svc.query.job_list import BRIEF
from stream_svc.query.named_queries import NAMED
from stream_svc.query.pricing import UnpricedError
from stream_svc.query.report.contents import Contents
from stream_svc.query.report.page import about, templates
from stream_svc.query.report.sheets import Cell, Sheet, cell_of
from stream_svc.query.scope import Period, Scope, whole_days
from stream_svc.serve import api
from stream_svc.serve.links import SiteLinks, period_as_given
from stream_svc.serve.static import static_paths
from stream_svc.serve.visit import MOST_ROWS, OF_A_SCOPE, OF_A_SEARCH, Visit, only
from stream_svc.settings.periods import first_day_after
from stream_svc.settings.query import FILTERS, STATES

TABS = {
    "": "Overview",
    "jobs": "Jobs",
    "usage": "Usage",
    "waits": "Waits",
    "failures": "Failures",
    "nodes": "Nodes",
    "efficiency": "Efficiency",
    "job-sets": "Job sets",
    "budgets": "Budgets",
    "statement": "Statement",
    "completeness": "Completeness",
}
_GROUPS = ("account", "owner", "queue", "cluster", "gpu_type", "size", "name")
_DEFAULT_DAYS, _JOBS_A_PAGE, _MOST_LISTED = 30, 50, 200


async def figures(visit: Visit) -> web.Response:
    """Every tab but the list of jobs."""
    tab = visit.request.path[1:]
    asked = visit.parameters(*OF_A_SCOPE, "csv", *["by"] * (tab in ("usage", "waits")))
    if tab == "waits" and set(asked.by) not in (set(), {"queue"}, {"queue", "size"}):
        raise SettingsError("by: this page takes queue, or queue and size; /query/waits takes any")

    def draw(scope: Scope, notes: list[str]) -> web.Response:
        links = SiteLinks(visit, scope.period)
        contents = Contents(scope, scope.site.currency, MOST_ROWS)
        more = {"notes": notes, "period": period_as_given(scope.period), "calendar": CALENDAR}
        more |= {"by": list(dict.fromkeys(asked.by)) or ["account"]}
        more |= {
            "groups": [
                *_GROUPS,
                *(f"account.{n}" if n in _GROUPS else n for n in scope.site.accounts.columns),
            ]
        }
        page = _page(visit, "figures.html", TABS[tab], about(contents, links) | more)
        return _one_table(links, asked.csv) if asked.csv else page

    def read(scope: Scope, _: object) -> web.Response:
        if not (asked.first or asked.to):
            scope = replace(
                scope, period=_latest_days(scope, 1 if tab == "statement" else _DEFAULT_DAYS)
            )
        if tab == "statement":
            scope = replace(scope, period=_whole_months(scope))
        try:
            return draw(scope, [])
        except UnpricedError as error:  # the hours are right all the same
            return draw(scope.without_rates(), [f"No cost can be shown, because {error}"])

    return await visit.read(asked, read)


async def jobs(visit: Visit) -> web.Response:
    asked = visit.parameters(*OF_A_SCOPE, *OF_A_SEARCH, *api.PAGING)
    asked = asked.model_copy(update={"limit": asked.limit or _JOBS_A_PAGE})

    def read(scope: Scope, _: object) -> web.Response:
        answer = api.job_answer(scope, asked)
        # One cluster needs no column, but a job's link does need its name.
        hidden = ["cluster"] * (len(answer.rows["cluster"].unique()) == 1)
        search = only(visit.given, (*OF_A_SCOPE, *OF_A_SEARCH))
        csv = visit.url("api/jobs", search | {"output": ["csv"]})
        more: dict[str, Any] = {
            "answer": answer._replace(rows=answer.rows.select(BRIEF)),
            "hidden": hidden,
        }
        more |= {"csv": csv, "links": SiteLinks(visit), "has_search": True, "states": STATES}
        return _page(visit, "listing.html", "Jobs", more | {"scope": scope})

    return await visit.read(asked, read)


async def named_query(visit: Visit) -> web.Response:
    name = api.query_named(visit)
    asked = visit.parameters(*api.parameters_of(name), *api.PAGING)

    def read(scope: Scope, _: object) -> web.Response:
        links, answer = SiteLinks(visit), api.named_answer(scope, name, asked)
        more = {"answer": answer, "hidden": [], "links": links, "scope": scope}
        more |= {"csv": links.of_csv(name, list(asked.by))}
        more |= {"fields": api.parameters_of(name)}
        return _page(visit, "listing.html", NAMED[name].answers, more)

    return await visit.read(asked, read)


async def job(visit: Visit) -> web.Response:
    if place := visit.request.match_info:
        asked = visit.parameters("csv")
        asked = asked.model_copy(update={"cluster": (place["cluster"],), "id": place["id"]})
    elif not (asked := visit.parameters("id", "cluster", "csv")).id:
        raise web.HTTPFound(visit.url("jobs"))

    def read(scope: Scope, _: object) -> web.Response:
        found, links = api.jobs_with_id(scope, asked.id or "")[::-1], SiteLinks(visit)
        more = {"found": found, "links": links, "scope": scope, "summary": job_summary}
        more |= {"cost_of": lambda one: _cost_of(scope, one), "sheet_of": _sheet_of}
        page = _page(visit, "job.html", job_summary.title(found[0].job), more)
        return _one_table(links, asked.csv) if asked.csv else page

    return await visit.read(asked, read)


def problem(visit: Visit, status: int, title: str, message: str) -> web.Response:
    """After a wrong parameter, the form is there to correct it."""
    has_form = status == 400 and visit.request.path[1:] in TABS
    more = {"message": message, "links": SiteLinks(visit), "has_form": has_form, "states": STATES}
    page = _page(visit, "problem.html", title, more | {"has_search": visit.request.path == "/jobs"})
    page.set_status(status)
    return page


def _page(visit: Visit, template: str, title: str, values: dict[str, Any]) -> web.Response:
    site = visit.settings.site
    is_absent = {
        "nodes": visit.viewer,
        "budgets": not (site and site.budgets) or (visit.viewer and not visit.viewer.accounts),
        "statement": not (site and site.rates),
    }
    shared = {"visit": visit, "title": title, "static": static_paths(), "filters": FILTERS}
    shared |= {"tabs": {path: name for path, name in TABS.items() if not is_absent.get(path)}}
    shared |= {"drawn": {}, "period": {}, "has_search": False, "fields": OF_A_SCOPE}
    text = templates(__package__).get_template(template).render(shared | values)
    return web.Response(text=text, content_type="text/html")


def _one_table(links: SiteLinks, table_id: str) -> web.Response:
    if table_id not in links.tables:
        raise web.HTTPNotFound(text=f"This page has no table {table_id!r}.")
    if isinstance(rows := links.tables[table_id], list):
        rows = pa.table(
            {name: [row.get(name) for row in rows] for name in {n: 0 for row in rows for n in row}}
        )
    return api.csv_response(table_id, rows)


def _latest_days(scope: Scope, days: int) -> Period:
    """Of the scope's own period, which is the lake's. One stray time must not move them."""
    whole, zone = scope.period, scope.period.zone
    first = whole.start.astimezone(zone).date()
    last = max(first, min(whole.end - timedelta(seconds=1), scope.now).astimezone(zone).date())
    return whole_days(max(first, last - timedelta(days=days - 1)), last, zone)


def _whole_months(scope: Scope) -> Period:
    """A bill is kept by the month, in the site's zone."""
    zone, period = scope.site.timezone, scope.period
    first, last = (
        t.astimezone(zone).date() for t in (period.start, period.end - timedelta(seconds=1))
    )
    return whole_days(
        first.replace(day=1), first_day_after("month", last) - timedelta(days=1), zone
    )


def _cost_of(scope: Scope, one: History) -> float | None:
    starts = [run["started_at"] for run in one.runs if run["started_at"]]
    end = max(one.last_at, scope.now) if one.is_open else one.last_at
    if not scope.site.rates or not starts or min(starts) >= end:
        return None
    its: dict[str, tuple[str, ...]] = {name: (one.job[name],) for name in ("cluster", "job_id")}
    # All of its runs, also one from before its owner was known.
    scope = replace(
        scope, period=Period(min(starts), end, scope.period.zone), only=its, viewer=None
    )
    try:
        cost: float | None = Contents(scope).totals("usage")["cost"]
    except UnpricedError:
        return None
    return cost


def _sheet_of(listing: job_summary.Listing) -> Sheet:
    headings, rows, numbers = listing
    return Sheet(
        [Cell(text, "n" * (place in numbers)) for place, text in enumerate(headings)],
        [
            [cell_of(text, is_numeric=place in numbers) for place, text in enumerate(row)]
            for row in rows[:_MOST_LISTED]
        ],
        len(rows[_MOST_LISTED:]),
    )
