"""The named queries about allocated hours. They count the part of each run inside the period."""

from datetime import timedelta

from stream_svc.analysis.period import micros, timestamp
from stream_svc.analysis.scope import Grouping, Scope
from stream_svc.model.event import CARRIED

_HOUR = 3_600_000_000
_SNAPSHOT_HOLDS_HOURS = 24
_OF_A_RUN = ", ".join(("cluster", "job_id", *CARRIED))


def _overlapping(scope: Scope) -> str:
    """Runs, ended or not, with `first` and `last` in microseconds.

    From its start a run only ever runs or is suspended, so those two times give that start.
    """
    period, now = scope.period, micros(scope.now)
    since_last_event = f"greatest({now} - epoch_us(last_event_at), 0) / 1e6"
    return f"""
        FROM (
            SELECT *, last - (coalesce(run_seconds + suspended_seconds, 0) * 1e6)::BIGINT AS first
            FROM (
                SELECT {_OF_A_RUN}, outcome, run_seconds, suspended_seconds,
                    epoch_us(ended_at) AS last, 0 AS paused_at_the_end
                FROM runs
                WHERE {period.dates(and_later=True)} AND {scope.wanted()}
                    AND ended_at >= {timestamp(period.start)}
                    AND leased_at < {timestamp(period.end)}
                UNION ALL
                SELECT {_OF_A_RUN}, NULL,
                    coalesce(current_run_seconds, 0) + if(state = 'running', {since_last_event}, 0),
                    coalesce(current_suspended_seconds, 0)
                        + if(state = 'suspended', {since_last_event}, 0),
                    greatest({now}, epoch_us(last_event_at)),
                    if(state = 'suspended', ({since_last_event} * 1e6)::BIGINT, 0)
                FROM open_jobs
                WHERE state IN ('running', 'suspended') AND {scope.wanted()}))
        WHERE first < {micros(period.end)}
            AND (last > {micros(period.start)} OR first >= {micros(period.start)})"""


def _runs_inside(scope: Scope) -> str:
    """Adds `seconds`, the time that each ran in the period. `outcome` is null while it runs."""
    start, end = micros(scope.period.start), micros(scope.period.end)
    is_cut = f"(first < {start} OR last > {end})"
    is_awkward = f"suspended_seconds > 0 AND {is_cut} AND run_seconds IS NOT NULL"
    if "awkward" not in scope.prepared:
        _split_suspended_runs(scope, f"FROM ({_overlapping(scope)}) WHERE {is_awkward}")
        scope.prepared.add("awkward")
    return f"""
        SELECT *, if({is_cut}, {_overlap("first", "last", scope)}, run_seconds) AS seconds
        FROM ({_overlapping(scope)}) WHERE NOT ({is_awkward})
        UNION ALL FROM awkward"""


def _overlap(first: str, last: str, scope: Scope) -> str:
    start, end = micros(scope.period.start), micros(scope.period.end)
    return f"greatest(least({last}, {end}) - greatest({first}, {start}), 0) / 1e6"


def _split_suspended_runs(scope: Scope, runs: str) -> None:
    """Only its events say on which side of an edge a run was suspended."""
    scope.table(f"CREATE OR REPLACE TEMP TABLE cut AS SELECT *, row_number() OVER () AS n {runs}")
    days = scope.rows(f"""
        SELECT DISTINCT DATE '1970-01-01' + unnest(
            range(first // {24 * _HOUR}, last // {24 * _HOUR} + 1))::INTEGER AS day FROM cut""")
    pauses = "SELECT n, last - paused_at_the_end AS began, last AS ended FROM cut"
    if days:
        pauses += f"""
            UNION ALL
            SELECT n, epoch_us(time) - (seconds_since_last_event * 1e6)::BIGINT, epoch_us(time)
            FROM events JOIN cut USING (cluster, job_id)
            WHERE date IN ({", ".join(f"DATE '{row['day']}'" for row in days)})
                AND previous_event = 'suspended' AND task_id IS NULL
                AND epoch_us(time) > first AND epoch_us(time) <= last"""
    # If events have been deleted, the pauses that they would have placed are spread evenly.
    scope.table(f"""
        CREATE OR REPLACE TEMP TABLE awkward AS
        SELECT * EXCLUDE (n, inside, placed), ({_overlap("first", "last", scope)} - inside)
            * coalesce(run_seconds / nullif(run_seconds + suspended_seconds - placed, 0), 0)
            AS seconds
        FROM cut JOIN (
            SELECT n, sum({_overlap("began", "ended", scope)}) AS inside,
                sum(ended - began) / 1e6 AS placed
            FROM ({pauses}) GROUP BY n) USING (n)""")


def _cost(scope: Scope) -> str:
    rates = {"cpu_hours": scope.cpu_hour_rate, "gpu_hours": scope.gpu_hour_rate}
    terms = [f"{hours} * {rate!r}::DOUBLE" for hours, rate in rates.items() if rate is not None]
    return f", list_sum([{', '.join(terms)}]) AS cost" if terms else ""


def usage(scope: Scope, by: Grouping) -> str:
    return f"""
        SELECT {by.computed} count(seconds) AS runs, sum(seconds) / 3600 AS wall_hours,
            sum(seconds * num_nodes) / 3600 AS node_hours, sum(seconds * cpu) / 3600 AS cpu_hours,
            sum(seconds * gpu) / 3600 AS gpu_hours,
            count(*) FILTER (outcome IS NULL) AS running {_cost(scope)}
        FROM ({_runs_inside(scope)}) GROUP BY ALL HAVING runs > 0
        ORDER BY cpu_hours DESC, gpu_hours DESC, {by.names} runs"""


