"""Reads numbered lines, whatever their encoding, line ends, padding and length."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress

import numpy as np

from stream_svc.adapters.kit.base import Piece
from stream_svc.columnar.arrays import Ints, Mask, count_line_ends
from stream_svc.model.event import MAX_RECORD_BYTES, OVERSIZED_KEPT_BYTES, Reject

BOM = b"\xef\xbb\xbf"
_BLOCK_BYTES = 2**16
_LINES_TRIED = 50
_LINE_END, _COMMENT_SIGN, _SPACE, _TAB = b"\n# \t"
_BLANKS = b" \t\r\v\f\0"
_SHORT_LINE_BYTES, _MANY_COMMENTS = 12, 128
_FEWEST_DELIMITERS = 4  # of any record or header
_TOO_LONG = f"the line is longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB"


def as_text(data: bytes) -> str:
    """UTF-8 if it is that, else Latin-1: schedulers store names as the bytes they were given."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def first_lines(head: bytes) -> list[str]:
    """The lines at the top of a file that are worth trying to detect its format."""
    return [as_text(line) for line in head.removeprefix(BOM).splitlines()[:_LINES_TRIED]]


def numbered_lines(
    piece: Piece, *, comments: bool = False, delimiters: bytes = b""
) -> Iterator[tuple[int, bytes | Reject]]:
    """The lines that are not blank, with no line end, and no byte-order mark on any of them.

    With `comments`, only the first of very many in a row that start with # are sure to be given.
    A line with several of the `delimiters` is no comment.
    """
    return chain.from_iterable(_by_block(piece, _Sieve(comments, delimiters).lines))


def numbered_stanzas(piece: Piece) -> Iterator[tuple[int, bytes | Reject]]:
    """As `numbered_lines` with `comments`, but a line may bring the indented ones below it.

    That saves a step for each of them. They can include blank ones, and can still come singly.
    """
    return chain.from_iterable(_by_block(piece, _Sieve(True, b"").stanzas))


