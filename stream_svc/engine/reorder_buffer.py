"""Buffers events for the reorder window, and releases each job's in the order in which they apply.

The window is measured by records' timestamps, once `trusted_stamps` has mended the wild ones.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, empty_batch, stable_order
from stream_svc.columnar.segments import Segments
from stream_svc.engine.identity import Identity
from stream_svc.engine.rules import IS_ENDING
from stream_svc.engine.state.tables import BUFFERED, IDENTITY_COLUMNS
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.frame import Frame, concat_column
from stream_svc.model.lifecycle import EventType, Mark

NO_EVENTS = Frame.of(empty_batch(BUFFERED))
_MOST_UNWANTED_SHARE = 0.1
_TRUSTED_JUMP = 60 * MICROS_PER_SECOND
"""A longer jump forward must be confirmed by the next record."""
_TRUSTED_LEAD = 3600 * MICROS_PER_SECOND
"""How far a timestamp may be ahead of the wall clock. Kafka 4 has the same default limit."""


class ReorderBuffer:
    """Events in the order of their arrival. Their columns are many, so they are seldom copied."""

    def __init__(self, window: int) -> None:
        self._window = window
        self._frames: list[Frame] = []
        self._places = np.empty(0, np.int64)  # of those still buffered, in the joined frames
        self.nbytes = 0
        """As they will be saved."""

    def __len__(self) -> int:
        return len(self._places)

    @property
    def first_arrival(self) -> int | None:
        return int(self._frames[0]["arrival"][self._places[0]]) if len(self) else None

    def save(self) -> Iterator[pa.RecordBatch]:
        """As of now, however late they are read."""
        if len(self) < sum(map(len, self._frames)):
            JoinedBuffers([self]).remove(np.empty(0, np.int64))
        # Copied, because a slice is stored with some bytes of the next stream's rows.
        return (pa.concat_batches([frame.as_batch()]) for frame in self._frames)

    def add(self, events: Frame, unwanted: Mask | None = None) -> None:
        rows = np.arange(len(events)) if unwanted is None else np.flatnonzero(~unwanted)
        if len(rows) < (1 - _MOST_UNWANTED_SHARE) * len(events):
            events, rows = events.take(rows).lean(), np.arange(len(rows))
        if len(rows):
            self._places = np.append(self._places, sum(map(len, self._frames)) + rows)
            self._frames = [*self._frames, events]
            self.nbytes += events.plain_bytes

    def count_through(self, offset: int) -> int:
        """How many have a source offset up to this one."""
        return int(np.count_nonzero(self._column("source_offset") <= offset))

    def due(self, clock: int, at_least: int) -> Ints:
        """The places of the events that are due, or among the first `at_least`.

        They come grouped by job, in the order in which they would have applied had this been
        called after every single record. They stay buffered until they are removed.
        """
        due = self._column("stamp") + self._window
        if not len(due) or (not at_least and due.min() > clock):
            return np.empty(0, np.int64)
        # Event i arrives in turn 2i+1. Just before that, in turn 2i, the clock moves.
        rows, never = np.arange(len(due)), 2 * len(due) + 1
        passed = np.searchsorted(self._column("arrival"), due)
        turn = np.where(passed > rows, 2 * passed, 2 * rows + 1)
        turn[(due > clock) & (rows >= at_least)] = never

        identity = Identity(*map(self._column, IDENTITY_COLUMNS))
        order = application_order(self._column("time"), identity)
        jobs = Segments.of_equal(identity.job_key[order])
        turn = _with_earlier_events(jobs, turn[order], arrives=2 * order + 1, never=never)
        by_turn = stable_order(jobs.of_row * (never + 1) + turn)
        places: Ints = self._places[order[by_turn][turn[by_turn] != never]]
        return places

    def _keep(self, frame: Frame) -> None:
        self._frames, self._places = [frame] if len(frame) else [], np.arange(len(frame))
        self.nbytes = frame.plain_bytes if len(frame) else 0

    def _column(self, name: str) -> Any:
        columns = [frame[name] for frame in self._frames or [NO_EVENTS]]
        return concat_column(columns).take(self._places)


class JoinedBuffers:
    """The events of several streams, end to end. `events` may have rows that are not buffered."""

    def __init__(self, buffers: Sequence[ReorderBuffer]) -> None:
        self._buffers = buffers
        self.events = Frame.concat([frame for buffer in buffers for frame in buffer._frames])
        self.starts = [0, *accumulate(sum(map(len, buffer._frames)) for buffer in buffers)]
        """What to add to a place in each buffer."""
        if len(buffers) == 1:
            buffers[0]._frames = [self.events]  # so that a backlog is not in memory twice

    def remove(self, places: Ints) -> None:
        stays = np.zeros(len(self.events), np.bool_)
        for buffer, start in zip(self._buffers, self.starts, strict=False):
            stays[start + buffer._places] = True
        stays[places] = False
        rows = np.flatnonzero(stays)
        parts = self.events.take(rows).lean().split(np.searchsorted(rows, self.starts).tolist())
        for buffer, part in zip(self._buffers, parts, strict=True):
            buffer._keep(part)


def application_order(time: Ints, identity: Identity) -> Ints:
    """By job and time; then `submitted`, the rest as they came, tasks' endings, the job's."""
    by_time = time_order(time, ranks(identity))
    return by_time[stable_order(identity.job_key[by_time])]


def ranks(identity: Identity) -> NDArray[np.int8]:
    """Among a job's events of one time. Those of snapshots go by their marks."""
    event_type, is_of_the_job = identity.event_type, identity.key == identity.job_key
    rank: NDArray[np.int8] = np.where(
        IS_ENDING[event_type], np.int8(2) + is_of_the_job, event_type != EventType.SUBMITTED
    )
    if identity.mark.any():
        rank = np.maximum(rank, identity.mark == Mark.QUEUED) * np.int8(len(Mark))
        rank += identity.mark
    return rank