def lost_hours(scope: Scope, by: Grouping) -> str:
    return f"""
        WITH causes AS (
            SELECT {by.computed}
                CASE WHEN outcome = 'preempted' THEN 'preemption'
                    WHEN outcome IN ('requeued', 'held', 'released') THEN 'retry'
                    WHEN outcome = 'failed' THEN 'failure' END AS cause,
                count(*) AS runs, sum(seconds * cpu) / 3600 AS cpu_hours,
                sum(seconds * gpu) / 3600 AS gpu_hours
            FROM ({_runs_inside(scope)}) GROUP BY ALL)
        SELECT *, 100 * cpu_hours / nullif(sum(cpu_hours) OVER (PARTITION BY {by.names} true), 0)
            AS cpu_percent {_cost(scope)}
        FROM causes QUALIFY cause IS NOT NULL ORDER BY cpu_hours DESC, {by.names} cause"""


def utilisation(scope: Scope, _: Grouping) -> str:
    """A run adds its cores from its first hour on and takes them away from its last hour on, so
    the cost does not grow with its length."""
    period = scope.period
    start, end = micros(period.start), micros(period.end)
    now = micros(scope.now) - start

    def each(template: str) -> str:
        return ", ".join(template.format(r=resource) for resource in ("cpu", "gpu"))

    earlier = period.start - timedelta(hours=_SNAPSHOT_HOLDS_HOURS)
    return f"""
        WITH clipped AS (
            SELECT cluster, greatest(first, {start}) - {start} AS a,
                least(last, {end}) - {start} AS b, {each("{r} * seconds * 1e6 / (b - a) AS {r}")}
            FROM ({_runs_inside(scope)}) WHERE seconds > 0 AND b > a),
        alike AS MATERIALIZED (
            SELECT cluster, a // {_HOUR} AS first_hour, b // {_HOUR} AS last_hour, max(b) AS latest,
                {each("sum({r}) AS {r}_rate")},
                {each(f"sum({{r}} * (a % {_HOUR})) / {_HOUR} AS {{r}}_before")},
                {each(f"sum({{r}} * (b % {_HOUR})) / {_HOUR} AS {{r}}_after")}
            FROM clipped GROUP BY ALL),
        changes AS (
            SELECT cluster, n, {each("sum({r}_step) AS {r}_step, sum({r}_part) AS {r}_part")}
            FROM (
                SELECT cluster, first_hour AS n,
                    {each("{r}_rate AS {r}_step, -{r}_before AS {r}_part")} FROM alike
                UNION ALL SELECT cluster, last_hour, {each("-{r}_rate, {r}_after")} FROM alike)
            GROUP BY ALL),
        pools AS MATERIALIZED (
            SELECT cluster, floor((epoch_us(time) - {start}) / {_HOUR})::BIGINT AS n,
                {each("sum({r}) / count(DISTINCT time) AS {r}_capacity")},
                100 * sum(cpu_used) / nullif(sum(cpu), 0) AS pool_cpu_percent
            FROM slots
            WHERE date BETWEEN DATE '{earlier.date()}' AND DATE '{period.end.date()}'
                AND time >= {timestamp(earlier)} AND time < {timestamp(period.end)}
                AND {scope.wanted("cluster")}
            GROUP BY ALL),
        horizon AS (
            SELECT least({end - start}, greatest({now}, max(latest),
                (SELECT (max(n) + 1) * {_HOUR} FROM pools WHERE n * {_HOUR} >= {now}))) AS length
            FROM alike),
        hours AS (
            SELECT unnest(range((length + {_HOUR - 1}) // {_HOUR})) AS n, length FROM horizon),
        clusters AS (SELECT cluster FROM alike UNION SELECT cluster FROM pools WHERE n >= 0),
        used AS (
            SELECT cluster, n, least(length / {_HOUR} - n, 1) AS covered, {each(_RUNNING_TOTAL)}
            FROM hours CROSS JOIN clusters LEFT JOIN changes USING (cluster, n))
        SELECT to_timestamp(0) + to_microseconds({start} + used.n * {_HOUR}) AS hour, used.cluster,
            cpu_hours, gpu_hours, {each(_OF_CAPACITY)},
            if(used.n = pools.n, pool_cpu_percent, NULL) AS pool_cpu_percent
        FROM used ASOF LEFT JOIN pools ON used.cluster = pools.cluster AND used.n >= pools.n
        ORDER BY ALL"""


# Rounding removes what adding and taking away the same doubles leaves behind.
_RUNNING_TOTAL = """
    CASE WHEN count({r}_step) OVER (PARTITION BY cluster) > 0 THEN abs(round(coalesce({r}_part, 0)
        + coalesce(sum({r}_step) OVER (PARTITION BY cluster ORDER BY n), 0), 7)) END AS {r}_hours"""
_OF_CAPACITY = f"""
    if(used.n - pools.n <= {_SNAPSHOT_HOLDS_HOURS}, pools.{{r}}_capacity, NULL) AS {{r}}_capacity,
    if(used.n - pools.n <= {_SNAPSHOT_HOLDS_HOURS},
        100 * {{r}}_hours / nullif(pools.{{r}}_capacity * covered, 0), NULL) AS {{r}}_percent"""
