"""JSON records to events: a typed decoder for clean ones, the lenient one for the rest."""

import json
import re
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.collector import Collector
from stream_svc.codecs.lenient import Event, LenientDecoder, is_auxiliary, read_auxiliary
from stream_svc.codecs.snapshots import RECORD
from stream_svc.codecs.times import TimeReader
from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, as_arrow, as_ints, as_mask, is_set
from stream_svc.errors import BadRecordError
from stream_svc.model.auxiliary import AuxiliaryRecord
from stream_svc.model.event import (
    MAX_JSON_DEPTH,
    MAX_TIME_MICROS,
    RECORD_FIELDS,
    SNAPSHOT_FIELDS,
    FieldType,
)
from stream_svc.model.lifecycle import SNAPSHOT_STATES
from stream_svc.model.tables import ARROW_TYPES, TIMESTAMP, conformed

_CLEAN_TYPES: dict[FieldType, Any] = {
    FieldType.TEXT: str,
    FieldType.TIME: int | float | str,
    FieldType.DOUBLE: float,
    FieldType.LONG: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    FieldType.INT: Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)],
    FieldType.TEXT_LIST: list[str],
    FieldType.TEXT_MAP: dict[str, str],
    FieldType.DOUBLE_MAP: dict[str, float],
}
_CleanEvent = msgspec.defstruct(
    "CleanEvent",
    [(name, _CLEAN_TYPES[type_] | None, None) for name, type_ in RECORD_FIELDS.items()],
    forbid_unknown_fields=True,
    gc=False,
)
_AT_ONCE = 4000  # few enough for their objects to stay in the processor's cache
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)
_JSON_NAMES = {list: "an array", str: "a string", bool: "a boolean", type(None): "null"}
_RFC_3339 = r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)$"


class JsonReader:
    def __init__(self, times: TimeReader, lenient: LenientDecoder, default_cluster: str) -> None:
        self._times = times
        self._lenient = lenient
        self._default_cluster = default_cluster
        self._decode_clean = msgspec.json.Decoder(_CleanEvent).decode

    def read(self, positions: Ints, records: pa.Array, collector: Collector) -> None:
        for start in range(0, len(records), _AT_ONCE):
            end = start + _AT_ONCE
            self._read_some(positions[start:end], records[start:end].to_pylist(), collector)

    def _read_some(self, positions: Ints, records: list[bytes], collector: Collector) -> None:
        rows = self._clean_rows(records)
        fields = list(chain.from_iterable(map(msgspec.structs.astuple, rows)))
        columns = {}
        is_clean = np.ones(len(records), np.bool_)
        for number, (name, type_) in enumerate(RECORD_FIELDS.items()):
            values = fields[number :: len(RECORD_FIELDS)]
            if type_ is FieldType.TIME:
                micros, is_bad = micros_of_each(self._times, values)
                is_clean &= micros != UNKNOWN if name == "time" else ~is_bad
                columns[name] = as_arrow(micros, TIMESTAMP)
            elif values.count(None) < len(values):
                columns[name] = pa.array(values, ARROW_TYPES[type_])
        events = conformed(pa.record_batch(columns), RECORD)
        is_clean &= _are_of_one_kind(events)
        for row in np.flatnonzero(~is_clean).tolist():
            collector.add_one(int(positions[row]), self._read_leniently, records[row])
        if is_clean.any():
            clean = events if is_clean.all() else events.filter(is_clean)
            collector.batches.append((positions[is_clean], clean))

    def _clean_rows(self, records: list[bytes]) -> list[Any]:
        """One that is not clean gets an empty row."""
        rows: list[Any] = []
        decoded = map(self._decode_clean, records)
        while len(rows) < len(records):
            try:
                rows.extend(decoded)  # what came before a failure stays
            except (ValueError, msgspec.DecodeError):
                rows.append(_CleanEvent())
        return rows

    def _read_leniently(self, record: bytes) -> Event | AuxiliaryRecord:
        fields = _parse_object(record)
        if is_auxiliary(fields):
            return read_auxiliary(fields, self._times, self._default_cluster)
        return self._lenient.read(fields)


def _are_of_one_kind(records: pa.RecordBatch) -> Mask | bool:
    """Whether each is an event with no field of a snapshot, or a snapshot in the usual spelling."""
    given = [is_set(records[n]) for n in SNAPSHOT_FIELDS if records[n].null_count < len(records)]
    if not given:
        return True
    has_a_state = as_mask(pc.is_in(records["state"], pa.array(SNAPSHOT_STATES)))
    return np.where(is_set(records["event"]), ~np.logical_or.reduce(given), has_a_state)


def _parse_object(record: bytes) -> dict[str, Any]:
    if not isinstance(value := parse_json(record), dict):
        found = _JSON_NAMES.get(type(value), "a number")
        raise BadRecordError(f"the record is {found}: each must be one JSON object, one event")
    return value


def parse_json(record: bytes) -> Any:
    try:
        text = record.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        if record.lstrip()[:1] != b"{":
            raise BadRecordError(_not_an_event(record)) from None
        raise BadRecordError(f"invalid UTF-8 at byte {error.start}: JSON must be UTF-8") from None
    if not text.strip():
        raise BadRecordError("the record is empty")
    check_depth(text)
    try:
        # Decimal keeps the digits as written: the job 12.10 is not the job 12.1.
        return json.loads(text, parse_float=Decimal, parse_constant=Decimal, strict=False)
    except json.JSONDecodeError as error:
        raise BadRecordError(_syntax_problem(record, text, error)) from None
    except (ValueError, InvalidOperation):
        raise BadRecordError("invalid JSON: a number is too long") from None


def check_depth(text: str, limit: int = MAX_JSON_DEPTH) -> None:
    if text.count("{") + text.count("[") <= limit:
        return
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        first = text[token.start()]
        depth += (first in "[{") - (first in "]}")
        if depth > limit:
            raise BadRecordError(f"JSON nesting is deeper than the limit of {limit}")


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


def micros_of_each(reader: TimeReader, values: list[int | float | str | None]) -> tuple[Ints, Mask]:
    """UNKNOWN for None and for what is no time, and a mask of the latter."""
    micros, is_bad = np.full(len(values), UNKNOWN), np.zeros(len(values), np.bool_)
    if values.count(None) == len(values):
        return micros, is_bad
    with suppress(pa.ArrowException, OverflowError):  # mixed types, or a day that is none
        micros = _usual_forms(pa.array(values))
    for row in np.flatnonzero((micros < 0) | (micros > MAX_TIME_MICROS)).tolist():
        try:
            micros[row] = UNKNOWN if values[row] is None else reader.micros(values[row])
        except ValueError:
            micros[row], is_bad[row] = UNKNOWN, True
    return micros, is_bad


def _usual_forms(values: pa.Array) -> Ints:
    """Whole numbers and RFC 3339, by column. Any other value gives a negative number."""
    if values.type == pa.int64():
        numbers = as_ints(values)
        units = [numbers < 0, numbers < 10**11, numbers < 10**14, numbers < 10**17]
        return np.select(
            units, [UNKNOWN, numbers * 10**6, numbers * 1000, numbers], numbers // 1000
        )
    if values.type != pa.string():
        return np.full(len(values), UNKNOWN)
    usual = pc.if_else(pc.match_substring_regex(values, _RFC_3339), values, None)
    return as_ints(usual.cast(pa.timestamp("us", "UTC"))).copy()
