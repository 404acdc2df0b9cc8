"""The named queries about waits, failures, efficiency and job sets."""

from dataclasses import replace
from datetime import UTC, timedelta

from stream_svc.model.event import MICROS_PER_HOUR as HOUR
from stream_svc.query.grouping import Grouping
from stream_svc.query.pieces import pieces_of
from stream_svc.query.scope import Scope, timestamp

_MOST_OLDEST = 20


def _waiting(scope: Scope) -> str:
    """A job that has had a run waits from its last event."""
    return f"""
        SELECT *, if(num_runs = 0, coalesce(submitted_at, last_event_at), last_event_at) AS since,
            greatest(epoch_us({timestamp(scope.now)}) - epoch_us(since), 0) / 1e6 AS waited
        FROM open_jobs WHERE state IN ('queued', 'held') AND {scope.wanted()}"""


def waiting(scope: Scope, by: Grouping) -> str:
    return f"""
        SELECT {by.computed} count(*) FILTER (state = 'queued') AS queued,
            count(*) FILTER (state = 'held') AS held, sum(cpu) AS cpu, sum(gpu) AS gpu,
            median(waited) AS median_wait_seconds, max(waited) AS longest_wait_seconds,
            first(job_id ORDER BY since, job_id) AS oldest_job_id
        FROM ({_waiting(scope)}) GROUP BY ALL HAVING count(*) > 0
        ORDER BY longest_wait_seconds DESC, {by.names} queued"""


def oldest(scope: Scope, _: Grouping) -> str:
    return f"""
        SELECT cluster, job_id, queue, owner, state, cpu, gpu, since, waited AS wait_seconds
        FROM ({_waiting(scope)}) ORDER BY since, cluster, job_id LIMIT {_MOST_OLDEST}"""


def waits(scope: Scope, by: Grouping) -> str:
    """The rows of an older release have no eligible wait, so their whole wait stands for it."""
    started = f"{scope.period.holds('started_at')} AND {scope.wanted()}"
    return f"""
        SELECT {by.names} jobs, quantiles[1] AS median_wait_seconds,
            quantiles[2] AS p95_wait_seconds, longest_wait_seconds, wait_hours,
            eligible[1] AS median_eligible_wait_seconds, eligible[2] AS p95_eligible_wait_seconds,
            eligible_wait_hours
        FROM (
            SELECT {by.names} count(*) AS jobs, quantile_cont(waited, [0.5, 0.95]) AS quantiles,
                max(waited) AS longest_wait_seconds, sum(waited) / 3600 AS wait_hours,
                quantile_cont(coalesce(since_eligible, waited), [0.5, 0.95]) AS eligible,
                sum(coalesce(since_eligible, waited)) / 3600 AS eligible_wait_hours
            FROM (
                SELECT {by.computed_at("started_at")} wait_seconds AS waited,
                    eligible_wait_seconds AS since_eligible
                FROM jobs
                WHERE {scope.period.dates(and_later=True)} AND {started} AND waited IS NOT NULL
                UNION ALL
                SELECT {by.computed_at("started_at")}
                    (epoch_us(started_at) - epoch_us(submitted_at)) / 1e6, eligible_wait_seconds
                FROM open_jobs WHERE {started} AND started_at >= submitted_at)
            GROUP BY ALL HAVING jobs > 0)
        ORDER BY {by.in_time} {by.names} jobs"""


def endings(scope: Scope, by: Grouping) -> str:
    counts = (
        f"count_if(state = '{s}')::BIGINT AS {s}"
        for s in ("succeeded", "failed", "cancelled", "lost")
    )
    return f"""
        SELECT {by.computed_at("ended_at")}
            count(*) AS jobs, count(started_at) AS started, {", ".join(counts)}
        FROM {scope.ended("jobs")} GROUP BY ALL HAVING jobs > 0
        ORDER BY {by.in_time} jobs DESC, {by.names} started"""


def failures(scope: Scope, by: Grouping) -> str:
    """Of a job that started before the period, only the hours inside it count."""
    failed = f"FROM {scope.ended('jobs')} WHERE state = 'failed'"
    is_early = f"started_at < {timestamp(scope.period.start)}"
    scope.table(f"""
        CREATE OR REPLACE TEMP TABLE early AS
        SELECT cluster, job_id, epoch_us(started_at) AS began, ended_at {failed} AND {is_early}""")
    end = scope.rows("SELECT max(ended_at) AS t FROM early")[0]["t"] or scope.period.start
    end = end.astimezone(UTC) + timedelta(microseconds=1)
    until_then = replace(scope, period=replace(scope.period, end=end))
    hours = (
        f"sum(if({is_early}, coalesce({r}_inside, 0 * {r}_hours), {r}_hours)) AS {r}_hours"
        for r in ("cpu", "gpu")
    )
    return f"""
        WITH inside AS (
            SELECT cluster, job_id, ended_at, sum(micros * cpu) / {HOUR} AS cpu_inside,
                sum(micros * gpu) / {HOUR} AS gpu_inside
            FROM ({pieces_of(until_then)}) JOIN early USING (cluster, job_id)
            WHERE last > began AND last <= epoch_us(ended_at) GROUP BY ALL)
        SELECT {by.computed_at("ended_at")} reason, exit_code, count(*) AS jobs,
            nullif(count(DISTINCT owner), 0) AS owners, {", ".join(hours)},
            arg_max(job_id, ended_at) AS latest_job_id
        FROM ({failed}) LEFT JOIN inside USING (cluster, job_id, ended_at) GROUP BY ALL
        ORDER BY {by.in_time} jobs DESC, {by.names} reason, exit_code"""


