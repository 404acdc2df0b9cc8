"""Builds a task's events from its transitions, whose times come from several clocks."""

from collections.abc import Iterator
from typing import NamedTuple

from stream_svc.adapters.kit.base import ENDINGS

_SUBMISSIONS = ("sent", "received")

Transition = tuple[int, str]
"""A time, and a ParsedEvent's `transition`."""


class TaskEvent(NamedTuple):
    cause: Transition
    time: int
    event: str


def build_events(transitions: list[Transition]) -> Iterator[TaskEvent]:
    """The events of one uuid's transitions, which are in order of time."""
    instance: list[Transition] = []
    seen: set[str] = set()
    for transition in transitions:
        if transition[1] in _SUBMISSIONS and transition[1] in seen and not seen.isdisjoint(ENDINGS):
            yield from _of_one_instance(instance)  # the uuid is used again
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
    for transition in transitions:
        time, name = transition
        if name == "resent" and last_event == "running":
            resent_at = resent_at or time
        elif name == "started":
            if resent_at:  # another worker began the retry before the first one announced it
                yield TaskEvent(transition, resent_at, "requeued")
                retries_overtaken += 1
            last_event, resent_at = "running", None
            yield TaskEvent(transition, time, "running")
        elif name == "retried" and retries_overtaken:
            retries_overtaken -= 1
        elif name in ("retried", "returned") and last_event != "requeued":  # both may come
            last_event, resent_at = "requeued", None
            yield TaskEvent(transition, time, "requeued")
        elif name in ENDINGS:
            yield TaskEvent(transition, time, name)
            return  # a hard time limit is announced twice
