"""Avro records of one writer schema to events."""

import io
import secrets
import struct
from collections.abc import Iterator
from typing import Any

import fastavro
import fastavro.read
import numpy as np
import pyarrow as pa

from stream_svc.codecs import avro_columns
from stream_svc.codecs.collector import Collector
from stream_svc.codecs.lenient import Event, LenientDecoder
from stream_svc.codecs.snapshots import RECORD
from stream_svc.codecs.times import OUT_OF_RANGE
from stream_svc.codecs.wire import CONFLUENT_HEADER_BYTES, SINGLE_OBJECT_HEADER_BYTES
from stream_svc.columnar.arrays import Ints
from stream_svc.errors import BadRecordError
from stream_svc.model.event import EVENT_SCHEMA, FIELDS, REQUIRED, FieldType
from stream_svc.model.tables import conformed

_OUR_TYPES = {field["name"]: field["type"] for field in EVENT_SCHEMA["fields"]}
_INT_FIELDS = [name for name, type_ in FIELDS.items() if type_ is FieldType.INT]
# Records are read end to end. Each header is overwritten with a number that none can guess, and
# is read as the last fields of the record before, which shows where that one ends.
_SENTINEL = secrets.SystemRandom().random()
_HEADER_AS_FIELDS = {
    CONFLUENT_HEADER_BYTES: {"sentinel": "float", "rest": "boolean"},
    SINGLE_OBJECT_HEADER_BYTES: {"sentinel": "double", "rest": "boolean", "more": "boolean"},
}
_SENTINEL_FORMATS = {CONFLUENT_HEADER_BYTES: "<fx", SINGLE_OBJECT_HEADER_BYTES: "<dxx"}
_SMALLEST_BATCH = 16
_MAX_VALUES = 2_000_000
_MAX_RECORD_TYPES = 500  # named ones can nest this deep, and fastavro recurses on the C stack
_MAX_DECIMAL_BYTES = 1024
_DECIMAL = "bounded-decimal"


class AvroSchema:
    """A writer schema. Raises BadRecordError if no record could be read with it."""

    def __init__(self, schema: Any) -> None:
        if not isinstance(schema, dict) or schema.get("type") != "record":
            raise BadRecordError("the writer schema is not an Avro record")
        try:
            self._max_reads = _most_reads(schema)
            self._fields: list[dict[str, Any]] = schema["fields"]
            self.is_ours = all(_OUR_TYPES.get(f["name"]) == f["type"] for f in self._fields)
            readable = _with_plain_numbers(self._fields) if self.is_ours else schema
            self._parsed = fastavro.parse_schema(_with_bounded_decimals(readable))
        except BadRecordError:
            raise
        except Exception as error:  # fastavro raises many kinds
            raise BadRecordError(f"the writer schema is not valid Avro: {error!r}") from None
        self.names = [field["name"] for field in self._fields]

    def column_reader(self, header_bytes: int) -> avro_columns.ColumnReader:
        types = {f["name"]: f["type"] for f in _with_plain_numbers(self._fields)["fields"]}
        return avro_columns.ColumnReader(types | _HEADER_AS_FIELDS[header_bytes])

    def stream_of(self, data: bytes) -> io.BytesIO:
        """For `read_next`, once or often. Counting is slow, and needless for little data."""
        return io.BytesIO(data) if len(data) <= self._max_reads else _Counted(data)

    def read(self, body: bytes) -> dict[str, Any]:
        stream = self.stream_of(body)
        record = self.read_next(stream)
        if extra := len(body) - stream.tell():
            raise BadRecordError(
                f"{extra} bytes follow the Avro record: it does not match its writer schema"
            )
        return record

    def read_next(self, stream: io.BytesIO, unicode_errors: str = "strict") -> dict[str, Any]:
        if isinstance(stream, _Counted):
            stream.reads_left = self._max_reads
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
        implied = ["cluster"] + ["event"] * ("state" in schema.names)
        for name in REQUIRED:
            if name not in (*schema.names, *implied):
                raise BadRecordError(f"the writer schema has no field {name}, which is required")
        self._schema = schema
        self._header_bytes = header_bytes
        self._lenient = lenient
        by_column = schema.is_ours and avro_columns.is_available()
        self._columnar = schema.column_reader(header_bytes) if by_column else None

    def read(self, positions: Ints, records: pa.Array, collector: Collector) -> None:
        if self._columnar and (events := self._read_columns(self._columnar, records)) is not None:
            collector.batches.append((positions, events))
        elif self._columnar and len(records) > _SMALLEST_BATCH:
            # One bad record fails its whole batch, so close in on it.
            half = len(records) // 2
            self.read(positions[:half], records[:half], collector)
            self.read(positions[half:], records[half:], collector)
        else:
            for position, record in zip(positions.tolist(), records.to_pylist(), strict=True):
                collector.add_one(position, self._read_one, record)

    def _read_columns(
        self, reader: avro_columns.ColumnReader, records: pa.Array
    ) -> pa.RecordBatch | None:
        size, layout = self._header_bytes, _SENTINEL_FORMATS[self._header_bytes]
        header = struct.pack(layout, _SENTINEL)
        bounds = np.frombuffer(records.buffers()[1], np.int64, len(records) + 1, records.offset * 8)
        data = np.frombuffer(records.buffers()[2], np.uint8)[bounds[0] : bounds[-1]].copy()
        at_any_byte = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))
        at_any_byte[bounds[:-1] - bounds[0]] = np.void(header)
        batch = reader.read([data[size:], header], len(records))
        if batch is None or (batch["sentinel"].to_numpy() != struct.unpack(layout, header)).any():
            return None
        columns = {name: batch[name] for name in self._schema.names}
        try:
            batch.validate(full=True)  # for UTF-8
            for name in columns.keys() & _INT_FIELDS:
                columns[name] = columns[name].cast(pa.int32())
        except ValueError:
            return None
        return conformed(pa.record_batch(columns), RECORD)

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


