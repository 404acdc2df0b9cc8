"""What the period's figures may lack."""

from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from stream_svc.lake.format import kafka_partition
from stream_svc.query.database import Row
from stream_svc.query.hours import uncounted_runs
from stream_svc.query.period import timestamp
from stream_svc.query.scope import Scope

_DAY = timedelta(days=1)
_MOST_LISTED = 8


class Check(NamedTuple):
    name: str
    found: int
    meaning: str
    """What a count above 0 means for the figures."""


class Completeness(NamedTuple):
    checks: list[Check]
    reject_reasons: pa.Table
    gaps: pa.Table
    committed_at: datetime | None
    has_ended: bool

    @property
    def flaws(self) -> list[Check]:
        return [check for check in self.checks if check.found]


def completeness_of(scope: Scope, totals: Row) -> Completeness:
    period, commits = scope.period, scope.database.snapshot.commits
    # A refused record has no time of its own, and history arrives after the period it is about.
    reasons = scope.table(f"""
        SELECT reason, count(*) AS records,
            count(*) FILTER (received_at < {timestamp(period.end)}) AS in_the_period,
            max(received_at) AS last_received_at
        FROM rejects
        WHERE {period.dates(and_later=True)} AND received_at >= {timestamp(period.start)}
        GROUP BY ALL ORDER BY records DESC, reason""")
    rejects, inside = (sum(reasons[name].to_pylist()) for name in ("records", "in_the_period"))
    runs = scope.rows(uncounted_runs(scope))[0]
    unstarted = f"{scope.ended('jobs')} WHERE started_at IS NULL AND state = 'succeeded'"
    events = f"{period.rows_of('events', 'time')} WHERE {scope.wanted()}"
    gaps = [
        {"topic": place[0], "partition": place[1], "first_offset": a, "offsets": b - a}
        for stream, commit in commits.items()
        if (place := kafka_partition(stream))
        for a, b in commit.progress.gaps
    ]
    silent = _silent_days(scope)
    listed = ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in silent[:_MOST_LISTED])
    checks = [
        Check("Rejected records", inside, "Received in the period, and in none of its figures."),
        Check(
            "Records rejected since",
            rejects - inside,
            "Received after the period, as imported history is. Some may belong to it.",
        ),
        Check("Lost jobs", totals["lost"], "Their ending was never seen."),
        Check("Lost runs", runs["lost"], "Their hours are unknown, and not counted."),
        Check(
            "Gaps in Kafka",
            len(gaps),
            "Records that expired unread. A gap has no time, so it may lie outside the period.",
        ),
        Check(
            "Days with no event",
            sum((last - first).days + 1 for first, last in silent),
            f"A quiet cluster, or no feed: {listed}{', ...' * (len(silent) > _MOST_LISTED)} (UTC).",
        ),
        Check(
            "Jobs that succeeded with no start",
            _count(scope, unstarted),
            "Their hours and waits are unknown.",
        ),
        Check("Runs with no CPU count", runs["without_cpu"], "They add no CPU hours."),
        Check(
            "Late events",
            _count(scope, f"{events} AND late"),
            "They came too late to change their job's state.",
        ),
    ]
    newest = max((commit.committed_at or 0 for commit in commits.values()), default=0)
    committed_at = datetime.fromtimestamp(newest, UTC).astimezone(period.zone) if newest else None
    return Completeness(
        checks, reasons, pa.Table.from_pylist(gaps), committed_at, period.end <= scope.now
    )


def _count(scope: Scope, rows: str) -> int:
    return int(scope.rows(f"SELECT count(*) AS n FROM {rows}")[0]["n"])


def _silent_days(scope: Scope) -> list[tuple[date, date]]:
    """Stretches of UTC days that are over, lie wholly in the period, and have no event."""
    first = (scope.period.start - timedelta(microseconds=1)).date() + _DAY
    end = min(scope.period.end, scope.now).date()
    heard = map(date.fromisoformat, scope.database.snapshot.dates("events"))
    bounds = [first - _DAY, *(day for day in heard if first <= day < end), end]
    return [(a + _DAY, b - _DAY) for a, b in pairwise(bounds) if b - a > _DAY]
