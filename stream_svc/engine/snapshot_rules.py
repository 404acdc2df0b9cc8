"""What an event that came from a snapshot adds to what is known of its job."""

from enum import Enum, auto

from stream_svc.engine.row_state import Entity, Event
from stream_svc.model.lifecycle import (
    DATED,
    ENDED,
    ENDINGS,
    IN_A_RUN,
    ON_A_NODE,
    OPEN,
    STATE_AFTER,
    EventType,
    Mark,
    State,
)

_STATE_SHOWN: dict[int, int] = {int(event): int(state) for event, state in STATE_AFTER.items()}
_TRANSITIONS: dict[tuple[int, int], EventType] = {
    (State.SUSPENDED, Mark.RUNNING): EventType.RESUMED,
    (State.HELD, Mark.QUEUED): EventType.RELEASED,
    **{(state, Mark.QUEUED): EventType.REQUEUED for state in IN_A_RUN},
}


class Verdict(Enum):
    MOVES = auto()
    RESTARTS = auto()  # it opens a run while one is open, which therefore ended unseen
    BEGINS = auto()  # a new job under the same id
    REPEATS = auto()  # the job's present state, perhaps with newer fields
    IS_KNOWN = auto()
    IS_STALE = auto()  # newer snapshots say otherwise


def judge(job: Entity, event: Event) -> Verdict:
    """For any mark but SUBMITTED_AT, which follows the rules of `submitted`."""
    if event.mark == Mark.ENDED:
        return Verdict.IS_KNOWN
    if job.state == State.UNKNOWN:
        return Verdict.MOVES
    if event.mark == Mark.STARTED_AT:
        return _of_a_start(job, event.time)
    return _of_an_end(job, event) if event.mark in DATED else _of_a_state(job, event)


def transition(job: Entity, event: Event) -> int:
    """The type of the event that takes the job to the state that was seen."""
    return _TRANSITIONS.get((job.state, event.mark), event.event_type)


def _of_a_start(job: Entity, time: int) -> Verdict:
    if job.state in ENDED:
        return Verdict.BEGINS if time > job.last_time else Verdict.IS_KNOWN
    if job.state in ON_A_NODE and time > job.last_time:
        return Verdict.RESTARTS
    if job.state not in ON_A_NODE and time >= job.last_time:
        return Verdict.MOVES
    # The first start's own time replaces that of the snapshot which happened to show it.
    has_run = job.has_ended_a_run or job.last_step in (EventType.SUSPENDED, EventType.RESUMED)
    is_earlier = time < job.last_time and _was_only_seen(job) and not has_run
    return Verdict.MOVES if is_earlier else Verdict.IS_KNOWN


def _of_an_end(job: Entity, event: Event) -> Verdict:
    if event.mark == Mark.REQUEUED_AT:
        is_due = job.state in IN_A_RUN and event.time > job.last_time
        return Verdict.MOVES if is_due else Verdict.IS_KNOWN
    if job.state in OPEN and (event.time >= job.last_time or _was_only_seen(job)):
        return Verdict.MOVES
    return Verdict.IS_KNOWN if job.state == _STATE_SHOWN[event.event_type] else Verdict.IS_STALE


def _of_a_state(job: Entity, event: Event) -> Verdict:
    shown, newest = _STATE_SHOWN[event.event_type], max(job.last_time, job.seen_at)
    if shown == job.state:
        return Verdict.REPEATS if shown in OPEN and event.time >= newest else Verdict.IS_KNOWN
    if shown == State.QUEUED and event.time <= job.last_time:
        return Verdict.IS_KNOWN  # as when a record lists its job's past with its present
    # The snapshot that dated the last move is still to come, so it is newer than this one.
    is_overruled = job.last_mark in DATED and job.seen_at < job.last_time
    if job.state in ENDED:
        is_new = shown in OPEN and event.time > newest and not is_overruled
        return Verdict.BEGINS if is_new else Verdict.IS_STALE
    goes_back = (
        job.state in ON_A_NODE and shown not in ON_A_NODE and event.event_type not in ENDINGS
    )
    if (event.time, shown) < (newest, job.state) or (goes_back and is_overruled):
        return Verdict.IS_STALE
    return Verdict.RESTARTS if goes_back and shown in IN_A_RUN else Verdict.MOVES


def _was_only_seen(job: Entity) -> bool:
    """Whether its last move has a snapshot's time, which is later than the move itself."""
    return job.last_mark != Mark.NONE and job.last_mark not in DATED
