"""Job set declarations and pool snapshots from JSON objects, read as leniently as events are."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from stream_svc.codecs.lenient import shown
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import BadRecordError
from stream_svc.model.auxiliary import AuxiliaryRecord, Declaration, PoolSnapshot
from stream_svc.model.event import MAX_STRING_BYTES

_KINDS: dict[str, type[AuxiliaryRecord]] = {"job_set": Declaration, "pool": PoolSnapshot}
_TEXTS = ("cluster", "job_set", "service_name", "name", "node")
_AMOUNTS = ("task_seconds_estimate", "replicas_min", "replicas_max", "replicas_running")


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
    _check(record)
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


def _check(record: AuxiliaryRecord) -> None:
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
