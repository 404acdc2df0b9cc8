"""Rows of text under sacct's column names, parsed a column at a time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Floats, Ints, Mask, as_ints, lengths
from stream_svc.model.event import MAX_STRING_BYTES

COLUMNS = (
    *("JobID", "JobIDRaw", "Cluster", "State", "ExitCode", "Submit", "Eligible", "Start", "End"),
    *("Elapsed", "ElapsedRaw", "Suspended", "Timelimit", "TimelimitRaw", "User", "UID", "Group"),
    *("Account", "Partition", "QOS", "AllocCPUS", "NCPUS", "ReqCPUS", "NNodes", "AllocNodes"),
    *("ReqNodes", "ReqMem", "ReqTRES", "AllocTRES", "AllocGRES", "TotalCPU", "MaxRSS", "NodeList"),
    "JobName",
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
    """A column that is absent reads as empty. `problems` has the first fault of each bad row."""

    def __init__(self, columns: Mapping[str, pa.Array], size: int) -> None:
        self.columns, self.size = columns, size
        self.problems: dict[int, str] = {}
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
                parsed.append(None)
                complaints[place] = str(error)
        if complaints:
            for row in np.flatnonzero(np.isin(places, list(complaints))).tolist():
                self._refuse_row(row, name, complaints[places[row]])
        return parsed, places

    def numbers(self, name: str, parse: Callable[[str], float | None]) -> Floats:
        parsed, places = self.distinct(name, parse)
        return np.array(parsed, np.float64)[places]

    def tuples(self, name: str, parse: Callable[[str], tuple[float | None, ...]]) -> Floats:
        """One array for each member."""
        parsed, places = self.distinct(name, parse)
        unknown = parse("")
        return np.array([members or unknown for members in parsed], np.float64)[places].T

    def refuse(self, bad: Mask, name: str, complaint: str) -> None:
        for row in np.flatnonzero(bad).tolist():
            self._refuse_row(row, name, complaint)

    def _refuse_row(self, row: int, name: str, complaint: str) -> None:
        self.problems.setdefault(row, f"{name} {self[name][row].as_py()[:60]!r} {complaint}")


def first_known(*choices: Floats) -> Floats:
    found = choices[0]
    for choice in choices[1:]:
        found = np.where(np.isnan(found), choice, found)
    return found
