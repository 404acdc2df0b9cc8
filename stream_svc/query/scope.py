"""What a named query or a report is about: which period, which jobs, and at which rates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa

from stream_svc.errors import SettingsError
from stream_svc.query.database import Database, Row, rows_of
from stream_svc.settings.query import Stretch
from stream_svc.settings.types import nearest

_MOST_CORES = {"1": 1, "2-4": 4, "5-16": 16, "17-64": 64, "65-256": 256, "257-1024": 1024}
SIZES = (*_MOST_CORES, "1025+")
_SIZE = f"ENUM{SIZES}"
_GROUPS = {
    **{n: n for n in ("cluster", "queue", "account", "owner", "job_set", "name", "priority_class")},
    "size": "CASE "
    + " ".join(f"WHEN cpu <= {most} THEN '{name}'::{_SIZE}" for name, most in _MOST_CORES.items())
    + f" WHEN cpu IS NOT NULL THEN '{SIZES[-1]}'::{_SIZE} END",
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)


@dataclass(frozen=True)
class Period:
    """From `start` up to but not including `end`. Both are in UTC."""

    start: datetime
    end: datetime
    zone: ZoneInfo

    @property
    def last_date(self) -> date:
        """Like a table's `date`, it is in UTC."""
        return (self.end - _TICK).date()

    def __str__(self) -> str:
        start, end = self.start.astimezone(self.zone), self.end.astimezone(self.zone)
        if start.time() != time() or end.time() != time():
            return f"{start:%Y-%m-%d %H:%M:%S} to {end:%Y-%m-%d %H:%M:%S}"
        first, last = start.date(), (self.end - _TICK).astimezone(self.zone).date()
        return str(first) if first == last else f"{first} through {last}"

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


class Grouping:
    """The columns of `--by`, as pieces of SQL. Each ends with a comma unless there are none."""

    def __init__(self, by: Sequence[str]) -> None:
        self.columns = tuple(dict.fromkeys(by))
        if len({name.lower() for name in self.columns}) < len(self.columns):  # as SQL sees them
            raise SettingsError("--by: cannot group by two names that differ only in case")
        self.names = "".join(f'"{name}", ' for name in self.columns)
        self.computed = "".join(f'{_group(name)} AS "{name}", ' for name in self.columns)


def _group(name: str) -> str:
    if label := re.fullmatch(r"labels\.([\w./:-]+)", name):
        return f"labels['{label[1]}']"
    if name not in _GROUPS:
        raise SettingsError(
            f"--by: cannot group by {name!r}; did you mean {nearest(name, list(_GROUPS))}? "
            f"It takes {', '.join(_GROUPS)} or labels.KEY."
        )
    return _GROUPS[name]


@dataclass
class Scope:
    database: Database
    period: Period
    now: datetime
    """Open jobs count up to this."""
    only: dict[str, str] = field(default_factory=dict)
    """The value that a job must have in each of these columns."""
    cpu_hour_rate: float | None = None
    gpu_hour_rate: float | None = None
    prepared: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The temporary tables that have been made for it, and what each is grouped by."""

    @property
    def has_rates(self) -> bool:
        return self.cpu_hour_rate is not None or self.gpu_hour_rate is not None

    def wanted(self, *columns: str) -> str:
        """A condition in SQL. Name the columns for a table that lacks the others."""
        names = [name for name in self.only if name in columns or not columns]
        return " AND ".join(f"{name} = ${name}" for name in names) or "true"

    def ended(self, table: str) -> str:
        """A subquery of the rows of `jobs` or `runs` that ended in the period."""
        return f"(FROM {self.period.rows_of(table, 'ended_at')} WHERE {self.wanted()})"

    def table(self, sql: str) -> pa.Table:
        return self.database.table(sql, **self.only)

    def rows(self, sql: str) -> list[Row]:
        return rows_of(self.table(sql))

    @property
    def filters(self) -> str:
        return "".join(f", {name.replace('_', ' ')} {value}" for name, value in self.only.items())

    def __str__(self) -> str:
        return f"{self.period} ({self.period.zone.key}){self.filters}"