def failing_nodes(scope: Scope, _: Grouping) -> str:
    return f"""
        WITH judged AS (
            SELECT cluster, unnest(if(len(hosts) > 0, hosts, [node])) AS host,
                (outcome IN ('failed', 'lost') OR reason = 'node_failure') IS TRUE AS is_bad,
                CASE WHEN is_bad THEN owner END AS harmed
            FROM {scope.ended("runs")}),
        alike AS (SELECT cluster, host, is_bad, harmed, count(*) AS n FROM judged GROUP BY ALL)
        SELECT cluster, host AS node, owners, failed_runs, runs,
            100 * failed_runs / runs AS failed_percent
        FROM (
            SELECT cluster, host, sum(n)::BIGINT AS runs, count(harmed) AS owners,
                sum(n) FILTER (is_bad)::BIGINT AS failed_runs
            FROM alike GROUP BY ALL)
        WHERE owners > 1 AND host IS NOT NULL
        ORDER BY owners DESC, failed_percent DESC, cluster, host"""


def efficiency(scope: Scope, by: Grouping) -> str:
    """Each ratio is over the runs for which both of its sides are known."""
    has_cpu = "FILTER (cpu_hours IS NOT NULL AND cpu_seconds_used IS NOT NULL)"
    has_memory = "FILTER (memory_bytes > 0 AND peak_memory_bytes IS NOT NULL)"
    has_time = "FILTER (time_limit_seconds > 0 AND outcome IN ('succeeded', 'failed'))"
    return f"""
        SELECT {by.names} runs,
            cpu_hours, used_cpu_hours, 100 * used_cpu_hours / nullif(cpu_hours, 0) AS cpu_percent,
            memory_bytes, peak_bytes, 100 * peak_bytes / memory_bytes AS memory_percent,
            limit_seconds, run_seconds, 100 * run_seconds / limit_seconds AS time_percent
        FROM (
            SELECT {by.computed_at("ended_at")} count(*) AS runs,
                sum(cpu_hours) {has_cpu} AS cpu_hours,
                sum(cpu_seconds_used) {has_cpu} / 3600 AS used_cpu_hours,
                avg(memory_bytes / greatest(num_nodes, 1)) {has_memory} AS memory_bytes,
                avg(peak_memory_bytes::DOUBLE) {has_memory} AS peak_bytes,
                avg(time_limit_seconds) {has_time} AS limit_seconds,
                avg(run_seconds) {has_time} AS run_seconds, sum(cpu_hours) AS allocated
            FROM {scope.ended("runs")} AS runs WHERE runs.run_seconds IS NOT NULL GROUP BY ALL)
        WHERE runs > 0
        ORDER BY {by.in_time} cpu_hours - used_cpu_hours DESC, allocated DESC, runs DESC,
            {by.names} runs"""


def job_sets(scope: Scope, _: Grouping, among: str = "job_set IS NOT NULL") -> str:
    """The sets that were active in the period, each with all of its jobs of any time."""
    period, wanted = scope.period, f"{among} AND {scope.wanted()}"
    # A declaration has no owner or queue, so it alone cannot pass a filter on those.
    join = "FULL" if scope.only.keys() <= {"cluster", "job_set"} and not scope.viewer else "LEFT"
    states = {
        "waiting": "'queued', 'held'",
        "running": "'leased', 'starting', 'running', 'suspended'",
        "succeeded": "'succeeded'",
        "failed": "'failed', 'lost'",
        "cancelled": "'cancelled'",
    }
    counts = (f"sum(if(state IN ({s}), n, 0))::BIGINT AS {name}" for name, s in states.items())
    return f"""
        WITH recent AS MATERIALIZED (
            SELECT cluster, job_set, state, count(*) AS n,
                min(coalesce(submitted_at, ended_at)) AS first, max(ended_at) AS last
            FROM jobs WHERE {period.dates(and_later=True)} AND {wanted} GROUP BY ALL
            UNION ALL
            SELECT cluster, job_set, state, count(*),
                min(coalesce(submitted_at, last_event_at)), NULL
            FROM open_jobs WHERE {wanted} GROUP BY ALL),
        members AS (
            FROM recent UNION ALL
            SELECT cluster, job_set, state, count(*), min(ended_at), max(ended_at)
            FROM jobs WHERE date < DATE '{period.start.date()}' AND {wanted}
                AND job_set IN (SELECT job_set FROM recent UNION SELECT job_set FROM job_sets)
            GROUP BY ALL),
        progress AS (
            SELECT cluster, job_set, sum(n)::BIGINT AS jobs, {", ".join(counts)},
                min(first) AS first, max(last) AS last_ended_at
            FROM members GROUP BY ALL),
        declared AS (
            SELECT cluster, job_set, min(time) AS declared_at,
                arg_max(deadline_at, time) AS deadline_at
            FROM job_sets WHERE {scope.wanted("cluster", "job_set")} GROUP BY ALL)
        SELECT cluster, job_set, {", ".join(f"coalesce({n}, 0) AS {n}" for n in ("jobs", *states))},
            100 * (jobs - waiting - running) / jobs AS ended_percent, last_ended_at, deadline_at
        FROM progress {join} JOIN declared USING (cluster, job_set)
        WHERE least(first, declared_at) < {timestamp(period.end)} AND (waiting + running > 0
            OR coalesce(last_ended_at, declared_at) >= {timestamp(period.start)})
        ORDER BY waiting + running > 0 DESC, last_ended_at DESC, cluster, job_set"""
