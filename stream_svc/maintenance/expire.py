"""Deletes a table's older dates, and records how far back the table then reaches."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from msgspec.structs import replace

from stream_svc.corrections.changes import Changes
from stream_svc.errors import SettingsError
from stream_svc.lake.store import in_parallel
from stream_svc.maintenance.repair import unrepaired_dates
from stream_svc.model.tables import EVENTS, TABLES, Table
from stream_svc.settings.types import nearest


@dataclass
class Expired:
    """Of one table."""

    table: str
    first_kept: str
    dates: list[str]
    rows: int
    unrepaired: int
    """Those of the dates whose jobs `repair` has not checked, and then never can."""


def first_dates_kept(keep_seconds: dict[str, float], now: datetime) -> dict[Table, str]:
    """A date is kept if any of it is within the duration."""
    for name in keep_seconds.keys() - TABLES.keys():
        raise SettingsError(
            f"--keep: there is no table {name!r}; did you mean {nearest(name, list(TABLES))}?"
        )
    return {
        TABLES[name]: (now.astimezone(UTC) - timedelta(seconds=seconds)).date().isoformat()
        for name, seconds in keep_seconds.items()
    }


async def plan_expiry(changes: Changes, first_kept: dict[Table, str]) -> list[Expired]:
    cut, expired = changes.cut, []
    for table, first in first_kept.items():

        async def rows_on(day: str, table: Table = table) -> int:
            audit = await (await cut.on(day)).audit(table)
            return sum(file.rows for file in audit.files.values())

        older = [day for day in cut.dates(table) if day < first]
        counts = {d: n for d, n in zip(older, await in_parallel(rows_on, older), strict=True) if n}
        for day, rows in counts.items():
            changes.remove_date(table, day, rows)
        if counts:
            # No further than what is deleted, so that older history can still be imported.
            after = (date.fromisoformat(max(counts)) + timedelta(days=1)).isoformat()
            horizons = changes.summary.horizons | {table.name: max(after, cut.horizon(table))}
            changes.summary = replace(changes.summary, horizons=horizons)
        unrepaired = unrepaired_dates(cut, list(counts)) if table is EVENTS else []
        expired.append(
            Expired(table.name, first, list(counts), sum(counts.values()), len(unrepaired))
        )
    return expired
