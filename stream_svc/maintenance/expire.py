"""Deletes a table's older dates, and records how far back the table then reaches."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from msgspec.structs import replace

from stream_svc.corrections.changes import Changes
from stream_svc.corrections.retaining import retain
from stream_svc.errors import SettingsError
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
    unrepaired: int = 0
    """Those of the dates whose jobs `repair` has not checked, and then never can."""
    retained: int = 0
    """Those of the rows that are set aside for later replays."""
    released: int = 0
    """Rows that an earlier expiry had set aside, and that are deleted now."""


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
        counts = await cut.counts(table, (day for day in cut.dates(table) if day < first))
        for day, rows in counts.items():
            changes.remove_date(table, day, rows)
        if counts:
            # No further than what is deleted, so that older history can still be imported.
            after = (date.fromisoformat(max(counts)) + timedelta(days=1)).isoformat()
            horizons = changes.summary.horizons | {table.name: max(after, cut.horizon(table))}
            changes.summary = replace(changes.summary, horizons=horizons)
        expired.append(one := Expired(table.name, first, list(counts), sum(counts.values())))
        if table is EVENTS:
            one.unrepaired = len(unrepaired_dates(cut, one.dates))
            horizon = changes.summary.horizons.get(table.name, "")
            one.retained, one.released = await retain(changes, horizon)
    return expired
