"""Keeps the time and memory that an Avro record takes within bounds, whatever its schema."""

import io
from collections.abc import Iterator
from typing import Any

import fastavro.read

from stream_svc.errors import BadRecordError

_MAX_VALUES = 2_000_000
_MAX_RECORD_TYPES = 500  # named ones can nest this deep, and fastavro recurses on the C stack
_MAX_DECIMAL_BYTES = 1024
_DECIMAL = "bounded-decimal"


class Bounds:
    """Raises BadRecordError for a schema under which no limit on bytes limits the work."""

    def __init__(self, schema: Any) -> None:
        types = list(_types_in(schema))
        records = sum(map(_is_record, types))
        if records > _MAX_RECORD_TYPES:
            raise BadRecordError(f"the writer schema has over {_MAX_RECORD_TYPES} record types")
        fields = [field for one in types if _is_record(one) for field in one["fields"]]
        # Records and nulls are the values that come with no byte read.
        values_per_read = records + sum(_is_null(field["type"]) for field in fields)
        self._max_reads = _MAX_VALUES // values_per_read

    def stream_of(self, data: bytes) -> io.BytesIO:
        """For one record or several. Counting is slow, and needless for little data."""
        return io.BytesIO(data) if len(data) <= self._max_reads else _Counted(data)

    def start_record(self, stream: io.BytesIO) -> None:
        if isinstance(stream, _Counted):
            stream.reads_left = self._max_reads


class _Counted(io.BytesIO):
    reads_left = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise BadRecordError("the Avro record is too large: it holds too many values")
        return super().read(size)


def with_bounded_decimals(schema: Any) -> Any:
    if isinstance(schema, list):
        return [with_bounded_decimals(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: with_bounded_decimals(part) for key, part in schema.items()}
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
