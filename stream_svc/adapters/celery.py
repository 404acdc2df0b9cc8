"""Celery's task events, as its broker carries them or as a receiver wrote them down.

No argument, result or traceback is taken from an event.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from stream_svc.adapters.kit.base import ENDINGS, Adapter, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.records import json_records, skip_title
from stream_svc.adapters.kit.state import keep_latest
from stream_svc.adapters.kit.text import as_text
from stream_svc.codecs.lenient import Event, shown
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_RECORD_BYTES, MICROS_PER_SECOND, Reject

_TYPE = re.compile(rb'"type"\s*:\s*"(?:task|worker)-[\w-]+"')
_OWN_KEYS = (re.compile(rb'"job_id"\s*:', re.I), re.compile(rb'"event"\s*:', re.I))
_OPENS_JSON = re.compile(rb"\{|\[\s*(?:[]{]|\Z)")
_HARMLESS = re.compile(rb'[{,]\s*("(?:uuid|type|timestamp)"\s*:\s*"?[\w.-]{1,64}"?)')
_WORKER_TYPES = ("worker-online", "worker-heartbeat", "worker-offline")
_UNKNOWN_TYPES_NAMED = 20
_TASKS_KEPT, _TRANSITIONS_KEPT = 1500, 32
_SUBMISSIONS = ("sent", "received")
_LAST = {*ENDINGS, "died"}
_ANNOUNCED_WITHIN = 2 * MICROS_PER_SECOND
"""A worker gives a message back first, and says why afterwards."""
NOTE = "celery"
"""How the `event_id` starts of a `usage` event that keeps a transition for other imports."""
_HOUR = 3600 * MICROS_PER_SECOND
_DELIVERY = 300 * MICROS_PER_SECOND
_OF_A_NOTE = ("reason", "exit_code", "worker", "node")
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

Transition = tuple[int, str]
"""A time, and one of `_TRANSITIONS`' values, "resent" for the sending or receipt of a retry, or
"died" for a failure in which the task's process was lost."""


class TaskEvent(NamedTuple):
    cause: Transition
    time: int
    event: str

    def with_fields(self, of_its_cause: Event) -> Event:
        own = {} if (self.cause[1], self.event) == ("started", "requeued") else of_its_cause
        return own | {"time": self.time, "event": self.event}


class _Task(msgspec.Struct, array_like=True):
    transitions: list[Transition] = []
    name: str | None = None
    queue: str | None = None


