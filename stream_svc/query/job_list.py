"""Open and ended jobs, the last submitted first, a page at a time."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
import pyarrow as pa

from stream_svc.errors import SettingsError
from stream_svc.model.event import MAX_TIME_MICROS
from stream_svc.query.pieces import counted_micros
from stream_svc.query.scope import Scope, micros, timestamp
from stream_svc.settings.query import STATES, SearchSettings

BRIEF = (
    *("cluster", "job_id", "display_id", "name", "owner", "account", "queue", "state", "reason"),
    *("submitted_at", "wait_seconds", "run_seconds", "cpu", "gpu", "cpu_hours", "cpu_percent"),
)
"""The columns that people are shown."""
_COLUMNS = """
    cluster, job_id, labels['display_id'] AS display_id, name, owner, account, queue, job_set,
    state, reason, exit_code, submitted_at, started_at, ended_at, wait_seconds, run_seconds,
    num_runs, cpu, gpu, gpu_type, memory_bytes, num_nodes, node, time_limit_seconds, cpu_hours,
    gpu_hours, 100 * cpu_seconds_used / nullif(3600 * measured_hours, 0) AS cpu_percent,
    peak_memory_bytes"""
_PLACE = "since, length(job_id), job_id, cluster, until"
_ORDER = ", ".join(f"{part} DESC" for part in _PLACE.split(", "))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_DATES, _GROWTH = 2, 6
ROWS_AT_ONCE = 20_000


class Place(NamedTuple):
    """Where a job stands in the list. New jobs do not move it, so pages do not overlap."""

    since: int
    job_id: str
    cluster: str
    until: int

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @classmethod
    def of(cls, text: str) -> "Place":
        try:
            place = msgspec.json.decode(base64.urlsafe_b64decode(f"{text}=="), type=cls)
            if 0 <= place.since <= place.until <= MAX_TIME_MICROS:
                return place
        except (ValueError, msgspec.DecodeError):
            pass
        raise SettingsError("after: it must be the value that the page before gave")


class Page(NamedTuple):
    rows: pa.Table
    next: Place | None


def page_of_jobs(
    scope: Scope, search: SearchSettings, limit: int, after: Place | None = None
) -> Page:
    """A job is submitted before it ends, so the newest dates of `jobs` often suffice."""
    values = {
        "states": [state for word in search.state for state in STATES[word]],
        "text": search.name,
        "host": search.node,
    }
    wanted = [scope.wanted()]
    wanted += ["list_contains($states, state)"] * bool(search.state)
    wanted += ["contains(lower(name), lower($text))"] * bool(search.name)
    wanted += ["(node = $host OR list_contains(hosts, $host))"] * bool(search.node)
    first_date, latest = "", MAX_TIME_MICROS
    if search.first:
        first_date = str(scope.period.start.date())
        wanted.append(f"until >= {micros(scope.period.start)}")
    if search.to:
        latest = micros(scope.period.end) - 1
        wanted.append(f"since <= {latest}")
    if after:
        values |= {"last_id": after.job_id, "last_cluster": after.cluster}
        last = f"{after.since}, {len(after.job_id)}, $last_id, $last_cluster, {after.until}"
        wanted.append(f"({_PLACE}) < ({last})")
        latest = min(latest, after.since)

    def newest(source: str) -> pa.Table:
        sql = f"""
            SELECT {_COLUMNS}, since, until FROM ({source}) WHERE {" AND ".join(wanted)}
            ORDER BY {_ORDER} LIMIT {limit + 1}"""
        return scope.database.table(sql, **values)

    found = newest(_open(scope))
    dates = [day for day in reversed(scope.database.snapshot.dates("jobs")) if day >= first_date]
    for newest_date, condition in _stretches(dates, _moment(latest)):
        if len(found) > limit and str(_moment(found["since"][limit].as_py()).date()) > newest_date:
            break
        both = pa.concat_tables([found, newest(_ended(condition))])
        scope.database.connection.register("found", both)
        found = scope.table(f"FROM found ORDER BY {_ORDER} LIMIT {limit + 1}")
    rows = found[:limit].drop(["since", "until"])
    if len(found) <= limit:
        return Page(rows, None)
    return Page(rows, Place(*(found[name][limit - 1].as_py() for name in Place._fields)))


def _stretches(dates: list[str], latest: datetime) -> Iterator[tuple[str, str]]:
    """Ever longer runs of these dates, newest first: the newest of each, and its condition."""
    if later := [day for day in dates if day > str(latest.date())]:
        # A file's statistics can decide this, so most of these stay unread.
        early = f"(submitted_at IS NULL OR submitted_at <= {timestamp(latest)})"
        yield later[0], f"date >= DATE '{later[-1]}' AND {early}"
    dates, count = dates[len(later) :], _FIRST_DATES
    while some := dates[:count]:
        yield some[0], f"date BETWEEN DATE '{some[-1]}' AND DATE '{some[0]}'"
        dates, count = dates[count:], count * _GROWTH


def _moment(since: int) -> datetime:
    return _EPOCH + timedelta(microseconds=since)


def _ended(dates: str) -> str:
    return f"""
        SELECT *, cpu_hours AS measured_hours, epoch_us(ended_at) AS until,
            epoch_us(least(coalesce(submitted_at, started_at), ended_at)) AS since
        FROM jobs WHERE {dates}"""


def _open(scope: Scope) -> str:
    """With the columns of an ended job, counted up to now."""
    now = micros(scope.now)
    return f"""
        SELECT * REPLACE (
                list_sum([run_seconds, running]) AS run_seconds,
                list_sum([cpu_hours, running * cpu / 3600]) AS cpu_hours,
                list_sum([gpu_hours, running * gpu / 3600]) AS gpu_hours),
            NULL::VARCHAR AS reason, NULL::INTEGER AS exit_code, NULL::TIMESTAMPTZ AS ended_at,
            if(waited >= 0, waited / 1e6, NULL) AS wait_seconds, cpu_hours AS measured_hours,
            {MAX_TIME_MICROS} AS until,
            epoch_us(coalesce(submitted_at, started_at, last_event_at)) AS since
        FROM (
            SELECT *, coalesce(epoch_us(started_at), {now}) - epoch_us(submitted_at) AS waited,
                list_sum([current_run_seconds,
                    if(state = 'running', {counted_micros(scope)} / 1e6, NULL)]) AS running
            FROM open_jobs)"""
