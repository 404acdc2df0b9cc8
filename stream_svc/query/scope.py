"""What a named query or a report is about: which period, which jobs, and at which rates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa

from stream_svc.errors import SettingsError
from stream_svc.query.database import Database, Row, rows_of
from stream_svc.query.period import Period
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
