"""Rows of text under sacct's column names, parsed a column at a time."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.slurm.values import LimitError, PartlyReadError
from stream_svc.columnar.arrays import Floats, Ints, Mask, as_arrow, as_ints, lengths
from stream_svc.model.event import MAX_STRING_BYTES
from stream_svc.model.tables import LONG

COLUMNS = (
    *("JobID", "JobIDRaw", "Cluster", "State", "ExitCode", "Submit", "Eligible", "Start", "End"),
    *("Elapsed", "ElapsedRaw", "Suspended", "Timelimit", "TimelimitRaw", "User", "UID", "Group"),
    *("Account", "Partition", "QOS", "AllocCPUS", "NCPUS", "ReqCPUS", "NNodes", "AllocNodes"),
    *("ReqNodes", "ReqMem", "ReqTRES", "AllocTRES", "AllocGRES", "TotalCPU", "MaxRSS", "NodeList"),
    *("JobName", "UserCPU", "SystemCPU", "NTasks", "AveRSS", "TRESUsageInTot"),
)
"""The columns that are read."""
NEVER_KEPT = frozenset(
    ("submitline", "submit_line", "script", "command", "environment", "comment", "extra")
) | {"admincomment", "admin_comment", "systemcomment", "system_comment"}
"""They can hold arguments or secrets."""
KEPT = "kept:"
"""Starts the name of a column that goes into `labels`."""

Row = dict[str, str | None]


class TextColumns:
    """A column that is absent reads as empty, and a value that cannot be read as unknown."""

    def __init__(self, columns: Mapping[str, pa.Array], size: int) -> None:
        self.columns, self.size = columns, size
        self.problems: dict[int, str] = {}
        """The first fault of each row that is refused."""
        self.unread: dict[str, dict[int, str]] = {}
        """What is wrong with each odd value, by column and row."""
        self.warnings: Counter[str] = Counter()
        self._empty = pa.repeat("", size)

    @classmethod
    def of_rows(cls, rows: list[Row]) -> "TextColumns":
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {n: pa.array([row.get(n) or "" for row in rows], pa.string()) for n in names}
        return cls(columns, len(rows))

    def __getitem__(self, name: str) -> pa.Array:
        return self.columns.get(name, self._empty)

    def text(self, *names: str) -> pa.Array:
        """The first of these that is not empty, else null."""
        found = pa.nulls(self.size, pa.string())
        for name in reversed([name for name in names if name in self.columns]):
            sizes = lengths(self[name])
            self.refuse(sizes > MAX_STRING_BYTES, name, "is longer than the limit of 64 KiB")
            found = self[name] if sizes.all() else pc.if_else(sizes > 0, self[name], found)
        return found

    def distinct(
        self, name: str, parse: Callable[[str], Any], wanted: Mask | None = None
    ) -> tuple[list[Any], Ints]:
        """Each different value parsed, None if it is bad, and each row's place among them."""
        if name not in self.columns:
            blank = None
            with suppress(ValueError):
                blank = parse("")
            return [blank], np.zeros(self.size, np.int64)
        column = self[name] if wanted is None else pc.if_else(wanted, self[name], "")
        encoded = column.dictionary_encode()
        places, parsed, complaints = as_ints(encoded.indices), [], {}
        for place, text in enumerate(encoded.dictionary.to_pylist()):
            try:
                parsed.append(parse(text))
            except ValueError as error:
                parsed.append(error.rest if isinstance(error, PartlyReadError) else None)
                complaints[place] = error
        if complaints:
            for row in np.flatnonzero(np.isin(places, list(complaints))).tolist():
                complaint = complaints[places[row]]
                if isinstance(complaint, LimitError):
                    self._refuse_row(row, name, str(complaint))
                else:
                    self.unread.setdefault(name, {})[row] = str(complaint)
        return parsed, places

    def numbers(self, name: str, parse: Callable[[str], float | None]) -> Floats:
        parsed, places = self.distinct(name, parse)
        return np.array(parsed, np.float64)[places]

    def tuples(self, name: str, parse: Callable[[str], tuple[float | None, ...]]) -> Floats:
        """One array for each member."""
        parsed, places = self.distinct(name, parse)
        unknown = parse("")
        return np.array([members or unknown for members in parsed], np.float64)[places].T

    def doubt(self, odd: Mask, name: str, complaint: str) -> None:
        if odd.any():
            rows = np.flatnonzero(odd).tolist()
            self.unread.setdefault(name, {}).update(dict.fromkeys(rows, complaint))

    def insist(self, needed: Mask, name: str) -> None:
        """Refuse those of these rows whose value could not be read."""
        for row, complaint in self.unread.get(name, {}).items():
            if needed[row]:
                self._refuse_row(row, name, complaint)

    def warn(self, rows: Mask, warning: str) -> None:
        if count := len(set(np.flatnonzero(rows).tolist()) - self.problems.keys()):
            self.warnings[warning] += count

    def all_warnings(self) -> Counter[str]:
        """With a count of the odd values in the rows that were kept."""
        odd = Counter(
            f"a value of {name} {complaint}; the job is kept without it"
            for name, rows in self.unread.items()
            for row, complaint in rows.items()
            if row not in self.problems
        )
        return self.warnings + odd

    def refuse(self, bad: Mask, name: str, complaint: str) -> None:
        for row in np.flatnonzero(bad).tolist():
            self._refuse_row(row, name, complaint)

    def _refuse_row(self, row: int, name: str, complaint: str) -> None:
        self.problems.setdefault(row, f"{name} {self[name][row].as_py()[:60]!r} {complaint}")


def as_integers(numbers: Floats, type_: pa.DataType = LONG) -> pa.Array:
    return as_arrow(np.nan_to_num(numbers, nan=-1).astype(f"int{type_.bit_width}"), type_)


def first_known(*choices: Floats) -> Floats:
    found = choices[0]
    for choice in choices[1:]:
        found = np.where(np.isnan(found), choice, found)
    return found
