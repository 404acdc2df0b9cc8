"""The service's own events, or any records through a mapping: in files or as messages."""

import io
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from stream_svc.adapters import delimited
from stream_svc.adapters.kit.base import Adapter, Columns, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.state import keep_latest
from stream_svc.codecs import avro_container, wire
from stream_svc.codecs.context import KafkaRecord, context_of
from stream_svc.codecs.decoder import Decoded, Decoder
from stream_svc.codecs.framing import Framed, frame
from stream_svc.codecs.json_split import split_json
from stream_svc.columnar.arrays import concat
from stream_svc.columnar.sizes import BATCH_BYTES
from stream_svc.errors import BadRecordError, ServiceError
from stream_svc.model.event import RawRecord

_CHUNK_RECORDS, _MOST_HEADERS = 20_000, 1000
_AVRO = (avro_container.MAGIC, wire.SINGLE_OBJECT_MAGIC)
_LOOKS_LIKE_JSON = re.compile(rb'\A(\xef\xbb\xbf)?\s*([{[]|\Z)|^[ \t[]*\{\s*"', re.MULTILINE)
_STARTS_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?[\s\x1e]*([{[]|\Z)|(?:.*\n){1,3}[ \t]*\{\s*"')
_LAID_OUT = re.compile(rb"\{[ \t\r]*(\n|\Z)")


class Events(Adapter):
    name = "events"
    formats = ("events",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks, saved)
        self.message_decoder = self._new_decoder()
        """A live feed adds the writer schemas that its messages need."""
        self.missing_schemas: dict[bytes, str] = {}
        """And says, by header, why one could not be had."""
        self._messages: list[tuple[str, KafkaRecord, int]] = []
        self._headers = msgspec.convert(saved or {}, dict[str, delimited.Header])
        """Of the tables that a mapping reads, by source."""

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        return "events" if head.startswith(_AVRO) or _LOOKS_LIKE_JSON.search(head) else None

    def read(self, piece: Piece) -> Iterator[Item]:
        if piece.is_message:  # decoded together at the flush, which is far cheaper
            record = piece.record or KafkaRecord(piece.stream.read(), None, ())
            self._messages.append((piece.source, record, piece.written_at))
            return
        # A decoder of its own: fingerprints ignore logical types, so two files' can collide.
        decoder = self._new_decoder()
        numbered = self.records_of(piece, decoder, may_be_a_table="" in self.options.mappings)
        for numbers, records in _in_chunks(numbered):
            lines = np.array(numbers) + (piece.first_line - 1)
            decoded = self._decode(decoder, frame(records))
            if decoded.skipped:
                self.remarks.understood.add(piece.source)
            for position, value in (*decoded.rejects.items(), *decoded.auxiliary.items()):
                yield Translated(piece.source, int(lines[position]), value)
            yield Columns(piece.source, lines[decoded.positions], decoded.events)
        if (header := self._headers.get(piece.source)) and (mapping := decoder.mapping_of("")):
            for wanted, name in mapping.misspelt(header.names):
                warning = f"the mapping asks for {wanted!r}, but the header has {name!r}"
                self.remarks.warnings[warning] += 1

    def records_of(
        self, piece: Piece, decoder: Decoder, *, may_be_a_table: bool
    ) -> Iterable[tuple[int, RawRecord]]:
        """Each with its line in the piece. The decoder gets a container's schema."""
        if piece.starts_a_file:
            self._headers.pop(piece.source, None)
            head = piece.stream.peek(2**16)
            if may_be_a_table and not (head.startswith(_AVRO) or _STARTS_AS_JSON.match(head)):
                self._headers[piece.source] = delimited.Header(list(self.options.columns))
        if header := self._headers.get(piece.source):
            return ((n - piece.first_line + 1, row) for n, row in delimited.rows_of(piece, header))
        return _split(piece, decoder)

    def save(self) -> Any:
        keep_latest(self._headers, _MOST_HEADERS)
        return msgspec.to_builtins(self._headers) or None

    def flush(self) -> Iterator[Item]:
        """Each topic has its own schema ids. The events keep their order across topics."""
        messages, self._messages = self._messages, []
        by_topic: dict[str, list[int]] = defaultdict(list)
        for at, (place, _, _) in enumerate(messages):
            by_topic[place.partition("/")[0]].append(at)  # TOPIC/PARTITION:OFFSET
        batches, positions = [], []
        for topic, rows in by_topic.items():
            _, records, sent_at = zip(*(messages[at] for at in rows), strict=True)
            is_mapped = self.message_decoder.mapping_of(topic)
            context = context_of(records, np.array(sent_at)) if is_mapped else None
            framed = frame([record.value for record in records], topic, context=context)
            decoded = self._decode(self.message_decoder, framed)
            for position, value in (*decoded.rejects.items(), *decoded.auxiliary.items()):
                yield Translated(messages[rows[position]][0], 1, value)
            batches.append(decoded.events)
            positions.append(np.array(rows)[decoded.positions])
        if messages:
            events = concat(batches).take(np.argsort(np.concatenate(positions), kind="stable"))
            yield Columns(messages[0][0], np.ones(len(events), np.int64), events)

    def whole_records(self, format: str, data: bytes) -> int:
        if "" in self.options.mappings and not _STARTS_AS_JSON.match(data):
            return delimited.whole_rows(data)
        records = deque(split_json(io.BufferedReader(io.BytesIO(data), 2**16)), maxlen=2)
        if not records:
            return 0
        last = records[-1][1]
        start = data.rfind(last)
        if start < 0:  # it has a byte-order mark inside, and is bad however it goes on
            return data.rfind(b"\n") + 1
        if _is_finished(last, following=data[start + len(last) :]):
            return len(data)
        line_start = data.rfind(b"\n", 0, start) + 1
        return 0 if len(records) == 1 else start if data[line_start:start].strip() else line_start

    def _new_decoder(self) -> Decoder:
        return Decoder(self.options.cluster or "default", self.options.zone, self.options.mappings)

    def _decode(self, decoder: Decoder, framed: Framed) -> Decoded:
        decoded = decoder.decode(framed, self.missing_schemas)
        self.remarks.assumed_utc |= decoder.times.assumed_utc
        self.remarks.skipped += decoded.skipped
        self.remarks.extra += decoded.extra
        return decoded


def _is_finished(record: bytes, following: bytes) -> bool:
    """Whether a file's last record is whole, or else beyond being put right by what comes."""
    text = (record + following).decode("latin-1")
    try:
        json.JSONDecoder().raw_decode(text)
    except json.JSONDecodeError as error:
        is_open = record.count(b"{") > record.count(b"}")
        if error.pos >= len(text.rstrip()) and error.msg.startswith("Expecting"):
            return False
        return b"\n" in following and not (is_open and _LAID_OUT.match(record))
    except (ValueError, RecursionError):
        return b"\n" in following
    return record.startswith(b"{") or b"\n" in following


def _split(piece: Piece, decoder: Decoder) -> Iterable[tuple[int, RawRecord]]:
    if not piece.stream.peek(len(avro_container.MAGIC)).startswith(avro_container.MAGIC):
        return _without_array_ends(split_json(piece.stream), is_continued=piece.first_line > 1)
    try:
        container = avro_container.AvroContainer(piece.stream)
    except BadRecordError as error:
        raise ServiceError(f"{piece.source}: {error}") from None
    decoder.add_schema(container.header, container.schema)
    return enumerate(container.records(), start=1)


def _without_array_ends(
    numbered: Iterator[tuple[int, bytes]], *, is_continued: bool
) -> Iterator[tuple[int, bytes]]:
    """A lone bracket may close an array that an earlier piece opened, even on the first line."""
    for record in numbered:
        if record[1] != b"]":
            yield record
        elif not is_continued and (following := next(numbered, None)):
            yield from (record, following)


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
        if len(lines) >= _CHUNK_RECORDS or size >= BATCH_BYTES:
            yield lines, records
            lines, records, size = [], [], 0
    if lines:
        yield lines, records
