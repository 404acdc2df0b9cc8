"""Finds the records in an Avro container file. Damage to one block spares the others."""

import bz2
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import cramjam
import fastavro
import pyarrow as pa
from fastavro.schema import to_parsing_canonical_form

from stream_svc.codecs.avro_records import AvroSchema
from stream_svc.codecs.wire import single_object_header
from stream_svc.errors import BadRecordError
from stream_svc.model.event import OVERSIZED_KEPT_BYTES, RawRecord, Reject

MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_LONGEST_FRAMING_BYTES = 20
_READ_BYTES = 2**20
_LONGEST_HEADER_BYTES = 4 * 2**20
MAX_BLOCK_BYTES = 256 * 2**20
TOO_LARGE = (
    f"a block of the Avro file is larger than the limit of {MAX_BLOCK_BYTES // 2**20} MiB: "
    "write the file with a smaller sync interval"
)


class AvroContainer:
    """Reads the file's header at once. Raises BadRecordError if that is unusable."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        start = io.BytesIO(stream.read(_LONGEST_HEADER_BYTES))
        try:
            start.read(len(MAGIC))
            metadata: Any = fastavro.schemaless_reader(start, {"type": "map", "values": "bytes"})
            self.schema = json.loads(metadata["avro.schema"])
            self.header = single_object_header(self.schema)
            codec = metadata.get("avro.codec", b"null").decode()
        except Exception:  # fastavro raises whatever the bad bytes lead to
            raise BadRecordError("the Avro file's header is cut off or damaged") from None
        self._sync, self._pending = start.read(_SYNC_BYTES), bytearray(start.read())
        if len(self._sync) < _SYNC_BYTES:
            raise BadRecordError("the Avro file's header is cut off")
        if codec not in DECOMPRESS:
            raise BadRecordError(f"unknown Avro codec {codec!r}: use {', '.join(DECOMPRESS)}")
        self._decompress = DECOMPRESS[codec]
        # This only finds where records end. The canonical form has no logical types, and so no
        # value that could be out of range.
        self._reader = AvroSchema(json.loads(to_parsing_canonical_form(self.schema)))

    def records(self) -> Iterator[RawRecord]:
        """Each record in single-object encoding, with `header` in front."""
        while self._have(_LONGEST_FRAMING_BYTES) or self._pending:
            if (end := self._end_of_block()) is None:
                yield Reject(TOO_LARGE, self._skip_block())
            else:
                block = bytes(memoryview(self._pending)[:end])
                del self._pending[: end + _SYNC_BYTES]
                yield from self._records_of(block)

    def _have(self, count: int) -> bool:
        while len(self._pending) < count and (chunk := self._stream.read(_READ_BYTES)):
            self._pending.extend(chunk)
        return len(self._pending) >= count

    def _end_of_block(self) -> int | None:
        """Where its size says or, if no sync marker is there, at the next one. None if too far."""
        pending = self._pending
        end = _stated_end(bytes(pending[:_LONGEST_FRAMING_BYTES]))
        is_plausible = end <= MAX_BLOCK_BYTES and self._have(end + _SYNC_BYTES)
        if is_plausible and pending.startswith(self._sync, end):
            return end
        searched = 0
        while (end := pending.find(self._sync, searched)) < 0:
            if len(pending) > MAX_BLOCK_BYTES:
                return None
            searched = max(len(pending) - _SYNC_BYTES, 0)
            if not self._have(len(pending) + 1):
                return len(pending)
        return end

    def _skip_block(self) -> bytes:
        """Return its start."""
        start = bytes(self._pending[:OVERSIZED_KEPT_BYTES])
        while (end := self._pending.find(self._sync)) < 0:
            del self._pending[:-_SYNC_BYTES]
            if not self._have(_SYNC_BYTES + 1):
                end = 0
                break
        del self._pending[: end + _SYNC_BYTES]
        return start

    def _records_of(self, block: bytes) -> Iterator[RawRecord]:
        framing = io.BytesIO(block)
        try:
            count, size = _count_and_size(framing)
            data = self._decompress(framing.read(size))
        except BadRecordError as error:
            yield Reject(str(error), block)
            return
        except Exception:  # each decompressor has its own
            yield Reject("a block of the Avro file is cut off or damaged", block)
            return
        stream = self._reader.stream_of(data)
        start = done = 0
        try:
            while done < count:
                self._reader.read_next(stream, unicode_errors="replace")
                yield self.header + data[start : stream.tell()]
                start, done = stream.tell(), done + 1
        except BadRecordError as error:
            reason = f"{error}; its block's last {count - done} records cannot be read"
            yield Reject(reason, data[start:])
            return
        if (rest := data[start:] + framing.read()) and not self._sync.startswith(rest):
            yield Reject("a block of the Avro file holds more than its records", rest)


def _count_and_size(framing: io.BytesIO) -> tuple[int, int]:
    count: Any = fastavro.schemaless_reader(framing, "long")
    size: Any = fastavro.schemaless_reader(framing, "long")
    return count, max(size, 0)


def _stated_end(block_start: bytes) -> int:
    framing = io.BytesIO(block_start)
    try:
        return _count_and_size(framing)[1] + framing.tell()
    except (EOFError, OverflowError):
        return 0


def _read_all(read: Callable[[int], bytes]) -> bytes:
    data = io.BytesIO()
    while piece := read(_READ_BYTES):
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
