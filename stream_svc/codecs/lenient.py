"""One record from a mapping whose values may have the wrong types: the slow, lenient path."""

import difflib
import json
from collections.abc import Callable, Collection, Mapping
from datetime import date, time
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import msgspec

from stream_svc.codecs.times import TimeReader
from stream_svc.errors import BadRecordError
from stream_svc.model.auxiliary import AuxiliaryRecord, Declaration, PoolSnapshot
from stream_svc.model.event import FIELDS, MAX_STRING_BYTES, RECORD_FIELDS, REQUIRED, FieldType
from stream_svc.model.lifecycle import EVENTS, SNAPSHOT_STATES

Event = dict[str, Any]
"""Field names to values of their Avro types, with times in microseconds. Nulls may be absent."""

_SCALARS = (str, int, float, Decimal, date, time, UUID)
_SHOWN_CHARACTERS = 60
_KINDS: dict[str, type[AuxiliaryRecord]] = {"job_set": Declaration, "pool": PoolSnapshot}
_TEXTS = ("cluster", "job_set", "service_name", "name", "node")
_AMOUNTS = ("task_seconds_estimate", "replicas_min", "replicas_max", "replicas_running")


class LenientDecoder:
    """Converts values to their fields' types, and keeps unknown scalar fields as labels."""

    def __init__(self, times: TimeReader, default_cluster: str) -> None:
        self._default_cluster = default_cluster
        self._converters: dict[FieldType, Callable[[Any], Any]] = {
            FieldType.TEXT: _text,
            FieldType.TIME: times.micros,
            FieldType.DOUBLE: _double,
            FieldType.LONG: lambda value: _integer(value, bits=64),
            FieldType.INT: lambda value: _integer(value, bits=32),
            FieldType.TEXT_LIST: _text_list,
            FieldType.TEXT_MAP: lambda value: _entries(value, _label),
            FieldType.DOUBLE_MAP: lambda value: _entries(value, _double),
        }

    def read(self, fields: Mapping[str, Any]) -> Event:
        """Raise BadRecordError if a value cannot have its field's type, or one is missing.

        A snapshot has `state` in place of `event`.
        """
        known = RECORD_FIELDS if _is_snapshot(fields) else FIELDS
        event: Event = {}
        unknown = {}
        for key, value in fields.items():
            name = key if key in known else key.strip().lower()
            if name not in known or (name != key and name in fields):
                if isinstance(value, _SCALARS) and value != "":
                    unknown[key] = value
            elif not _is_null(value, known[name]):
                event[name] = self._convert(name, value)
        if unknown:
            event["labels"] = self._convert("labels", unknown) | event.get("labels", {})
        event.setdefault("cluster", self._default_cluster)
        for name in REQUIRED:
            if name not in event and (name != "event" or "state" not in event):
                raise BadRecordError(missing(name))
        if "state" in event:
            event["state"] = _one_of(SNAPSHOT_STATES, "state", event["state"])
        else:
            event["event"] = event_name(event["event"])
        return event

    def _convert(self, name: str, value: Any) -> Any:
        try:
            return self._converters[RECORD_FIELDS[name]](value)
        except ValueError as error:
            raise BadRecordError(f"{name} {shown(value)} {error}") from None


def event_name(text: str) -> str:
    """The event's name in its usual spelling. Raise BadRecordError if there is no such event."""
    return _one_of(EVENTS, "event", text)


def _one_of(names: Collection[str], field: str, text: str) -> str:
    name = text.strip().lower()
    if name in names:
        return name
    if not name:
        raise BadRecordError(missing("event"))
    near = difflib.get_close_matches(name[:_SHOWN_CHARACTERS], names, n=1, cutoff=0.75)
    hint = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(names)}"
    raise BadRecordError(f"unknown {field} {shown(text)}: {hint}")


def _is_snapshot(fields: Mapping[str, Any]) -> bool:
    if fields.get("event"):
        return False
    given = {key.strip().lower() for key, value in fields.items() if value not in (None, "")}
    return "state" in given and "event" not in given


def missing(name: str) -> str:
    otherwise = ", or state for a snapshot" * (name == "event")
    return f"{name} is missing or empty: every event needs {', '.join(REQUIRED)}{otherwise}"


def shown(value: object) -> str:
    """A value for a message: short, on one line, and with control characters escaped."""
    text = str(value) if isinstance(value, Decimal) else repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def _is_null(value: Any, type_: FieldType) -> bool:
    if isinstance(value, str):
        return not (value if type_ is FieldType.TEXT else value.strip())
    return value is None


