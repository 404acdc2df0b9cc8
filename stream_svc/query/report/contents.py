"""What a report or a page shows. The figures come from the named queries, when asked for."""

import math
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from stream_svc.query import caveats
from stream_svc.query.billing.statement import Statement, statement_of
from stream_svc.query.completeness import Completeness, completeness_of
from stream_svc.query.database import Row
from stream_svc.query.grouping import CALENDAR, Grouping
from stream_svc.query.hours import add_up_hours
from stream_svc.query.outcomes import job_sets
from stream_svc.query.runner import ask, ask_at_most
from stream_svc.query.scope import Scope, timestamp

_MOST_SETS = 2000
_MOST_DAYS_BY = {"hour": 45, "day": 3 * 366}


class Contents:
    groups = ("account", "owner", "queue", "cluster")
    """What the report shows usage by."""

    def __init__(
        self, scope: Scope, currency: str | None = None, most_rows: int | None = None
    ) -> None:
        self.scope, self.currency, self._most_rows = scope, currency, most_rows
        self._tables: dict[tuple[str, tuple[str, ...] | None], pa.Table] = {}
        self._statements: dict[tuple[str, ...], Statement | None] = {}

    def table(self, name: str, by: Sequence[str] | None = None) -> pa.Table:
        if (key := (name, None if by is None else tuple(by))) not in self._tables:
            rows = ask_at_most(self.scope, name, by, self._most_rows)
            self._tables[key] = _without_repeated_waits(rows) if name == "waits" else rows
        return self._tables[key]

    def totals(self, name: str) -> Row:
        """A count of no rows is 0. Hours that no row knows stay unknown."""
        table, totals = self.table(name, () if name == "usage" else None), {}
        for column in (f.name for f in table.schema if f.type in (pa.int64(), pa.float64())):
            known = [value for value in table[column].to_pylist() if value is not None]
            totals[column] = sum(known) if known or table[column].type == pa.int64() else None
        return totals

    def remarks_on(self, name: str, by: Sequence[str] | None = None) -> list[str]:
        """But for the one that only says which period an answer is about."""
        has_rows = len(self.table(name, by)) > 0
        return caveats.on_a_named_query(self.scope, name, has_rows=has_rows)[has_rows:]

    @staticmethod
    def is_in_time(by: Sequence[str]) -> bool:
        return any(name in CALENDAR for name in by)

    @property
    def lost_cpu_hours(self) -> float | None:
        return self.totals("lost-hours")["cpu_hours"] if len(self.table("lost-hours")) else 0

    @property
    def is_empty(self) -> bool:
        return not (self._has_jobs or self.load)

    @property
    def _has_jobs(self) -> bool:
        return bool(self.totals("usage")["runs"] or self.totals("endings")["jobs"])

    @cached_property
    def notes(self) -> list[str]:
        scope = self.scope
        if self._has_jobs:
            return caveats.on_hours(scope)
        # Pool snapshots pass any filter on jobs, and a statement may have only adjustments.
        if self.load or self._has_charges:
            return [f"No job ran or ended in {scope}."]
        return [caveats.nothing_found(scope)]

    @property
    def _has_charges(self) -> bool:
        found = self.statement(["account"])
        return found is not None and len(found.rows) > 0

    @cached_property
    def stale_waits(self) -> list[str]:
        return caveats.stale_waits(self.scope)

    @cached_property
    def open_jobs(self) -> dict[str, int]:
        sql = f"SELECT state, count(*) AS n FROM open_jobs WHERE {self.scope.wanted()} GROUP BY ALL"
        return {row["state"]: row["n"] for row in self.scope.rows(sql)}

    def statement(self, by: Sequence[str]) -> Statement | None:
        if (key := tuple(by)) not in self._statements:
            self._statements[key] = statement_of(self.scope, by)
        return self._statements[key]

    @cached_property
    def completeness(self) -> Completeness:
        return completeness_of(self.scope)

    @cached_property
    def job_sets(self) -> tuple[pa.Table, bool]:
        """The table, and whether it has every set."""
        return _job_sets(self.scope)

    @property
    def step(self) -> str:
        days = (self.scope.period.end - self.scope.period.start).days
        return next((step for step, most in _MOST_DAYS_BY.items() if days <= most), "month")

    @cached_property
    def load(self) -> list[Row]:
        """The mean cores and GPUs in use, and their capacity, for each `step`."""
        return _load(self.scope, self.step)


def contents_of(scope: Scope, currency: str | None) -> Contents:
    """For a whole report."""
    add_up_hours(scope, Grouping(Contents.groups))  # one reading of the runs serves them all
    return Contents(scope, currency)


def _without_repeated_waits(waits: pa.Table) -> pa.Table:
    """Where no job had to wait to become eligible, those columns say nothing new."""
    eligible = [name for name in waits.schema.names if "eligible_" in name]
    plain, since_eligible = (
        sum(waits[n].to_pylist()) for n in ("wait_hours", "eligible_wait_hours")
    )
    is_same = math.isclose(plain, since_eligible)
    return waits.drop(eligible) if is_same else waits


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
        SELECT {moment} AS time, {means},
            least(max(hour) + INTERVAL 1 HOUR, {timestamp(scope.period.end)}) AS until
        FROM (SELECT hour, {", ".join(each)} FROM hourly GROUP BY hour)
        GROUP BY ALL ORDER BY time""")