def lines_of(text: bytes, first: int) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank, with their numbers."""
    lines = text.split(b"\n")
    return compress(enumerate(lines, first), map(bytes.strip, lines))


def numbered_texts(
    piece: Piece, *, comments: bool = False, delimiters: bytes = b""
) -> Iterator[tuple[int, str | Reject]]:
    """As `numbered_lines`, but decoded and stripped, and a lone CR ends a line too."""
    for number, content in numbered_lines(piece, comments=comments, delimiters=delimiters):
        if isinstance(content, Reject):
            yield number, content
        else:
            texts = filter(None, map(bytes.strip, content.split(b"\r")))
            yield from ((number, as_text(text)) for text in texts)


class _Sieve:
    """Passes over lines by the block: a megabyte of gzip can hold a billion."""

    def __init__(self, comments: bool, delimiters: bytes) -> None:
        self._has_comments, self._delimiters = comments, delimiters
        self._comments_in_a_row = 0

    def lines(self, block: bytes, first: int, count: int) -> Iterable[tuple[int, bytes]]:
        """Of a block of `count` lines, each with its end."""
        if not self._is_mostly_filler(block, count):
            return lines_of(_contents(block), first)
        numbers, lines = self._sifted(block, first)
        lines = list(map(_content, lines))
        return compress(zip(numbers, lines, strict=True), map(bytes.strip, lines))

    def stanzas(self, block: bytes, first: int, count: int) -> Iterable[tuple[int, bytes]]:
        if self._is_mostly_filler(block, count):
            return self.lines(block, first, count)
        return _stanzas(_contents(block), first)

    def _is_mostly_filler(self, block: bytes, count: int) -> bool:
        if count * _SHORT_LINE_BYTES > len(block):
            return True
        if self._has_comments and b"#" in block:
            signs = np.count_nonzero(np.frombuffer(block, np.uint8) == _COMMENT_SIGN)
            if signs > _MANY_COMMENTS:
                return True
        self._comments_in_a_row = 0
        return False

    def _sifted(self, block: bytes, first: int) -> tuple[list[int], list[bytes]]:
        if block.isspace():
            return [], []
        text = np.frombuffer(b"\n" + block.replace(BOM, b"").translate(None, _BLANKS), np.uint8)
        initials = text[1:].compress(text[:-1] == _LINE_END)
        places = np.flatnonzero(initials != _LINE_END)
        if self._has_comments and len(places):
            is_comment = (initials == _COMMENT_SIGN) & ~self._may_be_records(block, len(initials))
            places = places[self._are_wanted(is_comment.take(places))]
        if not len(places):
            return [], []
        starts = _line_starts(block)
        spans = zip(starts[places].tolist(), starts[places + 1].tolist(), strict=True)
        return (places + first).tolist(), [block[start:end] for start, end in spans]

    def _may_be_records(self, block: bytes, count: int) -> Mask:
        if not any(sign in block for sign in self._delimiters):
            return np.zeros(count, np.bool_)
        others = bytes(set(range(256)) - {_LINE_END, *self._delimiters})
        return np.diff(_line_starts(block.translate(None, others))) > _FEWEST_DELIMITERS

    def _are_wanted(self, is_comment: Mask) -> Mask:
        before = self._comments_in_a_row
        if before >= _MANY_COMMENTS and is_comment.all():
            return ~is_comment
        places = np.arange(len(is_comment))
        in_a_row = places - np.maximum.accumulate(np.where(is_comment, -1 - before, places))
        self._comments_in_a_row = int(in_a_row[-1])
        wanted: Mask = in_a_row <= _MANY_COMMENTS
        return wanted


def _line_starts(block: bytes) -> Ints:
    """And where the last line ends."""
    return np.flatnonzero(np.frombuffer(b"\n" + block, np.uint8) == _LINE_END)


def _stanzas(block: bytes, first: int) -> Iterator[tuple[int, bytes]]:
    starts = _line_starts(block)
    initials = np.frombuffer(block, np.uint8).take(starts[1:-1])
    places = np.flatnonzero(np.r_[True, (initials != _SPACE) & (initials != _TAB), True])
    edges = starts.take(places).tolist()
    for number, start, end in zip((places + first).tolist(), edges, edges[1:], strict=False):
        if block[start] > _SPACE or block[start : block.index(b"\n", start)].strip():
            yield number, block[start : end - 1]
        else:
            yield from lines_of(block[start:end], number)


def _by_block(
    piece: Piece, split: Callable[[bytes, int, int], Iterable[tuple[int, bytes]]]
) -> Iterator[Iterable[tuple[int, bytes | Reject]]]:
    """So that no Python runs for a plain line."""
    stream, number = piece.stream, piece.first_line
    while block := stream.read(_BLOCK_BYTES):
        end = block.rfind(b"\n") + 1
        last = block[end:] + stream.readline(MAX_RECORD_BYTES + 1 - (len(block) - end))
        is_too_long = len(last) > MAX_RECORD_BYTES
        block = b"".join((block[:end], b"" if is_too_long else last.removesuffix(b"\n"), b"\n"))
        yield split(block, number, count := count_line_ends(block))
        number += count
        if is_too_long:
            yield [(number - 1, Reject(_TOO_LONG, last[:OVERSIZED_KEPT_BYTES]))]
            while last and not last.endswith(b"\n"):
                last = stream.readline(MAX_RECORD_BYTES)


def _contents(block: bytes) -> bytes:
    has_marks = BOM[:1] in block and BOM in block  # one byte is found far sooner than three
    if has_marks or b"\0" in block or b"\r" in block:
        return b"\n".join(map(_content, block.split(b"\n")))
    return block


def _content(line: bytes) -> bytes:
    """A log that was truncated under its writer starts with NULs."""
    return line.removeprefix(BOM).lstrip(b"\0").rstrip(b"\r\n")
