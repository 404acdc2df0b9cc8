"""Groups a complete set of events, such as a file's, into whole jobs."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN, Ints, Mask, as_ints
from stream_svc.columnar.segments import changes
from stream_svc.columnar.sizes import BATCH_BYTES, portions
from stream_svc.engine.identity import Identity, identify
from stream_svc.engine.reorder_buffer import application_order, ranks, time_order
from stream_svc.engine.rules import IS_ENDING
from stream_svc.model.lifecycle import EventType


class Timed(NamedTuple):
    """All that `Histories` needs of the events."""

    time: Ints
    identity: Identity

    @classmethod
    def of(cls, events: pa.RecordBatch) -> "Timed":
        return cls(as_ints(events["time"]).copy(), identify(events))


class Slices(NamedTuple):
    of_row: Ints
    """UNKNOWN for a row that is in none."""
    unfinished: set[int]
    """Those whose last id goes on in the next."""


class Histories:
    """The events grouped by job, tasks included. An id that is reused after its end is two jobs.

    An import has millions, so it keeps few arrays that are as long as the events.
    """

    def __init__(self, events: pa.RecordBatch | Timed) -> None:
        self.time, identity = events if isinstance(events, Timed) else Timed.of(events)
        self.event_key = identity.event_key
        self._rank = ranks(identity)
        order = application_order(self.time, identity)
        of_the_job = (identity.key == identity.job_key)[order]
        ends = of_the_job & IS_ENDING[identity.event_type][order]
        submits = of_the_job & (identity.event_type == EventType.SUBMITTED)[order]
        begins = changes(identity.job_key[order])
        turns = np.flatnonzero(begins | ends | submits)
        begins[turns[1:][submits[turns[1:]] & ends[turns[:-1]]]] = True
        job = np.cumsum(begins, dtype=np.int32) - 1
        self._job_of_row = np.empty_like(job)
        self._job_of_row[order] = job

        def first_time(marked: Mask) -> Ints:
            rows = np.flatnonzero(marked)
            rows = rows[changes(job[rows])]
            times = np.full(len(self.job_key), UNKNOWN)
            times[job[rows]] = self.time[order[rows]]
            return times

        # By job, in the order of their keys.
        self.job_key = identity.job_key[order[begins]]
        self.first_time = self.time[order[begins]]
        self.last_time = self.time[order[np.roll(begins, -1)]]
        self.submitted_at, self.ended_at = first_time(submits), first_time(ends)

    def events_of(self, jobs: Mask) -> Mask:
        return jobs[self._job_of_row]

    def slices(self, wanted: Mask, size: int, large_bytes: Ints | None = None) -> Slices:
        """A slice has about `size` rows, or fewer if they have large values.

        The oldest jobs are in the first. An id is in several only if it outweighs a batch.
        """
        is_new_id = changes(self.job_key)
        id_of_row = (np.cumsum(is_new_id, dtype=np.int32) - 1)[self._job_of_row]
        oldest_first = np.argsort(self.first_time[is_new_id], kind="stable")
        counts = np.bincount(id_of_row[wanted], minlength=len(oldest_first))[oldest_first]
        number = (np.cumsum(counts) - counts) // size
        if large_bytes is not None:
            weights = np.bincount(id_of_row, large_bytes * wanted)[oldest_first].astype(np.int64)
            number += (np.cumsum(weights) - weights) // BATCH_BYTES
        slice_of_id = np.empty(len(counts), np.int64)
        slice_of_id[oldest_first] = number
        slices = Slices(np.where(wanted, slice_of_id[id_of_row], UNKNOWN), set())
        if large_bytes is not None and len(heavy := oldest_first[weights > 2 * BATCH_BYTES]):
            rows = np.flatnonzero(wanted & np.isin(id_of_row, heavy))
            rows = rows[time_order(self.time[rows], self._rank[rows])]
            rows = rows[np.argsort(id_of_row[rows], kind="stable")]
            # The weight of such an id has left as many numbers free after its own.
            for own in np.split(rows, np.flatnonzero(changes(id_of_row[rows]))[1:]):
                first, parts = int(slices.of_row[own[0]]), portions(large_bytes[own])
                for place, part in enumerate(parts):
                    slices.of_row[own[part]] = first + place
                slices.unfinished.update(range(first, first + len(parts) - 1))
        return slices
