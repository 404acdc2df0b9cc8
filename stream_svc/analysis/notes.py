"""What a user should know beside an answer, and why one is empty."""

from datetime import timedelta

from stream_svc.analysis.database import Database
from stream_svc.analysis.named import NAMED
from stream_svc.analysis.period import extent, timestamp
from stream_svc.analysis.scope import Scope
from stream_svc.analysis.words import duration, plural

_STALE_AFTER = timedelta(days=1)


def is_empty(database: Database) -> bool:
    return not any(commit.rows for commit in database.snapshot.commits.values())


def empty_lake(database: Database) -> str:
    return (
        f"The lake {database.snapshot.url} has no rows yet. `stream-svc ingest` adds files, and "
        "`stream-svc run` adds events at each flush."
    )


def nothing_found(scope: Scope) -> str:
    whole = extent(scope.database, scope.period.zone)
    held = f"The lake has events of {whole}." if whole else "The lake has no events."
    return f"Nothing was found for {scope}. {held}"


def on_a_named_query(scope: Scope, name: str, *, has_rows: bool) -> list[str]:
    if is_empty(scope.database):
        return [empty_lake(scope.database)]
    if NAMED[name].is_of_now:
        now = f"{scope.now.astimezone(scope.period.zone):%Y-%m-%d %H:%M %Z}{scope.filters}"
        return [f"As of {now}." if has_rows else f"No job is waiting as of {now}."]
    if not has_rows:
        return [nothing_found(scope)]
    return [f"For {scope}.", *(stale_runs(scope) if name in ("usage", "utilisation") else ())]


def stale_runs(scope: Scope) -> list[str]:
    """An import, or a feed that has stopped, leaves jobs that seem to run for ever."""
    until = min(scope.now, scope.period.end)
    running = scope.rows(f"""
        SELECT count(*) AS jobs FROM open_jobs
        WHERE state = 'running' AND last_event_at < {timestamp(until)} AND {scope.wanted()}""")
    dates = scope.database.snapshot.dates("events")
    if not running[0]["jobs"] or not dates:
        return []
    newest = scope.rows(f"SELECT max(time) AS t FROM events WHERE date = DATE '{dates[-1]}'")[0][
        "t"
    ]
    if until - newest < _STALE_AFTER:
        return []
    return [
        f"Hours are counted for {plural(running[0]['jobs'], 'job')} still running, up to "
        f"{duration((until - newest).total_seconds())} after the lake's newest event. "
        "If the lake is behind, --now sets an earlier end."
    ]
