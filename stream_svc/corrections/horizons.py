"""What a replay must not touch, because `expire` has deleted part of it."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Keys, as_ints, as_mask
from stream_svc.columnar.segments import among, changes
from stream_svc.corrections.bundles import Bundle
from stream_svc.corrections.cut import Cut, batches_of
from stream_svc.corrections.job_index import NO_KEYS, union
from stream_svc.engine.identity import entity_keys, job_keys
from stream_svc.engine.rules import IS_OPEN
from stream_svc.lake.store import in_parallel
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TASKS, Table


def micros_of(date: str) -> int:
    """Its start; UNKNOWN for no date, which is before any time."""
    return int(np.datetime64(date, "us").astype(np.int64)) if date else UNKNOWN


async def consumed_behind(cut: Cut, dates: Iterable[str]) -> dict[str, int]:
    """By date, the events that came from Kafka after their date had expired.

    Their jobs may lack other events, so no replay can check them. An import has checked its own.
    """

    def counts_in(data: bytes) -> list[int]:
        return [rows["import_id"].null_count for rows in batches_of(data, EVENTS, ["import_id"])]

    async def count_on(date: str) -> int:
        return sum(await (await cut.on(date)).read(EVENTS, counts_in))

    behind = [date for date in dates if date < cut.horizon(EVENTS)]
    counts = zip(behind, await in_parallel(count_on, behind), strict=True)
    return {date: count for date, count in counts if count}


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


def reaching_behind(cut: Cut, bundle: Bundle, held: np.ndarray) -> Keys:
    """The jobs whose rows or state show that they had events before the first that are left."""
    if not cut.horizon(EVENTS):
        return NO_KEYS
    horizon = micros_of(cut.horizon(EVENTS))
    found = [held["job_key"][IS_OPEN[held["state"]] & (held["first_time"] < horizon)]]
    for table, beginning in ((JOBS, "submitted_at"), (TASKS, "submitted_at"), (RUNS, "leased_at")):
        rows = bundle.stored[table.name]
        began = as_ints(rows[beginning])
        found.append(job_keys(rows)[(began != UNKNOWN) & (began < horizon)])
    events = bundle.stored[EVENTS.name]
    moves = events.filter(pc.not_equal(events["event"], "usage"))
    keys, jobs, is_late = entity_keys(moves), job_keys(moves), as_mask(moves["late"])
    order = np.lexsort(
        (as_mask(moves["previous_event"].is_valid()), as_ints(moves["time"]), is_late, keys)
    )
    first = order[changes(keys[order])]
    found.append(jobs[first[is_late[first] | as_mask(moves["previous_event"].is_valid())[first]]])
    # The state of a job whose events have all expired is all that is left of it.
    is_open = IS_OPEN[held["state"]]
    found.append(held["job_key"][is_open & ~among(held["key"], np.sort(keys))])
    return union(found)
