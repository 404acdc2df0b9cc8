"""The settings on which rows depend, and the lifecycle as look-up tables."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_svc.columnar.arrays import Ints, Mask, as_ints, pick
from stream_svc.columnar.coded import Coded
from stream_svc.model import lifecycle
from stream_svc.model.lifecycle import EventType, Mark, State


@dataclass(frozen=True)
class Rules:
    """Durations are in microseconds of arrival time."""

    reorder_window: int
    dedup_window: int
    lost_after: int
    flops_thresholds: tuple[float, float, float]
    memory_thresholds: tuple[float, float, float]

    @property
    def snapshot_window(self) -> int:
        """How long a job that a snapshot ended is remembered. Feeds show it again and again."""
        return max(self.dedup_window, self.lost_after)


OFTEN_LOST = (
    "jobs often report running while they are running, and each time the run so far is lost. If "
    "such a record only repeats a state, send it as a snapshot, with state in place of event"
)


def are_often_lost(lost_runs: int, runs: int) -> bool:
    """Whether there are more than a few missed endings would explain."""
    return lost_runs >= max(2, runs / 20)


def _among(members: Collection[int], size: int) -> Mask:
    table = np.zeros(size, np.bool_)
    table[list(members)] = True
    return table


# Indexed by EventType. The derived types are negative, so they index from the end.
STATE_AFTER = np.zeros(len(EventType), np.int64)
STATE_AFTER[list(lifecycle.STATE_AFTER)] = list(lifecycle.STATE_AFTER.values())
IS_START = _among(lifecycle.STARTS, len(EventType))
IS_ENDING = _among(lifecycle.ENDINGS, len(EventType))

# Indexed by State.
IS_OPEN = _among(lifecycle.OPEN, len(State))
IS_ENDED = _among(lifecycle.ENDED, len(State))
IS_IN_A_RUN = _among(lifecycle.IN_A_RUN, len(State))
IS_ON_A_NODE = _among(lifecycle.ON_A_NODE, len(State))

# Indexed by Mark.
EVENT_OF_MARK = np.array([lifecycle.EVENT_OF_MARK.get(mark, EventType.NONE) for mark in Mark])
IS_SIGHTING = _among(set(lifecycle.MARKS.values()) - lifecycle.DATED, len(Mark))

_MARK_NAMES = pa.array([None, *lifecycle.MARKS], pa.string())
EVENT_NAMES = pa.array([None, *lifecycle.EVENTS], pa.string())
STATE_NAMES = pa.array([state.name.lower() if state else None for state in State], pa.string())


def event_types_of(names: Coded | pa.Array) -> Ints:
    coded = Coded.of(names)
    return pick(as_ints(pc.index_in(coded.values, EVENT_NAMES)), coded.codes, EventType.NONE)


def marks_of(names: Coded | pa.Array) -> NDArray[np.int8]:
    coded = Coded.of(names)
    numbers = as_ints(pc.index_in(coded.values, _MARK_NAMES)).astype(np.int8)
    return pick(numbers, coded.codes, Mark.NONE)


def event_names(event_types: Ints) -> Coded:
    """Null for NONE, and for a type that is derived."""
    return Coded(EVENT_NAMES[1:], np.maximum(event_types, EventType.NONE).astype(np.int8) - 1)


def state_names(states: Ints) -> Coded:
    return Coded(STATE_NAMES[1:], states.astype(np.int8) - 1)
