"""Decodes Armada's messages, and builds each job's events from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from stream_svc.adapters.armada import fields, framing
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
UNSETTLED = "ended "
"""Starts the `event_id` of a `usage` event that keeps a run's error, which nothing has answered."""
STAGES = {"leased": 1, "starting": 2, "running": 3}
_RUN_ENDS = ("run_errors", "preempted")


class ParsedEvent(NamedTuple):
    time: int
    member: str
    """Which member of the protobuf event's `oneof` it is."""
    run_id: str | None
    fields: Event
    of_sequence: Event
    """The fields that all events of its message share."""
    source: str
    line: int


class RunEnd(msgspec.Struct, array_like=True):
    time: int
    run_id: str | None
    is_preemption: bool
    fields: Event
    settled_at: int | None = None
    """When the scheduler said what becomes of the job."""

    @property
    def event(self) -> Event:
        name = "preempted" if self.is_preemption else "requeued"
        return self.fields | {"time": self.time, "event": name, "event_id": self.run_id}


class Armada(Adapter):
    name = "armada"
    formats = ("armada",)

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._ends = msgspec.convert(saved or {}, dict[str, list[RunEnd]])
        self._arrived: dict[str, list[ParsedEvent]] = defaultdict(list)
        self._files: set[str] = set()
        self._sequence = message_class("Sequence")

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        return "armada" if framing.is_delimited(head) or framing.is_a_message(head) else None

    def whole_records(self, format: str, data: bytes) -> int:
        return framing.whole_messages(data)

    def read(self, piece: Piece) -> Iterator[Item]:
        head = piece.stream.peek()
        if piece.starts_a_file:
            self._files.add(piece.source)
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
            arrived = self._arrived.pop(job_id)
            for parsed, event in [*_build_events(arrived, ends), *self._unsettled(arrived, ends)]:
                yield Translated(parsed.source, parsed.line, event | parsed.of_sequence | job)
            if ends:
                self._ends[job_id] = ends[-_ENDS_KEPT:]
        # Those that the scheduler has yet to answer are the last to go.
        by_need = sorted(self._ends.items(), key=lambda job: job[1][-1].settled_at is None)
        self._ends = dict(by_need[-_JOBS_KEPT:])

    def save(self) -> Any:
        return msgspec.to_builtins(self._ends) or None

    def _unsettled(
        self, arrived: list[ParsedEvent], ends: list[RunEnd]
    ) -> Iterator[tuple[ParsedEvent, Event]]:
        """The answer may be in a file that another import reads."""
        waiting = {end.time: end for end in ends if not (end.settled_at or end.is_preemption)}
        for parsed in arrived:
            is_an_end = parsed.member in _RUN_ENDS and parsed.source in self._files
            if is_an_end and (end := waiting.pop(parsed.time, None)):
                kept = {"event": "usage", "event_id": UNSETTLED + (end.run_id or "")}
                yield parsed, end.event | kept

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


def _build_events(
    arrived: list[ParsedEvent], ends: list[RunEnd]
) -> Iterator[tuple[ParsedEvent, Event]]:
    """Build a job's events from Armada's, where a run's error does not say if the job goes on.

    `ends` has the known ends of the job's runs, and gains the new ones.
    """
    arrived = _in_order(arrived)
    stage_of_run: dict[str | None, int] = {}
    announced: list[RunEnd] = []
    for parsed in arrived:
        time, member, run_id = parsed.time, parsed.member, parsed.run_id
        event = parsed.fields | {"time": time, "event": member, "event_id": run_id}
        own_end = next((end for end in ends if run_id and end.run_id == run_id), None)
        if member in _RUN_ENDS:
            end = own_end or _new_end(parsed, ends)
            if end.is_preemption and end.time == time and end not in announced:
                announced.append(end)
                yield parsed, end.event
            continue
        if member in STAGES:
            # Scheduler and executor have two clocks. Going back a stage would open a second run.
            is_over = own_end is not None and own_end.time < time
            if is_over or (run_id and stage_of_run.get(run_id, 0) >= STAGES[member]):
                continue
            stage_of_run[run_id] = STAGES[member]

        settled = _settled_by(parsed, ends)
        if member == "job_errors":
            event["event"] = "failed"
            if settled and event["reason"] == "error":  # such as too many runs, which says no more
                event["reason"] = settled.fields["reason"]
                event["exit_code"] = event["exit_code"] or settled.fields.get("exit_code")
        elif settled and not settled.is_preemption:
            yield parsed, settled.event | {"time": min(settled.time, time)}
        if not (settled and member == "requeued"):
            yield parsed, event


def _in_order(arrived: list[ParsedEvent]) -> list[ParsedEvent]:
    """By time, except that a run's error precedes the decision that directly answers it."""
    keys = [parsed.time for parsed in arrived]
    moving = [index for index, parsed in enumerate(arrived) if parsed.member != "usage"]
    for index, following in pairwise(moving):
        decision = arrived[following]
        if arrived[index].member == "run_errors" and decision.member in ("requeued", "job_errors"):
            keys[index] = min(keys[index], decision.time)
    return [arrived[index] for index in sorted(range(len(arrived)), key=keys.__getitem__)]


def _new_end(parsed: ParsedEvent, ends: list[RunEnd]) -> RunEnd:
    kind = parsed.fields.get("labels", {}).get("error")
    is_preemption = parsed.member == "preempted" or kind == "jobRunPreemptedError"
    if same := next((end for end in ends if (end.time, end.run_id) == (parsed.time, None)), None):
        return same
    ends.append(RunEnd(parsed.time, parsed.run_id, is_preemption, parsed.fields))
    return ends[-1]


def _settled_by(parsed: ParsedEvent, ends: list[RunEnd]) -> RunEnd | None:
    """The run's end that this event answers, as it did if it was read before."""
    if parsed.member not in ("requeued", "job_errors", "cancelled", "leased"):
        return None
    answered = [end for end in ends if end.settled_at == parsed.time]
    is_answer = parsed.member in ("requeued", "job_errors")
    waiting = [e for e in ends if e.settled_at is None and (is_answer or e.time <= parsed.time)]
    for end in answered or waiting[-1:]:
        if end.run_id is None or end.run_id != parsed.run_id:
            end.settled_at = parsed.time
            return end
    return None
