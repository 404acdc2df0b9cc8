"""PBS and LSF: what a record means, given the records of its job that other imports have read."""

from itertools import groupby

from stream_svc.adapters.kit.runs import resubmissions, retyped_as_retried
from stream_svc.adapters.lsf.builder import AT_ONCE, EXITED, in_turn, turn_of
from stream_svc.adapters.pbs.builder import settled
from stream_svc.codecs.lenient import Event

_ENDS_A_RUN = ("requeued", "preempted", "failed")
_ENDS = (*_ENDS_A_RUN, "cancelled", "succeeded")


def retell_pbs(events: list[Event]) -> list[Event]:
    changes = settled(events)
    submitted = {e["time"] for e in events if e["event"] == "submitted" and "event_id" not in e}
    for place, event in enumerate(events):  # these do no harm, so a live feed's rows may stand
        if event["event"] == "usage" or (
            event["event"] == "submitted" and event["time"] in submitted
        ):
            changes.pop(place, None)
    kept = ((event, changes.get(place, {})) for place, event in enumerate(events))
    return with_retries([event | change for event, change in kept if change is not None])


def retell_lsf(events: list[Event]) -> list[Event]:
    ordered: list[Event] = []
    for _, group in groupby(events, lambda event: event["time"]):
        second = _read_again(list(group), ordered)
        has_no_turn = any(event.get("event_id") == AT_ONCE for event in second)
        ordered += second if has_no_turn else [second[place] for place in in_turn(second)]
    return with_retries(ordered)


def _read_again(second: list[Event], before: list[Event]) -> list[Event]:
    """An earlier release gave a run of no length no turn. Where it now has one, the old goes."""
    turned = {event["event"] for event in second if turn_of(event)}
    if not turned or all(event.get("event_id") != AT_ONCE for event in second):
        return second
    ends = [e for e in second if e.get("event_id") == EXITED and "node" in e]
    moves = (e["event"] for e in reversed(before) if e["event"] in ("running", *_ENDS))
    if ends and next(moves, None) == "running":  # one is of the run that took time
        ends.remove(min(ends, key=lambda e: (e["event"] in turned, _ENDS.index(e["event"]))))
    return [e for e in second if e.get("event_id") != AT_ONCE and e not in ends]


def with_retries(events: list[Event]) -> list[Event]:
    """An ending is none if the same submission runs again."""
    known = {_moment(event) for event in events if event["event"] in ("requeued", "preempted")}
    events = [e for e in events if e["event"] != "failed" or _moment(e) not in known]
    void = resubmissions(events)
    events = _with_ends_before_restarts([e for at, e in enumerate(events) if at not in void])
    retyped = retyped_as_retried(events)
    return [e | {"event": retyped[at]} if at in retyped else e for at, e in enumerate(events)]


def _moment(event: Event) -> tuple[int, str | None]:
    return event["time"], event.get("event_id")


def _with_ends_before_restarts(events: list[Event]) -> list[Event]:
    """A run's end may have been sorted after the next run's start, in the same second."""
    result: list[Event] = []
    starts: list[int] = []
    for event in events:
        is_tied = len(starts) > 1 and result[starts[-1]]["time"] == event["time"]
        if is_tied and event["event"] in _ENDS_A_RUN:
            result.insert(starts[-1], event)
            starts = [starts[-1] + 1]
            continue
        if event["event"] == "running":
            starts.append(len(result))
        elif event["event"] not in ("usage", "suspended", "resumed", "submitted"):
            starts = []
        result.append(event)
    return result
