"""The events of a run that one accounting record describes, and of a job that has several."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from stream_svc.adapters.kit.base import ENDINGS, Remarks, Translated
from stream_svc.codecs.lenient import Event
from stream_svc.model.event import MICROS_PER_SECOND

_ROUNDING = 60 * MICROS_PER_SECOND
_LONGER_THAN_ITS_SPAN = (
    "a job's run time is longer than the time from its start to its end, which was billed instead"
)


class Told(NamedTuple):
    """An event, and where it was read."""

    source: str
    line: int
    event: Event


def billed_span(start: int, end: int, seconds: float | None, remarks: Remarks) -> tuple[int, int]:
    """When a run stopped counting and when it ended, if its scheduler counted these seconds."""
    stop = end if seconds is None else start + round(seconds * MICROS_PER_SECOND)
    if stop > end + _ROUNDING:
        remarks.warnings[_LONGER_THAN_ITS_SPAN] += 1
        return end, end
    return stop, max(stop, end)


def pause(stop: int, end: int) -> Iterator[Event]:
    """Records say how much of a run did not count, but not when, so it is put last."""
    if stop < end:
        yield {"time": stop, "event": "suspended", "reason": "inferred"}


def retyped_as_retried(events: Sequence[Event]) -> dict[int, str]:
    """By place, what the endings really were after which the same submission ran again.

    The events are one job id's, in the order of their times.
    """
    retyped: dict[int, str] = {}
    endings: list[int] = []
    for place, event in enumerate(events):
        if event["event"] in ENDINGS:
            endings.append(place)
        elif event["event"] == "submitted":
            endings.clear()
        elif event["event"] in ("leased", "running"):
            for at in endings:
                retyped[at] = "preempted" if events[at].get("reason") == "preempted" else "requeued"
            endings.clear()
    return retyped


def resubmissions(events: Sequence[Event]) -> set[int]:
    """The places of the submissions in the very second in which an earlier run stopped.

    A scheduler that resets the submit time of a requeued job writes those. Each would apply before
    the run's end, and so lose the run. The events are one job id's, in the order of their times.
    """
    stops, since = set(), None
    for event in events:
        if event["event"] == "running" and since is None:
            since = event["time"]
        elif event["event"] in (*ENDINGS, "requeued", "preempted") and since is not None:
            stops |= {event["time"]} - {since}
            since = None
    return {at for at, e in enumerate(events) if e["event"] == "submitted" and e["time"] in stops}


def as_one_job(cluster: str, job_id: str, told: Iterable[Told]) -> Iterator[Translated]:
    """The events of all of a job id's records, given oldest first: each event once, in order."""
    distinct: dict[tuple[int, str, str | None], Told] = {}
    for one in told:
        event = one.event
        distinct.setdefault((event["time"], event["event"], event.get("event_id")), one)
    ordered = sorted(distinct.values(), key=_order)
    void = resubmissions([one.event for one in ordered])
    ordered = [one for place, one in enumerate(ordered) if place not in void]
    retyped = retyped_as_retried([one.event for one in ordered])
    for place, (source, line, event) in enumerate(ordered):
        job = {"cluster": cluster, "job_id": job_id, "event": retyped.get(place, event["event"])}
        yield Translated(source, line, event | job)


def _order(told: Told) -> tuple[int, bool]:
    return told.event["time"], told.event["event"] != "submitted"
