"""What a job's events mean together. A run's error does not say whether the job goes on."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec

from stream_svc.codecs.lenient import Event

_STAGES = {"leased": 1, "starting": 2, "running": 3}
_RUN_ENDS = ("run_errors", "preempted")


class Note(NamedTuple):
    time: int
    member: str
    run_id: str | None
    fields: Event
    of_sequence: Event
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


def events_of(notes: list[Note], ends: list[RunEnd]) -> Iterator[tuple[Note, Event]]:
    """`notes` are in order of arrival. `ends` has the job's known ones, and gains the new."""
    notes = _in_order(notes)
    stage_of_run: dict[str | None, int] = {}
    announced: list[RunEnd] = []
    for note in notes:
        event = note.fields | {"time": note.time, "event": note.member, "event_id": note.run_id}
        own_end = next((end for end in ends if note.run_id and end.run_id == note.run_id), None)
        if note.member in _RUN_ENDS:
            end = own_end or _new_end(note, ends)
            if end.is_preemption and end.time == note.time and end not in announced:
                announced.append(end)
                yield note, end.event
            continue
        if note.member in _STAGES:
            # Scheduler and executor have two clocks. Going back a stage would open a second run.
            is_over = own_end is not None and own_end.time < note.time
            if is_over or (
                note.run_id and stage_of_run.get(note.run_id, 0) >= _STAGES[note.member]
            ):
                continue
            stage_of_run[note.run_id] = _STAGES[note.member]

        settled = _settled_by(note, ends)
        if note.member == "job_errors":
            event["event"] = "failed"
            if settled and event["reason"] == "error":  # such as too many runs, which says no more
                event["reason"] = settled.fields["reason"]
                event["exit_code"] = event["exit_code"] or settled.fields.get("exit_code")
        elif settled and not settled.is_preemption:
            yield note, settled.event | {"time": min(settled.time, note.time)}
        if not (settled and note.member == "requeued"):
            yield note, event


def _in_order(notes: list[Note]) -> list[Note]:
    """By time, except that a run's error precedes the verdict that directly answers it."""
    keys = [note.time for note in notes]
    moving = [index for index, note in enumerate(notes) if note.member != "usage"]
    for index, following in pairwise(moving):
        verdict = notes[following]
        if notes[index].member == "run_errors" and verdict.member in ("requeued", "job_errors"):
            keys[index] = min(keys[index], verdict.time)
    return [notes[index] for index in sorted(range(len(notes)), key=keys.__getitem__)]


def _new_end(note: Note, ends: list[RunEnd]) -> RunEnd:
    kind = note.fields.get("labels", {}).get("error")
    is_preemption = note.member == "preempted" or kind == "jobRunPreemptedError"
    if same := next((end for end in ends if (end.time, end.run_id) == (note.time, None)), None):
        return same
    ends.append(RunEnd(note.time, note.run_id, is_preemption, note.fields))
    return ends[-1]


def _settled_by(note: Note, ends: list[RunEnd]) -> RunEnd | None:
    """The run's end that this note answers, as it did if it was read before."""
    if note.member not in ("requeued", "job_errors", "cancelled", "leased"):
        return None
    answered = [end for end in ends if end.settled_at == note.time]
    is_answer = note.member in ("requeued", "job_errors")
    waiting = [e for e in ends if e.settled_at is None and (is_answer or e.time <= note.time)]
    for end in answered or waiting[-1:]:
        if end.run_id is None or end.run_id != note.run_id:
            end.settled_at = note.time
            return end
    return None