class Celery(Adapter):
    name = "celery"
    formats = ("celery",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._times = TimeReader(options.zone)
        self._unknown_types: set[str] = set()
        self._is_live = False
        self._new: dict[str, dict[Transition, tuple[str, int, Event]]] = defaultdict(dict)
        # Apart, so that neither a backlog nor a flood of short tasks pushes out the running ones.
        self._stages: list[dict[str, _Task]] = msgspec.convert(
            saved or [{}, {}, {}], list[dict[str, _Task]]
        )

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        is_celerys = _TYPE.search(head) and b'"timestamp"' in head
        # A task's arguments can have the keys of the service's own events.
        is_ours = all(key.search(head) for key in _OWN_KEYS) and b'"utcoffset"' not in head
        return "celery" if is_celerys and not is_ours else None

    def read(self, piece: Piece) -> Iterator[Item]:
        self._is_live = piece.is_message
        for line, record in skip_title(piece, json_records(piece), _is_title, _reject_title):
            if isinstance(record, Reject):
                yield Translated(piece.source, line, record)
            else:
                for problem in self._parse(record, piece.source, line):
                    yield piece.reject(line, problem, _ids_in(record))

    def flush(self) -> Iterator[Item]:
        new, self._new = self._new, defaultdict(dict)
        for uuid, arrived in new.items():
            kept = [stage.pop(uuid) for stage in self._stages if uuid in stage]
            task = kept[0] if kept else _Task()
            task.transitions = sorted({*task.transitions, *arrived})
            for _, _, fields in arrived.values():
                task.name = task.name or fields.get("name")
                task.queue = task.queue or fields.get("queue")
            job = {"cluster": self.cluster, "job_id": uuid}
            # On every event, in case task-sent comes too late to be the submission.
            job_fields = {"name": task.name, "queue": task.queue}
            untold = {} if self._is_live else dict(arrived)
            for built in build_events(task.transitions):
                if built.cause in arrived:
                    source, line, fields = arrived[built.cause]
                    value = job | built.with_fields(fields) | job_fields
                    yield Translated(source, line, value)
                    if transition_of(value) == built.cause:
                        untold.pop(built.cause, None)
            if _is_plain(task.transitions):
                untold.pop(task.transitions[1], None)
            for transition, (source, line, fields) in untold.items():
                yield Translated(source, line, job | _note(transition, fields))
            self._keep(uuid, task)

    def save(self) -> Any:
        return msgspec.to_builtins(self._stages) if any(self._stages) else None

    def _parse(self, record: bytes, source: str, line: int) -> Iterator[str]:
        """Yield what is wrong with the record's events, and keep the others for `flush`."""
        if len(record) > MAX_RECORD_BYTES:
            yield f"the record is larger than the limit of {MAX_RECORD_BYTES // 2**20} MiB"
            return
        try:
            value = json.loads(as_text(record).lstrip("\ufeff"), strict=False)
        except (ValueError, RecursionError):
            yield "not valid JSON: it is cut off, or Celery's event_serializer is not json"
            return
        for body in value if isinstance(value, list) else [value]:
            try:
                self._take(body, source, line)
                self.remarks.understood.add(source)
            except BadRecordError as error:
                yield str(error)
        self.remarks.assumed_utc |= self._times.assumed_utc

    def _take(self, body: object, source: str, line: int) -> None:
        if not isinstance(body, dict) or not isinstance(kind := body.get("type"), str):
            raise BadRecordError("not a Celery event: that is an object with a type")
        if kind in _TRANSITIONS:
            uuid, transition, fields = _parse_event(body, self._times)
            self._new[uuid][transition] = (source, line, fields)
        elif kind not in _WORKER_TYPES:
            kind = ascii(kind[:40])[1:-1]
            if len(self._unknown_types) < _UNKNOWN_TYPES_NAMED:
                self._unknown_types.add(kind)
            named = kind if kind in self._unknown_types else "(others)"
            self.remarks.passed_over[f"Celery event type {named}"] += 1

    def _keep(self, uuid: str, task: _Task) -> None:
        waiting, started, ended = self._stages
        names = {name for _, name in task.transitions}
        stage = ended if names & _LAST else started if "started" in names else waiting
        del task.transitions[2:-_TRANSITIONS_KEPT]  # the first two hold its submission
        stage[uuid] = task
        keep_latest(stage, _TASKS_KEPT)


def transition_of(event: Event) -> Transition | None:
    """What an event stands for, as far as it shows. Any other transition is kept in a note."""
    name, exception = event["event"], (event.get("labels") or {}).get("exception")
    if name == "usage":
        kind, _, rest = event.get("event_id", "").partition(" ")
        return (event["time"], rest.partition(" ")[0]) if kind == NOTE else None
    has_died = exception == "WorkerLostError" or event.get("reason") == "signal"
    if name in ("failed", "requeued") and has_died:
        name = "died"
    elif name == "requeued":
        reasons = {None: "resent", "rejected": "returned", "cancelled": "returned"}
        name = reasons.get(event.get("reason"), "retried")
    elif name == "submitted":
        name = "sent" if event.get("queue") else "received"
    return event["time"], "started" if name == "running" else name


def _is_plain(transitions: list[Transition]) -> bool:
    """Whether it was sent and received, and then ran at most once. The receipt needs no note."""
    names = [name for _, name in transitions if name not in ENDINGS]
    is_in_turn = [name for _, name in transitions[:2]] == ["sent", "received"]
    return is_in_turn and names[2:] in ([], ["started"])


def _note(transition: Transition, fields: Event) -> Event:
    """It has no field that its job would keep, so it changes nothing by itself."""
    words = NOTE, transition[1], fields.get("labels", {}).get("exception")
    note = {"time": transition[0], "event": "usage", "event_id": " ".join(filter(None, words))}
    return note | {name: fields[name] for name in _OF_A_NOTE if name in fields}


def _is_title(record: bytes) -> bool:
    return not _OPENS_JSON.match(record)


def _reject_title(record: bytes) -> Reject:
    return Reject("no JSON here", _ids_in(record))


def _ids_in(record: bytes) -> bytes | None:
    """A reject's payload only names the event: the record holds arguments and results."""
    return b", ".join(_HARMLESS.findall(record[:65536])[:30]) or None


def _parse_event(body: dict[str, Any], times: TimeReader) -> tuple[str, Transition, Event]:
    """The task's uuid, its transition and the fields that it gives. Raises BadRecordError."""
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


def build_events(transitions: list[Transition]) -> Iterator[TaskEvent]:
    """The events of one uuid's transitions, which are sorted by times from several clocks."""
    instance: list[Transition] = []
    seen: set[str] = set()
    last_start = max((time for time, name in transitions if name == "started"), default=0)
    for transition in transitions:
        is_anew = transition[1] in seen or transition[0] < last_start
        if transition[1] in _SUBMISSIONS and is_anew and not seen.isdisjoint(_LAST):
            events = list(_of_one_instance(instance))
            if events[-1].event in ENDINGS:  # the uuid is used again
                yield from events
                instance, seen = [], set()
        instance.append(transition)
        seen.add(transition[1])
    yield from _of_one_instance(instance)


def _of_one_instance(transitions: list[Transition]) -> Iterator[TaskEvent]:
    submissions = (one for name in _SUBMISSIONS for one in transitions if one[1] == name)
    if submission := next(submissions, None):
        # A client stamps task-sent once the task is on its way, so a worker can be ahead of it.
        time = submission[0] if submission == transitions[0] else transitions[0][0] - 1
        yield TaskEvent(submission, time, "submitted")

    last_event = None
    resent_at: int | None = None
    retries_overtaken = 0
    following = {one: after[1] for one, after in pairwise(transitions)}
    is_delivered_again = False
    given_back_at: int | None = None
    for transition in transitions:
        time, name = transition
        if name == "resent" and last_event == "running":
            resent_at = resent_at or time
        elif name == "received" and last_event == "running":
            is_delivered_again = True
        elif name == "died" and given_back_at and time - given_back_at <= _ANNOUNCED_WITHIN:
            given_back_at = None  # it is of the run before
        elif name == "died" and following.get(transition) == "succeeded":
            continue
        elif name == "died" and (is_delivered_again or following.get(transition) == "started"):
            last_event, is_delivered_again = "requeued", False
            yield TaskEvent(transition, time, "requeued")
        elif name == "started":
            given_back_at = time if is_delivered_again else given_back_at
            is_delivered_again = False
            if resent_at:  # another worker began the retry before the first one announced it
                yield TaskEvent(transition, resent_at, "requeued")
                retries_overtaken += 1
            last_event, resent_at = "running", None
            yield TaskEvent(transition, time, "running")
        elif name == "retried" and retries_overtaken:
            retries_overtaken -= 1
        elif name in ("retried", "returned") and last_event != "requeued":  # both may come
            last_event, resent_at, is_delivered_again = "requeued", None, False
            given_back_at = time if name == "returned" else None
            yield TaskEvent(transition, time, "requeued")
        elif name in _LAST:
            yield TaskEvent(transition, time, "failed" if name == "died" else name)
            return  # a hard time limit is announced twice
