"""Everything that a report shows. The figures come from the named queries."""

from dataclasses import dataclass

import pyarrow as pa

from stream_svc.query import caveats
from stream_svc.query.completeness import Completeness, completeness_of
from stream_svc.query.database import Row
from stream_svc.query.grouping import Grouping
from stream_svc.query.hours import add_up_hours
from stream_svc.query.named_queries import NAMED
from stream_svc.query.outcomes import job_sets
from stream_svc.query.runner import ask
from stream_svc.query.scope import Scope, timestamp

_USAGE_BY = ("account", "owner", "queue", "cluster")
_MOST_SETS = 2000
_MOST_DAYS_BY = {"hour": 45, "day": 3 * 366}


@dataclass(frozen=True)
class Contents:
    scope: Scope
    totals: Row
    tables: dict[str, pa.Table]
    """By the named query, and also `usage by account` and the like."""
    has_every_set: bool
    step: str
    load: list[Row]
    """The mean cores and GPUs in use, and their capacity, for each `step`."""
    completeness: Completeness
    notes: list[str]

    @property
    def is_empty(self) -> bool:
        return not (self.totals["jobs"] or self.totals["runs"] or self.load)


def contents_of(scope: Scope) -> Contents:
    add_up_hours(scope, Grouping(_USAGE_BY))  # one reading of the runs serves them all
    apart = ("usage", "utilisation", "job-sets", "budgets")
    tables = {name: ask(scope, name) for name in NAMED if name not in apart}
    tables["job-sets"], has_every_set = _job_sets(scope)
    tables |= {f"usage by {name}": ask(scope, "usage", [name]) for name in _USAGE_BY}
    totals = _totals(tables["usage by cluster"]) | _totals(tables["endings"])
    totals["wait_hours"] = _totals(tables["waits"])["wait_hours"]
    lost = tables["lost-hours"]
    totals["lost_cpu_hours"] = _totals(lost)["cpu_hours"] if len(lost) else 0
    days = (scope.period.end - scope.period.start).days
    step = next((step for step, most in _MOST_DAYS_BY.items() if days <= most), "month")
    load = _load(scope, step)
    completeness = completeness_of(scope)
    if totals["jobs"] or totals["runs"]:
        remarks = caveats.stale_runs(scope)
    else:  # pool snapshots pass any filter on jobs
        remarks = [f"No job ran or ended in {scope}." if load else caveats.nothing_found(scope)]
    return Contents(scope, totals, tables, has_every_set, step, load, completeness, remarks)


def _job_sets(scope: Scope) -> tuple[pa.Table, bool]:
    """Each HTCondor submission is a set, so there may be millions. Then only the period's latest
    are added up, with those that are open or declared."""
    last = str(scope.period.last_date)
    if days := [day for day in scope.database.snapshot.dates("jobs") if day <= last][-2:]:
        latest = scope.table(f"""
            SELECT job_set FROM {scope.ended("jobs")}
            WHERE date >= DATE '{days[0]}' AND job_set IS NOT NULL
            GROUP BY job_set ORDER BY max(ended_at) DESC, job_set LIMIT {_MOST_SETS}""")
        if len(latest) == _MOST_SETS:
            scope.database.connection.register("latest", latest)
            among = """job_set IN (
                FROM latest UNION SELECT job_set FROM open_jobs
                UNION SELECT job_set FROM job_sets)"""
            return scope.table(job_sets(scope, Grouping(()), among)), False
    return ask(scope, "job-sets"), True


def _totals(table: pa.Table) -> Row:
    """A count of no rows is 0. Hours that no row knows stay unknown."""
    totals = {}
    for name in (f.name for f in table.schema if f.type in (pa.int64(), pa.float64())):
        known = [value for value in table[name].to_pylist() if value is not None]
        totals[name] = sum(known) if known or table[name].type == pa.int64() else None
    return totals


def _load(scope: Scope, step: str) -> list[Row]:
    """Capacity is shown only when that of every cluster is known."""
    scope.database.connection.register("hourly", ask(scope, "utilisation"))
    moment = "hour" if step == "hour" else f"date_trunc('{step}', hour)"
    means = ", ".join(f"avg({n}) AS {n}" for n in ("cpu", "gpu", "cpu_capacity", "gpu_capacity"))
    # The last hour may be only a part of one.
    left = f"epoch({timestamp(min(scope.period.end, scope.now))}) - epoch(hour)"
    covered = f"if({left} > 0, least(({left}) / 3600, 1), 1)"
    each = (
        f"""sum({r}_hours) / {covered} AS {r},
        if(count({r}_capacity) = count(*), sum({r}_capacity), NULL) AS {r}_capacity"""
        for r in ("cpu", "gpu")
    )
    return scope.rows(f"""
        SELECT {moment} AS time, {means}
        FROM (SELECT hour, {", ".join(each)} FROM hourly GROUP BY hour)
        GROUP BY ALL ORDER BY time""")
