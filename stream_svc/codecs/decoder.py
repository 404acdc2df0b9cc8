"""Records in any mix of encodings to one batch of events, and the rest as rejects."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs import wire
from stream_svc.codecs.avro_records import AvroReader, AvroSchema
from stream_svc.codecs.collector import Collector
from stream_svc.codecs.framing import (
    GUID_MAGIC,
    JSON,
    NO_RECORD,
    Framed,
    is_schema_id,
    is_whole,
    schema_name,
)
from stream_svc.codecs.json_records import JsonReader
from stream_svc.codecs.lenient import LenientDecoder
from stream_svc.codecs.mapping.values import OtherSchema, ToJson, as_valid_json, converter
from stream_svc.codecs.snapshots import RECORD, events_of
from stream_svc.codecs.times import TimeReader
from stream_svc.columnar.arrays import Ints, concat, empty_batch, lengths, with_column
from stream_svc.errors import BadRecordError
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.model.event import (
    MAX_RECORD_BYTES,
    OVERSIZED_KEPT_BYTES,
    REFUSED_SCHEMA,
    RELEASED_EVENT_SCHEMAS,
    RawRecord,
    Reject,
)
from stream_svc.model.tables import EVENT

if TYPE_CHECKING:
    from stream_svc.codecs.mapping.query import SqlMapping

Mappings = Mapping[str, "SqlMapping"]
"""By topic. The one under "" is for files, and for all other topics."""
_TOMBSTONE = "the record is null (a tombstone): it holds no event"
_NO_GUID = bytes(wire.CONFLUENT_HEADER_BYTES)
"""Takes a GUID's place, so that Avro's readers know only one framing of Confluent's."""


@dataclass(frozen=True)
class Decoded:
    """Every input record is in one of the three, by its position in the input, in that order.

    A snapshot may give several events. Through a mapping, a record may be in none or in several.
    """

    events: pa.RecordBatch
    positions: Ints
    rejects: dict[int, Reject]
    auxiliary: dict[int, AuxiliaryRecord]
    skipped: int = 0
    """The records of which a mapping made no row."""
    extra: int = 0
    """How many more events, rejects and auxiliary records there are than records behind them."""

    def between(self, start: int, stop: int) -> "Decoded":
        """What those of the records would have given alone."""
        events = slice(*np.searchsorted(self.positions, (start, stop)).tolist())
        positions = self.positions[events] - start
        rejects = {at - start: one for at, one in self.rejects.items() if start <= at < stop}
        auxiliary = {at - start: one for at, one in self.auxiliary.items() if start <= at < stop}
        used = len({*positions.tolist(), *rejects, *auxiliary})
        skipped = stop - start - used if self.skipped else 0
        extra = len(positions) + len(rejects) + len(auxiliary) - used
        return Decoded(self.events[events], positions, rejects, auxiliary, skipped, extra)


