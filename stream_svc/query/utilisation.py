"""Cores and GPUs in use, hour by hour, and their share of the capacity."""

from datetime import timedelta

from stream_svc.model.event import MICROS_PER_HOUR as HOUR
from stream_svc.query.database import literal
from stream_svc.query.grouping import Grouping
from stream_svc.query.pieces import loads_of
from stream_svc.query.scope import Scope, micros, timestamp

_SNAPSHOT_HOLDS_HOURS = 24


def utilisation(scope: Scope, _: Grouping) -> str:
    """A run adds its cores from its first hour on and takes them away from its last hour on, so
    the cost does not grow with its length."""
    period = scope.period
    start, end = micros(period.start), micros(period.end)
    now = micros(scope.now) - start

    def each(template: str) -> str:
        return ", ".join(template.format(r=resource) for resource in ("cpu", "gpu"))

    # A snapshot is of a whole cluster, so it says nothing about a queue's share.
    is_fresh = "false" if "queue" in scope.only else f"used.n - pools.n <= {_SNAPSHOT_HOLDS_HOURS}"
    capacities = ", ".join(
        f"coalesce(if({is_fresh}, pools.{r}_capacity, NULL), {_declared(scope, r)}) AS {r}_capacity"
        for r in ("cpu", "gpu")
    )
    earlier = period.start - timedelta(hours=_SNAPSHOT_HOLDS_HOURS)
    return f"""
        WITH clipped AS (
            SELECT cluster, greatest(first, {start}) - {start} AS a,
                least(last, {end}) - {start} AS b, {each("{r} * micros / (b - a) AS {r}")}
            FROM ({loads_of(scope)}) WHERE micros > 0 AND last > first),
        alike AS MATERIALIZED (
            SELECT cluster, a // {HOUR} AS first_hour, b // {HOUR} AS last_hour,
                max(b) AS latest,
                {each("sum({r}) AS {r}_rate")},
                {each(f"sum({{r}} * (a % {HOUR})) / {HOUR} AS {{r}}_before")},
                {each(f"sum({{r}} * (b % {HOUR})) / {HOUR} AS {{r}}_after")}
            FROM clipped GROUP BY ALL),
        changes AS (
            SELECT cluster, n, {each("sum({r}_step) AS {r}_step, sum({r}_part) AS {r}_part")}
            FROM (
                SELECT cluster, first_hour AS n,
                    {each("{r}_rate AS {r}_step, -{r}_before AS {r}_part")} FROM alike
                UNION ALL SELECT cluster, last_hour, {each("-{r}_rate, {r}_after")}
                FROM alike)
            GROUP BY ALL),
        pools AS MATERIALIZED (
            SELECT cluster, floor((epoch_us(time) - {start}) / {HOUR})::BIGINT AS n,
                {each("sum({r}) / count(DISTINCT time) AS {r}_capacity")},
                100 * sum(cpu_used) / nullif(sum(cpu_of_known_use), 0) AS pool_cpu_percent
            FROM pool_totals
            WHERE date BETWEEN DATE '{earlier.date()}' AND DATE '{period.end.date()}'
                AND time >= {timestamp(earlier)} AND time < {timestamp(period.end)}
                AND {scope.wanted("cluster")}
            GROUP BY ALL),
        horizon AS (
            SELECT least({end - start}, greatest({now}, max(latest),
                (SELECT (max(n) + 1) * {HOUR} FROM pools WHERE n * {HOUR} >= {now}))) AS length
            FROM alike),
        hours AS (
            SELECT unnest(range(ceil(length / {HOUR})::BIGINT)) AS n, length FROM horizon),
        clusters AS (SELECT cluster FROM alike UNION SELECT cluster FROM pools WHERE n >= 0),
        used AS (
            SELECT cluster, n, {start} + n * {HOUR} AS moment,
                least(length / {HOUR} - n, 1) AS covered, {each(_RUNNING_TOTAL)}
            FROM hours CROSS JOIN clusters LEFT JOIN changes USING (cluster, n)),
        beginnings AS (
            SELECT cluster, min(began) AS began
            FROM (
                SELECT cluster, {start} + first_hour * {HOUR} AS began FROM alike
                UNION ALL {_first_events(scope)})
            GROUP BY cluster),
        known AS (
            SELECT moment, used.cluster, covered, {capacities},
                {each(f"if(moment + {HOUR} > began, {{r}}_hours, NULL) AS {{r}}_hours")},
                if({is_fresh} AND used.n = pools.n, pool_cpu_percent, NULL) AS pool_cpu_percent
            FROM used LEFT JOIN beginnings USING (cluster)
            ASOF LEFT JOIN pools ON used.cluster = pools.cluster AND used.n >= pools.n)
        SELECT make_timestamptz(moment) AS hour, cluster, cpu_hours, gpu_hours,
            {each(_OF_CAPACITY)}, pool_cpu_percent
        FROM known ORDER BY ALL"""


# Rounding removes what adding and taking away the same doubles leaves behind.
_RUNNING_TOTAL = """
    CASE WHEN count({r}_step) OVER (PARTITION BY cluster) > 0 THEN abs(round(coalesce({r}_part, 0)
        + coalesce(sum({r}_step) OVER (PARTITION BY cluster ORDER BY n), 0), 7)) END AS {r}_hours"""
_OF_CAPACITY = "{r}_capacity, 100 * {r}_hours / nullif({r}_capacity * covered, 0) AS {r}_percent"


def _first_events(scope: Scope) -> str:
    """SQL for when each cluster was first heard of. Before that, nothing is known of its use."""
    first_dates = f"""
        SELECT cluster, min(date) AS date FROM event_days
        WHERE date <= DATE '{scope.period.last_date}' AND {scope.wanted("cluster")} GROUP BY ALL"""
    dates = ", ".join(f"DATE '{row['date']}'" for row in scope.rows(first_dates)) or "NULL"
    return f"SELECT cluster, epoch_us(first_at) FROM event_days WHERE date IN ({dates})"


def _declared(scope: Scope, resource: str) -> str:
    """SQL for what the site file gives the cluster, or all of the wanted queues, at `moment`."""
    site, terms = scope.site, []
    for queue in set(scope.only.get("queue", ())) or [None]:
        cases = [
            f"WHEN {f'used.cluster = {literal(one.cluster)}' if one.cluster else 'true'} "
            f"AND moment >= {micros(site.midnight(one.first_day))} THEN {size}::DOUBLE"
            for one in sorted(site.capacities, key=lambda one: one.first_day)
            if one.queue == queue and (size := getattr(one, resource)) is not None
        ]
        terms.append(f"CASE {' '.join(reversed(cases))} END" if cases else "NULL::DOUBLE")
    return " + ".join(terms)
