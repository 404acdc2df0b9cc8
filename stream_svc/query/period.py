"""The stretch of time that a question is about."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from stream_svc.errors import SettingsError
from stream_svc.query.database import Database
from stream_svc.settings.query import Stretch

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Period:
    """From `start` up to but not including `end`. Both are in UTC."""

    start: datetime
    end: datetime
    zone: ZoneInfo

    @property
    def first_day(self) -> date:
        return self.start.astimezone(self.zone).date()

    @property
    def last_day(self) -> date:
        return (self.end - _TICK).astimezone(self.zone).date()

    @property
    def last_date(self) -> date:
        """Like a table's `date`, it is in UTC."""
        return (self.end - _TICK).date()

    def __str__(self) -> str:
        start, end = self.start.astimezone(self.zone), self.end.astimezone(self.zone)
        if start.time() != time() or end.time() != time():
            return f"{start:%Y-%m-%d %H:%M:%S} to {end:%Y-%m-%d %H:%M:%S}"
        if self.first_day == self.last_day:
            return str(self.first_day)
        return f"{self.first_day} through {self.last_day}"

    def holds(self, column: str) -> str:
        """A condition in SQL."""
        return f"{column} >= {timestamp(self.start)} AND {column} < {timestamp(self.end)}"

    def dates(self, *, and_later: bool = False) -> str:
        """The condition on `date` that spares the reading of other days' files."""
        first = f"date >= DATE '{self.start.date()}'"
        return first if and_later else f"{first} AND date <= DATE '{self.last_date}'"

    def rows_of(self, table: str, column: str) -> str:
        """A subquery. Times are slow to read, so only the dates that an edge cuts test `column`."""
        first_whole, after_whole = (self.start - _TICK).date() + timedelta(days=1), self.end.date()
        parts = [f"FROM {table} WHERE date >= DATE '{first_whole}' AND date < DATE '{after_whole}'"]
        parts += [
            f"FROM {table} WHERE date = DATE '{day}' AND {self.holds(column)}"
            for day in sorted({self.start.date(), self.last_date})
            if not first_whole <= day < after_whole
        ]
        return f"({' UNION ALL '.join(parts)})"


def timestamp(moment: datetime) -> str:
    return f"TIMESTAMPTZ '{moment.astimezone(UTC).isoformat()}'"


def micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _TICK


def in_utc(moment: datetime, zone: ZoneInfo) -> datetime:
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def extent(database: Database, zone: ZoneInfo) -> Period | None:
    """The whole days from the lake's first event or pool snapshot to its last."""
    times: list[datetime] = []
    for table in ("events", "slots"):
        if dates := database.snapshot.dates(table):
            where = f"date IN (DATE '{dates[0]}', DATE '{dates[-1]}')"
            sql = f"SELECT min(time) AS first, max(time) AS last FROM {table} WHERE {where}"
            times += database.rows(sql)[0].values()
    if not times:
        return None
    first, last = (moment.astimezone(zone).date() for moment in (min(times), max(times)))
    return _days(first, last, zone)


def period_of(
    database: Database, first: Stretch | None, last: Stretch | None, zone: ZoneInfo, now: datetime
) -> Period:
    """Both stretches are included. An end that is not given is the lake's own."""
    if first and last:
        start, end = in_utc(first.start, zone), in_utc(last.end, zone)
        if start >= end:
            raise SettingsError("--from must not be later than --to")
        return Period(start, end, zone)
    today = now.astimezone(zone).date()
    whole = extent(database, zone) or _days(today, today, zone)
    start = in_utc(first.start, zone) if first else whole.start
    end = in_utc(last.end, zone) if last else whole.end
    if start < end:
        return Period(start, end, zone)
    if first:
        day = start.astimezone(zone).date()
        return Period(start, _days(day, max(day, today), zone).end, zone)
    day = (end - _TICK).astimezone(zone).date()
    return Period(_days(day, day, zone).start, end, zone)


def _days(first: date, last: date, zone: ZoneInfo) -> Period:
    start, end = (datetime.combine(day, time(), zone) for day in (first, last + timedelta(days=1)))
    return Period(start.astimezone(UTC), end.astimezone(UTC), zone)
