"""Splits the bytes of a growing file or a pipe into pieces of whole records."""

from stream_svc.adapters.armada import framing
from stream_svc.adapters.kit.base import Piece
from stream_svc.adapters.kit.text import BOM
from stream_svc.adapters.translator import Translator
from stream_svc.codecs import avro_container
from stream_svc.errors import ServiceError
from stream_svc.files.opening import GZIP_MAGIC, HEAD_BYTES, UTF_16_MARKS, ZSTD_MAGIC
from stream_svc.forward.sources.source import stream_of

LONGEST_WAIT_BYTES = 64 * 2**20
"""A record that is still unfinished at this size never will be."""
_QUIET_SECONDS = 5


class Splitter:
    def __init__(self, translator: Translator, format: str | None = None, line: int = 1) -> None:
        self._translator = translator
        self.format, self.line = format, line
        self.has_more = False
        """Whether the last split stopped early, since its records expand to enough for a round."""

    def split(
        self, source: str, data: bytes, written_at: int, quiet_seconds: float, *, is_last: bool
    ) -> tuple[list[Piece], int]:
        """Return at most one piece, and the number of bytes that were consumed."""
        self.has_more = False
        if not data.removeprefix(BOM).strip():
            is_done = is_last or len(data) >= HEAD_BYTES
            self.line += data.count(b"\n") * is_done
            return [], len(data) * is_done
        try:
            format = self.format or self._format_of(source, data)
        except ServiceError:
            # The lines that show the format may be yet to come.
            is_settled = quiet_seconds > _QUIET_SECONDS and data.endswith(b"\n")
            if is_last or is_settled or len(data) >= HEAD_BYTES:
                raise
            return [], 0
        adapter = self._translator.adapter(format)
        size, enough = 0, adapter.bytes_for_one_round(data)
        while not size and enough < len(data):
            size, enough = adapter.whole_records(format, data[:enough]), 2 * enough
        self.has_more = size > 0
        size = size or (len(data) if is_last else adapter.whole_records(format, data))
        if not size and len(data) >= LONGEST_WAIT_BYTES:
            size = data.rfind(b"\n") + 1 or len(data)
        if not size:
            return [], 0
        piece = Piece(format, source, stream_of(data[:size]), written_at, self.line)
        self.format = format
        if format == "armada":  # its "lines" are messages
            self.line += sum(1 for _ in framing.messages(stream_of(data[:size])))
        else:
            self.line += data.count(b"\n", 0, size)
        return [piece], size

    def _format_of(self, source: str, data: bytes) -> str:
        if needs_whole_read(data):
            raise ServiceError(
                f"{source} is compressed, Avro or UTF-16, and cannot be read while it grows: "
                "forward it when it is complete"
            )
        return self._translator.format_of(source, data[:HEAD_BYTES])


def needs_whole_read(head: bytes) -> bool:
    """Whether a file that starts so can only be read from its start."""
    return head.startswith((GZIP_MAGIC, ZSTD_MAGIC, avro_container.MAGIC, *UTF_16_MARKS))
