"""Reads and decodes the first records of a file or a topic."""

from collections.abc import Iterable, Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import islice
from typing import cast

import numpy as np
import pyarrow as pa

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.events import Events
from stream_svc.adapters.kit.base import Piece
from stream_svc.adapters.translator import Translator
from stream_svc.clock import wall_micros
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import Framed, frame
from stream_svc.codecs.times import ASSUMED_UTC
from stream_svc.columnar.arrays import empty_batch
from stream_svc.errors import ServiceError
from stream_svc.files.opening import HEAD_BYTES, Damage, open_plain, size_of
from stream_svc.files.reading import source_name, translator_for
from stream_svc.files.schemas import decoder_for
from stream_svc.kafka.feed import Records
from stream_svc.kafka.from_settings import brokers_of, registry_of
from stream_svc.kafka.reader import KafkaHistory
from stream_svc.kafka.writer_schemas import WriterSchemas
from stream_svc.model.event import RawRecord, Reject
from stream_svc.model.tables import EVENT
from stream_svc.settings.preview import PreviewSettings

_MOST_BYTES = 128 * 2**20


@dataclass
class Record:
    place: str
    value: bytes | None
    """As a mapping sees it. None for a scheduler's own record, and for one that is unreadable."""
    partition: int = 0
    events: range = range(0)
    """Its rows among the sample's events."""
    reason: str | None = None
    is_auxiliary: bool = False

    @property
    def is_skipped(self) -> bool:
        return not (self.events or self.reason or self.is_auxiliary)


@dataclass
class Sample:
    source: str
    format: str = "events"
    records: list[Record] = field(default_factory=list)
    batches: list[pa.RecordBatch] = field(default_factory=lambda: [empty_batch(EVENT)])
    contexts: list[pa.RecordBatch] = field(default_factory=list)
    """Of a topic's records."""
    is_whole: bool = True
    needs_a_mapping: bool = False
    """Whether its format is one that only a mapping reads."""
    warnings: list[str] = field(default_factory=list)

    def add(
        self,
        decoder: Decoder,
        framed: Framed,
        places: list[str],
        no_schema: dict[bytes, str],
        partition: int = 0,
    ) -> None:
        decoded, (values, _) = decoder.decode(framed, no_schema), decoder.as_json(framed, no_schema)
        bounds = np.searchsorted(decoded.positions, np.arange(len(places) + 1))
        bounds += sum(map(len, self.batches))
        for at, (place, value) in enumerate(zip(places, values.to_pylist(), strict=True)):
            reason = decoded.rejects[at].reason if at in decoded.rejects else None
            events = range(*bounds[at : at + 2])
            self.records += [
                Record(place, value, partition, events, reason, at in decoded.auxiliary)
            ]
        self.batches.append(decoded.events)
        self.contexts += [framed.context] if framed.context else []
        self.warnings += decoder.doubts + [ASSUMED_UTC] * decoder.times.assumed_utc


def of_file(path: str, settings: PreviewSettings) -> Sample:
    size_of(path)  # which says what is wrong with a path
    sample, damage = Sample(source_name(path)), Damage()
    translator = translator_for(settings, {})
    with open_plain(path, lambda _: None, damage) as stream:
        unknown = None
        try:
            sample.format = translator.format_of(sample.source, stream.peek(HEAD_BYTES))
        except ServiceError as error:
            unknown, sample.needs_a_mapping = error, True  # it may be a table
        piece = Piece(sample.format, sample.source, stream, wall_micros())
        try:
            _read(piece, translator, settings, sample)
        except ServiceError as error:
            raise unknown or error from None
    if damage.cause:
        sample.warnings.append(f"the file is cut off or damaged: {damage.cause}")
    return sample


