"""The columns of sacct's parsable output, and how a line divides among them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from stream_svc.adapters.kit.text import BOM, as_text
from stream_svc.adapters.slurm.hostlist import HOST_LIST
from stream_svc.adapters.slurm.identity import JOB_ID
from stream_svc.adapters.slurm.job_states import STATE_MAPPINGS
from stream_svc.adapters.slurm.text_columns import COLUMNS, NEVER_KEPT
from stream_svc.adapters.slurm.usage import OF_THE_USAGE

XDMOD_ORDER = (
    *("jobid", "jobidraw", "cluster", "partition", "qos", "account", "group", "gid", "user", "uid"),
    *("submit", "eligible", "start", "end", "elapsed", "exitcode", "state", "nnodes", "ncpus"),
    *("reqcpus", "reqmem", "reqtres", "alloctres", "timelimit", "nodelist", "jobname"),
)
COLUMN_NAMES = {name.lower(): name for name in COLUMNS}
_FREE_TEXT = NEVER_KEPT | {"jobname", "workdir", "constraints", "stdin", "stdout", "stderr"}
_HEADER = re.compile(r'"?([A-Za-z_]+)"?([^\w"]{1,8})["\w]')
_TIME = r"\d{4}-\d\d-\d\d.\d\d:\S+|\d{9,10}"
_STATE = "(?:{})(?: by \\d+|\\+)?".format(
    "|".join(re.escape(s) for s in STATE_MAPPINGS if len(s) > 3)
)
_ROW = re.compile(rf"(?:^|(?<=[|;,\t]))(?:{_STATE})(?=[|;,\t]|$)")
_SHAPES = {
    name: re.compile(shape)
    for names, shape in {
        "jobid jobidraw": JOB_ID,
        "submit eligible start end": rf"{_TIME}|Unknown|None|",
        "state": r"[A-Za-z_+]+(?: by \S+)?",
        "exitcode derivedexitcode": r"\d+:\d+|",
        "elapsed suspended totalcpu usercpu systemcpu cputime": r"[\d:.-]*|INVALID",
        "elapsedraw cputimeraw uid gid alloccpus ncpus reqcpus nnodes ntasks": r"[\d.KM-]*",
        "reqmem maxrss averss": r"[\d.]*[KMGTP]?[cn?]?",
        "nodelist": rf"{HOST_LIST.pattern}|None assigned|",
        "submitline": r"(?s)[\w/.+-]*(?:sbatch|srun|salloc).*|",
    }.items()
    for name in names.split()
}
_ONLY_SLURMS = re.compile(r"\d{1,3}:\d$|(?:billing|cpu)=\d|None assigned$")
_MOST_EXTRA_FIELDS = 200


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]
    """In lower case. The last is empty if each line ends with the delimiter."""
    delimiter: str

    @classmethod
    def of_header(cls, line: str) -> "Layout | None":
        if not (match := _HEADER.match(line.lstrip("# \t|;,"))):
            return None
        delimiter = match[2].strip(" ") or " "
        fields = line.split() if delimiter == " " else line.lstrip("# ").split(delimiter)
        names = tuple(field.strip(' "').lower() for field in fields)
        known = COLUMN_NAMES.keys() & names
        enough = len(known) >= (2 if known & {"jobid", "jobidraw"} else 4)
        is_header = enough and all(re.fullmatch(r"[\w/]*", name) for name in names)
        return cls(names, delimiter) if is_header else None

    @cached_property
    def may_hold_secrets(self) -> bool:
        return not NEVER_KEPT.isdisjoint(self.names)

    def breaks_in_free_text(self, line: str) -> bool:
        """Whether this could be the first part of a row with a line end in a name or a command."""
        at = line.count(self.delimiter)
        return at < len(self.names) - 1 and self.names[at] in _FREE_TEXT

    def divide(self, line: str) -> list[str] | None:
        """The fields of a line that cannot simply be split; None if they do not fit the columns."""
        size, fields = len(self.names), line.split(self.delimiter)
        if '"' in line and len(self.delimiter) == 1 and not self._quotes_are_text(fields):
            try:
                quoted = next(csv.reader([line], delimiter=self.delimiter, strict=True))
            except csv.Error:
                quoted = []
            if len(quoted) == size:
                return quoted
        if len(fields) == size:
            return fields
        if len(fields) == size - 1 and not self.names[-1] and fields[-1]:
            return [*fields, ""]
        if len(fields) == size + 1 and not fields[-1] and self._fit(fields[:-1], 0, 0, set()):
            return fields[:-1]
        if size < len(fields) <= size + _MOST_EXTRA_FIELDS:
            return self._fit(fields, 0, 0, set())
        return None

    def _quotes_are_text(self, fields: list[str]) -> bool:
        """sacct quotes nothing, but a name can have quotes. A spreadsheet quotes whole fields."""
        if self.delimiter != "|" or len(fields) != len(self.names):
            return False
        named = zip(self.names, fields, strict=True)
        return all(name in _FREE_TEXT for name, field in named if '"' in field)

    def _fit(
        self, fields: list[str], column: int, at: int, dead_ends: set[tuple[int, int]]
    ) -> list[str] | None:
        """sacct does not quote, so find the columns whose values hold the delimiter."""
        if column == len(self.names):
            return [] if at == len(fields) else None
        if (column, at) not in dead_ends:
            name, spare = self.names[column], len(fields) - at - (len(self.names) - column)
            for width in self._widths(name, fields[at : at + spare + 1]):
                value = self.delimiter.join(fields[at : at + width])
                if name in _SHAPES and not _SHAPES[name].fullmatch(value.strip()):
                    continue
                if (rest := self._fit(fields, column + 1, at + width, dead_ends)) is not None:
                    return [value, *rest]
            dead_ends.add((column, at))
        return None

    def _widths(self, name: str, fields: list[str]) -> Iterator[int]:
        """How many of these fields the column might take, the likeliest first."""
        # In doubt, a part of a name is better lost than a part of a command stored.
        if name in NEVER_KEPT or (name == "jobname" and not self.may_hold_secrets):
            yield from range(len(fields), 0, -1)
        elif name in _FREE_TEXT or (
            self.delimiter == "," and name in ("jobid", "nodelist", "partition", "flags")
        ):
            yield from range(1, len(fields) + 1)
        elif self.delimiter == "," and "tres" in name and fields[0]:
            resources: set[str] = set()
            for resource, has_amount, _ in (field.partition("=") for field in fields):
                if not has_amount or resource in resources:
                    break
                resources.add(resource)
            yield from [len(resources)] if resources else []
        else:
            yield 1


def delimiter_of_row(line: str) -> str | None:
    """The delimiter, if this looks like a row of sacct's: it has a state and a time as fields."""
    if not (state := _ROW.search(line)):
        return None
    delimiter = line[state.start() - 1] if state.start() else line[state.end() : state.end() + 1]
    fields = line.split(delimiter or "|")
    has_time = any(re.fullmatch(_TIME, field) for field in fields)
    return delimiter if has_time and any(re.fullmatch(JOB_ID, field) for field in fields) else None


