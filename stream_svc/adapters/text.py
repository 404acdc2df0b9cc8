"""Lines of text as they really come."""

from collections.abc import Iterable, Iterator
from itertools import chain, compress

from stream_svc.adapters.base import Piece
from stream_svc.model.event import MAX_RECORD_BYTES, OVERSIZED_KEPT_BYTES, Unreadable

BOM = b"\xef\xbb\xbf"
_BLOCK_BYTES = 2**16
_TOO_LONG = f"the line is longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB"


def as_text(data: bytes) -> str:
    """UTF-8 if it is that, else Latin-1: schedulers store names as the bytes they were given."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def numbered_lines(piece: Piece) -> Iterator[tuple[int, bytes | Unreadable]]:
    """The lines that are not blank, with no line end, and no byte-order mark on any of them."""
    return chain.from_iterable(_by_block(piece))


def _by_block(piece: Piece) -> Iterator[Iterable[tuple[int, bytes | Unreadable]]]:
    """So that no Python runs for a plain line."""
    stream, number = piece.stream, piece.first_line
    while block := stream.read(_BLOCK_BYTES):
        *lines, last = block.split(b"\n")
        last += stream.readline(MAX_RECORD_BYTES + 1 - len(last))
        if any(sign in block for sign in (BOM, b"\0", b"\r")):
            lines = list(map(_content, lines))
        is_too_long = len(last) > MAX_RECORD_BYTES
        lines.append(b"" if is_too_long else _content(last))
        yield compress(enumerate(lines, number), map(bytes.strip, lines))
        number += len(lines)
        if is_too_long:
            yield [(number - 1, Unreadable(_TOO_LONG, last[:OVERSIZED_KEPT_BYTES]))]
            while last and not last.endswith(b"\n"):
                last = stream.readline(MAX_RECORD_BYTES)


def _content(line: bytes) -> bytes:
    """A log that was truncated under its writer starts with NULs."""
    return line.removeprefix(BOM).lstrip(b"\0").rstrip(b"\r\n")
