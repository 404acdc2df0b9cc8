"""A job that timed out has no event for its ending, so a replay must be told to lose it again."""

import numpy as np
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, as_ints
from stream_svc.columnar.segments import among, places_in
from stream_svc.corrections.bundles import Bundle
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.horizons import micros_of
from stream_svc.engine.identity import entity_keys
from stream_svc.engine.rules import IS_OPEN
from stream_svc.engine.view import StateView
from stream_svc.model.frame import Frame
from stream_svc.model.tables import EVENTS, JOBS, TASKS


def to_lose(replayed: StateView, bundle: Bundle, held: np.ndarray, cut: Cut) -> Keys:
    """The open tasks, and then jobs, that are stored as lost and have not moved since."""
    parts = list(replayed.rows_of(None, ["key", "job_key", "state"]))
    if not parts:
        return np.empty(0, np.uint64)
    rows = Frame.concat(parts)
    rows = rows.take(np.flatnonzero(IS_OPEN[rows["state"]]))
    rows = rows.take(np.argsort(rows["key"]))
    keys, is_job = rows["key"], rows["key"] == rows["job_key"]
    lost_at, moved_at = np.full(len(keys), UNKNOWN), np.full(len(keys), UNKNOWN)
    for table in (JOBS, TASKS):
        ended = bundle.stored[table.name]
        ended = ended.filter(pc.equal(ended["state"], "lost"))
        _raise_to(lost_at, places_in(entity_keys(ended), keys), as_ints(ended["ended_at"]))
    for events in (bundle.stored[EVENTS.name], bundle.new):
        moves = events.select(["cluster", "job_id", "task_id", "time"]).filter(
            pc.not_equal(events["event"], "usage")
        )
        _raise_to(moved_at, places_in(entity_keys(moves), keys), as_ints(moves["time"]))
    # If its row could have expired, that no stream has it open is the only sign that it was lost.
    horizon = np.where(is_job, micros_of(cut.horizon(JOBS)), micros_of(cut.horizon(TASKS)))
    is_held = among(keys, np.sort(held["key"][IS_OPEN[held["state"]]]))
    is_lost = (lost_at >= moved_at) | ((moved_at < horizon) & ~is_held)
    return np.append(keys[is_lost & ~is_job], keys[is_lost & is_job])


def _raise_to(highest: Ints, places: Ints, times: Ints) -> None:
    np.maximum.at(highest, places[places != UNKNOWN], times[places != UNKNOWN])
