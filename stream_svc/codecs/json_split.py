"""Finds the records in a file of JSON: lines, arrays, or indented objects one after another."""

import json
import re
from collections.abc import Iterable, Iterator

_BOM = b"\xef\xbb\xbf"
_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_NEXT_BRACKET = re.compile(rb'(?:[^][{}"]++|' + _STRING + rb")*+([][{}])")
_SCALAR_ELEMENT = re.compile(rb'(?:[^],"]++|' + _STRING + rb")*+")
_SEPARATORS = re.compile(rb"[\s,\x1e]*")
_OPENS_ARRAY = re.compile(rb"\[(?:\s*$|[^{]*\{)")
_OPENS_ARRAY_AMONG_LINES = re.compile(rb"\[\s*\{")
_TWO_OBJECTS = re.compile(rb"\}[\s,]*\{")
_NEXT_OBJECT = re.compile(rb'[^:[\s]\s*?(,?\s*\{\s*")')
_PARSER = json.JSONDecoder(strict=False)
_SLACK = 12  # the parser notices a fault this many bytes away at most
_EMPTY_ARRAY = re.compile(rb"\[\s*\]")


def split_json(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each record's first line number and its bytes, valid or not.

    A record that is cut off ends where the next one begins, so it does not take that one along.
    """
    splitter = _Splitter()
    for number, raw_line in enumerate(lines, start=1):
        line = raw_line.removeprefix(_BOM)  # on any line: files get concatenated
        text = line.strip()
        if splitter.is_open:
            if splitter.is_continued_by(line, text):
                yield from splitter.scan(number, line)
                continue
            yield splitter.close()
        if text[:1] == b"{" and text[-1:] == b"}" and _is_one_record(text):
            splitter.note_record()
            yield number, text
        elif text:
            yield from splitter.scan(number, line)
    if splitter.is_open:
        yield splitter.close()


def _is_one_record(text: bytes) -> bool:
    braces = text.count(b"{")
    return braces == 1 or (braces <= text.count(b"}") and not _TWO_OBJECTS.search(text))


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


class _Splitter:
    """Follows brackets through whatever is not simply one object on one line."""

    def __init__(self) -> None:
        self._seen_bare_record = False
        self._in_array = False
        self._depth = 0
        self._pieces: list[bytes] = []
        self._first_line = 0
        self._first_indent = 0

    @property
    def is_open(self) -> bool:
        return self._depth > 0

    def note_record(self) -> None:
        self._seen_bare_record |= not self._in_array

    def is_continued_by(self, line: bytes, text: bytes) -> bool:
        if not text:
            return True
        deeper = _indent(line) > self._first_indent
        if self._pieces[0].strip() == b"{":  # it is laid out over lines
            return deeper or text[:1] != b"{"
        broke_between_values = self._pieces[-1].rstrip()[-1:] in b"{[,:"
        return text[:1] in b"}]," or (broke_between_values and (deeper or text[:1] == b'"'))

    def close(self) -> tuple[int, bytes]:
        record = b"".join(self._pieces).strip()
        self._pieces, self._depth = [], 0
        return self._first_line, record

    def scan(self, number: int, line: bytes) -> Iterator[tuple[int, bytes]]:
        at, end = 0, len(line)
        while at < len(line):
            if not self.is_open:
                at = _end_of(_SEPARATORS, line, at)
                if at == len(line):
                    return
                if (after := self._array_bracket(line, at)) > at:
                    at = after
                    continue
                if line[at] not in b"{[":
                    end = _end_of(_SCALAR_ELEMENT, line, at) if self._in_array else len(line)
                    yield number, line[at:end].strip()
                    at = end
                    continue
                self.note_record()
                self._first_line, self._first_indent = number, _indent(line)
                end = _latest_end(line, at)
            at = self._follow_brackets(line, at, end)
            if not self.is_open or at < len(line):
                yield self.close()

    def _array_bracket(self, line: bytes, at: int) -> int:
        """The position after a bracket of the array that holds the records, if one is here."""
        if self._in_array and line[at : at + 1] == b"]":
            self._in_array = False
            return at + 1
        opens = _OPENS_ARRAY_AMONG_LINES if self._seen_bare_record else _OPENS_ARRAY
        if not self._in_array and opens.match(line, at):
            self._in_array = True
            return at + 1
        return at if self._seen_bare_record or self._in_array else _end_of(_EMPTY_ARRAY, line, at)

    def _follow_brackets(self, line: bytes, start: int, end: int) -> int:
        at = start
        while bracket := _NEXT_BRACKET.match(line, at, end):
            at = bracket.end()
            self._depth += 1 if bracket[1] in b"{[" else -1
            if not self._depth:
                break
        else:
            at = end
        self._pieces.append(line[start:at])
        return at


def _latest_end(line: bytes, start: int) -> int:
    """Where the next object begins, if the one that starts here is malformed; else the line's end.

    A stray quote or a missing brace would otherwise take along the rest of a one-line array.
    """
    size = 2048
    while True:
        piece = line[start : start + size].decode("latin-1")  # so that positions count bytes
        try:
            _PARSER.raw_decode(piece)
        except json.JSONDecodeError as error:
            unterminated = error.msg.startswith("Unterminated")
            if start + size < len(line) and (unterminated or error.pos > size - _SLACK):
                size *= 4
                continue
            is_cut = unterminated or error.pos >= len(piece.rstrip())
            following = _NEXT_OBJECT.search(line, start + max(error.pos - _SLACK, 1))
            return following.start(1) if following and not is_cut else len(line)
        except (ValueError, RecursionError):
            pass
        return len(line)


def _end_of(pattern: re.Pattern[bytes], line: bytes, at: int) -> int:
    match = pattern.match(line, at)
    return match.end() if match else at
