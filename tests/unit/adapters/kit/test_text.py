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


@pytest.mark.parametrize("block_bytes", [1, 40, 100, 2**16])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_stanzas_hold_the_same_lines(block_bytes, line_end, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block_bytes)
    starts = [b" ", text.BOM, b"\t", None, b" ", b"\0\0", b"\0 ", b"", b"", b"\t", b" "]
    lines = [b" " if start is None else start + b"a line of some length, " * 2 for start in starts]
    data = line_end.join([*lines, b"", b" ", *lines])

    def read(numbered):
        return list(numbered(Piece.of_bytes("", "", data, 0)))

    stanzas = read(text.numbered_stanzas)
    unfolded = [line for first, stanza in stanzas for line in text.lines_of(stanza, first)]
    assert unfolded == read(text.numbered_lines)
    for _, stanza in stanzas:
        first, *below = stanza.split(b"\n")
        assert first.strip()
        assert all(line.startswith((b" ", b"\t")) for line in below)
    assert len(stanzas) < len(unfolded) or block_bytes < 100
