"""Parses one of Celery's events. No argument, result or traceback is taken from it."""

import re
from typing import Any, NamedTuple

from stream_svc.codecs.lenient import Event, shown
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MICROS_PER_SECOND

_HOUR = 3600 * MICROS_PER_SECOND
_DELIVERY = 300 * MICROS_PER_SECOND
_LONGEST_NAME = 1024
_EXCEPTION_CLASS = re.compile(r"[A-Za-z_][\w.]{0,200}(?=\()")
_KILLED = re.compile(r"WorkerLostError\(.{0,80}?signal (\d{1,2})\b")
_REASONS = {
    "TimeLimitExceeded": "timeout",
    "SoftTimeLimitExceeded": "timeout",
    "MemoryError": "oom",
    "NotRegistered": "rejected",
}
_TRANSITIONS = {
    "task-sent": "sent",
    "task-received": "received",
    "task-started": "started",
    "task-retried": "retried",
    "task-cancelled": "returned",  # by a worker that lost its broker, which delivers it again
    "task-rejected": "failed",
    "task-failed": "failed",
    "task-succeeded": "succeeded",
    "task-revoked": "cancelled",
}
TASK_TYPES = frozenset(_TRANSITIONS)


class ParsedEvent(NamedTuple):
    uuid: str
    time: int
    transition: str
    """One of `_TRANSITIONS`' values, or "resent" for the sending or receipt of a retry."""
    fields: Event


def parse_event(body: dict[str, Any], times: TimeReader) -> ParsedEvent:
    """For a body whose type is among TASK_TYPES. Raises BadRecordError."""
    kind, uuid = body["type"], _text(body, "uuid")
    if not uuid:
        raise BadRecordError(f"this {kind} event has no uuid")
    transition = _TRANSITIONS[kind]
    fields: Event = {}
    if transition in ("sent", "received"):
        transition = "resent" if body.get("retries") not in (None, 0, "0") else transition
        fields = _description(body, uuid, times)
    elif transition == "started" and (worker := _text(body, "hostname")):
        fields = {"worker": worker, "node": worker.rpartition("@")[2]}
    elif kind == "task-rejected":
        transition, fields = (
            "returned" if body.get("requeue") else transition,
            {"reason": "rejected"},
        )
    elif transition in ("failed", "retried"):
        fields = _failure(body.get("exception"))
    elif transition in ("cancelled", "returned"):
        labels = {key: "true" for key in ("expired", "terminated") if body.get(key)}
        fields = {"reason": "cancelled", "labels": labels}
    return ParsedEvent(uuid, _time(body, times), transition, fields)


def _description(body: dict[str, Any], uuid: str, times: TimeReader) -> Event:
    relatives = {key: _text(body, key) for key in ("root_id", "parent_id")}
    return {
        "name": _text(body, "name"),
        "queue": _text(body, "queue"),
        "eligible_at": _micros(body, "eta", times) if body.get("eta") else None,
        "labels": {key: value for key, value in relatives.items() if value and value != uuid},
    }


def _failure(exception: object) -> Event:
    """Only the exception's class is kept: its message often quotes the arguments."""
    text = exception if isinstance(exception, str) else ""
    if not (name := _EXCEPTION_CLASS.match(text)):
        return {"reason": "error"}
    fields: Event = {"reason": _REASONS.get(name[0], "error"), "labels": {"exception": name[0]}}
    if killed := _KILLED.match(text):
        fields |= {"reason": "signal", "exit_code": 128 + int(killed[1])}
    return fields


def _time(body: dict[str, Any], times: TimeReader) -> int:
    time = _micros(body, "timestamp", times)
    if body.get("local_received") is None:
        return time
    # Celery's receiver adds the hours between its zone and the sender's to what was already UTC.
    behind = _micros(body, "local_received", times) - time
    hours = round(behind / _HOUR)
    is_shifted = abs(hours) <= 26 and abs(behind - hours * _HOUR) < _DELIVERY
    return time + hours * _HOUR if is_shifted else time


def _micros(body: dict[str, Any], key: str, times: TimeReader) -> int:
    try:
        return times.micros(body.get(key))
    except ValueError as error:
        raise BadRecordError(f"{key} {shown(body.get(key))} {error}") from None


def _text(body: dict[str, Any], key: str) -> str | None:
    value = body.get(key)
    if value is None:
        return None
    if not isinstance(value, str | int) or len(text := str(value)) > _LONGEST_NAME:
        raise BadRecordError(f"{key} must be a string of at most {_LONGEST_NAME} characters")
    return text.encode(errors="replace").decode()
