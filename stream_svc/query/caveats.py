"""What a user should know beside an answer, and why one is empty."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa

from stream_svc.query.database import Database
from stream_svc.query.formatting import duration, plural
from stream_svc.query.hours import unknown_sizes
from stream_svc.query.named_queries import NAMED
from stream_svc.query.pieces import counted_micros, past_their_limit
from stream_svc.query.pricing import doubtful_rates
from stream_svc.query.scope import Scope, extent, is_among, micros, timestamp

_STALE_AFTER = timedelta(days=1)
_FORGOTTEN_AFTER = timedelta(days=7)


def empty_lake(database: Database) -> str | None:
    if any(commit.rows for commit in database.snapshot.commits.values()):
        return None
    return (
        f"The lake {database.snapshot.url} has no rows yet. `stream-svc ingest` adds files, and "
        "`stream-svc run` adds events at each flush."
    )


def nothing_found(scope: Scope) -> str:
    whole = extent(scope.database, scope.period.zone)
    has = f"The lake has events of {whole}." if whole else "The lake has no events."
    return f"Nothing was found for {scope}. {has}"


def on_a_named_query(scope: Scope, name: str, *, has_rows: bool) -> list[str]:
    if empty := empty_lake(scope.database):
        return [empty]
    if NAMED[name].is_of_now:
        now = f"{scope.now.astimezone(scope.period.zone):%Y-%m-%d %H:%M %Z}{scope.filters}"
        if name == "budgets":
            if not has_rows:
                return [f"The site file has no budget as of {now}."]
            first_day = min(budget.days[0] for budget in scope.site.budgets)
            return [f"As of {now}.", *_expired(scope, first_day), *stale_runs(scope)]
        first = f"As of {now}." if has_rows else f"No job is waiting as of {now}."
        return [first, *stale_waits(scope)]
    if name == "failing-nodes" and not has_rows and not scope.has_every_owner:
        return [f"Whether a node fails many users' jobs cannot be told from {scope}."]
    if not has_rows:
        expired = _expired(scope, scope.period.start.date()) if name == "usage" else []
        return [nothing_found(scope), *expired]
    said = [f"For {scope}."]
    if name in ("usage", "utilisation"):
        said += on_hours(scope) if name == "usage" else stale_runs(scope)
    if (
        name == "utilisation"
        and "queue" in scope.only
        and not any(c.queue for c in scope.site.capacities)
    ):
        said.append("A queue's capacity is known only from a [[capacity]] in the site file.")
    return said


def on_hours(scope: Scope) -> list[str]:
    on_cost = [*lacking_sizes(scope), *doubtful_rates(scope)] if scope.site.rates else []
    return [*stale_runs(scope), *_expired(scope, scope.period.start.date()), *on_cost]


def _expired(scope: Scope, since: date) -> list[str]:
    kept = scope.database.snapshot.horizon("runs")
    return [f"Runs that ended before {kept} have expired, and are not counted."] * (since < kept)


def on_jobs(scope: Scope, listed: pa.Table) -> list[str]:
    if not listed["ended_at"].null_count:
        return []
    return [
        f"The newest event of {cluster} is {silence} old, so its {jobs} may no longer be open."
        for cluster, jobs, silence in _stale(scope, "true", scope.now)
    ]


def lacking_sizes(scope: Scope) -> list[str]:
    return [
        f"The rates have a price for {column}, which is unknown for {plural(runs, 'run')}. "
        "That part of the cost is missing."
        for column, runs in unknown_sizes(scope).items()
    ]


def stale_runs(scope: Scope) -> list[str]:
    said = still_running(scope)
    if overdue := scope.rows(f"SELECT count(*) AS jobs {past_their_limit(scope)}")[0]["jobs"]:
        said.append(
            f"No ending was seen for {plural(overdue, 'job')} within the time limit. "
            "Hours are counted only up to that limit."
        )
    return said


def still_running(scope: Scope) -> list[str]:
    until = min(scope.now, scope.period.end)
    counted = f"epoch_us(last_event_at) + {counted_micros(scope)} >= {micros(until)}"
    running = f"state = 'running' AND {counted}"
    stale = list(_stale(scope, running, until))
    said = [
        f"Hours are counted for {jobs} still running on {cluster}, up to {silence} after that "
        "cluster's newest event. If the lake is behind, --now sets an earlier end."
        for cluster, jobs, silence in stale
    ]
    # On a busy cluster, nothing else stops or shows a job whose ending went missing.
    [unheard] = scope.rows(f"""
        SELECT count(*) AS jobs, arg_min(job_id, last_event_at) AS job_id FROM open_jobs
        WHERE {running} AND {scope.wanted()} AND coalesce(time_limit_seconds, 0) <= 0
            AND last_event_at <= {timestamp(until - _FORGOTTEN_AFTER)}
            AND ({is_among("cluster", (cluster for cluster, *_ in stale))}) IS NOT TRUE""")
    if unheard["jobs"]:
        said.append(
            f"Hours are counted for {plural(unheard['jobs'], 'running job')} with no time limit "
            f"and no event for {_FORGOTTEN_AFTER.days} days or more, such as job "
            f"{unheard['job_id']}. If an ending is missing, import it."
        )
    return said


def stale_waits(scope: Scope) -> list[str]:
    return [
        f"The newest event of {cluster} is {silence} old, so its {jobs} may no longer be waiting."
        for cluster, jobs, silence in _stale(scope, "state IN ('queued', 'held')", scope.now)
    ]


def _stale(scope: Scope, condition: str, until: datetime) -> Iterator[tuple[str, str, str]]:
    """An import, or a feed that has stopped, leaves jobs that seem to stay open for ever.

    Each cluster is judged alone, since another's feed may be live.
    """
    suspects = scope.rows(f"""
        SELECT cluster, max(last_event_at) AS heard_at,
            count(*) FILTER ({condition} AND {scope.wanted()}) AS jobs
        FROM open_jobs GROUP BY cluster
        HAVING jobs > 0 AND heard_at <= {timestamp(until - _STALE_AFTER)} ORDER BY cluster""")
    for row in suspects:
        since = f"date >= DATE '{row['heard_at'].astimezone(UTC).date()}'"
        sql = f"SELECT max(last_at) AS t FROM event_days WHERE {since} AND cluster = $cluster"
        newest = scope.database.rows(sql, cluster=row["cluster"])[0]["t"] or row["heard_at"]
        if (silence := until.astimezone(UTC) - newest) >= _STALE_AFTER:
            yield row["cluster"], plural(row["jobs"], "job"), duration(silence.total_seconds())
