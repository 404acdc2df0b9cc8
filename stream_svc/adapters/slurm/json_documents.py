"""Finds the entries in the `--json` output of sacct, squeue and sinfo, without holding it all."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_svc.adapters.kit.base import Piece
from stream_svc.adapters.slurm.json_values import text
from stream_svc.model.event import MAX_RECORD_BYTES

_LIST = re.compile(r'"(jobs|nodes|sinfo)"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_NEXT_ENTRY = re.compile(r',\s*(?=\{\s*"(?:account|architecture|port)")')
_IS_SLURMS = re.compile(
    r'"Slurm OpenAPI|"data_parser"\s*:|"sinfo"\s*:\s*\[|"allocation_nodes"\s*:|"accrue_time"\s*:'
    r'|"burstbuffer_network_address"\s*:'
)
_ERROR = re.compile(r'"errors"\s*:\s*\[\s*\{[^{}]*?"(?:description|error)"\s*:\s*"([^"]{1,200})')
_PARSER = json.JSONDecoder(strict=False)
_READ_BYTES = 2**20
_MOST_IN_AN_ENTRY = 32 * MAX_RECORD_BYTES
"""A job has all its steps inside it."""


class Entry(NamedTuple):
    list_name: str
    line: int
    value: Any
    problem: str | None = None


def format_of_document(head: str) -> str | None:
    found = _LIST.search(head)
    if not _IS_SLURMS.search(head) or not (found or _ERROR.search(head)):
        return None
    if found and found[1] != "jobs":
        return "slurm-sinfo"
    is_squeue = re.search(r'"(?:accrue_time|last_backfill|openapi\\?/v0[\d.]+)"', head)
    return "slurm-squeue" if is_squeue else "slurm-sacct"


def whole_documents(data: bytes) -> int:
    """A document ends with a brace in the first column, or is all on one line."""
    ends = re.finditer(rb"(?m)^(?:\}|(?:\xef\xbb\xbf)?\{.*\})[ \r]*\n", data)
    return max((end.end() for end in ends), default=0)


class DocumentReader:
    def __init__(self, piece: Piece) -> None:
        self._stream, self._line = piece.stream, piece.first_line
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text, self._at = "", 0
        self.has_list = False
        self.envelope = ""
        """The latest of the text outside the lists."""

    def entries(self) -> Iterator[Entry]:
        while found := self._find(_LIST, is_envelope=True):
            self.has_list = True
            yield from self._list(found[1])

    @property
    def error(self) -> str | None:
        """What the command reported, in place of its answer or beside it."""
        found = _ERROR.search(self.envelope)
        return text(found[1]) if found else None

    def _list(self, name: str) -> Iterator[Entry]:
        while True:
            gap = _BETWEEN.match(self._text, self._at)
            self._move(gap.end() if gap else self._at)
            if self._at == len(self._text):
                if self._read(_READ_BYTES):
                    continue
                yield Entry(name, self._line, None, "the JSON is cut off here")
                return
            if self._text[self._at] == "]":
                return
            try:
                value, end = _PARSER.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                size = len(self._text) - self._at
                is_whole = _NEXT_ENTRY.search(self._text, getattr(error, "pos", self._at))
                if not is_whole and size < _MOST_IN_AN_ENTRY and self._read(size + _READ_BYTES):
                    continue
                cause = getattr(error, "msg", "a number or the nesting is too large")
                yield Entry(name, self._line, None, f"the entry is cut off or not JSON: {cause}")
                self._move(self._at + 1)
                if not self._find(_NEXT_ENTRY, is_envelope=False):
                    return
            else:
                yield Entry(name, self._line, value)
                self._move(end)

    def _find(self, pattern: re.Pattern[str], is_envelope: bool) -> re.Match[str] | None:
        """Move past its next match, or to the end."""
        while True:
            found = pattern.search(self._text, self._at)
            if is_envelope:
                passed = self._text[self._at : found.start() if found else None]
                self.envelope = (self.envelope + passed)[-65536:]
            self._move(found.end() if found else max(self._at, len(self._text) - 256))
            if found or not self._read(_READ_BYTES):
                return found

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _read(self, size: int) -> bool:
        if data := self._stream.read(size):
            self._text, self._at = self._text[self._at :] + self._decoder.decode(data), 0
        return bool(data)
