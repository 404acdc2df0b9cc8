"""Plans a batch by column for the jobs whose events simply follow one another.

Any job with a late event, a reused id, a lost run, a long silence, a task to cancel or a snapshot
is handed to `row_planner`, which takes its events one at a time.
"""

from typing import NamedTuple

import numpy as np

from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, as_ints, pick
from stream_svc.columnar.segments import Segments
from stream_svc.engine.plan import Disposition, Entities, Plan
from stream_svc.engine.row_planner import RowPlanner
from stream_svc.engine.rules import IS_ENDED, IS_ON_A_NODE, IS_OPEN, IS_START, STATE_AFTER, Rules
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType, State

PLANNING_COLUMNS = ["key", "job_key", "event_key", "step", "mark", "time", "arrival", "owner"]


class Planned(NamedTuple):
    plan: Plan
    """Without the events that repeat an open job's last one."""
    heard_at: Ints
    """By entity."""


def plan_events(events: Frame, entities: Entities, rules: Rules) -> Planned:
    """The events are grouped by job, in the order in which they apply."""
    entity, event_type = entities.of_event, as_ints(events["step"])
    plain = Plan.by_entity(
        entities.as_plan(),
        Plan(
            entity,
            np.arange(len(events)),
            event_type,
            as_ints(events["time"]),
            np.where(event_type == EventType.USAGE, Disposition.SAMPLE, Disposition.APPLIED),
            np.zeros(len(events), np.bool_),
        ),
    )
    dry_run = _DryRun(plain, events, entities)
    plain = plain._replace(begins=dry_run.state_before == State.UNKNOWN)
    unusual = dry_run.unusual_jobs(rules)[entities.job]
    if not unusual.any():
        return Planned(plain, dry_run.heard_at())

    planner = RowPlanner(entities, np.flatnonzero(unusual), rules)
    planner.add_events(events, np.flatnonzero(unusual[entity]))
    usual_rows = plain.select(
        np.flatnonzero(~unusual[plain.entity] | (plain.disposition == Disposition.KEPT))
    )
    return Planned(Plan.by_entity(usual_rows, planner.plan()), planner.heard_at(dry_run.heard_at()))


def plan_losses(lost: Ints, entities: Entities, rules: Rules, clock: int) -> Planned:
    """End these entities as lost, in this order."""
    planner = RowPlanner(entities, np.arange(len(entities.keys)), rules)
    for entity in lost.tolist():
        planner.lose(entity, clock)
    plan = Plan.by_entity(entities.as_plan(), planner.plan())
    return Planned(plan, planner.heard_at(entities.kept("heard_at")))


class _DryRun:
    """What would follow if every event applied as it stands."""

    def __init__(self, plan: Plan, events: Frame, entities: Entities) -> None:
        self._plan, self._events, self._entities = plan, events, entities
        self._own = Segments.of_equal(plan.entity)
        self._arrival = as_ints(events["arrival"])
        self._kept = plan.disposition == Disposition.KEPT
        self._usage = plan.disposition == Disposition.SAMPLE
        kept_state = entities.kept("state", State.UNKNOWN)
        moved_to = np.where(self._kept, kept_state[plan.entity], STATE_AFTER[plan.event_type])
        moved = self._own.latest(~self._usage)
        self._before = self._own.previous(moved)
        self.state_before = pick(moved_to, self._before, State.UNKNOWN)

        # By entity.
        self._was_open = IS_OPEN[kept_state]
        present = plan.entity[self._own.last]
        self._final_state = np.full(len(entities.keys), State.UNKNOWN)
        self._final_state[present] = pick(moved_to, moved[self._own.last], State.UNKNOWN)
        self._last_event = np.full(len(entities.keys), UNKNOWN)
        self._last_event[present] = plan.event[self._own.last]

    def unusual_jobs(self, rules: Rules) -> Mask:
        """By the job's entity number."""
        job = self._entities.job
        unusual = np.zeros(len(job), np.bool_)
        unusual[job[self._plan.entity[self._unusual_rows()]]] = True

        unusual[job[self._entities.of_event[np.flatnonzero(self._events["mark"])]]] = True

        silent_by = self._arrival.max() - rules.lost_after
        unusual[job[self._was_open & (self._entities.kept("heard_at") <= silent_by)]] = True
        early = pick(self._arrival <= silent_by, self._plan.event, False)
        unusual[job[self._plan.entity[early]]] = True

        outlives = IS_OPEN[self._final_state] | (self._last_event > self._last_event[job])
        ends_now = IS_ENDED[self._final_state] & (self._last_event != UNKNOWN)
        unusual[job[outlives & ends_now[job]]] = True
        return unusual

    def heard_at(self) -> Ints:
        """A task's event also shows that its job, if open, is not silent."""
        last_of_job = np.full(len(self._last_event), UNKNOWN)
        np.maximum.at(last_of_job, self._entities.job, self._last_event)
        is_open_job = IS_OPEN[self._final_state] & (last_of_job != UNKNOWN)
        last = np.where(is_open_job, last_of_job, self._last_event)
        return np.where(last == UNKNOWN, self._entities.kept("heard_at"), self._arrival[last])

    def _unusual_rows(self) -> Mask:
        plan, before = self._plan, self.state_before
        out_of_turn = IS_OPEN[before] & (
            (plan.event_type == EventType.SUBMITTED)
            | (plan.time < pick(plan.time, self._before))
            | (IS_START[plan.event_type] & IS_ON_A_NODE[before])
            | self._repeats("last_event_key", self._before)
        )
        last_sample = self._own.previous(self._own.latest(self._usage | self._kept))
        odd_usage = ~IS_OPEN[before] | self._repeats("last_usage_key", last_sample)
        unusual: Mask = ~self._kept & np.where(
            self._usage, odd_usage, out_of_turn | IS_ENDED[before]
        )
        return unusual

    def _repeats(self, kept_column: str, earlier_row: Ints) -> Mask:
        own = pick(self._events["event_key"], self._plan.event, 0)
        keys = np.where(self._kept, self._entities.kept_key(kept_column)[self._plan.entity], own)
        repeats: Mask = own == pick(keys, earlier_row, 0)
        return repeats
