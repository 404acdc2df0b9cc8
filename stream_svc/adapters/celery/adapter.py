"""Celery's task events, as its broker carries them or as a receiver wrote them down."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from stream_svc.adapters.celery.fields import TRANSITIONS, parse_event
from stream_svc.adapters.celery.transitions import (
    LAST,
    Transition,
    build_events,
    is_plain,
    note_of,
    transition_of,
)
from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.records import json_records, skip_title
from stream_svc.adapters.kit.state import keep_latest
from stream_svc.adapters.kit.text import as_text
from stream_svc.codecs.lenient import Event
from stream_svc.codecs.times import TimeReader
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MAX_RECORD_BYTES, Reject

_TYPE = re.compile(rb'"type"\s*:\s*"(?:task|worker)-[\w-]+"')
_OWN_KEYS = (re.compile(rb'"job_id"\s*:', re.I), re.compile(rb'"event"\s*:', re.I))
_OPENS_JSON = re.compile(rb"\{|\[\s*(?:[]{]|\Z)")
_HARMLESS = re.compile(rb'[{,]\s*("(?:uuid|type|timestamp)"\s*:\s*"?[\w.-]{1,64}"?)')
_WORKER_TYPES = ("worker-online", "worker-heartbeat", "worker-offline")
_UNKNOWN_TYPES_NAMED = 20
_TASKS_KEPT, _TRANSITIONS_KEPT = 1500, 32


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
            if is_plain(task.transitions):
                untold.pop(task.transitions[1], None)
            for transition, (source, line, fields) in untold.items():
                yield Translated(source, line, job | note_of(transition, fields))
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
        if kind in TRANSITIONS:
            uuid, transition, fields = parse_event(body, self._times)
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
        stage = ended if names & LAST else started if "started" in names else waiting
        del task.transitions[2:-_TRANSITIONS_KEPT]  # the first two hold its submission
        stage[uuid] = task
        keep_latest(stage, _TASKS_KEPT)


def _is_title(record: bytes) -> bool:
    return not _OPENS_JSON.match(record)


def _reject_title(record: bytes) -> Reject:
    return Reject("no JSON here", _ids_in(record))


def _ids_in(record: bytes) -> bytes | None:
    """A reject's payload only names the event: the record holds arguments and results."""
    return b", ".join(_HARMLESS.findall(record[:65536])[:30]) or None
