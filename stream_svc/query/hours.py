"""The named queries about allocated hours. They count the part of each run inside the period."""

from datetime import timedelta

from stream_svc.model.event import CARRIED
from stream_svc.query.scope import Grouping, Scope, micros, timestamp

_HOUR = 3_600_000_000
_SNAPSHOT_HOLDS_HOURS = 24
_DAY = 86_400_000_000
_OF_A_RUN = ", ".join(("cluster", "job_id", *CARRIED))


def add_up_hours(scope: Scope, by: Grouping) -> None:
    """Makes the table `run_hours`, which serves any later grouping by some of these columns."""
    if "run_hours" in scope.prepared and set(by.columns) <= set(scope.prepared["run_hours"]):
        return
    scope.table(f"""
        CREATE OR REPLACE TEMP TABLE run_hours AS
        SELECT {by.computed} outcome, count(*) AS opened, count(seconds) AS ran,
            sum(seconds) / 3600 AS wall, sum(seconds * num_nodes) / 3600 AS nodes,
            sum(seconds * cpu) / 3600 AS cpus, sum(seconds * gpu) / 3600 AS gpus,
            count(seconds * cpu) AS with_cpu
        FROM ({_runs_inside(scope)}) GROUP BY ALL""")
    scope.prepared["run_hours"] = by.columns


def _cost(scope: Scope) -> str:
    rates = {"cpu_hours": scope.cpu_hour_rate, "gpu_hours": scope.gpu_hour_rate}
    terms = [f"{hours} * {rate!r}::DOUBLE" for hours, rate in rates.items() if rate is not None]
    return f", list_sum([{', '.join(terms)}]) AS cost" if terms else ""


def usage(scope: Scope, by: Grouping) -> str:
    add_up_hours(scope, by)
    return f"""
        SELECT * {_cost(scope)} FROM (
            SELECT {by.names} sum(ran)::BIGINT AS runs,
                sum(if(outcome IS NULL, ran, 0))::BIGINT AS running, sum(wall) AS wall_hours,
                sum(nodes) AS node_hours, sum(cpus) AS cpu_hours, sum(gpus) AS gpu_hours
            FROM run_hours GROUP BY ALL)
        WHERE runs > 0 ORDER BY cpu_hours DESC, gpu_hours DESC, wall_hours DESC, {by.names} runs"""


def lost_hours(scope: Scope, by: Grouping) -> str:
    add_up_hours(scope, by)
    return f"""
        WITH causes AS (
            SELECT {by.names}
                CASE WHEN outcome = 'preempted' THEN 'preemption'
                    WHEN outcome IN ('requeued', 'held', 'released') THEN 'retry'
                    WHEN outcome = 'failed' THEN 'failure' END AS cause,
                sum(opened)::BIGINT AS runs, sum(cpus) AS cpu_hours, sum(gpus) AS gpu_hours
            FROM run_hours GROUP BY ALL)
        SELECT *, 100 * cpu_hours / nullif(sum(cpu_hours) OVER (PARTITION BY {by.names} true), 0)
            AS cpu_percent {_cost(scope)}
        FROM causes QUALIFY cause IS NOT NULL ORDER BY cpu_hours DESC, {by.names} cause"""


def uncounted_runs(scope: Scope) -> str:
    add_up_hours(scope, Grouping(()))
    return """
        SELECT coalesce(sum(opened) FILTER (outcome = 'lost'), 0)::BIGINT AS lost,
            coalesce(sum(ran - with_cpu), 0)::BIGINT AS without_cpu
        FROM run_hours"""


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
            FROM ({_runs_inside(scope)}) WHERE seconds > 0 AND last > first),
        alike AS MATERIALIZED (
            SELECT cluster, floor(a / {_HOUR}) AS first_hour, floor(b / {_HOUR}) AS last_hour,
                max(b) AS latest,
                {each("sum({r}) AS {r}_rate")},
                {each(f"sum({{r}} * (a / {_HOUR} - floor(a / {_HOUR}))) AS {{r}}_before")},
                {each(f"sum({{r}} * (b / {_HOUR} - floor(b / {_HOUR}))) AS {{r}}_after")}
            FROM clipped GROUP BY ALL),
        changes AS (
            SELECT cluster, n, {each("sum({r}_step) AS {r}_step, sum({r}_part) AS {r}_part")}
            FROM (
                SELECT cluster, first_hour::BIGINT AS n,
                    {each("{r}_rate AS {r}_step, -{r}_before AS {r}_part")} FROM alike
                UNION ALL SELECT cluster, last_hour::BIGINT, {each("-{r}_rate, {r}_after")}
                FROM alike)
            GROUP BY ALL),
        pools AS MATERIALIZED (
            SELECT cluster, floor((epoch_us(time) - {start}) / {_HOUR})::BIGINT AS n,
                {each("sum({r}) / count(DISTINCT time) AS {r}_capacity")},
                100 * sum(cpu_used) FILTER (cpu IS NOT NULL)
                    / nullif(sum(cpu) FILTER (cpu_used IS NOT NULL), 0) AS pool_cpu_percent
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
            SELECT unnest(range(ceil(length / {_HOUR})::BIGINT)) AS n, length FROM horizon),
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


