"""The service's own events, as JSON or in an Avro container file."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from stream_svc.adapters.base import Adapter, Columns, Item, Piece, Translated
from stream_svc.codecs import avro_container
from stream_svc.codecs.decoder import Decoder, frame
from stream_svc.codecs.json_split import split_json
from stream_svc.errors import BadRecordError, ServiceError
from stream_svc.model.event import RawRecord

_CHUNK_RECORDS, _CHUNK_BYTES = 20_000, 32 * 2**20
_LOOKS_LIKE_JSON = re.compile(rb'\A(\xef\xbb\xbf)?\s*([{[]|\Z)|^[ \t[]*\{\s*"', re.MULTILINE)


class Events(Adapter):
    name = "events"
    formats = ("events",)

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        is_ours = head.startswith(avro_container.MAGIC) or _LOOKS_LIKE_JSON.search(head)
        return "events" if is_ours else None

    def read(self, piece: Piece) -> Iterator[Item]:
        # A decoder of its own: fingerprints ignore logical types, so two files' can collide.
        decoder = Decoder(self.options.cluster or "default", self.options.zone)
        for numbers, records in _in_chunks(_split(piece, decoder)):
            lines = np.array(numbers) + (piece.first_line - 1)
            decoded = decoder.decode(frame(records))
            self.remarks.assumed_utc |= decoder.times.assumed_utc
            for position, refused in decoded.refused.items():
                yield Translated(piece.source, int(lines[position]), refused)
            yield Columns(piece.source, lines[decoded.positions], decoded.events)


def _split(piece: Piece, decoder: Decoder) -> Iterable[tuple[int, RawRecord]]:
    if piece.is_message:
        return [(1, piece.stream.read())]
    if not piece.stream.peek(len(avro_container.MAGIC)).startswith(avro_container.MAGIC):
        return split_json(piece.stream)
    try:
        container = avro_container.AvroContainer(piece.stream)
    except BadRecordError as error:
        raise ServiceError(f"{piece.source}: {error}") from None
    decoder.add_schema(container.header, container.schema)
    return enumerate(container.records(), start=1)


def _in_chunks(
    numbered: Iterable[tuple[int, RawRecord]],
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
