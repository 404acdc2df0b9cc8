"""Builds a job's events from Armada's, where a run's error does not say if the job goes on."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec

from stream_svc.codecs.lenient import Event

_STAGES = {"leased": 1, "starting": 2, "running": 3}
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


def build_events(
    arrived: list[ParsedEvent], ends: list[RunEnd]
) -> Iterator[tuple[ParsedEvent, Event]]:
    """`ends` has the known ends of the job's runs, and gains the new ones."""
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
        if member in _STAGES:
            # Scheduler and executor have two clocks. Going back a stage would open a second run.
            is_over = own_end is not None and own_end.time < time
            if is_over or (run_id and stage_of_run.get(run_id, 0) >= _STAGES[member]):
                continue
            stage_of_run[run_id] = _STAGES[member]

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
