"""Finds the records in a file of JSON: lines, arrays, or indented objects one after another."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedReader

from stream_svc.columnar.arrays import count_line_ends
from stream_svc.model.event import MAX_RECORD_BYTES

_BOM = b"\xef\xbb\xbf"
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_NEXT_BRACKET = re.compile(rb'(?:[^][{}"]++|' + _STRING + rb")*+([][{}])")
_SCALAR_ELEMENT = re.compile(rb'(?:[^],"]++|' + _STRING + rb")*+")
_SEPARATORS = re.compile(rb"[\s,\x1e]*")
_MARKED_BLANK = re.compile(rb"(?:(?:^|(?<=\n))" + _BOM + rb"\s*+)*+")
_BRACKET_AT_THE_END = re.compile(rb"\[\s*+$")
_OPENS_ARRAY_AMONG_LINES = re.compile(rb"\[\s*\{")
_TWO_OBJECTS = re.compile(rb"\}[\s,]*\{")
_NEXT_OBJECT = re.compile(rb'[^:[\s](\s*+,?+\s*+\{\s*+")')
_PARSER = json.JSONDecoder(strict=False)
_SLACK = 12  # the parser notices a fault this many bytes away at most
_FEW_BLANK_LINES = 4
_EMPTY_ARRAY = re.compile(rb"\[\s*\]")
WINDOW_BYTES = 2 * MAX_RECORD_BYTES
# Inside a string the quotes would be escaped, so this matches only outside of one.
_OBJECT = rb'\{\s{0,64}+"[^"\\]{0,256}+"\s{0,64}+:'
_OBJECT_START = re.compile(_OBJECT)
_TO_NEXT_SIBLING = re.compile(rb"\}[\s,]{0,64}+(?=" + _OBJECT + rb")")
_BETWEEN_OBJECTS = re.compile(rb"[\s,\]}]+")
_OVERLAP_BYTES, _TRIED_OBJECTS, _TRIED_BYTES = 512, 50, 2**16


def split_json(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each record's first line number and its bytes, valid or not.

    A record that is cut off ends where the next one begins, so it does not take that one along.
    Of one that is far over the limit, only the start is given, which is itself over the limit.
    """
    splitter, number, blank_lines = _Splitter(), 0, 0
    stream = lines if isinstance(lines, BufferedReader) else None
    if readline := getattr(lines, "readline", None):  # a stream's lines may be of any length
        lines = iter(partial(readline, WINDOW_BYTES), b"")
    for raw_line in lines:
        number += 1
        line = raw_line.removeprefix(_BOM)  # on any line: files get concatenated
        text = line.strip()
        if splitter.is_open and not splitter.is_continued_by(line, text):
            yield splitter.close()
        if len(raw_line) == WINDOW_BYTES and readline and not raw_line.endswith(b"\n"):
            yield from splitter.scan_long(number, _LongLine(line, readline))
        elif not text:
            blank_lines += 1
            if stream and blank_lines % _FEW_BLANK_LINES == 0:
                line += (following := _read_blank_lines(stream))
                number += count_line_ends(following)
            splitter.take_blank(line)
        elif splitter.is_open:
            yield from splitter.scan(number, line)
        elif text[:1] == b"{" and text[-1:] == b"}" and _is_one_record(text):
            splitter.begin_record()
            yield number, text
        else:
            yield from splitter.scan(number, line)
    if splitter.is_open:
        yield splitter.close()


def _read_blank_lines(stream: BufferedReader) -> bytes:
    """Those that come next in its buffer, at once: a megabyte of gzip can hold a billion."""
    ahead = stream.peek()
    blank = _end_of(_MARKED_BLANK, ahead, len(ahead) - len(ahead.lstrip()))
    return stream.read(ahead.rfind(b"\n", 0, blank) + 1)


def _is_one_record(text: bytes) -> bool:
    braces = text.count(b"{")
    return braces == 1 or (braces <= text.count(b"}") and not _TWO_OBJECTS.search(text))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


