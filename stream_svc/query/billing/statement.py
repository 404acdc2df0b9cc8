"""A period's lines as rows of hours and money. Money is exact until a row is rounded."""

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from stream_svc.errors import SettingsError
from stream_svc.lake.bill_log import ClosedBill
from stream_svc.model.event import MICROS_PER_HOUR
from stream_svc.query.billing.ledger import Ledger, month_after, over
from stream_svc.query.database import Row
from stream_svc.query.grouping import SIZES, Grouping
from stream_svc.query.pricing import SIZE_COLUMNS, UNITS, priced_pieces, unpriced_error
from stream_svc.query.scope import Scope, is_among
from stream_svc.settings.accounts import Accounts
from stream_svc.settings.site import RESOURCES

Key = tuple[str | None, ...]
MONEY = ("cost", "adjustment", "total")
_DECIMALS, _DECIMALS_OF_A_JOB = 2, 6
_SCALES = {resource: 10**9 if unit == 1 else 1 for resource, unit in UNITS.items()}
"""What makes each size a whole number."""


class Statement(NamedTuple):
    rows: pa.Table
    closed: list[ClosedBill]
    """Those that have some of its months."""
    open_months: list[str]
    currency: str | None

    @property
    def status(self) -> str:
        return "closed" if not self.open_months else "partly closed" if self.closed else "open"


class _Part(NamedTuple):
    """What one closed bill has of a period, or all of the period that is open."""

    lines: str
    earlier: Sequence[ClosedBill]
    accounts: Accounts


def months_of(scope: Scope) -> list[str]:
    """None unless the period is whole months in the site's zone."""
    edges = (scope.period.start, scope.period.end)
    month, end = (f"{edge.astimezone(scope.site.timezone):%Y-%m}" for edge in edges)
    months = []
    while month < end:
        months.append(month)
        month = month_after(month)
    whole = over(scope, months).period if months else None
    return months if whole and (whole.start, whole.end) == edges else []


def statement_of(scope: Scope, by: Sequence[str] = ("account",)) -> Statement | None:
    """None if there are no rates, or the period is not one that a bill can have."""
    if not scope.site.rates or not (months := months_of(scope)):
        return None
    with tempfile.TemporaryDirectory(prefix="stream-svc-") as scratch:
        return statement(Ledger(scope, Path(scratch)), months, by)


def statement(
    ledger: Ledger, months: list[str], by: Sequence[str], *, of_adjustments: bool = False
) -> Statement:
    """`of_adjustments` lists only those, by the month and the job that they correct."""
    site = ledger.scope.site
    closed = [bill for bill in ledger.bills if set(bill.months) & set(months)]
    open_months = [month for month in months if month not in ledger.closing]
    priced = {resource for bill in closed for resource in bill.priced}
    priced |= {resource for resource in RESOURCES if open_months and site.has_a_price_for(resource)}
    shown = ["wall", "node", "cpu", "gpu", *(r for r in ("gib", "billing") if r in priced)]
    by = ("month", "cluster", "job_id", *by) if of_adjustments else by
    sums: dict[Key, Counter[str]] = defaultdict(Counter)
    for part in _parts(ledger, closed, open_months, months, by):
        grouping = Grouping(by, part.accounts)
        if set(grouping.calendar) - {"month"}:
            raise SettingsError(
                "--by: a bill is kept by the month; `query usage` has weeks and days"
            )
        (_list_adjustments if of_adjustments else _add_up)(ledger, part, grouping, sums)
    if of_adjustments:
        rows = _table(grouping, sums, shown, ["adjustment"], _DECIMALS_OF_A_JOB)
    else:
        rows = _table(grouping, sums, shown, MONEY, _DECIMALS)
    return Statement(
        rows, closed, open_months, site.currency if open_months else closed[-1].currency
    )


def _parts(
    ledger: Ledger,
    closed: list[ClosedBill],
    open_months: list[str],
    months: list[str],
    by: Sequence[str],
) -> Iterator[_Part]:
    today = ledger.scope.site.accounts
    known = {name for bill in closed for name in bill.account_columns} | today.columns.keys()
    for bill in closed:
        wanted = f"{is_among('billed_in', months)} AND {ledger.scope.wanted()}"
        accounts = Accounts(bill.accounts, bill.account_columns).completed(today, known)
        lines = f"FROM ({ledger.stored([bill])}) WHERE {wanted}"
        yield _Part(lines, ledger.bills[: bill.seq - 1], accounts)
    if open_months:
        accounts = today.completed(today, known)
        lines = ledger.unbilled(open_months, Grouping(by, accounts).reads)
        yield _Part(lines, ledger.bills, accounts)


