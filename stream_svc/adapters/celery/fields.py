"""Reads one of Celery's events. No argument, result or traceback is taken from it."""

import re
from typing import Any

from stream_svc.adapters.celery.transitions import Transition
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
TRANSITIONS = {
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


def parse_event(body: dict[str, Any], times: TimeReader) -> tuple[str, Transition, Event]:
    """The task's uuid, its transition and the fields that it gives. Raises BadRecordError."""
    kind, uuid = body["type"], _text(body, "uuid")
    if not uuid:
        raise BadRecordError(f"this {kind} event has no uuid")
    transition = TRANSITIONS[kind]
    fields: Event = {}
    if transition in ("sent", "received"):
        transition = "resent" if body.get("retries") not in (None, 0, "0") else transition
        fields = _description(body, uuid, times)
    elif transition == "started" and (worker := _text(body, "hostname")):
        fields = {"worker": worker, "node": worker.rpartition("@")[2]}
    elif kind == "task-rejected":
        transition = "returned" if body.get("requeue") else transition
        fields = {"reason": "rejected"}
    elif transition in ("failed", "retried"):
        fields = _failure(body.get("exception"))
        if transition == "failed" and fields.get("labels") == {"exception": "WorkerLostError"}:
            transition = "died"
    elif transition in ("cancelled", "returned"):
        labels = {key: "true" for key in ("expired", "terminated") if body.get(key)}
        fields = {"reason": "cancelled", "labels": labels}
    return uuid, (_time(body, times), transition), fields


def _description(body: dict[str, Any], uuid: str, times: TimeReader) -> Event:
    relatives = {key: _text(body, key) for key in ("root_id", "parent_id")}
    return {
        "name": _text(body, "name"),
        "queue": _text(body, "queue"),
        "eligible_at": _time_if_any(body, "eta", times),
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
    if (received := _time_if_any(body, "local_received", times)) is None:
        return time
    # Celery's receiver adds the hours between its zone and the sender's to what was already UTC.
    behind = received - time
    hours = round(behind / _HOUR)
    is_shifted = abs(hours) <= 26 and abs(behind - hours * _HOUR) < _DELIVERY
    return time + hours * _HOUR if is_shifted else time


def _micros(body: dict[str, Any], key: str, times: TimeReader) -> int:
    try:
        return times.micros(body.get(key))
    except ValueError as error:
        raise BadRecordError(f"{key} {shown(body.get(key))} {error}") from None


def _time_if_any(body: dict[str, Any], key: str, times: TimeReader) -> int | None:
    try:
        return _micros(body, key, times) if body.get(key) else None
    except BadRecordError:
        return None


def _text(body: dict[str, Any], key: str) -> str | None:
    value = body.get(key)
    if not isinstance(value, str | int) or len(text := str(value)) > _LONGEST_NAME:
        return None
    return text.encode(errors="replace").decode()