def _runs_inside(scope: Scope) -> str:
    """SQL for each run's fields, its `first` and `last` microsecond, and the `seconds` that it ran
    in the period. `outcome` is null if it has not ended."""
    start, end = micros(scope.period.start), micros(scope.period.end)
    is_cut = f"(first < {start} OR last > {end})"
    is_awkward = f"suspended_seconds > 0 AND {is_cut} AND run_seconds IS NOT NULL"
    began_in_time = f"leased_at < {timestamp(scope.period.end)}"
    if "awkward" not in scope.prepared:
        # Conditions that a file's statistics can decide, so that most files stay unread.
        early = f"leased_at < {timestamp(scope.period.start)}"
        late = f"NOT {early} AND ended_at > {timestamp(scope.period.end)}"
        paused = f"{_ended(scope, scope.period.dates(and_later=True))} AND suspended_seconds > 0"
        sources = [f"{paused} AND {early}", f"{paused} AND {late} AND {began_in_time}"]
        runs = _overlapping(scope, [*sources, _open(scope)])
        _split_by_events(scope, f"FROM ({runs}) WHERE {is_awkward}")
        scope.prepared["awkward"] = ()
    later = f"date > DATE '{scope.period.last_date}' AND {began_in_time}"
    sources = [_ended(scope, scope.period.dates()), _ended(scope, later), _open(scope)]
    return f"""
        SELECT *, if({is_cut} AND run_seconds IS NOT NULL, {_overlap("first", "last", scope)},
            run_seconds) AS seconds
        FROM ({_overlapping(scope, sources)}) WHERE NOT ({is_awkward})
        UNION ALL FROM awkward"""


def _ended(scope: Scope, condition: str) -> str:
    return f"""
        SELECT {_OF_A_RUN}, outcome, run_seconds, suspended_seconds,
            epoch_us(ended_at)::DOUBLE AS last, 0::DOUBLE AS paused_at_the_end
        FROM runs WHERE {condition} AND {scope.wanted()}"""


def _open(scope: Scope) -> str:
    passed = f"greatest({micros(scope.now)} - epoch_us(last_event_at), 0)"
    return f"""
        SELECT {_OF_A_RUN}, NULL,
            coalesce(current_run_seconds, 0) + if(state = 'running', {passed} / 1e6, 0),
            coalesce(current_suspended_seconds, 0) + if(state = 'suspended', {passed} / 1e6, 0),
            epoch_us(last_event_at) + {passed}, if(state = 'suspended', {passed}, 0)
        FROM open_jobs WHERE state IN ('running', 'suspended') AND {scope.wanted()}"""


def _overlapping(scope: Scope, sources: list[str]) -> str:
    """From its start a run only ever runs or is suspended, so those two times give that start.

    Doubles hold the microseconds of any valid time exactly.
    """
    start, end = micros(scope.period.start), micros(scope.period.end)
    return f"""
        FROM (
            SELECT *, last - coalesce(run_seconds + suspended_seconds, 0) * 1e6 AS first
            FROM ({" UNION ALL ".join(sources)}))
        WHERE first < {end} AND (last > {start} OR first >= {start})"""


def _overlap(first: str, last: str, scope: Scope) -> str:
    start, end = micros(scope.period.start), micros(scope.period.end)
    return f"greatest(least({last}, {end}) - greatest({first}, {start}), 0) / 1e6"


def _split_by_events(scope: Scope, runs: str) -> None:
    """Only its events say on which side of an edge a run was suspended."""
    scope.table(f"CREATE TEMP TABLE cut AS SELECT *, row_number() OVER () AS n {runs}")
    days = scope.rows(f"""
        SELECT DISTINCT DATE '1970-01-01'
            + unnest(range(first::BIGINT // {_DAY}, last::BIGINT // {_DAY} + 1))::INTEGER AS day
        FROM cut""")
    pauses = "SELECT n, last - paused_at_the_end AS began, last AS ended FROM cut"
    if days:
        pauses += f"""
            UNION ALL
            SELECT n, epoch_us(time) - seconds_since_last_event * 1e6, epoch_us(time)
            FROM events JOIN cut USING (cluster, job_id)
            WHERE date IN ({", ".join(f"DATE '{row['day']}'" for row in days)})
                AND previous_event = 'suspended' AND task_id IS NULL
                AND epoch_us(time) > first AND epoch_us(time) <= last"""
    # If events have been deleted, the pauses that they would have placed are spread evenly.
    scope.table(f"""
        CREATE TEMP TABLE awkward AS
        SELECT * EXCLUDE (n, inside, placed), ({_overlap("first", "last", scope)} - inside)
            * coalesce(run_seconds / nullif(run_seconds + suspended_seconds - placed, 0), 0)
            AS seconds
        FROM cut JOIN (
            SELECT n, sum({_overlap("began", "ended", scope)}) AS inside,
                sum(ended - began) / 1e6 AS placed
            FROM ({pauses}) GROUP BY n) USING (n)""")
