"""The events of one job's records. Each record gives its own, but a deletion needs the others."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from stream_svc.adapters.kit.base import ENDINGS, Remarks
from stream_svc.adapters.kit.runs import Told, billed_span, pause
from stream_svc.adapters.kit.values import instant
from stream_svc.adapters.pbs import fields
from stream_svc.adapters.pbs.records import Record
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND

DELETION = "pbs deletion"
"""The `event_id` of what a D or an A record gives."""
_BY_THE_STAMP = "queued"
"""The `event_id` of a `submitted` that only the local time of Torque's Q record dates."""
_ANY_ZONE = 15 * 3600 * MICROS_PER_SECOND
_CANCELLED = {"event": "cancelled", "reason": "cancelled"}


class Dated(NamedTuple):
    time: int
    source: str
    line: int
    record: Record


def events_of(records: list[Dated], remarks: Remarks) -> Iterator[Told]:
    """The records are oldest first."""
    retry: Told | None = None
    records = _without_copies(records)
    for (time, source, line, record), following in zip_longest(records, records[1:]):
        pairs = record.pairs()
        if following and following.time == time and following.record.type == record.type == "Q":
            continue  # a routing queue passed it on
        for event in _events(time, record, pairs, remarks):
            if retry and event["event"] == "running" and event["time"] == retry.event["time"]:
                yield retry._replace(event=event | retry.event)
            else:
                yield Told(source, line, event)
        if record.type == "R" and instant(pairs.get("start")) == time:
            # The next run may start in the same second. Only within a file is the order known.
            event_id = f"after-{pairs.get('run_count', '')[:9]}"
            retry = Told(source, line, {"time": time, "event_id": event_id})


def _without_copies(records: list[Dated]) -> list[Dated]:
    """Files overlap. But a last S that equals an earlier one is of a run that began at once."""
    firsts = {dated.record: dated for dated in reversed(records)}
    kept = [dated for dated in records if firsts[dated.record] is dated]
    is_restarted = kept and (kept[-1].record.type, records[-1].record.type) == ("R", "S")
    return [*kept, records[-1]] if is_restarted else kept


def settled(events: list[Event]) -> dict[int, Event | None]:
    """By place, what changes, or None for what is void, because another record tells it better.

    The events are one job id's, in the order of their times.
    """
    changes: dict[int, Event | None] = {}
    submitted = [e["time"] for e in events if e["event"] == "submitted" and not e.get("event_id")]
    requests: list[int] = []
    ended: int | None = None
    is_open = False
    for place, event in enumerate(events):
        if event.get("event_id") != _BY_THE_STAMP:
            is_open = event["event"] == "submitted" or (is_open and event["event"] not in ENDINGS)
        if event.get("event_id") == _BY_THE_STAMP:
            # A job that moves to another queue gets another Q, even if it has run.
            if is_open or any(abs(event["time"] - time) < _ANY_ZONE for time in submitted):
                changes[place] = None
        elif event.get("event_id") == DELETION:
            requests.append(place)
        elif event["event"] in ("submitted", "running"):
            requests, ended = [at for at in requests if events[at]["time"] == event["time"]], None
        elif event["event"] in ENDINGS:
            ended = place
        if ended is not None and requests:
            ending = events[ended]
            was_asked = any(
                events[at].get("reason") == "cancelled" and events[at]["time"] <= ending["time"]
                for at in requests
            )
            if was_asked and ending["event"] == "failed" and ending.get("reason") != "timeout":
                changes[ended] = _CANCELLED
            changes |= dict.fromkeys(requests)
            requests = []
    return changes


def _events(time: int, record: Record, pairs: dict[str, str], remarks: Remarks) -> Iterator[Event]:
    match record.type:
        case "D":
            yield _CANCELLED | {"time": time, "event_id": DELETION}
        case "A":
            by_request = "delete" in record.text.lower()  # as when a dependency cannot be met
            ending = _CANCELLED if by_request else {"event": "failed", "reason": "error"}
            yield ending | {"time": time, "event_id": DELETION}
        case "M":
            yield _CANCELLED | {"time": time, "labels": {"native_state": "moved"}}
        case "C":
            yield {"time": time, "event": "held"}
        case "T":  # after the `running` that the job's E record may put in the same second
            yield {"time": time + 1, "event": "resumed"}
        case _:
            yield from _of_a_run(time, record, pairs, remarks)


def _of_a_run(
    time: int, record: Record, pairs: dict[str, str], remarks: Remarks
) -> Iterator[Event]:
    carried = fields.carried_fields(record.job_id, pairs)
    start, seconds = instant(pairs.get("start")), fields.walltime(pairs)
    end = instant(pairs.get("end")) or time
    if record.type == "S":
        start = start or time
    elif start and start > end:  # one of the two is wrong, and the line's own time shows which
        start, end = (start, time) if start <= time else (None, end)
    if not start and seconds and seconds * MICROS_PER_SECOND < end:
        start = end - round(seconds * MICROS_PER_SECOND)

    submitted = instant(pairs.get("ctime") or pairs.get("qtime"))
    if record.type == "Q":
        when = {"time": submitted} if submitted else {"time": time, "event_id": _BY_THE_STAMP}
        yield carried | when | {"event": "submitted"}
        return
    if submitted:
        yield carried | {"time": min(submitted, start or end), "event": "submitted"}
    if start:
        yield carried | fields.placement(pairs) | {"time": start, "event": "running"}
    if record.type == "S":
        return

    ending = fields.outcome(pairs)
    this_run: Event = {}
    if record.type == "R":
        ending = {"event": "requeued", "reason": ending.get("reason")}
        this_run = {"event_id": pairs.get("run_count", "")[:9] or None}
    if start:
        if record.type == "R" and seconds:  # the next run may start at once
            seconds = min(seconds, (end - start) / MICROS_PER_SECOND)
        stop, end = billed_span(start, end, seconds, remarks)
        yield from (event | this_run for event in pause(stop, end))
        ending |= fields.usage(pairs)
    all_labels = {"labels": carried["labels"] | ending.get("labels", {})}
    yield carried | ending | all_labels | this_run | {"time": end}