def time_order(time: Ints, rank: NDArray[np.int8]) -> Ints:
    return stable_order(time * (int(rank.max(initial=0)) + 1) + rank)


def _with_earlier_events(jobs: Segments, turn: Ints, arrives: Ints, never: int) -> Ints:
    """An event goes no later than any that sorts after it, unless that one left before it came."""
    base = jobs.of_row * (never + 1)
    pulled: Ints = np.minimum.accumulate((base + turn)[::-1])[::-1] - base
    for job in np.unique(jobs.of_row[pulled < arrives]).tolist():
        departures: list[int] = []
        for row in range(jobs.last[job], jobs.first[job] - 1, -1):
            while_buffered = bisect_left(departures, arrives[row])
            pulled[row] = min([turn[row], *departures[while_buffered : while_buffered + 1]])
            insort(departures, pulled[row])
    return pulled


def trusted_stamps(timestamps: Ints, clock: int, wall: int, *, more_follow: bool) -> Ints:
    """Replace the timestamps that are missing or stand alone in the future.

    If `more_follow` and the last one needs confirming, it is left out of the result, and the
    caller offers it again with its successor. With no successor, the wall clock confirms it.
    """
    stamps = np.where((timestamps < 0) | (timestamps > wall + _TRUSTED_LEAD), UNKNOWN, timestamps)
    following = np.append(stamps[1:], UNKNOWN if more_follow else wall)
    doubtful = (stamps == UNKNOWN) | (stamps > following + _TRUSTED_JUMP)
    sure_clocks = np.maximum.accumulate(np.where(doubtful, UNKNOWN, stamps))
    first_plausible = min(int(stamps[np.argmax(stamps != UNKNOWN)]), wall)
    for row in np.flatnonzero(doubtful).tolist():
        clock = max(clock, int(sure_clocks[row]))
        if not UNKNOWN < stamps[row] <= clock + _TRUSTED_JUMP:
            if more_follow and row == len(stamps) - 1:
                return stamps[:-1]
            neighbours = clock if stamps[row] == UNKNOWN else max(clock, int(following[row]))
            stamps[row] = next(s for s in (neighbours, first_plausible, wall) if s != UNKNOWN)
        clock = max(clock, int(stamps[row]))
    return stamps
