"""What the figures of a period may lack."""

from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa

from stream_svc.engine.rules import OFTEN_LOST, are_often_lost
from stream_svc.lake.format import kafka_partition
from stream_svc.query.database import Row, literal
from stream_svc.query.hours import uncounted_runs, unknown_sizes
from stream_svc.query.pieces import past_their_limit, pieces_of
from stream_svc.query.scope import Scope, timestamp

Silences = dict[str | None, list[tuple[date, date]]]
"""Each cluster's stretches of days, first and last. None stands for a lake that names none."""
RESIZED_RUNS = "Runs whose size changed"
_DAY = timedelta(days=1)
_RETIRED_AFTER = timedelta(days=92)
_MOST_LISTED = 8


class Check(NamedTuple):
    name: str
    found: int
    meaning: str
    """What a count above 0 means for the figures."""

    def __str__(self) -> str:
        return f"{self.name}: {self.found:,}. {self.meaning}"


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
        SELECT count(*) FILTER (state = 'lost') AS lost, coalesce(sum(num_runs), 0) AS runs,
            count(*) FILTER (started_at IS NULL AND state = 'succeeded') AS unstarted
        FROM {scope.ended("jobs")}""")[0]
    late = scope.rows(f"""
        SELECT count(*) AS events FROM {period.rows_of("late_events", "time")}
        WHERE {scope.wanted()}""")[0]
    gaps = [
        {"topic": place[0], "partition": place[1], "first_offset": a, "offsets": b - a}
        for stream, commit in commits.items()
        if (place := kafka_partition(stream))
        for a, b in commit.progress.gaps
    ]
    silences = silent_days(scope)
    overdue = scope.rows(f"""
        SELECT count(*) AS jobs, min(job_id) AS job_id {past_their_limit(scope)}""")[0]
    twice = scope.rows(f"""
        SELECT count(*) AS jobs FROM {scope.ended("jobs")}
        WHERE cpu_hours > 0 AND (cluster, account || '/' || name) IN (
            SELECT (cluster, job_set) FROM {scope.ended("jobs")} WHERE job_set LIKE '%/%')""")[0]
    resized = _resized_runs(scope)
    is_often = are_often_lost(runs["lost"] - jobs["lost"], jobs["runs"])
    advice = f" Here {OFTEN_LOST}." * is_often
    checks = [
        Check("Rejected records", inside, "Received in the period, and in none of its figures."),
        Check(
            "Records rejected since",
            rejects - inside,
            "Received after the period, as imported history is. Some may belong to it.",
        ),
        Check("Lost jobs", jobs["lost"], "Their ending was never seen."),
        Check("Lost runs", runs["lost"], f"Their hours are unknown, and not counted.{advice}"),
        Check(
            "Gaps in Kafka",
            len(gaps),
            "Records that expired unread. A gap has no time, so it may lie outside the period.",
        ),
        Check(
            "Days with no event",
            _count_days(silences),
            f"A quiet cluster, or no feed: {describe_silences(silences)}.",
        ),
        Check(
            "Jobs open past their limit",
            overdue["jobs"],
            "Their ending was never seen, so they count up to their time limit."
            + f" One is job {overdue['job_id']}." * bool(overdue["jobs"]),
        ),
        Check(
            "Jobs that succeeded with no start",
            jobs["unstarted"],
            "Their hours and waits are unknown.",
        ),
        Check(
            "Jobs counted along with their Pods",
            twice["jobs"],
            "Their hours are counted twice. Send either Kubernetes Jobs or Pods.",
        ),
        Check(
            RESIZED_RUNS,
            resized["runs"],
            "They were given other CPUs or GPUs as they ran. Each counts whole at its last size."
            + f" One is of job {resized['job_id']}." * bool(resized["runs"]),
        ),
        Check("Runs with no CPU count", runs["without_cpu"], "They add no CPU hours."),
        Check("Late events", late["events"], "They came too late to change their job's state."),
    ]
    checks += [
        Check(f"Runs with no {column}", count, "The rates price it, so their cost is too low.")
        for column, count in unknown_sizes(scope).items()
    ]
    kept = scope.database.snapshot.horizon("runs")
    if (expired := (min(kept, period.last_date + _DAY) - period.start.date()).days) > 0:
        checks.append(Check("Expired days", expired, f"Runs that ended before {kept} are deleted."))
    newest = max((commit.committed_at or 0 for commit in commits.values()), default=0)
    committed_at = datetime.fromtimestamp(newest, UTC).astimezone(period.zone) if newest else None
    return Completeness(
        checks, reasons, pa.Table.from_pylist(gaps), committed_at, period.end <= scope.now
    )


def _resized_runs(scope: Scope) -> Row:
    """A run has one size, so another that is sent while it runs changes the hours before it too."""
    earliest = (
        f"SELECT make_timestamp(min(first))::DATE AS day FROM ({pieces_of(scope, reads=set())})"
    )
    since = scope.rows(earliest)[0]["day"]
    dates = f"date BETWEEN DATE '{since}' AND DATE '{scope.period.last_date}'"
    # A size that is sent after the period changes the period's hours as well.
    later = f"FROM seen_sizes WHERE date >= DATE '{since}'"
    kinds = scope.rows(f"SELECT DISTINCT by_an_event {later}") if since else []
    if not kinds:
        return {"runs": 0, "job_id": None}
    seen = f"SELECT cluster, job_id, run_index, cpu, gpus, time FROM seen_sizes WHERE {dates}"
    if any(kind["by_an_event"] for kind in kinds):
        seen += f"""
            UNION ALL SELECT cluster, job_id, run_index, cpu, gpu, time
            FROM events SEMI JOIN ({later} AND by_an_event) USING (cluster, job_id, run_index)
            WHERE {dates} AND event = 'running' AND task_id IS NULL AND NOT late"""
    runs = "SELECT cluster, job_id, run_index, cpu, gpu, first, last"
    return scope.rows(f"""
        SELECT count(DISTINCT (cluster, job_id, first)) AS runs, min(job_id) AS job_id
        FROM ({runs} FROM ({pieces_of(scope)})) AS run JOIN ({seen}) AS seen
            USING (cluster, job_id, run_index)
        WHERE epoch_us(time) BETWEEN first AND last
            AND (seen.cpu != run.cpu OR seen.gpus != coalesce(run.gpu, 0))""")[0]


def silent_days(scope: Scope) -> Silences:
    """The days that are over, lie wholly in the period, and have no event of a cluster.

    A cluster that was last heard months before the period is taken to be retired.
    """
    period, zone = scope.period, scope.period.zone
    kept = datetime.combine(scope.database.snapshot.horizon("events"), time(), UTC)
    first = (max(period.start, kept) - timedelta(microseconds=1)).astimezone(zone).date() + _DAY
    end = min(period.end, scope.now).astimezone(zone).date()
    # Times are slow to read. A UTC day's first and last event tell which local days it touches.
    ends = (
        "[date]"
        if zone.key == "UTC"
        else f"[{_local('min(first_at)', zone)}, {_local('max(last_at)', zone)}]"
    )
    clusters = scope.rows(f"""
        SELECT cluster, list_sort(list_distinct(flatten(list(days)))) AS days
        FROM (
            SELECT cluster, {ends} AS days FROM event_days
            WHERE {period.dates()} AND date <= DATE '{end + _DAY}' AND {scope.wanted("cluster")}
            GROUP BY cluster, date
            UNION ALL
            SELECT DISTINCT cluster, []::DATE[] FROM event_days
            WHERE date >= DATE '{first - _RETIRED_AFTER}' AND date < DATE '{period.start.date()}'
                AND {scope.wanted("cluster")})
        GROUP BY cluster ORDER BY cluster""")
    silences: Silences = {}
    for row in clusters or [{"cluster": None, "days": []}]:
        bounds = [first - _DAY, *(day for day in row["days"] if first <= day < end), end]
        if stretches := [(a + _DAY, b - _DAY) for a, b in pairwise(bounds) if b - a > _DAY]:
            silences[row["cluster"]] = stretches
    return silences


def _local(aggregate: str, zone: ZoneInfo) -> str:
    return f"({aggregate} AT TIME ZONE {literal(zone.key)})::DATE"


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
