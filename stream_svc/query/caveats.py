"""What a user should know beside an answer, and why one is empty."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from stream_svc.query.database import Database
from stream_svc.query.formatting import duration, plural
from stream_svc.query.named_queries import NAMED
from stream_svc.query.scope import Scope, extent, timestamp

_STALE_AFTER = timedelta(days=1)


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
        said = f"As of {now}." if has_rows else f"No job is waiting as of {now}."
        return [said, *stale_waits(scope)]
    if not has_rows:
        return [nothing_found(scope)]
    return [f"For {scope}.", *(stale_runs(scope) if name in ("usage", "utilisation") else ())]


def stale_runs(scope: Scope) -> list[str]:
    return [
        f"Hours are counted for {jobs} still running on {cluster}, up to {silence} after that "
        "cluster's newest event. If the lake is behind, --now sets an earlier end."
        for cluster, jobs, silence in _stale(scope, "'running'", min(scope.now, scope.period.end))
    ]


def stale_waits(scope: Scope) -> list[str]:
    return [
        f"The newest event of {cluster} is {silence} old, so its {jobs} may no longer be waiting."
        for cluster, jobs, silence in _stale(scope, "'queued', 'held'", scope.now)
    ]


def _stale(scope: Scope, states: str, until: datetime) -> Iterator[tuple[str, str, str]]:
    """An import, or a feed that has stopped, leaves jobs that seem to stay open for ever.

    Each cluster is judged alone, since another's feed may be live.
    """
    suspects = scope.rows(f"""
        SELECT cluster, max(last_event_at) AS heard_at,
            count(*) FILTER (state IN ({states}) AND {scope.wanted()}) AS jobs
        FROM open_jobs GROUP BY cluster
        HAVING jobs > 0 AND heard_at <= {timestamp(until - _STALE_AFTER)} ORDER BY cluster""")
    for row in suspects:
        since = f"date >= DATE '{row['heard_at'].astimezone(UTC).date()}'"
        sql = f"SELECT max(time) AS t FROM events WHERE {since} AND cluster = $cluster"
        newest = scope.database.rows(sql, cluster=row["cluster"])[0]["t"] or row["heard_at"]
        if (silence := until.astimezone(UTC) - newest) >= _STALE_AFTER:
            yield row["cluster"], plural(row["jobs"], "job"), duration(silence.total_seconds())
