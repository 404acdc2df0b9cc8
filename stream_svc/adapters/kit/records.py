"""Finds the records of a piece, below any title or shell prompt that was saved with them."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from stream_svc.adapters.kit.base import Piece
from stream_svc.codecs.json_split import split_json
from stream_svc.model.event import Reject

_Text = TypeVar("_Text", str, bytes)


def json_records(piece: Piece) -> Iterator[tuple[int, bytes]]:
    """The text of each JSON record, with the number of its first line. A message is one record."""
    records = [(1, piece.stream.read())] if piece.is_message else split_json(piece.stream)
    return ((line + piece.first_line - 1, record) for line, record in records)


def skip_title(
    piece: Piece,
    records: Iterable[tuple[int, _Text | Reject]],
    is_title: Callable[[_Text], bool],
    refuse: Callable[[_Text], Reject] | None = None,
    *,
    is_banner: Callable[[_Text], bool] | None = None,
    most_lines: float = math.inf,
) -> Iterator[tuple[int, _Text | Reject]]:
    """Drop the lines at the top of a file for which `is_title` holds, up to `most_lines`.

    A file that is all title is probably the wrong file, so `refuse` makes a reject of its first
    line. A banner is a line of the scheduler's own: it is dropped, and excuses the lines above it.
    """
    records = iter(records)
    if piece.starts_a_file:
        title: tuple[int, _Text] | None = None
        for line, record in records:
            if isinstance(record, Reject):
                yield line, record
            elif is_banner and is_banner(record):
                title = None
            elif line <= most_lines and is_title(record):
                title = title or (line, record)
            else:
                title = None
                yield line, record
                break
        if title and refuse:
            yield title[0], refuse(title[1])
    yield from records
