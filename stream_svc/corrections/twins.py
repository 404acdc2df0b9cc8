"""Takes two sources' accounts of one job for one, although their clocks differ by a few seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import as_ints, as_mask, is_set, with_column
from stream_svc.columnar.segments import Segments, among, distinct
from stream_svc.corrections.ordering import ORIGIN_COLUMNS, origins
from stream_svc.engine.identity import identify
from stream_svc.engine.rules import IS_ENDING
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.lifecycle import EventType
from stream_svc.model.tables import EVENT

SAME_MOMENT = 5 * MICROS_PER_SECOND
_TURNS = pa.array(["submitted", "succeeded", "failed", "cancelled"])


def without_twins(events: pa.RecordBatch) -> pa.RecordBatch:
    """Where two sources end a job at one moment, each event that both tell counts once.

    The earlier is kept, with any fields that only the later has. It is a rule like the formats'.
    """
    is_a_turn = as_mask(pc.is_in(events["event"], _TURNS)) & as_mask(events["task_id"].is_null())
    turns = events.select(["job_key", "time", "event", *ORIGIN_COLUMNS]).filter(is_a_turn)
    jobs, ends = turns["job_key"].to_numpy(), as_mask(pc.not_equal(turns["event"], "submitted"))
    ends_again = ends[1:] & ends[:-1] & _follows_closely(jobs, turns)
    if not ends_again.any():
        return events
    rows = np.flatnonzero(among(events["job_key"].to_numpy(), distinct(jobs[1:][ends_again])))
    rows = rows[as_mask(events["from_snapshot"].is_null())[rows]]
    identity = identify(events.take(rows))
    kinds = np.where(IS_ENDING[identity.event_type], EventType.SUCCEEDED, identity.event_type)
    order = np.lexsort((kinds, identity.key))
    rows, kinds = rows[order], kinds[order]
    repeats = _follows_closely(identity.key[order], events.take(rows)) & (kinds[1:] == kinds[:-1])
    is_twin = np.append(False, repeats & (kinds[1:] != EventType.USAGE))
    moments = Segments(~is_twin)
    twins, firsts = rows[is_twin], rows[moments.first[moments.of_row]][is_twin]
    for name in EVENT.names:
        has_it = is_set(events[name])
        if (lacks := ~has_it[firsts] & has_it[twins]).any() and name != "event_id":
            source = np.arange(len(events))
            source[firsts[lacks]] = twins[lacks]
            events = with_column(events, name, events[name].take(source))
    return events.take(np.delete(np.arange(len(events)), twins))


def _follows_closely(keys: np.ndarray, events: pa.RecordBatch) -> np.ndarray:
    """For each but the first: whether another source has the one before, at the same moment."""
    origin, is_close = origins(events), np.diff(as_ints(events["time"])) <= SAME_MOMENT
    follows: np.ndarray = (keys[1:] == keys[:-1]) & (origin[1:] != origin[:-1]) & is_close
    return follows
