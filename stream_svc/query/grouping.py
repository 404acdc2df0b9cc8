"""The columns of `--by`."""

import re
from collections.abc import Sequence

import pyarrow as pa

from stream_svc.errors import SettingsError
from stream_svc.query.database import literal
from stream_svc.settings.accounts import Accounts, column_name
from stream_svc.settings.types import nearest

_MOST_CORES = {"1": 1, "2-4": 4, "5-16": 16, "17-64": 64, "65-256": 256, "257-1024": 1024}
SIZES = (*_MOST_CORES, "1025+")
_SIZE = f"ENUM{SIZES}"
NAMES_OF_A_JOB = (
    *("cluster", "queue", "account", "owner", "job_set", "name", "priority_class", "gpu_type"),
    "job_id",
)
_GROUPS = {
    **{name: name for name in NAMES_OF_A_JOB},
    "size": "CASE "
    + " ".join(f"WHEN cpu <= {most} THEN '{name}'::{_SIZE}" for name, most in _MOST_CORES.items())
    + f" WHEN cpu IS NOT NULL THEN '{SIZES[-1]}'::{_SIZE} END",
}
CALENDAR = {"month": "%Y-%m", "week": "%G-W%V", "day": "%Y-%m-%d"}
"""Each is written as --from takes it."""
_OF_AN_ACCOUNT = "account."


class Grouping:
    """Pieces of SQL. Each ends with a comma unless there are no columns."""

    def __init__(self, by: Sequence[str], accounts: Accounts | None = None) -> None:
        self._accounts = accounts or Accounts()
        self._as_given = {self._column(name): name for name in by}
        self.columns = tuple(self._as_given)
        if len({name.lower() for name in self.columns}) < len(self.columns):  # as SQL sees them
            raise SettingsError("--by: cannot group by two names that differ only in case")
        self.calendar = tuple(name for name in self.columns if name in CALENDAR)
        self.names = "".join(f'"{name}", ' for name in self.columns)
        self.in_time = "".join(f'"{name}", ' for name in self.calendar)
        """What rows are ordered by before anything else."""

    @property
    def reads(self) -> set[str]:
        """The columns of a job that it needs."""
        kinds = {name.partition(".")[0] for name in self.columns if name not in CALENDAR}
        return {"cpu" if kind == "size" else kind for kind in kinds}

    @property
    def computed(self) -> str:
        """For rows that belong to no day."""
        if self.calendar:
            raise SettingsError(f"--by {self.calendar[0]} does not apply to this query")
        return self.computed_at("NULL")

    def computed_at(self, moment: str | None) -> str:
        """`moment` is the time that dates a row. None if rows have `month` and the like."""
        return "".join(f'{self._sql(name, moment)} AS "{name}", ' for name in self.columns)

    def named_as_given(self, rows: pa.Table) -> pa.Table:
        """An account's column loses its prefix, unless another column has that name."""
        names = rows.schema.names
        short = {
            column: column.removeprefix(_OF_AN_ACCOUNT)
            for column, given in self._as_given.items()
            if column != given
        }
        return rows.rename_columns([n if short.get(n, n) in names else short[n] for n in names])

    def _column(self, name: str) -> str:
        if name in _GROUPS or name in CALENDAR or re.fullmatch(r"labels\.[\w./:-]+", name):
            return name
        if (bare := column_name(name.removeprefix(_OF_AN_ACCOUNT))) in self._accounts.columns:
            return _OF_AN_ACCOUNT + bare
        valid = [*_GROUPS, *CALENDAR]
        valid += [_OF_AN_ACCOUNT * (n in valid) + n for n in self._accounts.columns]
        raise SettingsError(
            f"--by: cannot group by {name!r}; did you mean {nearest(name, valid)}? "
            f"It takes {', '.join(valid)}, labels.KEY, or a column of the site's accounts file."
        )

    def _sql(self, column: str, moment: str | None) -> str:
        kind, _, key = column.partition(".")
        if column in CALENDAR:
            return f"strftime({moment}, '{CALENDAR[column]}')" if moment else f'"{column}"'
        if not key:
            return _GROUPS[column]
        if kind == "labels":
            return f"labels['{key}']"
        if not self._accounts.names:
            return "NULL::VARCHAR"
        # The cast is a look-up by hash, where a CASE would try each account on each row.
        names = ", ".join(map(literal, self._accounts.names))
        values = ", ".join(literal(v) if v else "NULL" for v in self._accounts.columns[key])
        return f"([{values}]::VARCHAR[])[enum_code(TRY_CAST(account AS ENUM({names})))::INT + 1]"
