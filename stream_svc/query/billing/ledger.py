"""What has been billed, and how the lake now differs from it.

A *line* is a run's time in one month at one rate. It holds whole microseconds and the prices, not
money, so lines add up and cancel exactly. A correction is the old line with negative time, and
the new one. `month` is when the run ran, and `billed_in` is the month whose bill has the line.
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from datetime import UTC, date, datetime, time
from functools import partial
from pathlib import Path

from stream_svc.errors import SettingsError
from stream_svc.lake.bill_log import ClosedBill, closed_bills, lines_of
from stream_svc.query.database import literal
from stream_svc.query.grouping import NAMES_OF_A_JOB
from stream_svc.query.pricing import NEEDED, SIZE_COLUMNS, price_of, priced_pieces, unpriced_error
from stream_svc.query.scope import Period, Scope, is_among, micros
from stream_svc.settings.periods import first_day_after

_OF_A_CHARGE = ", ".join(
    ("month", "cluster", "job_id", "account", *SIZE_COLUMNS.values(), "prices")
)
_KEY = ", ".join(("month", *NAMES_OF_A_JOB, "labels", *SIZE_COLUMNS.values(), "prices", "heard"))
LINE = f"billed_in, {_KEY}, micros"
_BUCKET = "hash(job_id) % 65536"


def first_day(month: str) -> date:
    return date.fromisoformat(f"{month}-01")


def month_after(month: str) -> str:
    return f"{first_day_after('month', first_day(month)):%Y-%m}"


def over(scope: Scope, months: Sequence[str]) -> Scope:
    """From the first of these months through the last, in the site's zone."""
    edges = (scope.site.midnight(first_day(m)) for m in (min(months), month_after(max(months))))
    start, end = (edge.astimezone(UTC) for edge in edges)
    return replace(scope, period=Period(start, end, scope.site.timezone))


class Ledger:
    def __init__(self, scope: Scope, scratch: Path) -> None:
        self.scope, self.scratch = scope, scratch
        self.bills = scope.database.snapshot.read(closed_bills)
        self.closing = {month: bill for bill in self.bills for month in bill.months}
        """The bill that closed each month."""
        self.underpriced_jobs = 0
        """How many jobs of the last `unbilled` adjustments lack a size that their rate prices."""

    def next_open(self, month: str) -> str:
        while month in self.closing:
            month = month_after(month)
        return month

    def stored(self, bills: Sequence[ClosedBill]) -> str:
        """SQL for the lines of these bills."""
        paths = [self.scratch / f"{bill.seq}.parquet" for bill in bills]
        for bill, path in zip(bills, paths, strict=True):
            if not path.exists():
                path.write_bytes(self.scope.database.snapshot.read(partial(lines_of, bill=bill)))
        files = ", ".join(literal(str(path)) for path in paths)
        return f"SELECT {LINE} FROM read_parquet([{files}], hive_partitioning = false)"

    def unbilled(self, months: Sequence[str], reads: Set[str] | None = None) -> str:
        """SQL for the lines that closing these open months would store. Use it before any other
        query on hours. `reads` is as for `pieces_of`, so not for lines that are to be stored."""
        self._check_the_site()
        due = [month for month in self.closing if self.next_open(month) in months]
        parts = [self._adjustments(due)] if due else []
        usage = _usage(self.scope, months, reads)
        parts.append(f"SELECT month AS billed_in, {_KEY}, micros FROM ({usage})")
        return f"FROM ({' UNION ALL '.join(parts)}) WHERE {self.scope.wanted()}"

    def _check_the_site(self) -> None:
        site = self.scope.site
        if not site.rates:
            raise SettingsError("the site file has no [[rate]], so nothing can be priced")
        for name, value in (("currency", site.currency), ("timezone", site.timezone.key)):
            if self.bills and (closed := getattr(self.bills[-1], name)) not in (value, None):
                raise SettingsError(
                    f"the site file's {name} is {value or 'not set'}, but the lake's closed bills "
                    f"have {closed}, and later bills must add up with them: set it back"
                )

    def _adjustments(self, months: list[str]) -> str:
        """Compares closed months with the lake, for all jobs: a change may move one out of a
        filter's sight."""
        scope = Scope(self.scope.database, self.scope.period, self.scope.now, site=self.scope.site)
        current = _usage(scope, months)
        since = min(self.closing[month].seq for month in months)
        billed = f"FROM ({self.stored(self.bills[since - 1 :])}) WHERE {is_among('month', months)}"
        kept = f"heard >= {_horizon(scope)}"
        # Few jobs change. A checksum for each bucket of jobs finds them in little memory.
        scope.table(f"""
            CREATE OR REPLACE TEMP TABLE changed AS
            SELECT {_BUCKET} AS bucket FROM (
                SELECT {_KEY}, micros FROM ({current})
                UNION ALL SELECT {_KEY}, -micros FROM ({billed}) WHERE {kept})
            GROUP BY bucket HAVING sum((hash({_KEY}) >> 16)::HUGEINT * micros) != 0""")
        suspect = f"{_BUCKET} IN (FROM changed)"
        targets = " ".join(f"WHEN '{month}' THEN '{self.next_open(month)}'" for month in months)
        scope.table(f"""
            CREATE OR REPLACE TEMP TABLE adjustments AS
            WITH present AS MATERIALIZED (FROM ({current}) WHERE {suspect}),
            -- A run that has expired is not refunded. One that is still there has not expired.
            past AS (
                FROM ({billed}) AS line WHERE {suspect} AND ({kept} OR EXISTS (
                    FROM present WHERE present.cluster = line.cluster
                        AND present.job_id = line.job_id AND present.first < line.heard))),
            differences AS (
                SELECT {_KEY}, sum(micros)::BIGINT AS change
                FROM (SELECT {_KEY}, micros FROM present UNION ALL SELECT {_KEY}, -micros FROM past)
                GROUP BY ALL HAVING change != 0)
            SELECT CASE month {targets} END AS billed_in, {_KEY}, change AS micros
            FROM differences WINDOW charge AS (PARTITION BY {_OF_A_CHARGE})
            -- A job that has only been made anonymous is not billed again.
            QUALIFY NOT (sum(change) OVER charge = 0
                AND bool_and((owner IS NULL) = (change > 0)) OVER charge)""")
        wanted = self.scope.wanted()  # the error names jobs, and a viewer may be the one to read it
        if scope.rows(f"SELECT 1 FROM adjustments WHERE prices IS NULL AND {wanted} LIMIT 1"):
            raise unpriced_error(scope, f"FROM ({current}) WHERE {wanted}")
        lacks = " OR ".join(f"{SIZE_COLUMNS[r]} IS NULL AND {price_of(r)} > 0" for r in NEEDED)
        underpriced = f"""
            SELECT 1 FROM adjustments WHERE ({lacks}) AND {wanted}
            GROUP BY cluster, job_id HAVING sum(micros) > 0"""
        self.underpriced_jobs = len(scope.table(underpriced))
        return "FROM adjustments"


def _usage(scope: Scope, months: Sequence[str], reads: Set[str] | None = None) -> str:
    pieces = priced_pieces(over(scope, months), ["month"], reads)
    return f"FROM ({pieces}) WHERE micros > 0 AND {is_among('month', months)}"


def _horizon(scope: Scope) -> int:
    """Runs that ended before this microsecond may have been deleted by `expire`."""
    return micros(datetime.combine(scope.database.snapshot.horizon("runs"), time(), UTC))