class Decoder:
    """Decodes in two steps, so that the caller can fetch writer schemas in between."""

    def __init__(
        self, default_cluster: str, zone: tzinfo | None = None, mappings: Mappings | None = None
    ) -> None:
        self.times, self._default_cluster = TimeReader(zone), default_cluster
        self._mappings = mappings or {}
        self.doubts = sorted({doubt for one in self._mappings.values() for doubt in one.doubts})
        self._schemas: dict[tuple[str, bytes], Any] = {}
        self._to_json: dict[tuple[str, bytes], ToJson | str] = {}
        self._lenient = LenientDecoder(self.times, default_cluster)
        self._json = JsonReader(self.times, self._lenient, default_cluster)
        self._refused_schema = AvroSchema(REFUSED_SCHEMA)
        self._avro: dict[tuple[str, bytes], AvroReader | str] = {}
        for schema in RELEASED_EVENT_SCHEMAS:
            self.add_schema(wire.single_object_header(schema), schema)

    def add_schema(self, header: bytes, schema: Any, topic: str = "") -> None:
        """Read the records that start with this header by this writer schema.

        With no topic, it serves for all of them.
        """
        size = len(_NO_GUID if header.startswith(GUID_MAGIC) else header)
        name, key = schema_name(header), (topic, header)
        if isinstance(schema, OtherSchema):
            self._avro[key] = f"{name} is {schema.kind}, which is read only through a --mapping"
        else:
            try:
                self._avro[key] = AvroReader(AvroSchema(schema), size, self._lenient)
            except BadRecordError as error:
                self._avro[key] = f"{name}: {error}"
        self._schemas[key] = schema
        self._to_json.pop(key, None)

    def mapping_of(self, topic: str) -> "SqlMapping | None":
        return self._mappings.get(topic) or self._mappings.get("")

    def unknown_schema_ids(self, framed: Framed) -> list[bytes]:
        """The headers with a registry's id that is needed and not yet added."""
        return [h for h in framed.groups if is_schema_id(h) and not self._reader(framed.topic, h)]

    def decode(self, framed: Framed, no_schema: dict[bytes, str] | None = None) -> Decoded:
        """`no_schema` says, by header, why a writer schema could not be had."""
        if mapping := self.mapping_of(framed.topic):
            return self._mapped(framed, mapping, no_schema or {})
        collector = Collector()
        rejects: dict[int, Reject] = {}
        for header, positions in framed.groups.items():
            if header in (NO_RECORD, wire.REFUSED_HEADER):
                rejects |= {at: self._as_reject(framed.record(at)) for at in positions.tolist()}
                continue
            reader = self._json if header == JSON else self._reader(framed.topic, header)
            if reader is None or isinstance(reader, str):
                reason = reader or (no_schema or {}).get(header) or _unknown_schema(header)
                collector.reasons.update(dict.fromkeys(positions.tolist(), reason))
            else:
                whole = len(positions) == len(framed.values)
                values = framed.values if whole else framed.values.take(positions)
                if header.startswith(GUID_MAGIC):
                    values = pc.binary_replace_slice(values, 0, len(header), _NO_GUID)
                reader.read(positions, values, collector)
        events, positions = _checked_in_order(collector, self._default_cluster)
        for position, reason in collector.reasons.items():
            rejects[position] = Reject(reason, framed.values[position].as_py())
        extra = int(np.count_nonzero(positions[1:] == positions[:-1]))
        rejects = dict(sorted(rejects.items()))
        return Decoded(events, positions, rejects, collector.auxiliary, extra=extra)

    def as_json(
        self, framed: Framed, no_schema: dict[bytes, str]
    ) -> tuple[pa.Array, dict[int, Reject]]:
        """What a mapping would see of each record, not yet checked; and those that have nothing."""
        if framed.groups.keys() <= {JSON}:
            return framed.values, {}
        values, rejects = framed.values.to_pylist(), {}
        for header, positions in framed.groups.items():
            convert = self._converter(framed.topic, header)
            for at in positions.tolist() if header != JSON else ():
                if header in (NO_RECORD, wire.REFUSED_HEADER):
                    if (record := framed.record(at)) is not None:
                        rejects[at] = self._as_reject(record)
                elif not callable(convert):
                    reason = convert or no_schema.get(header) or _unknown_schema(header)
                    rejects[at] = Reject(reason, values[at])
                else:
                    try:
                        values[at] = convert(values[at][len(header) :])
                    except BadRecordError as error:
                        rejects[at] = Reject(str(error), values[at])
        usable = [None if at in rejects else value for at, value in enumerate(values)]
        return pa.array(usable, pa.large_binary()), rejects

    def _mapped(
        self, framed: Framed, mapping: "SqlMapping", no_schema: dict[bytes, str]
    ) -> Decoded:
        values, rejects = self.as_json(framed, no_schema)
        texts, reasons = as_valid_json(values, mapping)
        good, context = np.delete(np.arange(len(texts)), [*rejects, *reasons]), framed.context
        if len(good) < len(texts):
            texts, context = texts.take(good), context and context.take(good)
        record_of, rows, failures = mapping.apply(good, texts, framed.topic, context)
        self._json.read(np.arange(len(rows)), rows, collector := Collector())
        events, kept = _checked_in_order(collector, self._default_cluster)
        auxiliary: dict[int, AuxiliaryRecord] = {}
        for row, record in collector.auxiliary.items():
            if auxiliary.setdefault(int(record_of[row]), record) is not record:
                collector.reasons[row] = "one record can give only one row with a kind"
        for row, reason in sorted(collector.reasons.items()):
            reasons.setdefault(int(record_of[row]), reason)
        # A file's schema and header are not kept, so its payload is the JSON, which needs neither.
        payloads = framed.values if framed.topic else values
        for at, reason in (reasons | failures).items():
            payload = payloads[at].as_py()
            rejects[at] = Reject(_TOMBSTONE if payload is None else reason, payload)
        skipped = len(good) - len(failures) - len(np.unique(record_of))
        extra = len(events) + len(rejects) + len(auxiliary) + skipped - len(values)
        rejects = dict(sorted(rejects.items()))
        return Decoded(events, record_of[kept], rejects, auxiliary, skipped, extra)

    def _converter(self, topic: str, header: bytes) -> ToJson | str | None:
        key = (topic, header) if (topic, header) in self._schemas else ("", header)
        if key in self._schemas and key not in self._to_json:
            try:
                self._to_json[key] = converter(self._schemas[key])
            except BadRecordError as error:
                self._to_json[key] = f"{schema_name(header)}: {error}"
        return self._to_json.get(key)

    def _reader(self, topic: str, header: bytes) -> AvroReader | str | None:
        return self._avro.get((topic, header)) or self._avro.get(("", header))

    def _as_reject(self, record: RawRecord) -> Reject:
        if record is None:
            return Reject(_TOMBSTONE, None)
        if isinstance(record, bytes) and len(record) > MAX_RECORD_BYTES:
            record = Reject(
                f"the record is too large: at least {len(record)} bytes, "
                f"and the limit is {MAX_RECORD_BYTES // 2**20} MiB",
                record,
            )
        elif isinstance(record, bytes):
            record = self._rejected_by_forwarder(record)
        if record.payload and len(record.payload) > MAX_RECORD_BYTES:
            return record._replace(payload=record.payload[:OVERSIZED_KEPT_BYTES])
        return record

    def _rejected_by_forwarder(self, record: bytes) -> Reject:
        try:
            return Reject(**self._refused_schema.read(record[len(wire.REFUSED_HEADER) :]))
        except BadRecordError as error:
            return Reject(str(error), record)


