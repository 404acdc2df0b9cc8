"""How much of each of the site's budgets is used, and when it will run out."""

from collections import defaultdict
from dataclasses import replace
from datetime import date, timedelta
from itertools import accumulate

import pyarrow as pa

from stream_svc.query.database import Row
from stream_svc.query.grouping import Grouping
from stream_svc.query.hours import add_up_hours, cost_of
from stream_svc.query.scope import Period, Scope, whole_days
from stream_svc.settings.site import RESOURCES, Budget

_SCHEMA = pa.schema(
    [
        ("account", pa.string()),
        *((name, pa.date32()) for name in ("from", "to")),
        ("unit", pa.string()),
        *((name, pa.float64()) for name in ("budget", "used", "left", "used_percent")),
        ("runs_out", pa.date32()),
    ]
)


def budgets(scope: Scope, _: Grouping) -> str:
    """Each is about its own period and all of its account's jobs, whatever else the scope says."""
    site, wanted = scope.site, scope.only.get("account")
    by_period: dict[Period, list[Budget]] = defaultdict(list)
    for budget in site.budgets:
        may_see = not scope.viewer or budget.account in scope.viewer.accounts
        if may_see and (not wanted or budget.account in wanted):
            by_period[whole_days(*budget.days, site.timezone)].append(budget)
    rows = []
    for period, alike in by_period.items():
        totals = _use(scope, period, alike)
        limits = [(budget, column) for budget in alike for column in budget.limits]
        used = [sum(row[column] or 0 for row in totals[b.account]) for b, column in limits]
        # Cutting runs into days is the slower part, and only dates a budget that has run out.
        spent = [b for (b, column), n in zip(limits, used, strict=True) if _reaches(n, b, column)]
        days = _use(scope, period, spent, "day")
        rows += [
            _row(scope, period, budget, column, amount, days[budget.account])
            for (budget, column), amount in zip(limits, used, strict=True)
        ]
    scope.database.connection.register("site_budgets", pa.Table.from_pylist(rows, _SCHEMA))
    return 'FROM site_budgets ORDER BY account, "from", "to", unit'


def _use(scope: Scope, period: Period, alike: list[Budget], *by: str) -> dict[str, list[Row]]:
    """Each account's rows, in the order of `by`."""
    rows: dict[str, list[Row]] = defaultdict(list)
    if scope.now <= period.start or not alike:
        return rows
    is_in_money = any(budget.amount is not None for budget in alike)
    so_far = replace(
        scope,
        period=replace(period, end=min(period.end, scope.now)),
        only={"account": tuple(budget.account for budget in alike)},
        site=scope.site if is_in_money else scope.site.model_copy(update={"rates": ()}),
    )
    add_up_hours(so_far, grouping := Grouping(("account", *by)))
    hours = ", ".join(f"sum({r}_hours) AS {r}_hours" for r in RESOURCES)
    sql = f"SELECT {grouping.names} {hours}, {cost_of(so_far)} AS cost FROM run_hours GROUP BY ALL"
    for row in so_far.rows(f"{sql} ORDER BY ALL"):
        rows[row["account"]].append(row)
    return rows


def _reaches(used: float, budget: Budget, column: str) -> bool:
    return bool(used) and round(used, 6) >= float(budget.limits[column])


def _row(
    scope: Scope, period: Period, budget: Budget, column: str, used: float, days: list[Row]
) -> Row:
    limit, runs_out = float(budget.limits[column]), None
    for day, so_far in zip(days, accumulate(day[column] or 0 for day in days), strict=True):
        if not runs_out and _reaches(so_far, budget, column):
            runs_out = date.fromisoformat(day["day"])
    if not runs_out and used:  # at the mean pace since the budget began
        lasts_seconds = (scope.now - period.start).total_seconds() * limit / used
        if lasts_seconds < (period.end - period.start).total_seconds():
            moment = period.start + timedelta(seconds=lasts_seconds)
            runs_out = moment.astimezone(period.zone).date()
    unit = scope.site.currency or "cost" if column == "cost" else column
    percent = 100 * used / limit if limit else None
    values = (budget.account, *budget.days, unit, limit, used, limit - used, percent, runs_out)
    return dict(zip(_SCHEMA.names, values, strict=True))