def _read(piece: Piece, translator: Translator, settings: PreviewSettings, sample: Sample) -> None:
    adapter = translator.adapter(piece.format)
    if piece.format != "events":
        _add_a_schedulers_records(piece, translator, settings.records, sample)
        return
    decoder = decoder_for(settings)
    any_shape = sample.needs_a_mapping or translator.is_mapped()
    numbered = iter(cast(Events, adapter).records_of(piece, decoder, may_be_a_table=any_shape))
    some = list(_within_bounds(islice(numbered, settings.records)))
    sample.is_whole = next(numbered, None) is None
    sample.add(decoder, frame([one for _, one in some]), [f"line {n}" for n, _ in some], {})


def _within_bounds(numbered: Iterable[tuple[int, RawRecord]]) -> Iterator[tuple[int, RawRecord]]:
    size_bytes = 0
    for line, record in numbered:
        yield line, record
        size_bytes += len((record.payload if isinstance(record, Reject) else record) or b"")
        if size_bytes > _MOST_BYTES:
            return


def _add_a_schedulers_records(
    piece: Piece, translator: Translator, limit: int, sample: Sample
) -> None:
    """An adapter may join several records, so it reads them all, and only its events are cut."""
    items = [*islice(translator.adapter(piece.format).read(piece), limit)]
    items += islice(translator.flush(), limit)
    chunk = joined(translator.chunks(items, piece.written_at))
    sample.is_whole = len(items) < limit
    events = chunk.events.sort_by("source_offset")
    lines, starts = np.unique(events["source_offset"].to_numpy(), return_index=True)
    for line, start, end in zip(lines, starts, [*starts[1:], len(events)], strict=False):
        sample.records.append(Record(f"line {line}", None, events=range(start, end)))
    for row in chunk.rejects.select(["source_offset", "reason"]).to_pylist():
        sample.records.append(Record(f"line {row['source_offset']}", None, reason=row["reason"]))
    sample.records += [Record(f"line {x.line}", None, is_auxiliary=True) for x in chunk.auxiliary]
    sample.batches.append(events.select(EVENT.names))
    remarks = translator.report.remarks
    sample.warnings += [*remarks.warnings, *[ASSUMED_UTC] * remarks.assumed_utc]


async def of_topic(topic: str, settings: PreviewSettings) -> Sample:
    """It takes about as many records from each partition, and joins no group."""
    sample, decoder = Sample(topic), decoder_for(settings)
    history = KafkaHistory(brokers_of(settings), topic, with_context=True)
    async with aclosing(history), registry_of(settings) as registry:
        schemas = WriterSchemas(registry, decoder, 0) if registry else None
        ranges = sorted((await history.offset_ranges()).items(), key=lambda one: len(one[1]))
        for done, (partition, offsets) in enumerate(ranges):
            start: int | None = offsets.start
            if settings.since_micros is not None:
                start = await history.offset_at(partition, settings.since_micros)
            share = -(-(settings.records - len(sample.records)) // (len(ranges) - done))
            wanted = range(offsets.stop if start is None else start, offsets.stop)
            records = await _first(history, partition, wanted, share, _MOST_BYTES // len(ranges))
            if records is None:
                continue
            sample.is_whole &= len(records) <= share and records.nbytes < _MOST_BYTES // len(ranges)
            if records := records[:share]:
                framed = frame(records.values, topic, records.schema_ids, records.context)
                no_schema: dict[bytes, str] = {}
                if schemas:
                    await schemas.fetch_all(framed, no_schema)
                places = [f"partition {partition}, offset {n}" for n in records.offsets.tolist()]
                sample.add(decoder, framed, places, no_schema, partition)
    return sample


async def _first(
    history: KafkaHistory, partition: int, offsets: range, count: int, size_bytes: int
) -> Records | None:
    """More than `count` if there are more."""
    parts, start = [], offsets.start
    while (
        count >= 0
        and size_bytes > 0
        and (some := await history.read(partition, start, offsets.stop))
    ):
        parts.append(some)
        start, count, size_bytes = (
            int(some.offsets[-1]) + 1,
            count - len(some),
            size_bytes - some.nbytes,
        )
    return Records.concat(parts) if parts else None
