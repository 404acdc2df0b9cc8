"""Decides, one event at a time, what the lifecycle's rules make of a job's unusual history."""

from collections import defaultdict

import numpy as np

from stream_svc.columnar.arrays import UNKNOWN, Ints
from stream_svc.engine.plan import Disposition, Entities, Plan
from stream_svc.engine.row_state import Entity, Event
from stream_svc.engine.rules import IS_IN_A_RUN, Rules
from stream_svc.engine.snapshot_rules import Verdict, judge, transition
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import (
    DATED,
    ENDED,
    IN_A_RUN,
    ON_A_NODE,
    OPEN,
    STARTS,
    STATE_AFTER,
    WAITING,
    EventType,
    Mark,
    State,
)


class RowPlanner:
    """`numbers` must include every open task of any job among them that can end."""

    def __init__(self, entities: Entities, numbers: Ints, rules: Rules) -> None:
        self._all, self._rules = entities, rules
        self._rows: list[tuple[int, int, int, int, int, bool]] = []
        states = entities.kept("state", State.UNKNOWN)[numbers]
        kept = map(
            Entity,
            numbers.tolist(),
            entities.job[numbers].tolist(),
            states.tolist(),
            *(entities.kept(n)[numbers].tolist() for n in ("heard_at", "last_step", "last_time")),
            np.maximum(entities.kept("last_mark")[numbers], Mark.NONE).tolist(),
            entities.kept("seen_at")[numbers].tolist(),
            (entities.kept("submitted_at")[numbers] != UNKNOWN).tolist(),
            (entities.kept("num_runs")[numbers] > IS_IN_A_RUN[states]).tolist(),
            entities.found.rows["owner"]
            .pick(entities.found.row_of_key[numbers])
            .as_array()
            .to_pylist(),
            entities.kept_key("last_event_key")[numbers].tolist(),
            entities.kept_key("last_usage_key")[numbers].tolist(),
        )
        self._entities = {entity.number: entity for entity in kept}
        self._tasks: dict[int, list[Entity]] = defaultdict(list)
        for entity in self._entities.values():
            if entity.state == State.UNKNOWN:
                entity.forget()
            if entity.job != entity.number:
                self._tasks[entity.job].append(entity)

    def add_events(self, events: Frame, rows: Ints) -> None:
        numbers = ("step", "mark", "time", "arrival", "event_key")
        chosen = events.select([*numbers, "owner"]).take(rows)
        in_turn = map(
            Event,
            rows.tolist(),
            *(chosen[name].tolist() for name in numbers),
            chosen.array("owner").to_pylist(),
        )
        for number, event in zip(self._all.of_event[rows].tolist(), in_turn, strict=True):
            if self._hear(entity := self._entities[number], event):
                self._decide(entity, event)

    def lose(self, number: int, clock: int) -> None:
        """Rule 7: end it, if it is still open, at its last lifecycle event's time."""
        entity = self._entities[number]
        if entity.state in OPEN:
            noticed_at = min(clock, entity.heard_at + self._rules.lost_after)
            self._derive(entity, EventType.LOST, entity.last_time, noticed_at)

    def plan(self) -> Plan:
        plan = Plan(*np.array(self._rows, np.int64).reshape(-1, len(Plan._fields)).T)
        return plan._replace(begins=plan.begins.astype(np.bool_))

    def heard_at(self, of_all: Ints) -> Ints:
        heard_at = of_all.copy()
        heard_at[list(self._entities)] = [entity.heard_at for entity in self._entities.values()]
        return heard_at

    def _hear(self, entity: Entity, event: Event) -> bool:
        """End the silence before this event, and say whether it is more than a duplicate."""
        job = self._entities[entity.job]
        for silent in (job, entity):
            if event.arrival - silent.heard_at >= self._rules.lost_after:
                self.lose(silent.number, event.arrival)
        if event.mark and job.state in OPEN:
            job.heard_at = event.arrival
        is_echo = event.event_type == EventType.NONE
        window = self._rules.snapshot_window if entity.last_mark else self._rules.dedup_window
        if entity.state in ENDED and event.arrival - entity.heard_at > window:
            if is_echo:  # it leaves no row that would store the change
                return False
            entity.forget()
        keys = (entity.last_event_key, entity.last_usage_key) if entity.state in OPEN else ()
        is_new = not is_echo and event.key not in keys
        if event.mark:
            entity.heard_at = event.arrival
        elif is_new:
            for heard in (job, entity):
                if heard.state in OPEN:
                    heard.heard_at = event.arrival
        return is_new

    def _decide(self, entity: Entity, event: Event) -> None:
        if event.mark:
            self._take_snapshot(entity, event)
        elif event.event_type == EventType.USAGE:
            self._record(
                entity, event, Disposition.SAMPLE if entity.state in OPEN else Disposition.STRAY
            )
        elif event.event_type == EventType.SUBMITTED and entity.state != State.UNKNOWN:
            self._record(entity, event, self._submitted_again(entity, event))
        elif entity.state in ENDED or (entity.state in OPEN and event.time < entity.last_time):
            self._record(entity, event, Disposition.LATE)
        else:
            if event.event_type in STARTS and entity.state in ON_A_NODE:
                self._derive(entity, EventType.RUN_LOST, event.time, event.arrival)
            self._record(entity, event, Disposition.APPLIED)

    def _take_snapshot(self, entity: Entity, event: Event) -> None:
        if event.mark == Mark.SUBMITTED_AT and entity.state != State.UNKNOWN:
            disposition = self._submitted_again(entity, event)
            is_known = disposition is Disposition.LATE
            self._record(entity, event, Disposition.STRAY if is_known else disposition)
            return
        verdict = judge(entity, event)
        if verdict is Verdict.BEGINS:
            entity.forget()
        elif verdict is Verdict.RESTARTS:
            self._derive(entity, EventType.REQUEUED, event.time, event.arrival)
        elif verdict is Verdict.MOVES and entity.state in OPEN:
            event.event_type = transition(entity, event)
            if event.mark != Mark.STARTED_AT:
                event.time = max(event.time, entity.last_time)
        if event.mark not in DATED and verdict is not Verdict.IS_STALE:
            entity.seen_at = max(entity.seen_at, event.time)
        self._record(entity, event, _DISPOSITIONS.get(verdict, Disposition.APPLIED))
        if entity.state == State.UNKNOWN:
            entity.forget()

    def _submitted_again(self, entity: Entity, event: Event) -> Disposition:
        """Rules 3 and 5, for an id that is already known."""
        if entity.state in OPEN and not entity.has_submitted:
            return Disposition.FILLS
        same_owner = event.owner == entity.owner or None in (event.owner, entity.owner)
        if event.time <= entity.last_time or (entity.state in WAITING and same_owner):
            return Disposition.LATE
        if entity.state in OPEN:
            self._derive(entity, EventType.LOST, entity.last_time, event.arrival)
        entity.forget()
        return Disposition.APPLIED

    def _record(self, entity: Entity, event: Event, disposition: Disposition) -> None:
        begins = entity.state == State.UNKNOWN
        self._rows.append(
            (entity.number, event.row, event.event_type, event.time, disposition, begins)
        )
        if disposition is Disposition.FILLS:
            entity.has_submitted, entity.owner = True, entity.owner or event.owner
        elif disposition is Disposition.SAMPLE:
            entity.last_usage_key, entity.owner = event.key, event.owner or entity.owner
        elif disposition is Disposition.APPLIED:
            entity.has_submitted |= event.event_type == EventType.SUBMITTED
            entity.last_event_key, entity.owner = event.key, event.owner or entity.owner
            self._move(entity, event.event_type, event.time, event.arrival)
            entity.last_mark = event.mark

    def _derive(self, entity: Entity, event_type: EventType, time: int, arrival: int) -> None:
        self._rows.append((entity.number, UNKNOWN, event_type, time, Disposition.APPLIED, False))
        self._move(entity, event_type, time, arrival)

    def _move(self, entity: Entity, event_type: int, time: int, arrival: int) -> None:
        state = _STATE_AFTER[event_type]
        entity.has_ended_a_run |= entity.state in IN_A_RUN and state not in IN_A_RUN
        entity.state, entity.last_time, entity.heard_at = state, time, arrival
        entity.last_step, entity.last_mark = event_type, Mark.NONE
        if entity.state in ENDED:
            for task in self._tasks.get(entity.number, ()):
                if task.state in OPEN:
                    self._end_with_job(task, time, arrival)

    def _end_with_job(self, task: Entity, time: int, arrival: int) -> None:
        """Rule 8."""
        if arrival - task.heard_at >= self._rules.lost_after:
            self.lose(task.number, arrival)
            return
        if time < task.last_time and task.state in ON_A_NODE:
            # It was seen running after its job's end, so how long it ran is unknown.
            self._derive(task, EventType.RUN_LOST, task.last_time, arrival)
        self._derive(task, EventType.JOB_ENDED, max(time, task.last_time), arrival)


_STATE_AFTER: dict[int, int] = {
    int(event_type): int(state) for event_type, state in STATE_AFTER.items()
}
_DISPOSITIONS = {
    Verdict.REPEATS: Disposition.SAMPLE,
    Verdict.IS_KNOWN: Disposition.STRAY,
    Verdict.IS_STALE: Disposition.LATE,
}
