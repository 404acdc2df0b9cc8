"""Reads files of events, in JSON or as Avro containers, into batches."""

import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.codecs import avro_container
from stream_svc.codecs.decoder import Decoder, frame
from stream_svc.codecs.json_split import split_json
from stream_svc.errors import BadRecordError, ServiceError
from stream_svc.files.opening import HEAD_BYTES, Damage, open_plain
from stream_svc.model.columns import concat
from stream_svc.model.event import RawRecord, Unreadable
from stream_svc.model.tables import reject_rows, with_source
from stream_svc.settings.commands import FileSettings

_CHUNK_RECORDS, _CHUNK_BYTES = 20_000, 32 * 2**20
_SHOWN_REJECTS = 5
_LOOKS_LIKE_JSON = re.compile(rb'\A(\xef\xbb\xbf)?\s*([{[]|\Z)|^[ \t[]*\{\s*"', re.MULTILINE)


class Chunk(NamedTuple):
    """Both have their source columns."""

    events: pa.RecordBatch
    rejects: pa.RecordBatch


@dataclass
class ReadReport:
    events: int = 0
    rejects: int = 0
    examples: list[str] = field(default_factory=list)
    """The first few rejects, each with its file, line and reason."""
    unusable_files: list[str] = field(default_factory=list)
    """Those with content but no event."""
    assumed_utc: bool = False


class EventFiles:
    def __init__(
        self, settings: FileSettings, received_at: int, on_read: Callable[[int], None]
    ) -> None:
        self._settings, self._received_at, self._on_read = settings, received_at, on_read
        self.report = ReadReport()

    def read(self, paths: list[str]) -> Iterator[Chunk]:
        """Raises ServiceError at a file of an unknown format."""
        for path in paths:
            source = "stdin" if path == "-" else os.fsencode(path).decode(errors="replace")
            # A decoder of its own: fingerprints ignore logical types, so two files' can collide.
            decoder = Decoder(self._settings.cluster, self._settings.timezone)
            counts: Counter[str] = Counter()
            for lines, records in _in_chunks(self._records(path, source, decoder)):
                chunk = self._decode(source, decoder, np.array(lines), records)
                counts.update(events=len(chunk.events), rejects=len(chunk.rejects))
                yield chunk
            self.report.events += counts["events"]
            self.report.rejects += counts["rejects"]
            self.report.assumed_utc |= decoder.times.assumed_utc
            if counts["rejects"] and not counts["events"]:
                self.report.unusable_files.append(source)

    def read_all(self, paths: list[str]) -> Chunk:
        nothing = self._decode("", Decoder(""), np.empty(0, np.int64), [])
        events, rejects = zip(nothing, *self.read(paths), strict=True)
        return Chunk(concat(list(events)), concat(list(rejects)))

    def _records(self, path: str, source: str, decoder: Decoder) -> Iterator[tuple[int, RawRecord]]:
        damage, line = Damage(), 0
        with open_plain(path, self._on_read, damage) as stream:
            for line, record in self._split(stream, source, decoder):
                yield line, record
        if damage.cause:
            reason = f"the file is cut off or damaged after this point: {damage.cause}"
            yield line + 1, Unreadable(reason, None)

    def _split(
        self, stream: io.BufferedReader, source: str, decoder: Decoder
    ) -> Iterator[tuple[int, RawRecord]]:
        head = stream.peek(HEAD_BYTES)
        if head.startswith(avro_container.MAGIC):
            try:
                container = avro_container.AvroContainer(stream)
            except BadRecordError as error:
                raise ServiceError(f"{source}: {error}") from None
            decoder.add_schema(container.header, container.schema)
            return enumerate(container.records(), start=1)
        if not self._settings.format and not _LOOKS_LIKE_JSON.search(head):
            raise ServiceError(
                f"{source}: unknown format, starting {head[:40]!r}. The known one is `events`: "
                "JSON objects, as lines or in an array, or an Avro container file, either of them "
                "plain, gzip or zstd."
            )
        return split_json(stream)

    def _decode(
        self, source: str, decoder: Decoder, lines: np.ndarray, records: list[RawRecord]
    ) -> Chunk:
        decoded = decoder.decode(frame(records))
        refused, bad_lines = decoded.refused.values(), lines[list(decoded.refused)]
        room = _SHOWN_REJECTS - len(self.report.examples)
        for line, record in zip(bad_lines[:room], refused, strict=False):
            self.report.examples.append(f"{source}:{line}: {record.reason}")
        received_at = np.full(len(refused), self._received_at)
        return Chunk(
            with_source(decoded.events, source, None, lines[decoded.positions]),
            reject_rows(refused, source, None, bad_lines, received_at),
        )


def _in_chunks(
    numbered: Iterator[tuple[int, RawRecord]],
) -> Iterator[tuple[list[int], list[RawRecord]]]:
    lines: list[int] = []
    records: list[RawRecord] = []
    size = 0
    for line, record in numbered:
        lines.append(line)
        records.append(record)
        size += len(record or b"")
        if len(lines) >= _CHUNK_RECORDS or size >= _CHUNK_BYTES:
            yield lines, records
            lines, records, size = [], [], 0
    if lines:
        yield lines, records
