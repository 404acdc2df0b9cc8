"""What Celery announces of one task, as events of its job, and back again."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from stream_svc.adapters.kit.base import ENDINGS
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND

_SUBMISSIONS = ("sent", "received")
LAST = {*ENDINGS, "died"}
_ANNOUNCED_WITHIN = 2 * MICROS_PER_SECOND
"""A worker gives a message back first, and says why afterwards."""
NOTE = "celery"
"""How the `event_id` starts of a `usage` event that keeps a transition for other imports."""
_OF_A_NOTE = ("reason", "exit_code", "worker", "node")

Transition = tuple[int, str]
"""A time, and a value of `fields.TRANSITIONS`, "resent" for the sending or receipt of a retry,
or "died" for a failure in which the task's process was lost."""


class TaskEvent(NamedTuple):
    cause: Transition
    time: int
    event: str

    def with_fields(self, of_its_cause: Event) -> Event:
        own = {} if (self.cause[1], self.event) == ("started", "requeued") else of_its_cause
        return own | {"time": self.time, "event": self.event}


def build_events(transitions: list[Transition]) -> Iterator[TaskEvent]:
    """The events of one uuid's transitions, which are sorted by times from several clocks."""
    instance: list[Transition] = []
    seen: set[str] = set()
    last_start = max((time for time, name in transitions if name == "started"), default=0)
    for transition in transitions:
        is_anew = transition[1] in seen or transition[0] < last_start
        if transition[1] in _SUBMISSIONS and is_anew and not seen.isdisjoint(LAST):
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
        elif name in LAST:
            yield TaskEvent(transition, time, "failed" if name == "died" else name)
            return  # a hard time limit is announced twice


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


def is_plain(transitions: list[Transition]) -> bool:
    """Whether it was sent and received, and then ran at most once. The receipt needs no note."""
    names = [name for _, name in transitions if name not in ENDINGS]
    is_in_turn = [name for _, name in transitions[:2]] == ["sent", "received"]
    return is_in_turn and names[2:] in ([], ["started"])


def note_of(transition: Transition, fields: Event) -> Event:
    """It has no field that its job would keep, so it changes nothing by itself."""
    words = NOTE, transition[1], fields.get("labels", {}).get("exception")
    note = {"time": transition[0], "event": "usage", "event_id": " ".join(filter(None, words))}
    return note | {name: fields[name] for name in _OF_A_NOTE if name in fields}
