"""Opens a file or stdin as plain bytes, whatever its compression, and shows what was read."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from stream_svc.errors import SettingsError

HEAD_BYTES = 2**16
GZIP_MAGIC, ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Damage:
    """Says, once the stream has ended, if it ended early."""

    cause: str | None = None


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer unless the stream ends, so that a peek at a pipe sees enough."""
        filled = 0
        while filled < len(buffer):
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            size = min(len(buffer) - filled, len(self._rest))
            buffer[filled : filled + size], self._rest = self._rest[:size], self._rest[size:]
            filled += size
        return filled


def size_of(path: str) -> int | None:
    """None for a pipe. Raises SettingsError if there is no such file."""
    if path == "-":
        return None
    if Path(path).is_dir():
        raise SettingsError(f"{path} is a directory: name the files in it")
    try:
        return Path(path).stat().st_size or None
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def open_plain(
    path: str, on_read: Callable[[bytes], None], damage: Damage
) -> Iterator[io.BufferedReader]:
    """The content, decompressed, and in UTF-8 if it was UTF-16. `on_read` gets the raw bytes."""
    with ExitStack() as stack:
        try:
            raw = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise SettingsError(f"cannot read {path}: {error.strerror}") from None
        stream = _buffered(_shown(raw, on_read), damage)
        if stream.peek(2).startswith(GZIP_MAGIC):
            stream = _buffered(_pieces(gzip.GzipFile(fileobj=stream).read1), damage)
        elif stream.peek(4).startswith(ZSTD_MAGIC):
            stream = _buffered(_pieces(pa.CompressedInputStream(stream, "zstd").read), damage)
        if stream.peek(2).startswith(UTF_16_MARKS):
            texts = codecs.iterdecode(_pieces(stream.read), "utf-16", errors="surrogatepass")
            stream = _buffered((text.encode(errors="surrogatepass") for text in texts), damage)
        yield stream


def _pieces(read: Callable[[int], bytes]) -> Iterator[bytes]:
    return iter(lambda: read(HEAD_BYTES), b"")


def _shown(raw: IO[bytes], on_read: Callable[[bytes], None]) -> Iterator[bytes]:
    for piece in _pieces(raw.read):
        on_read(piece)
        yield piece


def _buffered(chunks: Iterator[bytes], damage: Damage) -> io.BufferedReader:
    def until_damage() -> Iterator[bytes]:
        try:
            yield from chunks
        except (EOFError, OSError, zlib.error, UnicodeError) as error:
            damage.cause = damage.cause or str(error)

    return io.BufferedReader(_Chunks(until_damage()), HEAD_BYTES)
