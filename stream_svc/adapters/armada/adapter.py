"""Decodes Armada's messages, and gathers their events by job."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from stream_svc.adapters.armada import fields, framing
from stream_svc.adapters.armada.builder import ParsedEvent, RunEnd, build_events
from stream_svc.adapters.armada.messages import MEMBERS_THAT_MOVE_NO_JOB, message_class
from stream_svc.adapters.kit.base import Adapter, Item, Options, Piece, Remarks, Translated
from stream_svc.codecs.lenient import Event
from stream_svc.errors import BadRecordError
from stream_svc.model.event import (
    MAX_RECORD_BYTES,
    MAX_STRING_BYTES,
    MAX_TIME_MICROS,
    MICROS_PER_SECOND,
    Reject,
)

_JOBS_KEPT, _ENDS_KEPT, _LONGEST_ID, _HIGHEST_NAMED = 2000, 4, 256, 99
_NO_SEQUENCE = "not an Armada EventSequence in protobuf, of at most 8 MiB"
_LONG_NAME = f"its queue or job set is longer than the limit of {MAX_STRING_BYTES // 1024} KiB"


class Armada(Adapter):
    name = "armada"
    formats = ("armada",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._ends = msgspec.convert(saved or {}, dict[str, list[RunEnd]])
        self._arrived: dict[str, list[ParsedEvent]] = defaultdict(list)
        self._sequence = message_class("Sequence")

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        return "armada" if framing.is_delimited(head) or framing.is_a_message(head) else None

    def whole_records(self, format: str, data: bytes) -> int:
        return framing.whole_messages(data)

    def read(self, piece: Piece) -> Iterator[Item]:
        head = piece.stream.peek()
        is_one = piece.is_message or (framing.is_a_message(head) and not framing.is_delimited(head))
        found: Iterable[bytes | Reject] = (
            [piece.stream.read(MAX_RECORD_BYTES + 1)] if is_one else framing.messages(piece.stream)
        )
        for line, message in enumerate(found, start=piece.first_line):
            if isinstance(message, Reject):
                yield Translated(piece.source, line, message)
            else:
                for problem in self._parse(message, piece.source, line):
                    yield piece.reject(line, problem)

    def flush(self) -> Iterator[Item]:
        for job_id in list(self._arrived):
            job = {"cluster": self.cluster, "job_id": job_id}
            ends = self._ends.pop(job_id, [])
            for parsed, event in build_events(self._arrived.pop(job_id), ends):
                yield Translated(parsed.source, parsed.line, event | parsed.of_sequence | job)
            if ends:
                self._ends[job_id] = ends[-_ENDS_KEPT:]
        # Those that the scheduler has yet to answer are the last to go.
        by_need = sorted(self._ends.items(), key=lambda job: job[1][-1].settled_at is None)
        self._ends = dict(by_need[-_JOBS_KEPT:])

    def save(self) -> Any:
        return msgspec.to_builtins(self._ends) or None

    def _parse(self, message: bytes, source: str, line: int) -> Iterator[str]:
        """Yield what is wrong with the message's events, and keep the others for `flush`."""
        try:
            sequence = self._sequence.FromString(message)
        except DecodeError:
            sequence = None
        is_foreign = sequence is None or (message and not sequence.ListFields())
        if is_foreign or len(message) > MAX_RECORD_BYTES:
            yield _NO_SEQUENCE
            return
        of_all = {"queue": fields.text(sequence.queue), "job_set": fields.text(sequence.job_set)}
        is_too_long = max(len(sequence.queue), len(sequence.job_set)) > MAX_STRING_BYTES
        for event in sequence.events:
            members = [(f.name, value) for f, value in event.ListFields() if f.name != "created"]
            if not members:
                self._pass_over(event)
                continue
            name, member = members[0]
            job_id = fields.text(member.job_id[:_LONGEST_ID])
            try:
                if not job_id or len(member.job_id) > _LONGEST_ID:
                    raise BadRecordError(f"it has no job_id of 1 to {_LONGEST_ID} bytes")
                if is_too_long:  # or each of its many rejects would keep a copy
                    raise BadRecordError(_LONG_NAME)
                if (own := self._fields(name, member, sequence)) is not None:
                    run_id = fields.text(getattr(member, "run_id", b"")[:_LONGEST_ID])
                    name = "submitted" if name == "submit" else name
                    parsed = ParsedEvent(
                        _time(event.created), name, run_id, own, of_all, source, line
                    )
                    self._arrived[job_id].append(parsed)
                self.remarks.understood.add(source)
            except BadRecordError as error:
                yield f"the {name} event of job {job_id or '?'!a}: {error}"

    def _fields(self, name: str, member: Any, sequence: Any) -> Event | None:
        """None if it moves no job."""
        match name:
            case "submit" if member.is_duplicate:
                return None
            case "submit":  # only here is the user the owner, and not whoever made a request
                submitted = fields.of_submission(member, self.options.keep_attributes)
                return submitted | {"owner": fields.text(sequence.user)}
            case "leased":
                return fields.of_lease(member)
            case "starting" | "running":
                return fields.of_pod(member)
            case "usage":
                return fields.of_utilisation(member)
            case "run_errors" | "job_errors":
                return fields.of_errors(member.errors)
            case "preempted" | "cancelled":
                return {"reason": name}
        return {}

    def _pass_over(self, event: Any) -> None:
        unknown: Any = UnknownFieldSet(event)
        numbers = [field.field_number for field in unknown]
        if MEMBERS_THAT_MOVE_NO_JOB.isdisjoint(numbers):
            named = numbers[0] if numbers and numbers[0] <= _HIGHEST_NAMED else "(others)"
            self.remarks.passed_over[f"Armada event member {named}"] += 1


def _time(created: Any) -> int:
    micros: int = created.seconds * MICROS_PER_SECOND + created.nanos // 1000
    if not 0 < micros <= MAX_TIME_MICROS:
        raise BadRecordError("its `created` is missing, or outside the years 1970 to 2100")
    return micros
