"""Takes two sources' accounts of one job for one, although their clocks differ by a few seconds."""

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Ints, as_ints, as_mask, is_set, with_column
from stream_svc.columnar.segments import among, changes, distinct
from stream_svc.corrections.ordering import origins
from stream_svc.engine.rules import IS_ENDING, event_types_of
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.lifecycle import STARTS, EventType
from stream_svc.model.tables import EVENT

SAME_MOMENT = 5 * MICROS_PER_SECOND
_ENDING = EventType.SUCCEEDED
_MILESTONES = (EventType.SUBMITTED, EventType.RUNNING, _ENDING)
_ENDS_A_RUN = (_ENDING, EventType.PREEMPTED, EventType.REQUEUED, EventType.HELD)
_SEPARATED_BY = {
    EventType.SUBMITTED: (_ENDING,),
    _ENDING: (EventType.SUBMITTED,),
    **dict.fromkeys(STARTS, _ENDS_A_RUN),
}
"""Two events of a kind are not one if such an event lies between them."""


def without_twins(events: pa.RecordBatch) -> pa.RecordBatch:
    """A rule like the formats'. Of two twins the earlier is kept, with the fields of both.

    One pair may be chance, so a job must have twins of two of its submission, start and ending.
    """
    if not events["import_id"].is_valid().true_count:
        return events
    is_plain = as_mask(events["task_id"].is_null()) & as_mask(events["from_snapshot"].is_null())
    kinds = event_types_of(events["event"]) * is_plain
    kinds[IS_ENDING[kinds]] = _ENDING
    jobs, time, origin = events["job_key"].to_numpy(), as_ints(events["time"]), origins(events)
    is_of_a_file = as_mask(events["source_partition"].is_null())

    def pairs_of(kind: EventType) -> tuple[Ints, Ints]:
        rows = np.flatnonzero(kinds == kind)
        between = np.cumsum(np.isin(kinds, _SEPARATED_BY[kind]))[rows]
        first, second = rows[:-1], rows[1:]
        are_twins = (jobs[first] == jobs[second]) & (time[second] - time[first] <= SAME_MOMENT)
        are_twins &= (origin[first] != origin[second]) & (between[:-1] == between[1:])
        are_twins &= is_of_a_file[first] | is_of_a_file[second]
        return first[are_twins], second[are_twins]

    pairs = {kind: pairs_of(kind) for kind in _SEPARATED_BY}
    signs = np.sort(np.concatenate([distinct(jobs[pairs[kind][0]]) for kind in _MILESTONES]))
    if not len(told_twice := signs[~changes(signs)]):
        return events
    firsts, twins = (np.concatenate(side) for side in zip(*pairs.values(), strict=True))
    firsts, twins = (rows[among(jobs[firsts], told_twice)] for rows in (firsts, twins))
    for name in EVENT.names:
        has_it = is_set(events[name])
        if (lacks := ~has_it[firsts] & has_it[twins]).any() and name != "event_id":
            source = np.arange(len(events))
            source[firsts[lacks]] = twins[lacks]
            events = with_column(events, name, events[name].take(source))
    return events.take(np.delete(np.arange(len(events)), twins))