def _checked_in_order(collector: Collector, default_cluster: str) -> tuple[pa.RecordBatch, Ints]:
    batches = collector.all_batches()
    if not batches:
        return empty_batch(EVENT), np.empty(0, np.int64)
    positions = np.concatenate([at for at, _ in batches])
    records = concat([rows if rows.schema == RECORD else rows.cast(RECORD) for _, rows in batches])
    if not (is_named := lengths(records["cluster"]) > 0).all():
        cluster = pc.if_else(is_named, records["cluster"], default_cluster)
        records = with_column(records, "cluster", cluster)
    events, record_of, problems = events_of(records)
    collector.reasons.update((int(positions[row]), reason) for row, reason in problems.items())
    positions = positions[record_of]
    if not problems and (positions[1:] >= positions[:-1]).all():
        return events, positions
    good = np.flatnonzero(~np.isin(record_of, list(problems)))
    order = good[np.argsort(positions[good], kind="stable")]
    return events.take(order), positions[order]


def _unknown_schema(header: bytes) -> str:
    if not is_whole(header):
        return "the Avro record is cut off inside its header"
    confluent = is_schema_id(header)
    remedy = "set --schema-registry" if confluent else "put the writer's .avsc file in --schema-dir"
    return f"unknown {schema_name(header)}: {remedy}"
