"""What the figures of a period may lack."""

from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from stream_svc.lake.format import kafka_partition
from stream_svc.query.hours import uncounted_runs
from stream_svc.query.scope import Scope, timestamp

Silences = dict[str | None, list[tuple[date, date]]]
"""Each cluster's stretches of days, first and last. None stands for a lake that names none."""
_DAY = timedelta(days=1)
_RETIRED_AFTER = timedelta(days=92)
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


def completeness_of(scope: Scope) -> Completeness:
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
    jobs = scope.rows(f"""
        SELECT count(*) FILTER (state = 'lost') AS lost,
            count(*) FILTER (started_at IS NULL AND state = 'succeeded') AS unstarted
        FROM {scope.ended("jobs")}""")[0]
    late = scope.rows(f"""
        SELECT count(*) AS events FROM {period.rows_of("events", "time")}
        WHERE late AND {scope.wanted()}""")[0]
    gaps = [
        {"topic": place[0], "partition": place[1], "first_offset": a, "offsets": b - a}
        for stream, commit in commits.items()
        if (place := kafka_partition(stream))
        for a, b in commit.progress.gaps
    ]
    silences = silent_days(scope)
    checks = [
        Check("Rejected records", inside, "Received in the period, and in none of its figures."),
        Check(
            "Records rejected since",
            rejects - inside,
            "Received after the period, as imported history is. Some may belong to it.",
        ),
        Check("Lost jobs", jobs["lost"], "Their ending was never seen."),
        Check("Lost runs", runs["lost"], "Their hours are unknown, and not counted."),
        Check(
            "Gaps in Kafka",
            len(gaps),
            "Records that expired unread. A gap has no time, so it may lie outside the period.",
        ),
        Check(
            "Days with no event",
            _count_days(silences),
            f"A quiet cluster, or no feed: {describe_silences(silences)} (UTC).",
        ),
        Check(
            "Jobs that succeeded with no start",
            jobs["unstarted"],
            "Their hours and waits are unknown.",
        ),
        Check("Runs with no CPU count", runs["without_cpu"], "They add no CPU hours."),
        Check("Late events", late["events"], "They came too late to change their job's state."),
    ]
    newest = max((commit.committed_at or 0 for commit in commits.values()), default=0)
    committed_at = datetime.fromtimestamp(newest, UTC).astimezone(period.zone) if newest else None
    return Completeness(
        checks, reasons, pa.Table.from_pylist(gaps), committed_at, period.end <= scope.now
    )


def silent_days(scope: Scope) -> Silences:
    """The UTC days that are over, lie wholly in the period, and have no event of a cluster.

    A cluster that was last heard months before the period is taken to be retired.
    """
    first = (scope.period.start - timedelta(microseconds=1)).date() + _DAY
    end = min(scope.period.end, scope.now).date()
    clusters = scope.rows(f"""
        SELECT cluster, list(date ORDER BY date) AS days
        FROM (
            SELECT DISTINCT cluster, date FROM events
            WHERE date >= DATE '{first - _RETIRED_AFTER}' AND date <= DATE '{end}'
                AND date <= DATE '{scope.period.last_date}' AND {scope.wanted("cluster")})
        GROUP BY cluster ORDER BY cluster""")
    silences: Silences = {}
    for row in clusters or [{"cluster": None, "days": []}]:
        bounds = [first - _DAY, *(day for day in row["days"] if first <= day < end), end]
        if stretches := [(a + _DAY, b - _DAY) for a, b in pairwise(bounds) if b - a > _DAY]:
            silences[row["cluster"]] = stretches
    return silences


def describe_silences(silences: Silences) -> str:
    def listed(stretches: list[tuple[date, date]]) -> str:
        shown = [str(a) if a == b else f"{a} to {b}" for a, b in stretches[:_MOST_LISTED]]
        return ", ".join(shown + ["..."] * (len(stretches) > _MOST_LISTED))

    return "; ".join(
        f"{cluster} on {listed(stretches)}" if cluster else listed(stretches)
        for cluster, stretches in silences.items()
    )


def _count_days(silences: Silences) -> int:
    """A day on which several clusters were silent counts once."""
    stretches = (stretch for of_one in silences.values() for stretch in of_one)
    return len({day for a, b in stretches for day in range(a.toordinal(), b.toordinal() + 1)})
