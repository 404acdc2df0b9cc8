"""Usage from the lake as metrics, for a site that only imports.

They are gauges, because a correction or an expiry can lower any of them.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from aiohttp import web

from stream_svc.metrics.catalog import PREFIX, Metric
from stream_svc.metrics.exporters.prometheus import CONTENT_TYPE, exposition
from stream_svc.metrics.samples import Readings
from stream_svc.query.database import Row, rows_of
from stream_svc.query.pricing import UnpricedError
from stream_svc.query.runner import ask
from stream_svc.query.scope import Scope
from stream_svc.serve.edition import Edition
from stream_svc.serve.visit import Visit

_BY = ("cluster", "queue", "account")
_KEPT_SECONDS = 60


def _gauge(name: str, doc: str, *labels: str) -> Metric:
    return Metric(name, "gauge", doc, labels, prefix=f"{PREFIX}lake_")


_OF_USAGE = {
    name: _gauge(name, doc, *_BY)
    for name, doc in {
        "cpu_hours": "CPU hours allocated, over the whole lake.",
        "gpu_hours": "GPU hours allocated, over the whole lake.",
        "node_hours": "Node hours allocated, over the whole lake.",
        "wall_hours": "Hours that jobs ran, over the whole lake.",
        "cost": "Their cost at the site's rates. Absent while some usage has no rate.",
    }.items()
}
_JOBS = _gauge("jobs", "Jobs in the lake, open or ended.", *_BY, "state")
_COMMITTED = _gauge("last_commit_timestamp_seconds", "When anything last wrote to the lake.")
CATALOG = [*_OF_USAGE.values(), _JOBS, _COMMITTED]


async def metrics(visit: Visit) -> web.Response:
    """They take a reading of the whole lake, so scrapes share one while the lake stays the same."""

    def read(scope: Scope, edition: Edition) -> tuple[Edition, float, bytes]:
        read_at, body = edition.metrics.get(visit.viewer, (-math.inf, b""))
        if (now := time.monotonic()) - read_at > _KEPT_SECONDS:  # running jobs go on counting
            read_at, body = now, exposition(_readings(scope), (), with_process=False)
        return edition, read_at, body

    edition, read_at, body = await visit.read(visit.parameters(), read)
    edition.metrics[visit.viewer] = read_at, body
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})


def _readings(scope: Scope) -> Readings:
    # Running jobs count up to now, however old the lake's last event is.
    scope = replace(scope, period=replace(scope.period, end=max(scope.period.end, scope.now)))
    usage = _usage(scope)
    readings: Readings = {metric: _by_labels(usage, n, _BY) for n, metric in _OF_USAGE.items()}
    named = ", ".join(_JOBS.own_labels)
    jobs = scope.rows(f"""
        SELECT {named}, count(*) AS jobs FROM jobs WHERE {scope.wanted()} GROUP BY ALL UNION ALL
        SELECT {named}, count(*) FROM open_jobs WHERE {scope.wanted()} GROUP BY ALL""")
    readings[_JOBS] = _by_labels(jobs, "jobs", _JOBS.own_labels)
    commits = scope.database.snapshot.commits.values()
    if times := [commit.committed_at for commit in commits if commit.committed_at]:
        readings[_COMMITTED] = {(): max(times)}
    return readings


def _usage(scope: Scope) -> list[Row]:
    with suppress(UnpricedError):
        return rows_of(ask(scope, "usage", _BY))
    return rows_of(ask(scope.without_rates(), "usage", _BY))


def _by_labels(rows: list[Row], column: str, labels: Sequence[str]) -> dict[tuple[str, ...], float]:
    return {
        tuple(row[label] or "" for label in labels): row[column]
        for row in rows
        if row.get(column) is not None
    }
