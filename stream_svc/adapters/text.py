"""Lines of text as they really come."""

from collections.abc import Iterator

from stream_svc.adapters.base import Piece
from stream_svc.model.event import MAX_RECORD_BYTES, OVERSIZED_KEPT_BYTES, Unreadable

BOM = b"\xef\xbb\xbf"
_TOO_LONG = f"the line is longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB"


def as_text(data: bytes) -> str:
    """UTF-8 if it is that, else Latin-1: schedulers store names as the bytes they were given."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def numbered_lines(piece: Piece) -> Iterator[tuple[int, bytes | Unreadable]]:
    """The lines that are not blank, with no line end, and no byte-order mark on any of them."""
    lines = iter(lambda: piece.stream.readline(MAX_RECORD_BYTES + 1), b"")
    for number, line in enumerate(lines, start=piece.first_line):
        if len(line) > MAX_RECORD_BYTES:
            yield number, Unreadable(_TOO_LONG, line[:OVERSIZED_KEPT_BYTES])
            while not line.endswith(b"\n"):
                line = next(lines, b"\n")
            continue
        # A log that was truncated under its writer starts with NULs.
        content = line.removeprefix(BOM).lstrip(b"\0").rstrip(b"\r\n")
        if content and not content.isspace():
            yield number, content