def _text(value: Any) -> str:
    try:
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, str):
            value.encode()  # a JSON escape can hold half of a surrogate pair
            return value
    except UnicodeError:
        raise ValueError("is not valid UTF-8") from None
    if isinstance(value, bool) or not isinstance(value, _SCALARS):
        raise ValueError("must be a string")
    if isinstance(value, float | Decimal) and not Decimal(value).is_finite():
        raise ValueError("must be a string")
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _label(value: Any) -> str:
    if isinstance(value, bool | dict | list):
        return _text(json.dumps(value, ensure_ascii=False, default=_json_value))
    return str(value) if isinstance(value, float | Decimal) else _text(value)


def _json_value(value: Any) -> float | str:
    return float(value) if isinstance(value, Decimal) else str(value)


def _number(value: Any) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise ValueError("must be a number")
    try:
        number = Decimal(value)
    except InvalidOperation:
        raise ValueError("must be a plain number, such as 1500 or 0.5, with no unit") from None
    if not number.is_finite():
        raise ValueError("must be finite")
    return number


def _double(value: Any) -> float:
    return float(_number(value))


def _integer(value: Any, bits: int) -> int:
    number = _number(value)
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise ValueError(f"is out of range for a {bits}-bit integer")
    if number != int(number):
        raise ValueError("must be a whole number")
    return int(number)


def _text_list(value: Any) -> list[str]:
    if isinstance(value, str):
        return [_text(value)]
    if not isinstance(value, list | tuple):
        raise ValueError("must be a list of strings")
    try:
        return [_text(item) for item in value if item is not None]
    except ValueError as error:
        raise ValueError(f"has an item that {error}") from None


def _entries(value: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    if value == []:  # how PHP and Lua write an empty object
        return {}
    if not isinstance(value, Mapping):
        raise ValueError("must be an object of names and values")
    entries = {}
    for key, entry in value.items():
        try:
            if entry is not None and (entry != "" or convert is _label):
                entries[_text(key)] = convert(entry)
        except ValueError as error:
            raise ValueError(f"has an entry {shown(key)} that {error}") from None
    return entries


def is_auxiliary(fields: Mapping[str, Any]) -> bool:
    """An event may have a field `kind` of its own, which becomes a label."""
    if fields.get("event") not in (None, ""):
        return False
    given = _given(fields)
    return "event" not in given and (
        _kind_of(given) in _KINDS or ("kind" in given and "job_id" not in given)
    )


def read_auxiliary(
    fields: Mapping[str, Any], times: TimeReader, default_cluster: str
) -> AuxiliaryRecord:
    """A job set's declaration or a pool snapshot."""
    given = _given(fields)
    if (kind := _kind_of(given)) not in _KINDS:
        kinds = " or ".join(_KINDS)
        raise BadRecordError(f"unknown kind {shown(kind)}: use {kinds}, or give job_id and event")
    given = {"cluster": default_cluster} | given | {"kind": kind}
    if isinstance(slots := given.get("slots"), list):
        given["slots"] = [_given(slot) if isinstance(slot, dict) else slot for slot in slots]
    for name in given.keys() & {"time", "deadline_at"}:
        try:
            given[name] = times.micros(given[name])
        except ValueError as error:
            raise BadRecordError(f"{name} {shown(given[name])} {error}") from None
    try:
        text = json.dumps(given, default=float, allow_nan=False)
        record = msgspec.json.decode(text, type=_KINDS[kind], strict=False)
    except ValueError as error:
        raise BadRecordError(f"a record of kind {kind} is not valid: {error}") from None
    _check_auxiliary(record)
    return record


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without nulls, with numbers as text where that is wanted, and other strings trimmed."""
    given = {}
    for key, value in fields.items():
        if (name := key.strip().lower()) not in _TEXTS:
            value = value.strip() if isinstance(value, str) else value
        elif not isinstance(value, dict | list | bool | None):
            value = str(value)
        if value not in (None, ""):
            given[name] = value
    return given


def _kind_of(fields: Mapping[str, Any]) -> str:
    return str(fields.get("kind")).strip().lower()


def _check_auxiliary(record: AuxiliaryRecord) -> None:
    for name in _TEXTS:
        if len((getattr(record, name, None) or "").encode()) > MAX_STRING_BYTES:
            raise BadRecordError(f"{name} is longer than the limit of {MAX_STRING_BYTES} bytes")
    if not isinstance(record, Declaration):
        return
    for name in _AMOUNTS:
        if not 0 <= (value := getattr(record, name) or 0) < 2**31:
            raise BadRecordError(f"{name} is {value}: it must be finite and not negative")
    if record.replicas_max is not None and (record.replicas_min or 0) > record.replicas_max:
        raise BadRecordError("replicas_min is greater than replicas_max")
