"""A plan laid out in lives and runs, with the state before and after each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_svc.columnar.arrays import UNKNOWN, Floats, Ints, as_ints, pick
from stream_svc.columnar.coded import Coded
from stream_svc.columnar.segments import Segments
from stream_svc.engine.plan import Disposition, Entities, Plan
from stream_svc.engine.rules import IS_IN_A_RUN, STATE_AFTER
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType, Mark, State


class Timeline:
    """A life is one job or task, from its first event until its id is reused.

    A group in `runs` starts with a life or with a run, and lasts until the next such start.
    """

    def __init__(self, plan: Plan, events: Frame, entities: Entities) -> None:
        self.plan, self.events, self.kept = plan, events, entities.found.rows
        self.is_kept = plan.disposition == Disposition.KEPT
        self.applied = plan.disposition == Disposition.APPLIED
        self.counts = self.applied | (plan.disposition == Disposition.SAMPLE)
        self.is_task = (entities.job != np.arange(len(entities.job)))[plan.entity]
        self.kept_row = np.where(self.is_kept, entities.found.row_of_key[plan.entity], UNKNOWN)
        self.origin = np.where(self.is_kept, len(events) + self.kept_row, plan.event)
        """Each row's place in the arrays of `values`."""
        self.mark = pick(events["mark"], plan.event, Mark.NONE)

        self.lives = Segments(plan.begins)
        kept_state = pick(as_ints(self.kept["state"]), self.kept_row)
        moved_to = np.where(self.is_kept, kept_state, STATE_AFTER[plan.event_type])
        self.last_move = self.lives.latest(self.applied | self.is_kept)
        before = self.lives.previous(self.last_move)
        self.state = pick(moved_to, self.last_move, State.UNKNOWN)
        self.state_before = pick(moved_to, before, State.UNKNOWN)
        self.is_lost = (plan.event_type == EventType.RUN_LOST) | (plan.event_type == EventType.LOST)
        stay, follows = plan.time - plan.time[before], self.applied & (before != UNKNOWN)
        self.is_backdated = follows & (stay < 0)
        """A first start whose own time came only with a later snapshot."""
        timed = follows & ~self.is_lost & ~self.is_backdated
        self.stay_micros: Floats = np.where(timed, stay, np.nan)
        """The time spent in `state_before`."""

        in_a_run, was_in_a_run = IS_IN_A_RUN[self.state], IS_IN_A_RUN[self.state_before]
        self.opens = self.applied & in_a_run & ~was_in_a_run
        self.closes = self.applied & was_in_a_run & ~in_a_run
        self.of_a_run = in_a_run | self.closes
        self.runs = Segments(plan.begins | self.opens)
        kept_runs = pick(as_ints(self.kept["num_runs"]), self.kept_row, 0)
        self.num_runs = self.lives.running_total(kept_runs + self.opens)
        self._kept_row_of_life = self.kept_row[self.lives.first]
        self._kept_row_of_run = self.kept_row[self.runs.first]

    def values(self, column: str) -> Coded:
        """A field of the events, followed by the same of the kept state."""
        return Coded.concat([self.events[column], self.kept[column]])

    def kept_for(self, groups: Segments, column: str) -> NDArray[Any]:
        """The value with which each life or run group starts."""
        values = self.kept[column]
        rows = self._kept_row_of_life if groups is self.lives else self._kept_row_of_run
        return pick(values, rows, np.nan if values.dtype.kind == "f" else UNKNOWN)

    def reported(self, column: str) -> tuple[Ints, NDArray[Any]]:
        """The rows that count and have this number, and its values there."""
        numbers = self.events[column]
        rows = np.flatnonzero(self.counts & pick(numbers >= 0, self.plan.event, False))
        return rows, numbers[self.plan.event[rows]]

    def time_in(self, state: State, groups: Segments, kept_column: str) -> Floats:
        """Microseconds that each group has spent in the state; NaN if it never left it."""
        rows = np.flatnonzero(self.state_before == state)
        return groups.total(self.kept_for(groups, kept_column), rows, self.stay_micros[rows])

    def time_of_first(self, event_type: EventType, groups: Segments, kept_column: str) -> Ints:
        effective = self.applied | (self.plan.disposition == Disposition.FILLS)
        rows = np.flatnonzero(effective & (self.plan.event_type == event_type))
        return groups.lowest(self.kept_for(groups, kept_column), rows, self.plan.time[rows])
