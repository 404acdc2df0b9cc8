"""JSON records to events: a typed decoder for clean ones, the forgiving reader for the rest."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

import msgspec
import pyarrow as pa

from stream_svc.codecs.loose import Event, LooseReader
from stream_svc.codecs.others import is_other, read_other
from stream_svc.codecs.parts import Parts, event_batch
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import BadRecordError
from stream_svc.model.event import FIELDS, MAX_JSON_DEPTH, Kind
from stream_svc.model.others import Other
from stream_svc.model.tables import EVENT

_CLEAN_TYPES: dict[Kind, Any] = {
    Kind.TEXT: str,
    Kind.TIME: int | float | str,
    Kind.DOUBLE: float,
    Kind.LONG: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    Kind.INT: Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)],
    Kind.TEXT_LIST: list[str],
    Kind.TEXT_MAP: dict[str, str],
    Kind.DOUBLE_MAP: dict[str, float],
}
_CleanEvent = msgspec.defstruct(
    "CleanEvent",
    [(name, _CLEAN_TYPES[kind] | None, None) for name, kind in FIELDS.items()],
    forbid_unknown_fields=True,
    gc=False,
)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)
_JSON_NAMES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class JsonReader:
    def __init__(self, times: TimeReader, loose: LooseReader, default_cluster: str) -> None:
        self._times = times
        self._loose = loose
        self._default_cluster = default_cluster
        self._decode_clean = msgspec.json.Decoder(_CleanEvent).decode

    def read(self, positions: Sequence[int], records: Sequence[bytes], parts: Parts) -> None:
        clean_positions, rows = [], []
        micros, as_tuple = self._times.micros, msgspec.structs.astuple
        for position, record in zip(positions, records, strict=True):
            try:
                event: Any = self._decode_clean(record)
                event.time = micros(event.time)
                if event.eligible_at is not None:
                    event.eligible_at = micros(event.eligible_at)
            except (ValueError, msgspec.DecodeError):
                parts.add_one(position, self._read_loosely, record)
                continue
            event.cluster = event.cluster or self._default_cluster
            clean_positions.append(position)
            rows.append(as_tuple(event))
        if rows:
            columns = {
                column.name: pa.array(values, column.type)
                for column, values in zip(EVENT, zip(*rows, strict=True), strict=True)
                if values.count(None) < len(rows)
            }
            parts.batches.append((clean_positions, event_batch(columns, len(rows))))

    def _read_loosely(self, record: bytes) -> Event | Other:
        fields = _parse_object(record)
        if is_other(fields):
            return read_other(fields, self._times, self._default_cluster)
        return self._loose.read(fields)


def _parse_object(record: bytes) -> dict[str, Any]:
    try:
        text = record.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        if record.lstrip()[:1] != b"{":
            raise BadRecordError(_not_an_event(record)) from None
        raise BadRecordError(f"invalid UTF-8 at byte {error.start}: JSON must be UTF-8") from None
    if not text.strip():
        raise BadRecordError("the record is empty")
    _check_depth(text)
    try:
        # Decimal keeps the digits as written: the job 12.10 is not the job 12.1.
        value = json.loads(text, parse_float=Decimal, parse_constant=Decimal, strict=False)
    except json.JSONDecodeError as error:
        raise BadRecordError(_syntax_problem(record, text, error)) from None
    except (ValueError, InvalidOperation):
        raise BadRecordError("invalid JSON: a number is too long") from None
    if not isinstance(value, dict):
        found = _JSON_NAMES.get(type(value), "a number")
        raise BadRecordError(f"the record is {found}: each must be one JSON object, one event")
    return value


def _check_depth(text: str) -> None:
    if text.count("{") + text.count("[") <= MAX_JSON_DEPTH:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        first = text[token.start()]
        depth += (first in "[{") - (first in "]}")
        if depth > MAX_JSON_DEPTH:
            raise BadRecordError(f"JSON nesting is deeper than the limit of {MAX_JSON_DEPTH}")


def _syntax_problem(record: bytes, text: str, error: json.JSONDecodeError) -> str:
    if text.lstrip()[0] not in "{[":
        return _not_an_event(record)
    if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
        return f"the JSON is cut off after {len(record)} bytes"
    return f"invalid JSON at character {error.pos + 1}: {error.msg}"


def _not_an_event(record: bytes) -> str:
    return (
        f"unknown encoding, starting {record[:12]!r}: expected a JSON object, "
        "Avro with Confluent framing or Avro single-object encoding"
    )
