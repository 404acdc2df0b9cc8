"""Finds Celery's events, and gathers them by task."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from stream_svc.adapters.celery.history import ENDINGS, Step, meanings
from stream_svc.adapters.celery.notes import TASK_TYPES, Note, note_of
from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks, Translated
from stream_svc.adapters.kit.text import as_text
from stream_svc.codecs.json_split import split_json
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
_TASKS_KEPT, _STEPS_KEPT = 1500, 32


class _Task(msgspec.Struct, array_like=True):
    steps: list[Step] = []
    name: str | None = None
    queue: str | None = None


class Celery(Adapter):
    name = "celery"
    formats = ("celery",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._times = TimeReader(options.zone)
        self._unknown_types: set[str] = set()
        self._new: dict[str, dict[Step, tuple[str, int, Event]]] = defaultdict(dict)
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
        records = [(1, piece.stream.read())] if piece.is_message else split_json(piece.stream)
        in_title = piece.first_line == 1 and not piece.is_message
        title = None
        for number, record in records:
            line = number + piece.first_line - 1
            if in_title and not _OPENS_JSON.match(record):
                title = title or Translated(piece.source, line, _refusal("no JSON here", record))
                continue
            in_title = False
            for problem in self._take(record, piece.source, line):
                yield Translated(piece.source, line, _refusal(problem, record))
        if in_title and title:
            yield title

    def flush(self) -> Iterator[Item]:
        new, self._new = self._new, defaultdict(dict)
        for uuid, notes in new.items():
            kept = [stage.pop(uuid) for stage in self._stages if uuid in stage]
            task = kept[0] if kept else _Task()
            task.steps = sorted({*task.steps, *notes})
            for _, _, fields in notes.values():
                task.name = task.name or fields.get("name")
                task.queue = task.queue or fields.get("queue")
            job = {"cluster": self.options.cluster or self.name, "job_id": uuid}
            # On every event, in case task-sent comes too late to be the submission.
            job_fields = {"name": task.name, "queue": task.queue}
            for cause, time, event in meanings(task.steps):
                if cause in notes:
                    source, line, fields = notes[cause]
                    own = {} if (cause[1], event) == ("started", "requeued") else fields
                    whole = job | own | job_fields | {"time": time, "event": event}
                    yield Translated(source, line, whole)
            self._keep(uuid, task)

    def save(self) -> Any:
        return msgspec.json.decode(msgspec.json.encode(self._stages)) if any(self._stages) else None

    def _take(self, record: bytes, source: str, line: int) -> Iterator[str]:
        """Yield what is wrong with the record's events, and note the others."""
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
                if note := self._note(body):
                    self._new[note.uuid][note.time, note.step] = (source, line, note.fields)
                self.remarks.understood.add(source)
            except BadRecordError as error:
                yield str(error)
        self.remarks.assumed_utc |= self._times.assumed_utc

    def _note(self, body: object) -> Note | None:
        if not isinstance(body, dict) or not isinstance(kind := body.get("type"), str):
            raise BadRecordError("not a Celery event: that is an object with a type")
        if kind in TASK_TYPES:
            return note_of(body, self._times)
        if kind not in _WORKER_TYPES:
            kind = ascii(kind[:40])[1:-1]
            if len(self._unknown_types) < _UNKNOWN_TYPES_NAMED:
                self._unknown_types.add(kind)
            named = kind if kind in self._unknown_types else "(others)"
            self.remarks.passed_over[f"Celery event type {named}"] += 1
        return None

    def _keep(self, uuid: str, task: _Task) -> None:
        waiting, started, ended = self._stages
        names = {name for _, name in task.steps}
        stage = ended if names.intersection(ENDINGS) else started if "started" in names else waiting
        del task.steps[2:-_STEPS_KEPT]  # the first two hold its submission
        stage[uuid] = task
        if len(stage) > _TASKS_KEPT:
            del stage[next(iter(stage))]


def _refusal(reason: str, record: bytes) -> Reject:
    """Its payload only names the event: the record holds arguments and results."""
    return Reject(reason, b", ".join(_HARMLESS.findall(record[:65536])[:30]) or None)
