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
from fastavro.schema import to_parsing_canonical_form

from stream_svc.codecs.avro_records import AvroSchema
from stream_svc.codecs.wire import single_object_header
from stream_svc.errors import BadRecordError
from stream_svc.model.event import RawRecord, Unreadable

MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_LONGEST_FRAMING_BYTES = 20
_READ_BYTES = 2**20
_DECOMPRESS: dict[str, Callable[[bytes], Any]] = {
    "null": bytes,
    "deflate": lambda block: zlib.decompress(block, wbits=-15),
    "snappy": lambda block: cramjam.snappy.decompress_raw(block[:-4]),  # then a checksum
    "zstandard": cramjam.zstd.decompress,
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
}


class AvroContainer:
    """Reads the file's header at once. Raises BadRecordError if that is unusable."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        try:
            stream.read(len(MAGIC))
            metadata: Any = fastavro.schemaless_reader(stream, {"type": "map", "values": "bytes"})
            self.schema = json.loads(metadata["avro.schema"])
            self.header = single_object_header(self.schema)
            codec = metadata.get("avro.codec", b"null").decode()
        except Exception:  # fastavro raises whatever the bad bytes lead to
            raise BadRecordError("the Avro file's header is cut off or damaged") from None
        self._sync = stream.read(_SYNC_BYTES)
        if len(self._sync) < _SYNC_BYTES:
            raise BadRecordError("the Avro file's header is cut off")
        if codec not in _DECOMPRESS:
            raise BadRecordError(f"unknown Avro codec {codec!r}: use {', '.join(_DECOMPRESS)}")
        self._decompress = _DECOMPRESS[codec]
        # This only finds where records end. The canonical form has no logical types, and so no
        # value that could be out of range.
        self._reader = AvroSchema(json.loads(to_parsing_canonical_form(self.schema)))

    def records(self) -> Iterator[RawRecord]:
        """Each record in single-object encoding, with `header` in front."""
        for block in self._blocks():
            yield from self._records_of(block)

    def _blocks(self) -> Iterator[bytes]:
        """A block ends where its size says or, if no sync marker is there, at the next one."""
        pending = bytearray()

        def have(count: int) -> bool:
            while len(pending) < count and (chunk := self._stream.read(_READ_BYTES)):
                pending.extend(chunk)
            return len(pending) >= count

        while have(_LONGEST_FRAMING_BYTES) or pending:
            end = _stated_end(bytes(pending[:_LONGEST_FRAMING_BYTES]))
            if not (have(end + _SYNC_BYTES) and pending.startswith(self._sync, end)):
                while (end := pending.find(self._sync)) < 0 and have(2 * len(pending)):
                    pass
                end = len(pending.partition(self._sync)[0])
            yield bytes(pending[:end])
            del pending[: end + _SYNC_BYTES]

    def _records_of(self, block: bytes) -> Iterator[RawRecord]:
        framing = io.BytesIO(block)
        try:
            count, size = _count_and_size(framing)
            data = bytes(self._decompress(framing.read(size)))
        except Exception:  # each decompressor has its own
            yield Unreadable("a block of the Avro file is cut off or damaged", block)
            return
        stream = io.BytesIO(data)
        start = done = 0
        try:
            while done < count:
                self._reader.read_next(stream, unicode_errors="replace")
                yield self.header + data[start : stream.tell()]
                start, done = stream.tell(), done + 1
        except BadRecordError as error:
            reason = f"{error}; its block's last {count - done} records cannot be read"
            yield Unreadable(reason, data[start:])
            return
        if (rest := data[start:] + framing.read()) and not self._sync.startswith(rest):
            yield Unreadable("a block of the Avro file holds more than its records", rest)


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
