"""An open job whose first events have expired is replayed from the state that they have left."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, as_ints, as_mask, pick
from stream_svc.columnar.segments import among, distinct, places_in
from stream_svc.corrections.bundles import Bundle
from stream_svc.engine.identity import entity_keys, job_keys
from stream_svc.engine.rules import event_types_of
from stream_svc.model.lifecycle import EventType
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TASKS


class Resumed(NamedTuple):
    keys: Keys
    state: pa.RecordBatch
    """Their open rows, and those of their tasks."""
    stored: dict[str, pa.RecordBatch]
    """By table, the rows that came after that state."""
    takes: Mask
    """Which of the new events go on from it."""


def resumed(bundle: Bundle, state: pa.RecordBatch, horizon_micros: int) -> Resumed:
    """Those of the state's jobs that have new events, or that have moved on in another stream."""
    keys, owners = state["key"].to_numpy(), state["job_key"].to_numpy()
    last_times, last_steps = as_ints(state["last_time"]), as_ints(state["last_step"])

    def are_later(entities: Keys, time: Ints) -> Mask:
        places = places_in(entities, keys)
        later: Mask = (places != UNKNOWN) & (time > pick(last_times, places))
        return later & (time >= horizon_micros)

    # A state does not show which usage samples it has, so the stored ones stay as they are.
    events = bundle.stored[EVENTS.name]
    are_moves = (event_types_of(events["event"]) != EventType.USAGE) & ~as_mask(events["late"])
    moves = events.filter(are_moves & are_later(entity_keys(events), EVENTS.micros(events)))
    stored, moved = {EVENTS.name: moves}, distinct(entity_keys(moves))
    for table in (RUNS, JOBS, TASKS):
        rows = bundle.stored[table.name]
        entities = job_keys(rows) if table is RUNS else entity_keys(rows)
        is_replayed = among(entities, moved) & are_later(entities, table.micros(rows))
        stored[table.name] = rows.filter(is_replayed)

    new, time = bundle.new, EVENTS.micros(bundle.new)
    places = places_in(entity_keys(new), keys)
    # Only a retelling rule could tell what to make of the last event, told again with more.
    is_retold = time == pick(last_times, places)
    is_retold &= event_types_of(new["event"]) == pick(last_steps, places)
    takes = among(job_keys(new), distinct(owners)) & (time >= horizon_micros) & ~is_retold
    going_on = distinct(np.append(job_keys(moves), job_keys(new)[takes]))
    return Resumed(going_on, state.filter(among(owners, going_on)), stored, takes)
