import io

import pytest

from stream_svc.adapters.kit import text
from stream_svc.adapters.kit.base import Piece


@pytest.mark.parametrize("block_bytes", [1, 2, 5, 8])
def test_lines_are_the_same_wherever_a_block_ends(block_bytes, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(text, "MAX_RECORD_BYTES", 8)
    data = b"\xef\xbb\xbfa\r\n\n \t\n\0\0 b\n1234567\n12345678\n" + b"x" * 30 + b"\nc\nd\n\r\ne"
    lines = text.numbered_lines(Piece("", "", io.BufferedReader(io.BytesIO(data)), 0, 11))
    found = {number: line if isinstance(line, bytes) else None for number, line in lines}
    too_long = {16: None, 17: None}
    assert found == {11: b"a", 14: b" b", 15: b"1234567", **too_long, 18: b"c", 19: b"d", 21: b"e"}