def _most_reads(schema: Any) -> int:
    """Keeps the time and memory that reading a record takes within bounds, whatever its schema.

    Raises BadRecordError for a schema under which no limit on bytes limits the work.
    """
    records = list(filter(_is_record, _types_in(schema)))
    if len(records) > _MAX_RECORD_TYPES:
        raise BadRecordError(f"the writer schema has over {_MAX_RECORD_TYPES} record types")
    nulls = sum(_is_null(field["type"]) for record in records for field in record["fields"])
    # Records and nulls are the values that come with no byte read.
    return _MAX_VALUES // (len(records) + nulls)


class _Counted(io.BytesIO):
    reads_left = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise BadRecordError("the Avro record is too large: it holds too many values")
        return super().read(size)


def _with_bounded_decimals(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_bounded_decimals(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: _with_bounded_decimals(part) for key, part in schema.items()}
    return copy | {"logicalType": _DECIMAL} if copy.get("logicalType") == "decimal" else copy


def _read_decimal(data: bytes, *schemas: Any) -> Any:
    """The conversion's time grows with the square of the length."""
    if len(data) > _MAX_DECIMAL_BYTES:
        raise BadRecordError(
            f"a decimal in the Avro record is over {_MAX_DECIMAL_BYTES} bytes long"
        )
    return _READERS["bytes-decimal"](data, *schemas)


_READERS: Any = fastavro.read.LOGICAL_READERS
_READERS[f"bytes-{_DECIMAL}"] = _READERS[f"fixed-{_DECIMAL}"] = _read_decimal


def _is_record(schema: Any) -> bool:
    return schema.get("type") in ("record", "error")


def _is_null(schema: Any) -> bool:
    return _is_null(schema.get("type")) if isinstance(schema, dict) else bool(schema == "null")


def _types_in(schema: Any, enclosing: frozenset[str] = frozenset()) -> Iterator[dict[str, Any]]:
    """A recursive type can overflow the stack, and one of no bytes can fill an endless array."""
    if isinstance(schema, str) and schema.rpartition(".")[2] in enclosing:
        raise BadRecordError(f"the writer schema's type {schema} contains itself: flatten it")
    if isinstance(schema, list):
        for branch in schema:
            yield from _types_in(branch, enclosing)
    elif isinstance(schema, dict):
        if is_record := _is_record(schema):
            enclosing |= {schema["name"].rpartition(".")[2]}
        is_empty = is_record and all(_is_null(field["type"]) for field in schema["fields"])
        has_no_size = schema.get("type") == "fixed" and schema["size"] < 1
        if is_empty or has_no_size or _is_null(schema.get("items")):
            raise BadRecordError("the writer schema has a type that holds no data: remove it")
        yield schema
        for part in ("fields", "type", "items", "values"):
            yield from _types_in(schema.get(part), enclosing)
