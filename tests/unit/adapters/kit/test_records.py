import pytest

from stream_svc.adapters.kit.base import Piece
from stream_svc.adapters.kit.records import skip_title
from stream_svc.model.event import Reject

TOO_LONG = Reject("too long", None)


@pytest.mark.parametrize(
    ("lines", "first_line", "wanted"),
    [
        (["title", "more", "1", "stray"], 1, [(3, "1"), (4, "stray")]),
        (["title", "more"], 1, [(1, Reject("title", None))]),
        (["title", "#"], 1, []),
        ([TOO_LONG, "title", "1"], 1, [(1, TOO_LONG), (3, "1")]),
        (["stray", "1"], 7, [(7, "stray"), (8, "1")]),
    ],
)
def test_a_title_is_skipped_only_above_a_files_records(lines, first_line, wanted):
    piece, records = Piece("", "", None, 0, first_line), enumerate(lines, first_line)
    found = skip_title(piece, records, str.isalpha, lambda x: Reject(x, None), is_banner="#".__eq__)
    assert list(found) == wanted