def is_table(head: str) -> bool:
    """Other programs' tables have ids, states and times too, but seldom `|` between them."""
    lines = head.splitlines()[:50]
    if headers := list(filter(None, map(Layout.of_header, lines))):
        return any(map(_is_saccts, headers))
    for at, line in enumerate(lines):
        if delimiter := delimiter_of_row(line):
            fields = line.split(delimiter)
            if any(_is_a_header(above.split(delimiter), len(fields)) for above in lines[:at]):
                return False
            times = sum(bool(_SHAPES["start"].fullmatch(field)) for field in fields if field)
            if times >= 3 and (delimiter == "|" or any(map(_ONLY_SLURMS.match, fields))):
                return True
    return False


def _is_saccts(header: Layout) -> bool:
    """With a column missing it may still be, and then the reader says which."""
    names = set(header.names) - {""}
    has_id = not names.isdisjoint(("jobid", "jobidraw"))
    is_mostly_known = 2 * len(names & COLUMN_NAMES.keys()) > len(names)
    if header.delimiter == "|":
        return has_id or is_mostly_known
    return has_id and (is_mostly_known or names >= {"state", "submit", "start", "end"})


def _is_a_header(fields: list[str], size: int) -> bool:
    return len(fields) == size and all(re.match(r'"?[%#]?[^\W\d]', field) for field in fields)


def whole_jobs(data: bytes, layout: Layout | None) -> int:
    """How many of the first bytes hold whole lines, and no job whose steps may be still to come."""
    end = data.rfind(b"\n") + 1
    for raw in data[: min(end, 65536)].splitlines()[:50]:
        layout = Layout.of_header(as_text(raw.removeprefix(BOM))) or layout
    if not layout or not any(name.lower() in layout.names for name in OF_THE_USAGE):
        return end
    start = data.find(b"\n", len(data[:end].rstrip())) + 1  # blank lines go at once
    while start:
        stop, start = start, data.rfind(b"\n", 0, start - 1) + 1
        fields = layout.divide(as_text(data[start:stop].rstrip(b"\r\n"))) or ()
        row = dict(zip(layout.names, fields, strict=False))
        if row and "." not in row.get("jobidraw", row.get("jobid", "")):
            has_no_steps = row.get("totalcpu") == "00:00:00" or not any(
                map(str.isdigit, "".join(fields))
            )
            return end if has_no_steps else start
    return end
