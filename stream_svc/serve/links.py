"""Where the site's cells, tables and tabs lead. Each link keeps the visit's period and filters."""

import re
from datetime import time, timedelta

import pyarrow as pa

from stream_svc.query.database import Row
from stream_svc.query.grouping import CALENDAR
from stream_svc.query.report.sheets import Links
from stream_svc.query.scope import Period
from stream_svc.serve.api import parameters_of
from stream_svc.serve.visit import OF_A_SCOPE, OF_A_SEARCH, PERIOD, Given, Visit, only
from stream_svc.settings.query import FILTERS

_FITS_A_PATH = re.compile(r"\w[\w.+@-]*", re.ASCII)
"""Browsers and proxies rewrite paths with slashes and dots."""


def period_as_given(period: Period) -> Given:
    start, end = (moment.astimezone(period.zone) for moment in (period.start, period.end))
    if start.time() == end.time() == time():
        return {"from": [str(start.date())], "to": [str(end.date() - timedelta(days=1))]}
    return {"from": [start.isoformat()], "to": [end.isoformat()]}


class SiteLinks(Links):
    most_rows = 25

    def __init__(self, visit: Visit, period: Period | None = None) -> None:
        """`period` is the one that the page is about, whether it was asked for or not."""
        self._visit = visit
        self._kept = only(visit.given, OF_A_SCOPE)
        self._period = period_as_given(period) if period else only(visit.given, PERIOD)
        self.tables: dict[str, pa.Table | list[Row]] = {}
        """Those on the page that no named query gives. The page itself serves their CSV."""

    def to(self, path: str, **changes: str | list[str]) -> str:
        return self._visit.url(path, _changed(self._kept, changes))

    def here(self, **changes: str | list[str]) -> str:
        """This page from its first row. An empty value removes a parameter."""
        path = self._visit.request.rel_url.raw_path[1:]
        return self._visit.url(path, _changed(self._visit.given, {"after": ""} | changes))

    def of_job(self, cluster: str | None, job_id: str) -> str:
        if cluster and _FITS_A_PATH.fullmatch(cluster) and _FITS_A_PATH.fullmatch(job_id):
            return self._visit.url(f"jobs/{cluster}/{job_id}")
        return self._visit.url("job", _changed({}, {"id": job_id, "cluster": cluster or ""}))

    def of_cell(self, column: str, row: Row) -> str | None:
        if not isinstance(value := row[column], str):
            return None
        if column.endswith("job_id"):
            return self.of_job(row.get("cluster"), value)
        if column in CALENDAR:
            return self.to("", **{"from": value, "to": value})
        if self._visit.request.path == "/jobs" and column in (*FILTERS, *OF_A_SEARCH):
            return self.here(**{column: value})
        if column in ("node", "job_set"):
            return self.to("jobs", **{column: value})
        return self.to("", **{column: value}) if column in FILTERS else None

    def of_csv(self, query: str, by: list[str] | None) -> str:
        return self._visit.url(f"api/{query}", self._asking(query, by) | {"output": ["csv"]})

    def of_rows(self, table_id: str, rows: pa.Table | list[Row]) -> str:
        self.tables[table_id] = rows
        return self.here(csv=table_id)

    def of_all_rows(self, query: str, by: list[str] | None) -> str:
        return self._visit.url(f"query/{query}", self._asking(query, by))

    def _asking(self, query: str, by: list[str] | None) -> Given:
        return only(self._kept | self._period | {"by": by or []}, parameters_of(query))


def _changed(given: Given, changes: dict[str, str | list[str]]) -> Given:
    new = {name: [value] if isinstance(value, str) else value for name, value in changes.items()}
    return {name: texts for name, texts in (given | new).items() if any(texts)}
