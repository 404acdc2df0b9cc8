"""What a replay must not touch, because `expire` has deleted part of it."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, as_ints, as_mask, is_set, pick
from stream_svc.columnar.segments import among, changes, places_in
from stream_svc.corrections.bundles import Bundle
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.job_index import union
from stream_svc.corrections.reuses import are_beginnings
from stream_svc.engine.identity import entity_keys, job_keys
from stream_svc.engine.rules import IS_OPEN, IS_START, event_types_of
from stream_svc.lake.encoding import days_of
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TASKS, Table


def micros_of(date: str) -> int:
    """Its start; UNKNOWN for no date, which is before any time."""
    return int(np.datetime64(date, "us").astype(np.int64)) if date else UNKNOWN


async def consumed_behind(cut: Cut, dates: Iterable[str]) -> dict[str, int]:
    """By date, the events that came from Kafka after their date had expired.

    Their jobs may lack other events, so no replay can check them.
    """
    return await cut.counts(EVENTS, (date for date in dates if date < cut.horizon(EVENTS)))


def from_horizon(
    cut: Cut, table: Table, replayed: pa.RecordBatch, stored: pa.RecordBatch | None = None
) -> pa.RecordBatch:
    """So that a replay does not bring back what has expired.

    A job that has older rows among those `stored` came after the expiry, and keeps them.
    """
    if not cut.horizon(table):
        return replayed
    horizon = micros_of(cut.horizon(table))
    is_kept = table.micros(replayed) >= horizon
    if stored is not None:
        came_since = union([job_keys(stored)[table.micros(stored) < horizon]])
        is_kept |= among(job_keys(replayed), came_since)
    return replayed.filter(is_kept)


class Reach:
    """How far back the log has all the events of each of a bundle's ids.

    That is the horizon, or the id's first retained event. Earlier rows are of its earlier jobs.
    New events may reach further if they are the beginning that the lake never had.
    """

    def __init__(self, cut: Cut, bundle: Bundle) -> None:
        log = bundle.stored[EVENTS.name]
        self._horizon, self.known = micros_of(cut.horizon(EVENTS)), union([job_keys(log)])
        self._since = np.full(len(self.known), self._horizon)
        if self._horizon != UNKNOWN:
            self._extend_to(log)
            if len(new := bundle.new.filter(~self.has(EVENTS, bundle.new))):
                self._extend_to(new.filter(among(job_keys(new), self._never_begun(bundle))))

    def _extend_to(self, events: pa.RecordBatch) -> None:
        places = places_in(job_keys(events), self.known)
        np.minimum.at(self._since, places, as_ints(events["time"]))

    def _never_begun(self, bundle: Bundle) -> Keys:
        """The ids whose submission the lake lacks, with no sign that it has had earlier events."""
        log = bundle.stored[EVENTS.name]
        begun = [
            job_keys(log)[as_mask(pc.equal(log["event"], "submitted")) & ~is_set(log["task_id"])]
        ]
        for table in (RUNS, JOBS, TASKS):
            rows = bundle.stored[table.name]
            begun.append(job_keys(rows)[~self.has(table, rows)])
        return np.setdiff1d(self.known, union(begun), assume_unique=True)

    def has(self, table: Table, rows: pa.RecordBatch) -> Mask:
        """An id that the log lacks has no limit: its rows show whether it is new."""
        places = places_in(job_keys(rows), self.known)
        within: Mask = table.micros(rows) >= pick(self._since, places)
        return within

    def rows_of(self, table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows if self._horizon == UNKNOWN else rows.filter(self.has(table, rows))

    def began_earlier(self, jobs: Keys, began: Ints) -> Keys:
        """By whole dates, since a rule may add an event just before a job's first."""
        since = pick(self._since, places_in(jobs, self.known), self._horizon)
        earlier: Keys = jobs[(began != UNKNOWN) & (days_of(began + 1) < days_of(since))]
        return earlier


def reaching_behind(reach: Reach, bundle: Bundle, held: np.ndarray) -> Keys:
    """The jobs whose rows or state show that they had events before the first that are left."""
    held = held[IS_OPEN[held["state"]]]
    found = [reach.began_earlier(held["job_key"].copy(), held["first_time"])]
    for table, beginning in ((JOBS, "submitted_at"), (TASKS, "submitted_at"), (RUNS, "leased_at")):
        rows = bundle.stored[table.name]
        found.append(reach.began_earlier(job_keys(rows), as_ints(rows[beginning])))
    events = bundle.stored[EVENTS.name]
    moves = events.filter(pc.not_equal(events["event"], "usage"))
    keys, jobs, is_late = entity_keys(moves), job_keys(moves), as_mask(moves["late"])
    order = np.lexsort(
        (as_mask(moves["previous_event"].is_valid()), as_ints(moves["time"]), is_late, keys)
    )
    first = order[changes(keys[order])]
    # A start so long after an ending is a new job's, though its stream remembered the old one.
    begins = are_beginnings(moves) | (is_late & IS_START[event_types_of(moves["event"])])
    found.append(jobs[first[~begins[first]]])
    # The state of a job whose events have all expired is all that is left of it.
    found.append(held["job_key"][~among(held["key"], np.sort(keys))])
    return union(found)
