"""Expands each snapshot into the events that it implies, whatever else is known of its job.

Each gets a mark, by which the engine drops the transitions that the job already has.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.codecs.checks import check_events
from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Mask,
    as_arrow,
    as_ints,
    as_mask,
    never_null,
    only,
    take,
    with_column,
)
from stream_svc.model.event import CARRIED, OF_THE_RUN, RECORD_FIELDS, SNAPSHOT_TIMES, UNSET_TIME
from stream_svc.model.lifecycle import EVENT_OF_MARK, SNAPSHOT_STATES, Mark
from stream_svc.model.tables import ARROW_TYPES, EVENT, TEXT, TIMESTAMP

RECORD = pa.schema([(name, ARROW_TYPES[type_]) for name, type_ in RECORD_FIELDS.items()])
"""An event, or a snapshot that is not yet expanded. A snapshot has `state` and no `event`."""
_IDS = ("cluster", "job_id", "task_id", "event_id")
_SIZES = ("cpu", "gpu", "memory_bytes", "ephemeral_storage_bytes", "num_nodes", "billing_units")
_MARK_NAMES = pa.array([mark.name.lower() if mark else None for mark in Mark], TEXT)
_EVENT_NAMES = pa.array([EVENT_OF_MARK[m].name.lower() if m else None for m in Mark], TEXT)
_ENDED_AT = Mark.SUCCEEDED_AT - Mark.SUCCEEDED
"""From an ending's mark to that of the same ending with a time of its own."""


def events_of(records: pa.RecordBatch) -> tuple[pa.RecordBatch, Ints, dict[int, str]]:
    """The checked events, the record that each came from, and the problem of each bad record.

    The events of a bad record are for the caller to drop.
    """
    if records["state"].null_count == len(records):
        events, problems = check_events(records)
        return events, np.arange(len(records)), problems
    named = pc.if_else(records["state"].is_valid(), "usage", records["event"])  # any name passes
    checked, problems = check_events(with_column(records, "event", named))
    return *_expanded(checked, records), problems


def _expanded(checked: pa.RecordBatch, records: pa.RecordBatch) -> tuple[pa.RecordBatch, Ints]:
    states = records["state"].fill_null("").dictionary_encode()
    marks = [SNAPSHOT_STATES.get(name, Mark.NONE) for name in states.dictionary.to_pylist()]
    state = np.array(marks)[states.indices.to_numpy()]
    checked = _without_released_sizes(checked, state)
    given = (as_ints(records[name]) for name in SNAPSHOT_TIMES)
    implied = _implied(state, as_ints(records["time"]), *(only(t > UNSET_TIME, t) for t in given))

    times = np.column_stack([time for _, time in implied])
    source, part = np.nonzero(times != UNKNOWN)
    mark = np.column_stack([np.broadcast_to(m, len(state)) for m, _ in implied])[source, part]
    # Only one event has the usage, reason and exit code: a run's end, or else the state.
    is_own = ~np.isin(mark, (Mark.SUBMITTED_AT, Mark.STARTED_AT, Mark.ENDED))
    is_own[1:] &= mark[:-1] != Mark.REQUEUED_AT
    rows_of = dict.fromkeys(_IDS, source) | dict.fromkeys(CARRIED, only(mark != Mark.ENDED, source))
    rows_of |= dict.fromkeys(OF_THE_RUN, only(is_own | (mark == Mark.STARTED_AT), source))
    own = only(is_own, source)
    columns = {name: take(checked[name], rows_of.get(name, own)) for name in EVENT.names}
    columns |= {name: never_null(columns[name]) for name in ("labels", "hosts", "counters")}
    columns["time"] = as_arrow(times[source, part], TIMESTAMP)
    for name, names in (("event", _EVENT_NAMES), ("from_snapshot", _MARK_NAMES)):
        columns[name] = pc.coalesce(names.take(mark), columns[name])
    return pa.RecordBatch.from_pydict(columns, EVENT), source


def _without_released_sizes(checked: pa.RecordBatch, state: Ints) -> pa.RecordBatch:
    """A job that is not running may show that it holds nothing. That is not its run's size."""

    def is_zero(name: str) -> Mask:
        return as_mask(pc.equal(checked[name], 0).fill_null(False))

    is_off = ~np.isin(state, (Mark.NONE, Mark.RUNNING)) & is_zero("cpu")
    for name in _SIZES if is_off.any() else ():
        checked = with_column(
            checked, name, pc.if_else(is_off & is_zero(name), None, checked[name])
        )
    return checked


def _implied(
    state: Ints, time: Ints, submitted: Ints, started: Ints, ended: Ints
) -> list[tuple[Ints | Mark, Ints]]:
    """Marks, each with its time in every record, or UNKNOWN. A time that cannot be is left out."""
    has_ended = state >= Mark.SUCCEEDED
    is_on_a_node = (state == Mark.RUNNING) | (state == Mark.SUSPENDED)
    # A job that waits may show its last run's times, but also a forecast of its next.
    has_had_a_run = (state != Mark.NONE) & ~has_ended & ~is_on_a_node
    has_had_a_run &= (started != UNKNOWN) & (started < ended) & (ended <= time)
    ended = only(has_ended | has_had_a_run, ended)
    started = only(has_ended | has_had_a_run | is_on_a_node, started)
    started = only((ended == UNKNOWN) | (started <= ended), started)
    first = np.where(started != UNKNOWN, started, ended)
    submitted = only((state != Mark.NONE) & ((first == UNKNOWN) | (submitted <= first)), submitted)

    now = np.maximum.reduce([time, submitted, started, ended])
    ended_earlier = has_ended & (ended != UNKNOWN) & (ended < now)
    return [
        (Mark.SUBMITTED_AT, submitted),
        (Mark.STARTED_AT, started),
        (Mark.REQUEUED_AT, only(has_had_a_run, ended)),
        (state + _ENDED_AT, only(ended_earlier, ended)),
        (np.where(ended_earlier, Mark.ENDED, state), now),
    ]
