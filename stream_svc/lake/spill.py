"""Batches that wait their turn: compressed, and beyond a budget in a temporary file."""

import os
import tempfile
from typing import IO, NamedTuple
from weakref import finalize

import pyarrow as pa

from stream_svc.errors import ServiceError

_KEPT_BYTES = 16 * 2**20
_LZ4 = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class _InFile(NamedTuple):
    start: int
    size: int


Packed = bytes | _InFile


class Spill:
    def __init__(self, kept_bytes_per_row: int = 0) -> None:
        """That much of each row may stay in memory, on top of the budget."""
        self._room_bytes, self._kept_bytes_per_row = _KEPT_BYTES, kept_bytes_per_row
        self._file: IO[bytes] | None = None
        self._count_in_file = 0

    def pack(self, rows: pa.RecordBatch) -> Packed:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema, options=_LZ4) as writer:
            writer.write_batch(rows)
        data = sink.getvalue()
        self._room_bytes += min(self._kept_bytes_per_row * len(rows), len(data))
        if len(data) > self._room_bytes:
            return self._spilled(data)
        self._room_bytes -= len(data)
        return bytes(data)  # the sink's own has room to spare

    def unpack(self, part: pa.RecordBatch | Packed) -> pa.RecordBatch:
        if isinstance(part, pa.RecordBatch):
            return part
        if isinstance(part, _InFile):
            assert self._file
            self._file.seek(part.start)
            part = self._file.read(part.size)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(part, options=options).read_next_batch()

    def release(self, part: Packed) -> None:
        """Give its room to others. It cannot be unpacked afterwards."""
        if not isinstance(part, _InFile):
            self._room_bytes += len(part)
            return
        self._count_in_file -= 1
        if self._file and not self._count_in_file:
            self._file.truncate(0)

    def _spilled(self, data: pa.Buffer) -> _InFile:
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                finalize(self, self._file.raw.close)
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise ServiceError(
                f"cannot keep the events in a temporary file: {error}. Set TMPDIR to a folder "
                "with more room, and run this again."
            ) from None
        self._count_in_file += 1
        return _InFile(start, len(data))
