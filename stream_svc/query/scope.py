"""What a named query or a report is about: which period, which jobs, and at which rates."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa

from stream_svc.errors import SettingsError
from stream_svc.query.database import Database, Row, literal, rows_of
from stream_svc.settings.periods import Relative, Stretch
from stream_svc.settings.site import Site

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


def is_among(column: str, values: Iterable[str]) -> str:
    return f"{column} IN ({', '.join(map(literal, values)) or 'NULL'})"


def micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _TICK


def in_utc(moment: datetime, zone: ZoneInfo) -> datetime:
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


def extent(database: Database, zone: ZoneInfo) -> Period | None:
    """The whole days from the lake's first event or pool snapshot to its last."""
    times: list[datetime] = []
    ends = {
        "event_days": ("events", "first_at", "last_at"),
        "pool_totals": ("slots", "time", "time"),
    }
    for extract, (table, first_at, last_at) in ends.items():
        if dates := database.snapshot.dates(table):
            times += database.rows(f"""
                SELECT min({first_at}) AS first, max({last_at}) AS last FROM {extract}
                WHERE date IN (DATE '{dates[0]}', DATE '{dates[-1]}')""")[0].values()
    if database.snapshot.horizon("events") > _EPOCH.date():  # runs and jobs may outlive them
        spans = """SELECT min(leased_at) AS a, max(ended_at) AS b FROM runs
            UNION ALL SELECT min(ended_at), max(ended_at) FROM jobs"""
        times += (moment for row in database.rows(spans) for moment in row.values() if moment)
    if not times:
        return None
    first, last = (moment.astimezone(zone).date() for moment in (min(times), max(times)))
    return whole_days(first, last, zone)


def period_of(
    database: Database,
    since: Stretch | Relative | None,
    until: Stretch | Relative | None,
    zone: ZoneInfo,
    now: datetime,
) -> Period:
    """Both stretches are included. An end that is not given is the lake's own."""
    today = now.astimezone(zone).date()
    first, last = (given.on(today) if given else None for given in (since, until))
    if first and last:
        start, end = in_utc(first.start, zone), in_utc(last.end, zone)
        if start >= end:
            raise SettingsError("--from must not be later than --to")
        return Period(start, end, zone)
    whole = extent(database, zone) or whole_days(today, today, zone)
    start = in_utc(first.start, zone) if first else whole.start
    end = in_utc(last.end, zone) if last else whole.end
    if start < end:
        return Period(start, end, zone)
    if first:
        day = start.astimezone(zone).date()
        return Period(start, whole_days(day, max(day, today), zone).end, zone)
    day = (end - _TICK).astimezone(zone).date()
    return Period(whole_days(day, day, zone).start, end, zone)


def whole_days(first: date, last: date, zone: ZoneInfo) -> Period:
    start, end = (datetime.combine(day, time(), zone) for day in (first, last + timedelta(days=1)))
    return Period(start.astimezone(UTC), end.astimezone(UTC), zone)


@dataclass(frozen=True)
class Viewer:
    """Somebody who may see only their own jobs, and those of the accounts that they manage."""

    name: str
    accounts: tuple[str, ...] = ()

    @property
    def condition(self) -> str:
        managed = f" OR {is_among('account', self.accounts)}" if self.accounts else ""
        return f"(owner = {literal(self.name)}{managed})"

    def may_see(self, job: Row) -> bool:
        return job.get("owner") == self.name or job.get("account") in self.accounts

    def __str__(self) -> str:
        return " and of ".join([f"the jobs of {self.name}", *self.accounts])


@dataclass
class Scope:
    database: Database
    period: Period
    now: datetime
    """Open jobs count up to this."""
    only: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The values of which a job must have one, in each of these columns."""
    cpu_hour_rate: float | None = None
    gpu_hour_rate: float | None = None
    site: Site = field(default_factory=Site)
    viewer: Viewer | None = None

    @property
    def has_every_owner(self) -> bool:
        return not self.viewer and self.only.keys() <= {"cluster", "queue"}

    def without_rates(self) -> "Scope":
        budgets = tuple(budget for budget in self.site.budgets if budget.amount is None)
        return replace(self, site=self.site.model_copy(update={"rates": (), "budgets": budgets}))

    @property
    def has_rates(self) -> bool:
        return bool(self.site.rates) or (self.cpu_hour_rate, self.gpu_hour_rate) != (None, None)

    def wanted(self, *columns: str) -> str:
        """A condition in SQL. Name the columns for a table that lacks the others."""
        names = [name for name in self.only if name in columns or not columns]
        conditions = [is_among(name, self.only[name]) for name in names]
        if self.viewer and not columns:
            conditions.append(self.viewer.condition)
        return " AND ".join(conditions) or "true"

    def ended(self, table: str) -> str:
        """A subquery of the rows of `jobs` or `runs` that ended in the period."""
        return f"(FROM {self.period.rows_of(table, 'ended_at')} WHERE {self.wanted()})"

    def table(self, sql: str) -> pa.Table:
        return self.database.table(sql)

    def rows(self, sql: str) -> list[Row]:
        return rows_of(self.table(sql))

    @property
    def filters(self) -> str:
        return "".join(
            f", {name.replace('_', ' ')} {' or '.join(values)}"
            for name, values in self.only.items()
        ) + (f", among {self.viewer}" if self.viewer else "")

    def __str__(self) -> str:
        return f"{self.period} ({self.period.zone.key}){self.filters}"