def _add_up(ledger: Ledger, part: _Part, by: Grouping, sums: dict[Key, Counter[str]]) -> None:
    """An adjustment is what the closed row would now be, less what has been billed for it. So
    fractions of a cent are never lost or gained, however often a bill is adjusted."""
    scope = ledger.scope
    closings = " ".join(f"WHEN '{m}' THEN {bill.seq}" for m, bill in ledger.closing.items())
    corrects = f"if(month = billed_in, 0, CASE month {closings} END)" if closings else "0"
    lines = f"""
        SELECT * REPLACE (billed_in AS month), {corrects} AS corrects FROM ({part.lines})"""
    exact: dict[tuple[Key, int], Fraction] = defaultdict(Fraction)
    billed_in: dict[int, str] = {}
    for key, row in _groups(scope, by, lines):
        if row["prices"] is None:
            raise unpriced_error(scope, priced_pieces(scope))
        exact[key, row["corrects"]] += _cost(row)
        if row["corrects"]:
            billed_in[row["corrects"]] = row["month_of_the_bill"]
        else:
            sums[key].update(_times(row))
    before: dict[tuple[Key, int], Fraction] = defaultdict(Fraction)
    for seq, month in billed_in.items():
        corrected = is_among("month", ledger.bills[seq - 1].months)
        lines = f"""
            SELECT * REPLACE ('{month}' AS month), {seq} AS corrects
            FROM ({ledger.stored(part.earlier[seq - 1 :])})
            WHERE {corrected} AND {scope.wanted()}"""
        for key, row in _groups(scope, by, lines):
            before[key, seq] += _cost(row)
    for (key, seq), cost in exact.items():
        billed = before[key, seq]
        if change := _rounded(billed + cost, _DECIMALS) - _rounded(billed, _DECIMALS):
            sums[key].update({"adjustment" if seq else "cost": change, "total": change})


def _list_adjustments(
    ledger: Ledger, part: _Part, by: Grouping, sums: dict[Key, Counter[str]]
) -> None:
    lines = f"SELECT *, 0 AS corrects FROM ({part.lines}) WHERE month != billed_in"
    exact: dict[Key, Fraction] = defaultdict(Fraction)
    for key, row in _groups(ledger.scope, by, lines):
        exact[key] += _cost(row)
        sums[key].update(_times(row))
    for key, cost in exact.items():
        sums[key]["adjustment"] += _rounded(cost, _DECIMALS_OF_A_JOB)


def _groups(scope: Scope, by: Grouping, lines: str) -> Iterator[tuple[Key, Row]]:
    times = (
        f"sum(({column} * {_SCALES[resource]}::HUGEINT)::HUGEINT * micros)::VARCHAR AS {resource}"
        for resource, column in SIZE_COLUMNS.items()
    )
    rows = scope.rows(f"""
        SELECT {by.computed_at(None)} corrects, prices, min(month) AS month_of_the_bill,
            sum(micros)::VARCHAR AS wall, {", ".join(times)}
        FROM ({lines}) GROUP BY ALL""")
    return ((tuple(row[name] for name in by.columns), row) for row in rows)


def _times(row: Row) -> dict[str, int]:
    """Only those that are known."""
    return {name: int(row[name]) for name in ("wall", *RESOURCES) if row[name] is not None}


def _per_hour(resource: str) -> int:
    return MICROS_PER_HOUR * _SCALES.get(resource, 1) * UNITS.get(resource, 1)


@cache
def _unit_prices(prices: str) -> dict[str, Fraction]:
    pairs = zip(RESOURCES, map(Fraction, prices.split()), strict=True)
    return {resource: price / _per_hour(resource) for resource, price in pairs if price}


def _cost(row: Row) -> Fraction:
    prices = _unit_prices(row["prices"]).items()
    return sum((price * int(row[resource] or 0) for resource, price in prices), Fraction())


def _rounded(money: Fraction, decimals: int) -> int:
    """In units of the last decimal. A half goes away from zero."""
    units: int = math.floor(abs(money) * 10**decimals + Fraction(1, 2))
    return units if money >= 0 else -units


def _table(
    by: Grouping,
    sums: dict[Key, Counter[str]],
    resources: Sequence[str],
    money: Sequence[str],
    decimals: int,
) -> pa.Table:
    def order(key: Key) -> list[tuple[bool, int, str]]:
        return [
            (value is None, SIZES.index(value) if value and name == "size" else 0, value or "")
            for name, value in zip(by.columns, key, strict=True)
        ]

    keys = sorted((key for key, of_one in sums.items() if any(of_one.values())), key=order)
    columns = {
        name: pa.array([key[place] for key in keys], pa.string())
        for place, name in enumerate(by.columns)
    }
    for r in resources:
        hours = [sums[key][r] / _per_hour(r) if r in sums[key] else None for key in keys]
        columns[f"{r}_hours"] = pa.array(hours, pa.float64())
    for name in money:
        amounts = [Decimal(sums[key][name]).scaleb(-decimals) for key in keys]
        columns[name] = pa.array(amounts, pa.decimal128(38, decimals))
    return by.named_as_given(pa.table(columns))
