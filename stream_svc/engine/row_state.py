"""As much of a job or task, and of an event, as deciding one event at a time depends on."""

from dataclasses import dataclass

from stream_svc.columnar.arrays import UNKNOWN
from stream_svc.model.lifecycle import Mark, State


@dataclass(slots=True)
class Entity:
    number: int
    job: int
    state: int
    heard_at: int
    last_step: int
    last_time: int
    last_mark: int
    seen_at: int
    has_submitted: bool
    has_ended_a_run: bool
    owner: str | None
    last_event_key: int
    last_usage_key: int

    def forget(self) -> None:
        self.state, self.last_mark, self.seen_at, self.owner = (
            State.UNKNOWN,
            Mark.NONE,
            UNKNOWN,
            None,
        )
        self.has_submitted = self.has_ended_a_run = False
        self.last_event_key = self.last_usage_key = 0


@dataclass(slots=True)
class Event:
    row: int
    event_type: int
    mark: int
    time: int
    arrival: int
    key: int
    owner: str | None
