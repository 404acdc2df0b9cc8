"""Sets aside the expiring events of the jobs that go on, so that they can still be replayed."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar import segments
from stream_svc.columnar.arrays import UNKNOWN, Keys, Mask, as_ints, as_mask, concat, is_set
from stream_svc.columnar.segments import among, places_in
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.cut import batches_of, rows_where
from stream_svc.corrections.horizons import micros_of
from stream_svc.corrections.job_index import ID_COLUMNS, JobIndex, union
from stream_svc.corrections.job_state import JobState
from stream_svc.corrections.reuses import are_beginnings
from stream_svc.engine.identity import job_keys
from stream_svc.engine.rules import IS_ENDING, IS_OPEN, IS_START, event_types_of
from stream_svc.model.event import MICROS_PER_DAY
from stream_svc.model.lifecycle import EventType
from stream_svc.model.tables import EVENTS, RETAINED_EVENTS

_ENDING_AWAITED_FOR = 90 * MICROS_PER_DAY
"""How far behind the horizon a lost job is retained, in case its real ending comes."""
_OF_A_MOVE = ("task_id", "event", "time", "previous_event", "seconds_since_last_event", "late")


class _LastJobs:
    """The last job of each of these ids. An id may be used again for ever."""

    def __init__(self, sorted_keys: Keys) -> None:
        self.keys = sorted_keys
        self.began_at = np.full(len(sorted_keys), UNKNOWN)
        """UNKNOWN if it is the id's first."""
        self.moved_at = np.full(len(sorted_keys), UNKNOWN)
        self.has_ended = np.zeros(len(sorted_keys), np.bool_)

    def see(self, moves: pa.RecordBatch) -> None:
        """Give it one date's at a time, in order."""
        kinds, time = event_types_of(moves["event"]), as_ints(moves["time"])
        begins = ((kinds == EventType.SUBMITTED) | IS_START[kinds]) & are_beginnings(moves)
        ids, ends = places_in(job_keys(moves), self.keys), IS_ENDING[kinds]
        order = np.lexsort((ends, time, ids))
        ids, time, begins, ends = ids[order], time[order], begins[order], ends[order]
        is_first = segments.changes(ids)
        last = np.roll(is_first, -1)
        begins &= np.where(is_first, self.has_ended[ids], np.roll(ends, 1))
        begins &= is_first | (np.roll(time, 1) < time)
        np.maximum.at(self.began_at, ids[begins], time[begins])
        self.moved_at[ids[last]], self.has_ended[ids[last]] = time[last], ends[last]


async def retain(changes: Changes, horizon: str) -> tuple[int, int]:
    """Keep the events before that new horizon of each id's last job, if the id may go on.

    Release what was retained of any other. Return how many events are added and released.
    """
    if not horizon:
        return 0, 0
    cut, index = changes.cut, JobIndex(may_write=False)
    dates = [date for date in index.dates(cut) if date < horizon]
    jobs, state = _LastJobs(await index.jobs_on(cut, dates)), JobState(cut)
    await state.load(jobs.keys)
    for date in dates:
        if moves := await cut.read_log([date], _moves_in):
            jobs.see(concat(moves))
    held, places = state.held(jobs.keys), await index.places_of(cut, jobs.keys)
    later = (keys for date, keys in places.items() if date >= horizon)
    goes_on = among(jobs.keys, union([held["job_key"][IS_OPEN[held["state"]]], *later]))
    goes_on |= ~jobs.has_ended & (jobs.moved_at >= micros_of(horizon) - _ENDING_AWAITED_FOR)

    def is_needed(rows: pa.RecordBatch) -> Mask:
        ids = places_in(job_keys(rows), jobs.keys)
        needed: Mask = goes_on[ids] & (as_ints(rows["time"]) >= jobs.began_at[ids])
        return needed

    def rows_that_move(data: bytes, *, are_retained: bool) -> list[pa.RecordBatch]:
        columns = (*ID_COLUMNS, "time")
        return list(rows_where(data, EVENTS, columns, lambda rows: is_needed(rows) != are_retained))

    added = released = 0
    for date in dates:
        are_retained = cut.log_on(date) is RETAINED_EVENTS
        for rows in await cut.read_log([date], partial(rows_that_move, are_retained=are_retained)):
            if are_retained:
                changes.remove(RETAINED_EVENTS, rows)
                released += len(rows)
            else:
                changes.add(RETAINED_EVENTS, rows)
                added += len(rows)
    return added, released


def _moves_in(data: bytes) -> list[pa.RecordBatch]:
    """The events that moved a job."""
    return [
        rows.filter(
            as_mask(pc.not_equal(rows["event"], "usage"))
            & ~(is_set(rows["task_id"]) | as_mask(rows["late"]))
        )
        for rows in batches_of(data, EVENTS, (*ID_COLUMNS, *_OF_A_MOVE))
    ]
