"""The lifecycle's events and states. Their numbers are stored in the lake: never change one."""

from enum import IntEnum


class EventType(IntEnum):
    """What moves a job: the events that producers send, then those that the engine derives."""

    NONE = 0
    SUBMITTED = 1
    LEASED = 2
    STARTING = 3
    RUNNING = 4
    SUSPENDED = 5
    RESUMED = 6
    HELD = 7
    RELEASED = 8
    PREEMPTED = 9
    REQUEUED = 10
    SUCCEEDED = 11
    FAILED = 12
    CANCELLED = 13
    USAGE = 14
    RUN_LOST = -1
    LOST = -2
    JOB_ENDED = -3


class State(IntEnum):
    """Where a job or task is."""

    UNKNOWN = 0
    QUEUED = 1
    HELD = 2
    LEASED = 3
    STARTING = 4
    RUNNING = 5
    SUSPENDED = 6
    SUCCEEDED = 7
    FAILED = 8
    CANCELLED = 9
    LOST = 10


class Mark(IntEnum):
    """What a snapshot said that implies an event. Events of one time apply in this order."""

    NONE = 0
    SUBMITTED_AT = 1
    REQUEUED_AT = 2
    QUEUED = 3
    HELD = 4
    LEASED = 5
    STARTING = 6
    STARTED_AT = 7
    RUNNING = 8
    SUSPENDED = 9
    ENDED = 10  # seen at some time after the `ended_at` that it gave
    SUCCEEDED_AT = 11
    FAILED_AT = 12
    CANCELLED_AT = 13
    SUCCEEDED = 14
    FAILED = 15
    CANCELLED = 16


EVENTS = {one.name.lower(): one for one in EventType if one > EventType.NONE}

STATE_AFTER = {
    EventType.SUBMITTED: State.QUEUED,
    EventType.LEASED: State.LEASED,
    EventType.STARTING: State.STARTING,
    EventType.RUNNING: State.RUNNING,
    EventType.SUSPENDED: State.SUSPENDED,
    EventType.RESUMED: State.RUNNING,
    EventType.HELD: State.HELD,
    EventType.RELEASED: State.QUEUED,
    EventType.PREEMPTED: State.QUEUED,
    EventType.REQUEUED: State.QUEUED,
    EventType.SUCCEEDED: State.SUCCEEDED,
    EventType.FAILED: State.FAILED,
    EventType.CANCELLED: State.CANCELLED,
    EventType.RUN_LOST: State.QUEUED,  # for no time at all: the next run's event follows at once
    EventType.LOST: State.LOST,
    EventType.JOB_ENDED: State.CANCELLED,
}

STARTS = frozenset({EventType.LEASED, EventType.STARTING, EventType.RUNNING})
ENDINGS = frozenset({EventType.SUCCEEDED, EventType.FAILED, EventType.CANCELLED})

WAITING = frozenset({State.QUEUED, State.HELD})
ON_A_NODE = frozenset({State.RUNNING, State.SUSPENDED})
IN_A_RUN = ON_A_NODE | {State.LEASED, State.STARTING}
OPEN = WAITING | IN_A_RUN
ENDED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED, State.LOST})

MARKS = {mark.name.lower(): mark for mark in Mark if mark}
SNAPSHOT_STATES = {name: mark for name, mark in MARKS.items() if mark.name in State.__members__}
DATED = frozenset(mark for name, mark in MARKS.items() if name.endswith("_at"))
"""These have the time of the transition. The others have that of the snapshot."""
_MEANT = EVENTS | {
    "queued": EventType.SUBMITTED,
    "started": EventType.RUNNING,
    "ended": EventType.USAGE,
}
EVENT_OF_MARK = {mark: _MEANT[name.removesuffix("_at")] for name, mark in MARKS.items()}