class _Splitter:
    """Follows brackets through whatever is not simply one object on one line."""

    def __init__(self) -> None:
        self._had_bare_record = False
        self._in_array = False
        self._depth = 0
        self._record = bytearray()
        self._is_laid_out = False
        self._last_character = b""
        self._first_line = 0
        self._first_indent = 0

    @property
    def is_open(self) -> bool:
        return self._depth > 0

    def begin_record(self) -> None:
        self._had_bare_record |= not self._in_array

    def take_blank(self, lines: bytes) -> None:
        if self.is_open and lines:
            self._last_character = b""
            if len(self._record) < WINDOW_BYTES:
                self._record += lines.replace(_BOM, b"")

    def is_continued_by(self, line: bytes, text: bytes) -> bool:
        if not text:
            return True
        deeper = _indent(line) > self._first_indent
        if self._is_laid_out:
            return deeper or text[:1] != b"{"
        broke_between_values = self._last_character in b"{[,:"
        return text[:1] in b"}]," or (broke_between_values and (deeper or text[:1] == b'"'))

    def close(self) -> tuple[int, bytes]:
        record = bytes(self._record).strip()
        self._record, self._depth = bytearray(), 0
        return self._first_line, record

    def scan_long(self, number: int, line: "_LongLine") -> Iterator[tuple[int, bytes]]:
        while line:
            fragment, is_cut_cleanly = line.take()
            yield from self.scan(number, fragment)
            if not is_cut_cleanly:
                line.skip_record()
                if self.is_open:
                    yield self.close()

    def scan(self, number: int, line: bytes) -> Iterator[tuple[int, bytes]]:
        at, end = 0, len(line)
        # Once for the line: for each of its records, these would take quadratic time.
        indent, last_brace, next_objects = _indent(line), line.rfind(b"{"), _NextObjects(line)
        while at < len(line):
            if not self.is_open:
                at = _end_of(_SEPARATORS, line, at)
                if at == len(line):
                    return
                if (after := self._array_bracket(line, at, last_brace)) > at:
                    at = after
                    continue
                if line[at] not in b"{[":
                    end = _end_of(_SCALAR_ELEMENT, line, at) if self._in_array else len(line)
                    yield number, line[at:end].strip()
                    at = end
                    continue
                self.begin_record()
                self._first_line, self._first_indent = number, indent
                end = _latest_end(line, at, next_objects)
            at = self._follow_brackets(line, at, end)
            if not self.is_open or at < len(line):
                yield self.close()

    def _array_bracket(self, line: bytes, at: int, last_brace: int) -> int:
        """The position after a bracket of the array that holds the records, if one is here."""
        if self._in_array and line[at : at + 1] == b"]":
            self._in_array = False
            return at + 1
        if self._had_bare_record:
            opens = bool(_OPENS_ARRAY_AMONG_LINES.match(line, at))
        else:
            opens = line[at] == ord("[") and bool(
                at < last_brace or _BRACKET_AT_THE_END.match(line, at)
            )
        if opens and not self._in_array:
            self._in_array = True
            return at + 1
        return at if self._had_bare_record or self._in_array else _end_of(_EMPTY_ARRAY, line, at)

    def _follow_brackets(self, line: bytes, start: int, end: int) -> int:
        at = start
        while bracket := _NEXT_BRACKET.match(line, at, end):
            at = bracket.end()
            self._depth += 1 if bracket[1] in b"{[" else -1
            if not self._depth:
                break
        else:
            at = end
        piece = line[start:at]
        if not self._record:
            self._is_laid_out = piece.strip() == b"{"
        self._last_character = piece.rstrip()[-1:]
        if len(self._record) < WINDOW_BYTES:
            self._record += piece
        return at


class _LongLine:
    """Reads a line of any length, such as a whole array, in fragments of a bounded size."""

    def __init__(self, start: bytes, readline: Callable[[int], bytes]) -> None:
        self._window, self._readline = start, readline
        self._is_read = False

    def __bool__(self) -> bool:
        return bool(self._window) or not self._is_read

    def take(self) -> tuple[bytes, bool]:
        """The next fragment, and whether it is known to end outside of any string."""
        self._fill()
        cut = len(self._window) if self._is_read else _best_cut(self._window)
        size = cut or len(self._window)
        fragment, self._window = self._window[:size], self._window[size:]
        return fragment, bool(cut)

    def skip_record(self) -> None:
        """Pass over the rest of one that is too large to be kept."""
        while True:
            self._fill()
            if b"}" in self._window and (sibling := _TO_NEXT_SIBLING.search(self._window)):
                self._window = self._window[sibling.end() :]
                return
            if self._is_read:
                self._window = b""
                return
            self._window = self._window[-_OVERLAP_BYTES:]

    def _fill(self) -> None:
        if not self._is_read and (wanted := WINDOW_BYTES - len(self._window)) > 0:
            more = self._readline(wanted)
            self._window += more
            self._is_read = len(more) < wanted or more.endswith(b"\n")


def _best_cut(window: bytes) -> int:
    """After a sound element if possible: a malformed one that is cut would take the next along."""
    found = _OBJECT_START.finditer(window) if b"{" in window else ()
    starts = deque((match.start() for match in found), _TRIED_OBJECTS)
    for start in reversed(starts):
        if not window[max(start - 64, 0) : start].rstrip().endswith(b":"):
            with suppress(ValueError, RecursionError):
                text = window[start : start + _TRIED_BYTES].decode("latin-1")
                return start + _PARSER.raw_decode(text)[1]
    between = _BETWEEN_OBJECTS.match(window)
    return max(starts[-1] if starts else 0, between.end() if between else 0)


class _NextObjects:
    """Finds where objects seem to begin in a line, and searches no part of it twice."""

    def __init__(self, line: bytes) -> None:
        self._line = line
        self._found_at, self._cut = -1, 0

    def cut_after(self, position: int) -> int:
        if position > self._found_at:
            match, end = _NEXT_OBJECT.search(self._line, position), len(self._line)
            self._found_at, self._cut = (match.start(), match.start(1)) if match else (end, end)
        return self._cut


def _latest_end(line: bytes, start: int, next_objects: _NextObjects) -> int:
    """Where the next object begins, if the one that starts here is malformed; else the line's end.

    A stray quote or a missing brace would otherwise take along the rest of a one-line array.
    """
    size = 2048
    while size <= MAX_RECORD_BYTES:
        piece = line[start : start + size].decode("latin-1")  # so that positions count bytes
        try:
            _PARSER.raw_decode(piece)
        except json.JSONDecodeError as error:
            unterminated = error.msg.startswith("Unterminated")
            if start + size < len(line) and (unterminated or error.pos > size - _SLACK):
                size *= 4
                continue
            if not unterminated and error.pos < len(piece.rstrip()):
                return next_objects.cut_after(start + max(error.pos - _SLACK, 1))
        except (ValueError, RecursionError):
            pass
        break
    return len(line)


def _end_of(pattern: re.Pattern[bytes], line: bytes, at: int) -> int:
    match = pattern.match(line, at)
    return match.end() if match else at
