"""Decompresses a block of an Avro container file, and no more of it than the limit."""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable
from typing import Any

import cramjam
import pyarrow as pa

from stream_svc.errors import BadRecordError

MAX_BLOCK_BYTES = 256 * 2**20
TOO_LARGE = (
    f"a block of the Avro file is larger than the limit of {MAX_BLOCK_BYTES // 2**20} MiB: "
    "write the file with a smaller sync interval"
)
_PIECE_BYTES = 2**20


def _read_all(read: Callable[[int], bytes]) -> bytes:
    data = io.BytesIO()
    while piece := read(_PIECE_BYTES):
        if data.tell() + len(piece) > MAX_BLOCK_BYTES:
            raise BadRecordError(TOO_LARGE)
        data.write(piece)
    return data.getvalue()


def _deflate(block: bytes) -> bytes:
    inflater, source = zlib.decompressobj(wbits=-15), io.BytesIO(block)

    def read(size: int) -> bytes:
        while not inflater.eof:
            given = inflater.unconsumed_tail or source.read(size)
            if piece := inflater.decompress(given, size):
                return piece
            if not given and not inflater.eof:
                raise EOFError
        return b""

    return _read_all(read)


def _snappy(block: bytes) -> bytes:
    compressed: Any = memoryview(block)[:-4]
    if cramjam.snappy.decompress_raw_len(compressed) > MAX_BLOCK_BYTES:
        raise BadRecordError(TOO_LARGE)
    data = bytes(cramjam.snappy.decompress_raw(compressed))
    if zlib.crc32(data) != int.from_bytes(block[-4:]):
        raise ValueError("wrong checksum")
    return data


DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": _deflate,
    "snappy": _snappy,
    "zstandard": lambda block: _read_all(
        pa.CompressedInputStream(pa.BufferReader(block), "zstd").read
    ),
    "bzip2": lambda block: _read_all(bz2.BZ2File(io.BytesIO(block)).read),
    "xz": lambda block: _read_all(lzma.LZMAFile(io.BytesIO(block)).read),  # noqa: SIM115
}
"""Each raises BadRecordError beyond the limit, and an error of its own at damage."""
