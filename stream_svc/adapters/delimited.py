"""Reads the rows of a CSV or TSV file as JSON objects, by its header, for a mapping."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import msgspec

from stream_svc.adapters.kit.base import Piece
from stream_svc.adapters.kit.text import as_text, numbered_lines
from stream_svc.errors import ServiceError
from stream_svc.model.event import MAX_RECORD_BYTES, RawRecord, Reject

_DELIMITERS = "\t,;|"
_QUOTED = re.compile(r'"[^"]*"')
_MOST_LINES_IN_A_ROW = 200
csv.field_size_limit(MAX_RECORD_BYTES)


@dataclass
class Header:
    names: list[str]
    delimiter: str = ""
    """Empty until the first line shows it."""


def rows_of(piece: Piece, header: Header) -> Iterator[tuple[int, RawRecord]]:
    """Each with its first line. An empty cell is null. It fills in the header if that is empty."""
    lines = _Lines(piece)
    while numbered := lines.take():
        number, line = numbered
        if isinstance(line, Reject):
            yield number, line
            continue
        if not (delimiter := header.delimiter or _delimiter_of(line)):
            continue  # a title or a comment above the header
        cells = lines.cells(line, delimiter, len(header.names))
        if cells is None:
            yield number, Reject("a quoted cell of this row is never closed", line.encode())
        elif not any(cells) or _trimmed(cells) == header.names:  # files get concatenated
            pass
        elif not header.names:
            if sum(map(bool, cells)) > 1:
                header.names, header.delimiter = _checked(_trimmed(cells), piece.source), delimiter
        else:
            header.delimiter = delimiter
            yield number, _as_record(cells, header.names, line)
    if not header.delimiter and lines.count:
        raise ServiceError(
            f"{piece.source}: a mapping reads JSON, Avro, and CSV or TSV with a header, and this "
            "is none of them, or its lines end in CR alone"
        )


def whole_rows(data: bytes) -> int:
    """How many of the first bytes end with a whole row."""
    end = data.rfind(b"\n") + 1
    start, quotes = end, data.count(b'"', 0, end)
    for _ in range(_MOST_LINES_IN_A_ROW):
        if quotes % 2 == 0:
            return start
        earlier = data.rfind(b"\n", 0, start - 1) + 1
        start, quotes = earlier, quotes - data.count(b'"', earlier, start)
    return end  # a stray quote


def _delimiter_of(line: str) -> str | None:
    bare = _QUOTED.sub("", line)
    best = max(_DELIMITERS, key=bare.count)
    is_remark = line.startswith(("# ", "sep="))
    return best if best in bare and not is_remark else None


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty ones at the end. One must not be empty."""
    return cells[: max(n for n, cell in enumerate(cells, 1) if cell)]


def _checked(names: list[str], source: str) -> list[str]:
    for name in filter(None, names):
        if names.count(name) > 1:
            raise ServiceError(f"{source}: its header has two columns named {name[:60]!r}")
    return names


def _as_record(cells: list[str], names: list[str], line: str) -> RawRecord:
    if len(cells) < (width := len(names)) or any(cells[width:]):
        reason = (
            f"the row has {len(cells)} cells, but the header has {width}, from {names[0][:60]!r}"
        )
        return Reject(reason, line.encode())
    return msgspec.json.encode(
        {n: cell or None for n, cell in zip(names, cells, strict=False) if n}
    )


class _Lines:
    """A quoted cell can hold line ends. One that is never closed must not take later rows along."""

    def __init__(self, piece: Piece) -> None:
        self._lines = numbered_lines(piece)
        self._ahead: deque[tuple[int, str | Reject]] = deque()
        self.count = 0

    def take(self) -> tuple[int, str | Reject] | None:
        return self._ahead.popleft() if self._has(1) else None

    def cells(self, line: str, delimiter: str, wanted: int) -> list[str] | None:
        """Of the row that begins with this line."""
        if '"' not in line:
            return [cell.strip() for cell in line.split(delimiter)]
        read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader := read(self._from(line), strict=True))
            if (more := reader.line_num - 1) and wanted and len(cells) < wanted:
                return None
        except csv.Error:
            if line.count('"') % 2 or "\r" in line:
                return None
            cells, more = next(read([line])), 0  # something follows a closing quote
        for _ in range(more):
            self._ahead.popleft()
        return [cell.strip() for cell in cells]

    def _from(self, line: str) -> Iterator[str]:
        yield line + "\n"
        for count in range(1, _MOST_LINES_IN_A_ROW):
            if not self._has(count) or isinstance(following := self._ahead[count - 1][1], Reject):
                break
            yield following + "\n"
        raise csv.Error

    def _has(self, count: int) -> bool:
        while len(self._ahead) < count and (numbered := next(self._lines, None)):
            number, line = numbered
            self._ahead.append((number, line if isinstance(line, Reject) else as_text(line)))
            self.count += 1
        return len(self._ahead) >= count
