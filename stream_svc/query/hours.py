"""The named queries about allocated hours. They count the part of each run inside the period."""

from stream_svc.model.event import MICROS_PER_HOUR as HOUR
from stream_svc.query.grouping import CALENDAR, Grouping
from stream_svc.query.pricing import (
    NEEDED,
    SIZE_COLUMNS,
    UNITS,
    price_of,
    priced_pieces,
    unpriced_error,
)
from stream_svc.query.scope import Scope


def _about(scope: Scope) -> object:
    return scope.period, scope.now, scope.wanted(), scope.site


def add_up_hours(scope: Scope, by: Grouping) -> None:
    """Makes the table `run_hours`, which serves any later grouping by some of these columns."""
    prepared = scope.database.prepared
    about = _about(scope)
    was_about, columns = prepared.get("run_hours", (None, ()))
    is_finer_in_time = any(name in CALENDAR for name in columns if name not in by.columns)
    if was_about == about and set(by.columns) <= set(columns) and not is_finer_in_time:
        return
    prepared.pop("run_hours", None)
    sums = (
        f"sum(micros * {column}::DOUBLE) / {HOUR * UNITS[resource]} AS {resource}_hours"
        for resource, column in SIZE_COLUMNS.items()
    )
    ran = "if(micros IS NULL, 0, counted)"
    unknown = (f"sum(if({SIZE_COLUMNS[r]} IS NULL, {ran}, 0))::BIGINT AS no_{r}" for r in NEEDED)
    pieces = priced_pieces(scope, by.calendar, by.reads)
    scope.table(f"""
        CREATE OR REPLACE TEMP TABLE run_hours AS
        SELECT {by.computed_at(None)} outcome, prices, sum(counted)::BIGINT AS opened,
            sum({ran})::BIGINT AS ran, sum(micros) / {HOUR} AS wall_hours,
            {", ".join([*sums, *unknown])}
        FROM ({pieces}) GROUP BY ALL""")
    unpriced = "SELECT 1 FROM run_hours WHERE prices IS NULL AND wall_hours > 0 LIMIT 1"
    if scope.site.rates and scope.rows(unpriced):
        raise unpriced_error(scope, priced_pieces(scope))
    prepared["run_hours"] = (about, by.columns)


def cost_of(scope: Scope) -> str:
    """SQL that adds up the cost of rows of `run_hours`. It is not rounded."""
    if scope.site.rates:
        terms = (f"coalesce({r}_hours * {price_of(r)}, 0)" for r in SIZE_COLUMNS)
        return f"sum({' + '.join(terms)})"
    rates = {"cpu": scope.cpu_hour_rate, "gpu": scope.gpu_hour_rate}
    terms = (f"sum({r}_hours) * {rate!r}::DOUBLE" for r, rate in rates.items() if rate is not None)
    return f"list_sum([{', '.join(terms)}]::DOUBLE[])"


def _cost(scope: Scope) -> str:
    return f", {cost_of(scope)} AS cost" if scope.has_rates else ""


def usage(scope: Scope, by: Grouping) -> str:
    add_up_hours(scope, by)
    priced = [r for r in ("gib", "billing") if scope.site.has_a_price_for(r)]
    hours = (f"sum({r}_hours) AS {r}_hours" for r in ("wall", "node", "cpu", "gpu", *priced))
    return f"""
        FROM (
            SELECT {by.names} sum(ran)::BIGINT AS runs,
                sum(if(outcome IS NULL, ran, 0))::BIGINT AS running, {", ".join(hours)}
                {_cost(scope)}
            FROM run_hours GROUP BY ALL)
        WHERE runs > 0
        ORDER BY {by.in_time} cpu_hours DESC, gpu_hours DESC, wall_hours DESC, {by.names} runs"""


def lost_hours(scope: Scope, by: Grouping) -> str:
    add_up_hours(scope, by)
    return f"""
        WITH causes AS (
            SELECT {by.names}
                CASE WHEN outcome = 'preempted' THEN 'preemption'
                    WHEN outcome IN ('requeued', 'held', 'released') THEN 'retry'
                    WHEN outcome = 'failed' THEN 'failure' END AS cause,
                sum(opened)::BIGINT AS runs, sum(cpu_hours) AS cpu_hours,
                sum(gpu_hours) AS gpu_hours {_cost(scope)}
            FROM run_hours GROUP BY ALL)
        SELECT {by.names} cause, runs, cpu_hours, gpu_hours,
            100 * cpu_hours / nullif(sum(cpu_hours) OVER (PARTITION BY {by.names} true), 0)
            AS cpu_percent {", cost" * scope.has_rates}
        FROM causes QUALIFY cause IS NOT NULL
        ORDER BY {by.in_time} cpu_hours DESC, {by.names} cause"""


def uncounted_runs(scope: Scope) -> str:
    """`without_cpu` and the like lack that size. `unpriced_cpu` also have a price for it."""
    add_up_hours(scope, Grouping(()))
    counts = {"lost": "sum(opened) FILTER (outcome = 'lost')", "without_cpu": "sum(no_cpu)"}
    counts |= {f"unpriced_{r}": f"sum(no_{r}) FILTER ({price_of(r)} > 0)" for r in NEEDED}
    columns = (f"coalesce({count}, 0)::BIGINT AS {name}" for name, count in counts.items())
    return f"SELECT {', '.join(columns)} FROM run_hours"


def unknown_sizes(scope: Scope) -> dict[str, int]:
    """By column, how many runs lack a size that their rate has a price for."""
    if scope.database.prepared.get("run_hours", (None,))[0] == _about(scope):
        # Hours by the day count a run on each day, but do show whether there is any to count.
        lacks = " OR ".join(f"(no_{r} > 0 AND {price_of(r)} > 0)" for r in NEEDED)
        if not scope.rows(f"SELECT 1 FROM run_hours WHERE {lacks} LIMIT 1"):
            return {}
    row = scope.rows(uncounted_runs(scope))[0]
    return {SIZE_COLUMNS[r]: row[f"unpriced_{r}"] for r in NEEDED if row[f"unpriced_{r}"]}
