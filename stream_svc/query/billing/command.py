"""`bill`: from settings to a statement, and closing it."""

import asyncio
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from stream_svc.errors import ServiceError, SettingsError
from stream_svc.lake.bill_log import ClosedBill, store_bill
from stream_svc.lake.opening import open_lake, patient_store, reporting_an_outage
from stream_svc.query import caveats
from stream_svc.query.billing.ledger import LINE, Ledger, month_after, over
from stream_svc.query.billing.statement import Statement, months_of, statement
from stream_svc.query.completeness import RESIZED_RUNS, Check, completeness_of
from stream_svc.query.database import Database, literal, read_lake
from stream_svc.query.pricing import doubtful_rates
from stream_svc.query.scope import Period, Scope, in_utc
from stream_svc.settings.bill import BillSettings
from stream_svc.settings.periods import stretch_or_word
from stream_svc.settings.query import FILTERS
from stream_svc.settings.site import RESOURCES

_PATIENCE_SECONDS = 60
_NO_BAR_TO_CLOSING = ("Late events", "Runs with no CPU count", RESIZED_RUNS)
"""The first two need not change the money, and no import can mend the last. A size that is priced
and unknown has a check of its own."""


class Bill(NamedTuple):
    statement: Statement
    said: list[str]
    refusal: str | None
    """Why it was not closed, if that was asked for."""


def bill(settings: BillSettings, period: str) -> Bill:
    site, zone = settings.site, settings.site.timezone
    now = in_utc(settings.now, zone) if settings.now else datetime.now(UTC)
    whole = _period(period, now, zone)
    only = {name: values for name in FILTERS if (values := getattr(settings, name))}
    if settings.close and only:
        raise SettingsError("--close closes the period for all jobs, so it takes no filter")

    def read(database: Database) -> Bill:
        if empty := caveats.empty_lake(database):
            raise ServiceError(f"there is nothing to bill. {empty}")
        with tempfile.TemporaryDirectory(prefix="stream-svc-") as scratch:
            scope = Scope(database, whole, now, only, site=site)
            return _bill(Ledger(scope, Path(scratch)), settings)

    return read_lake(settings.lake, read, zone.key, settings.memory_limit)


def _period(text: str, now: datetime, zone: ZoneInfo) -> Period:
    try:
        start, end = stretch_or_word(text).on(now.astimezone(zone).date())
        if start < end and start.day == end.day == 1:
            return Period(in_utc(start, zone), in_utc(end, zone), zone)
    except ValueError:
        pass
    raise SettingsError(
        f"{text!r} is not a month, a quarter or a year, such as 2026-09, 2026-Q3 or last-month"
    )


def _name(months: list[str]) -> str:
    year, month = months[0].split("-")
    return {1: months[0], 3: f"{year}-Q{(int(month) + 2) // 3}", 12: year}[len(months)]


def _bill(ledger: Ledger, settings: BillSettings) -> Bill:
    scope, months = ledger.scope, months_of(ledger.scope)

    def draw_up(ledger: Ledger) -> Statement:
        return statement(ledger, months, settings.by, of_adjustments=settings.adjustments)

    result = draw_up(ledger)  # first, so that a call that is wrong in any way closes nothing
    if not result.open_months:
        return Bill(result, list(_as_closed(ledger, result, months)), None)
    unclosed = over(scope, result.open_months)
    found = completeness_of(unclosed).flaws
    flaws = [str(check) for check in found if check.name not in _NO_BAR_TO_CLOSING]
    if jobs := ledger.underpriced_jobs:
        meaning = "They lack a size that the rates price, so their cost is too low."
        flaws.append(str(Check("Adjusted jobs with an unknown size", jobs, meaning)))
    notes = [*(str(c) for c in found if c.name in _NO_BAR_TO_CLOSING), *doubtful_rates(unclosed)]
    notes += [*caveats.still_running(unclosed), *_left_open(ledger, months)]
    refusal = None
    if unclosed.period.end > scope.now:
        notes.insert(0, "The period has not ended.")
        refusal = f"{_name(months)} has not ended, so it cannot be closed"
    elif flaws and not settings.force:
        refusal = (
            f"the bill for {_name(months)} is incomplete, so it was not closed. Import what is "
            "missing, or give --force: what arrives later then becomes an adjustment."
        )
    if settings.close and not refusal:
        _close(ledger, _name(months), result.open_months, flaws)
        ledger = Ledger(scope, ledger.scratch)
        result = draw_up(ledger)
        flaws = []
    said = list(_as_closed(ledger, result, months))
    if flaws:
        said += ["It may be incomplete:", *(f"  {flaw}" for flaw in flaws)]
    return Bill(result, said + notes, refusal if settings.close else None)


def _as_closed(ledger: Ledger, result: Statement, months: list[str]) -> Iterator[str]:
    """For a closed bill, none of this may depend on the site file or on the lake's rows."""
    zone = ledger.scope.site.timezone.key if result.open_months else result.closed[0].timezone
    currency = f", in {result.currency}" if result.currency else ""
    yield f"Bill for {_name(months)} ({zone}){ledger.scope.filters}{currency}: {result.status}."
    for one in result.closed:
        closed = f"{one.period} was closed on {one.closed_at:%Y-%m-%d} (UTC)"
        yield f"{closed} with --force, despite:" if one.flaws else f"{closed}."
        yield from (f"  {flaw}" for flaw in one.flaws)


def _left_open(ledger: Ledger, months: list[str]) -> Iterator[str]:
    month, skipped = min(ledger.closing, default=months[0]), []
    while (month := ledger.next_open(month)) < months[0]:
        skipped.append(month)
        month = month_after(month)
    if skipped:
        yield (
            f"Still open before it: {', '.join(skipped)}. Adjustments appear in the first open "
            "month after the one that they correct."
        )


def _close(ledger: Ledger, name: str, months: list[str], flaws: list[str]) -> None:
    scope, site, path = ledger.scope, ledger.scope.site, ledger.scratch / "closing.parquet"
    lines = f"SELECT {LINE} FROM ({ledger.unbilled(months)})"
    scope.table(f"COPY ({lines}) TO {literal(str(path))} (FORMAT parquet, COMPRESSION zstd)")
    closed = ClosedBill(
        seq=len(ledger.bills) + 1,
        period=name,
        months=tuple(months),
        closed_at=datetime.now(UTC),
        currency=site.currency,
        timezone=site.timezone.key,
        priced=tuple(filter(site.has_a_price_for, RESOURCES)),
        accounts=site.accounts.names,
        account_columns=site.accounts.columns,
        flaws=tuple(flaws),
    )

    async def store() -> None:
        lake = await open_lake(scope.database.snapshot.url)
        await store_bill(patient_store(lake.backend, _PATIENCE_SECONDS), closed, data)

    data = path.read_bytes()
    with reporting_an_outage():
        asyncio.run(store())
