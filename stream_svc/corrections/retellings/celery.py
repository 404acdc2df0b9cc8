"""Celery: builds a task's events again from the transitions that different imports have read."""

from collections.abc import Iterator

from stream_svc.adapters.celery.transitions import Transition, build_events, transition_of
from stream_svc.codecs.lenient import Event

_OF_THE_JOB = ("name", "queue")
_OF_A_SUBMISSION = ("eligible_at", "labels")


def retell(events: list[Event]) -> Iterator[Event]:
    told = _transitions(events)
    places = {(event["time"], event["event"]): event["at"] for event in events}
    job = {name: event[name] for event in events[::-1] for name in _OF_THE_JOB if name in event}
    submissions = [event for event in events if event["event"] == "submitted"]
    for built in build_events(sorted(told)):
        event = built.with_fields(told[built.cause]) | job
        if built.event == "submitted" and submissions:
            like = min(submissions, key=lambda one: abs(one["time"] - built.time))
            event = {name: like[name] for name in _OF_A_SUBMISSION if name in like} | event
        place = places.get((built.time, built.event))
        yield event if place is None else event | {"at": place}
    yield from (event for event in events if event["event"] == "usage")


def _transitions(events: list[Event]) -> dict[Transition, Event]:
    """With the fields that each was read with."""
    notes = {
        transition: _as_read(event)
        for event in events
        if event["event"] == "usage" and (transition := transition_of(event))
    }
    noted = {time for time, name in notes if name in ("sent", "received")}
    times = {event["time"] for event in events}

    def is_noted(submission: Event) -> bool:
        """It may have been put just before the task's first transition."""
        return submission["time"] in noted or bool(noted and submission["time"] + 1 in times)

    return notes | {
        transition: event
        for event in events
        if event["event"] != "usage" and not (event["event"] == "submitted" and is_noted(event))
        if (transition := transition_of(event))
    }


def _as_read(note: Event) -> Event:
    fields = {name: value for name, value in note.items() if name not in ("event_id", "at")}
    exception = note["event_id"].split(" ", 2)[2:]
    return fields | ({"labels": {"exception": exception[0]}} if exception else {})
