"""Reads a raw file's lines into samples, by the schemas in its header."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import msgspec

from stream_svc.adapters.kit.base import Remarks
from stream_svc.adapters.kit.text import as_text
from stream_svc.codecs.lenient import shown
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_TIME_MICROS, MICROS_PER_SECOND, Reject

_OPENING = re.compile(r"(\d{1,12}(?:\.\d{0,9})?)\s+(\S{1,4096})(?:\s+(\S{1,255}))?", re.ASCII)
_TYPE_NAME = re.compile(r"[A-Za-z]\w{0,63}", re.ASCII)
_IDLE = ("0", "-")
_MOST_TYPES, _MOST_DEVICES, _MOST_MARKS = 256, 4096, 1024
_NO_HEADER = "the file lacks its header: the $hostname and !type lines"
_NO_SCHEMA = "TACC Stats lines of a type that has no schema"
_UNIT = re.compile(r"(\d{0,9})(.*)", re.ASCII)
_IN_BYTES_OR_SECONDS = {"KB": 1024, "MB": 2**20, "cs": 1e-2, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_WIDTHS = {str(bits): bits for bits in range(1, 65)}
_LONGEST_LINE = 16384


class Counter(NamedTuple):
    position: int
    name: str
    scale: float
    width: int | None
    """In bits, if declared."""


class Schema(NamedTuple):
    """What a `!type key[,option]...` line says of its type's values."""

    keys: dict[str, int]
    """Each key's position."""
    scales: tuple[float, ...]
    counters: tuple[Counter, ...]


class Header(msgspec.Struct):
    host: str | None = None
    schemas: dict[str, str] = {}
    """By type, as written."""


class Sample(msgspec.Struct):
    time: int
    host: str
    jobs: list[str]
    schemas: dict[str, str]
    begins: list[str] = []
    ends: list[str] = []
    values: dict[str, dict[str, list[int]]] = {}
    """By type and device."""


class SampleReader:
    """A record with a bad line is one reject, and the next sample covers its interval."""

    def __init__(self, header: Header, remarks: Remarks) -> None:
        self.header, self._remarks = header, remarks
        self._open: Sample | None = None
        self._is_skipping = False

    def read(
        self, lines: Iterable[tuple[int, bytes | Reject]]
    ) -> Iterator[tuple[int, Sample | Reject]]:
        opened_at, title = 0, None
        for number, content in lines:
            if isinstance(content, Reject):
                self._open, self._is_skipping = None, True
                yield number, content
                continue
            line = as_text(content).strip()
            if not self.header.schemas and line[:1] not in "$!#" and not _OPENING.fullmatch(line):
                if not self._is_skipping:
                    title = title or (number, Reject(_NO_HEADER, content[:4096]))
                continue
            if line[:1] in "0123456789$!" and line:
                if self._open:
                    yield opened_at, self._open
                self._open, self._is_skipping, opened_at = None, False, number
            try:
                self._take(line)
            except BadRecordError as error:
                self._open, self._is_skipping = None, True
                yield number, Reject(str(error), content[:4096])
        if self._open:
            yield opened_at, self._open
        if title and not self.header.schemas:
            yield title

    def _take(self, line: str) -> None:
        if self._is_skipping or line[:1] in "#@":
            return
        if line[0] in "0123456789":
            self._open = self._opening(line)
        elif line[0] in "$!":
            self._declare(line)
        elif self._open and line[0] == "%":
            word, *jobs = line.split()[:2]
            marks = {"%begin": self._open.begins, "%end": self._open.ends}.get(word, [])
            if len(marks) < _MOST_MARKS:
                marks += jobs or self._open.jobs
        elif self._open:
            self._add_values(self._open, line.split())
        else:
            raise BadRecordError("values with no `<time> <job id>` line before them")

    def _declare(self, line: str) -> None:
        name, value = (*line[1:].split(None, 1), "", "")[:2]
        if line[0] == "!":
            schema_of(name, value)
            if len(self.header.schemas) < _MOST_TYPES:
                self.header.schemas = self.header.schemas | {name: value}
        elif name == "hostname":
            self.header.host = value[:255]

    def _opening(self, line: str) -> Sample:
        if not (match := _OPENING.fullmatch(line)):
            raise BadRecordError(f"{shown(line)} is not `<time> <job id> [host]`")
        time, host = int(Decimal(match[1]) * MICROS_PER_SECOND), self.header.host or match[3]
        if time > MAX_TIME_MICROS:
            raise BadRecordError(f"the time {match[1]} is after the year 2100")
        if not host or not self.header.schemas:
            raise BadRecordError(_NO_HEADER)
        jobs = [job for job in dict.fromkeys(match[2].split(",")) if job and job not in _IDLE]
        return Sample(time, match[3] or host, jobs, self.header.schemas)

    def _add_values(self, sample: Sample, words: list[str]) -> None:
        kind = words[0]
        if kind not in sample.schemas:
            if not _TYPE_NAME.fullmatch(kind):
                raise BadRecordError(f"{shown(kind)} is not the name of a type")
            self._remarks.passed_over[_NO_SCHEMA] += 1
            return
        schema = schema_of(kind, sample.schemas[kind])
        if not sample.jobs or not (schema.counters or "MemUsed" in schema.keys):
            return
        if len(words) - 2 != len(schema.scales):
            count = max(len(words) - 2, 0)
            raise BadRecordError(f"{kind} has {count} values, and its schema {len(schema.scales)}")
        try:
            values = list(map(int, words[2:]))
        except ValueError:
            values = [-1]
        if min(values) < 0 or max(values) >= 2**64:
            raise BadRecordError(f"{kind} has a value that is not an unsigned 64-bit integer")
        devices = sample.values.setdefault(kind, {})
        if len(devices) >= _MOST_DEVICES:
            raise BadRecordError(f"{kind} has more than {_MOST_DEVICES} devices")
        devices.setdefault(words[1], values)


@lru_cache(maxsize=512)
def schema_of(kind: str, entries: str) -> Schema:
    """Raises BadRecordError. Unknown options are passed over."""
    if len(kind) + len(entries) > _LONGEST_LINE:
        raise BadRecordError(f"the schema is longer than {_LONGEST_LINE} characters")
    keys, scales, counters = {}, [], []
    for position, entry in enumerate(entries.split()):
        key, *words = entry.split(",")
        options = dict(word.partition("=")[::2] for word in words)
        if "W" in options and options["W"] not in _WIDTHS:
            raise BadRecordError(f"{shown(entry)} has a width that is not 1 to 64 bits")
        keys[key] = position
        scales.append(_scale(options.get("U", "")))
        if "E" in options:
            width = _WIDTHS.get(options.get("W", ""))
            counters.append(Counter(position, f"{kind}_{key}", scales[-1], width))
    return Schema(keys, tuple(scales), tuple(counters))


def _scale(unit: str) -> float:
    multiple, name = match.groups() if (match := _UNIT.match(unit)) else ("", "")
    return int(multiple or 1) * _IN_BYTES_OR_SECONDS.get(name, 1)
