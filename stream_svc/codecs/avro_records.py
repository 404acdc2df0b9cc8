"""Avro records of one writer schema to events."""

import io
import secrets
import struct
from typing import Any

import fastavro
import pyarrow as pa

from stream_svc.codecs import avro_columns
from stream_svc.codecs.avro_bounds import Bounds, with_bounded_decimals
from stream_svc.codecs.lenient import Event, LenientDecoder
from stream_svc.codecs.parts import Parts, event_batch, joined
from stream_svc.codecs.times import OUT_OF_RANGE
from stream_svc.codecs.wire import CONFLUENT_HEADER_BYTES, SINGLE_OBJECT_HEADER_BYTES
from stream_svc.columnar.arrays import Ints
from stream_svc.errors import BadRecordError
from stream_svc.model.event import EVENT_SCHEMA, FIELDS, REQUIRED, Kind

_OUR_TYPES = {field["name"]: field["type"] for field in EVENT_SCHEMA["fields"]}
_INT_FIELDS = [name for name, kind in FIELDS.items() if kind is Kind.INT]
# Records are read end to end. A field after each, which none can guess, shows where each ends.
_SENTINEL = secrets.SystemRandom().random()
_SENTINEL_AVRO = struct.pack("<d", _SENTINEL)
# Reading a header as fields spares a copy. Its magic is a valid long, and the rest is any bits.
_HEADER_AS_TYPES = {
    CONFLUENT_HEADER_BYTES: ("long", "float"),
    SINGLE_OBJECT_HEADER_BYTES: ("long", "double"),
}
_SMALLEST_BATCH = 16


class AvroSchema:
    """A writer schema. Raises BadRecordError if no record could be read with it."""

    def __init__(self, schema: Any) -> None:
        if not isinstance(schema, dict) or schema.get("type") != "record":
            raise BadRecordError("the writer schema is not an Avro record")
        try:
            self._bounds = Bounds(schema)
            self._fields: list[dict[str, Any]] = schema["fields"]
            self.is_ours = all(_OUR_TYPES.get(f["name"]) == f["type"] for f in self._fields)
            readable = _with_plain_numbers(self._fields) if self.is_ours else schema
            self._parsed = fastavro.parse_schema(with_bounded_decimals(readable))
        except BadRecordError:
            raise
        except Exception as error:  # fastavro raises many kinds
            raise BadRecordError(f"the writer schema is not valid Avro: {error!r}") from None
        self.names = [field["name"] for field in self._fields]

    def column_reader(self, header_bytes: int) -> avro_columns.ColumnReader:
        types = dict(zip(("magic", "schema"), _HEADER_AS_TYPES[header_bytes], strict=True))
        types |= {f["name"]: f["type"] for f in _with_plain_numbers(self._fields)["fields"]}
        return avro_columns.ColumnReader(types | {"sentinel": "double"})

    def stream_of(self, data: bytes) -> io.BytesIO:
        """For `read_next`."""
        return self._bounds.stream_of(data)

    def read(self, body: bytes) -> dict[str, Any]:
        stream = self.stream_of(body)
        record = self.read_next(stream)
        if extra := len(body) - stream.tell():
            raise BadRecordError(
                f"{extra} bytes follow the Avro record: it does not match its writer schema"
            )
        return record

    def read_next(self, stream: io.BytesIO, unicode_errors: str = "strict") -> dict[str, Any]:
        self._bounds.start_record(stream)
        try:
            record: Any = fastavro.schemaless_reader(
                stream, self._parsed, None, handle_unicode_errors=unicode_errors
            )
        except BadRecordError:
            raise
        except UnicodeDecodeError:
            raise BadRecordError("a string in the Avro record is not valid UTF-8") from None
        except Exception as error:  # fastavro raises whatever the bad bytes lead to
            if "out of range" in str(error) and not isinstance(error, IndexError):
                raise BadRecordError(f"a time in the Avro record {OUT_OF_RANGE}") from None
            raise BadRecordError(
                "the Avro record is cut off, or does not match its writer schema"
            ) from None
        return dict(record)


class AvroReader:
    """Reads framed records by column if all of the writer's fields are ours, else one by one."""

    def __init__(self, schema: AvroSchema, header_bytes: int, lenient: LenientDecoder) -> None:
        for name in REQUIRED:
            if name not in schema.names:
                raise BadRecordError(f"the writer schema has no field {name}, which is required")
        self._schema = schema
        self._header_bytes = header_bytes
        self._lenient = lenient
        by_column = schema.is_ours and avro_columns.is_available()
        self._columnar = schema.column_reader(header_bytes) if by_column else None

    def read(self, positions: Ints, records: pa.Array, parts: Parts) -> None:
        if self._columnar and (events := self._read_columns(self._columnar, records)) is not None:
            parts.batches.append((positions, events))
        elif self._columnar and len(records) > _SMALLEST_BATCH:
            # One bad record fails its whole batch, so close in on it.
            half = len(records) // 2
            self.read(positions[:half], records[:half], parts)
            self.read(positions[half:], records[half:], parts)
        else:
            for position, record in zip(positions.tolist(), records.to_pylist(), strict=True):
                parts.add_one(position, self._read_one, record)

    def _read_columns(
        self, reader: avro_columns.ColumnReader, records: pa.Array
    ) -> pa.RecordBatch | None:
        batch = reader.read([joined(records, _SENTINEL_AVRO), _SENTINEL_AVRO], len(records))
        if batch is None or (batch["sentinel"].to_numpy() != _SENTINEL).any():
            return None
        columns = {name: batch[name] for name in self._schema.names}
        try:
            batch.validate(full=True)  # for UTF-8
            for name in columns.keys() & _INT_FIELDS:
                columns[name] = columns[name].cast(pa.int32())
        except ValueError:
            return None
        return event_batch(columns, len(records))

    def _read_one(self, record: bytes) -> Event:
        fields = self._schema.read(record[self._header_bytes :])
        if not self._schema.is_ours:
            return self._lenient.read(fields)
        # Every other rule is left to the column checks, so that both paths give the same reason.
        for name in _INT_FIELDS:
            if not -(2**31) <= (fields.get(name) or 0) < 2**31:
                raise BadRecordError(f"{name} {fields[name]} is out of range for an Avro int")
        return fields


def _with_plain_numbers(fields: list[dict[str, Any]]) -> dict[str, Any]:
    """The same encoding with times and ints as longs, so that a value out of range can be named."""

    def plain(avro_type: Any) -> Any:
        if isinstance(avro_type, list):
            return [plain(branch) for branch in avro_type]
        return "long" if avro_type in ("int", _OUR_TYPES["time"]) else avro_type

    plain_fields = [{"name": field["name"], "type": plain(field["type"])} for field in fields]
    return {"type": "record", "name": "JobEvent", "fields": plain_fields}
