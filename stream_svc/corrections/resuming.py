"""An open job whose first events have expired is replayed from the state that they have left."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Keys, Mask, as_ints, as_mask, pick
from stream_svc.columnar.segments import among, distinct, places_in
from stream_svc.corrections.bundles import Bundle
from stream_svc.engine.identity import entity_keys, job_keys
from stream_svc.lake.format import kafka_partition
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TASKS


class Resumed(NamedTuple):
    keys: Keys
    state: pa.RecordBatch
    """Their open rows, and those of their tasks."""
    stored: dict[str, pa.RecordBatch]
    """By table, the rows that came after that state."""
    takes: Mask
    """Which of the new events come after it."""


def resumed(bundle: Bundle, old_state: pa.RecordBatch, horizon_micros: int) -> Resumed:
    """Those of these jobs that have gone on elsewhere. The state has a column `stream`."""
    jobs = old_state.filter(pc.equal(old_state["key"], old_state["job_key"]))
    keys = jobs["key"].to_numpy()
    last_times = np.maximum(as_ints(jobs["last_time"]), horizon_micros - 1)

    def are_later(rows: pa.RecordBatch, time: pa.Array) -> Mask:
        places = places_in(job_keys(rows), keys)
        later: Mask = (places != UNKNOWN) & (as_ints(time) > pick(last_times, places))
        return later

    events = bundle.stored[EVENTS.name]
    events = events.filter(are_later(events, events["time"]))
    streams = jobs["stream"].take(places_in(job_keys(events), keys)).to_pylist()
    events = events.filter(~_are_read_by(events, streams))
    is_a_move = as_mask(
        pc.and_(events["task_id"].is_null(), pc.not_equal(events["event"], "usage"))
    )
    takes = are_later(bundle.new, bundle.new["time"])
    going_on = distinct(np.append(job_keys(events)[is_a_move], job_keys(bundle.new)[takes]))

    stored = {EVENTS.name: events.filter(among(job_keys(events), going_on))}
    replayed = distinct(entity_keys(stored[EVENTS.name]))
    for table in (RUNS, JOBS, TASKS):
        rows = bundle.stored[table.name]
        is_replayed = among(entity_keys(rows) if table is TASKS else job_keys(rows), replayed)
        stored[table.name] = rows.filter(is_replayed & are_later(rows, rows[table.date_column]))
    state = old_state.filter(among(old_state["job_key"].to_numpy(), going_on))
    return Resumed(going_on, state.drop_columns("stream"), stored, takes)


def _are_read_by(events: pa.RecordBatch, streams: list[str]) -> Mask:
    """Such an event is already in its stream's state."""
    sources = (events[name].to_pylist() for name in ("source", "source_partition"))
    places = (None if place[1] is None else place for place in zip(*sources, strict=True))
    pairs = zip(places, map(kafka_partition, streams), strict=True)
    return np.array([place == own for place, own in pairs], np.bool_)
