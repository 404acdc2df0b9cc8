"""One event from a mapping whose values may have the wrong types: the slow, lenient path."""

import difflib
import json
from collections.abc import Callable, Mapping
from datetime import date, time
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

from stream_svc.codecs.times import TimeReader
from stream_svc.errors import BadRecordError
from stream_svc.model.event import FIELDS, REQUIRED, FieldType
from stream_svc.model.lifecycle import EVENTS

Event = dict[str, Any]
"""Field names to values of their Avro types, with times in microseconds. Nulls may be absent."""

_SCALARS = (str, int, float, Decimal, date, time, UUID)
_SHOWN_CHARACTERS = 60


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
        """Raise BadRecordError if a value cannot have its field's type, or one is missing."""
        event: Event = {}
        unknown = {}
        for key, value in fields.items():
            name = key if key in FIELDS else key.strip().lower()
            if name not in FIELDS or (name != key and name in fields):
                if isinstance(value, _SCALARS) and value != "":
                    unknown[key] = value
            elif not _is_null(value, FIELDS[name]):
                event[name] = self._convert(name, value)
        if unknown:
            event["labels"] = self._convert("labels", unknown) | event.get("labels", {})
        event.setdefault("cluster", self._default_cluster)
        for name in REQUIRED:
            if name not in event:
                raise BadRecordError(missing(name))
        event["event"] = event_name(event["event"])
        return event

    def _convert(self, name: str, value: Any) -> Any:
        try:
            return self._converters[FIELDS[name]](value)
        except ValueError as error:
            raise BadRecordError(f"{name} {shown(value)} {error}") from None


def event_name(text: str) -> str:
    """The event's name in its usual spelling. Raise BadRecordError if there is no such event."""
    name = text.strip().lower()
    if name in EVENTS:
        return name
    if not name:
        raise BadRecordError(missing("event"))
    near = difflib.get_close_matches(name[:_SHOWN_CHARACTERS], EVENTS, n=1, cutoff=0.75)
    hint = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(EVENTS)}"
    raise BadRecordError(f"unknown event {shown(text)}: {hint}")


def missing(name: str) -> str:
    return f"{name} is missing or empty: every event needs {', '.join(REQUIRED)}"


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
