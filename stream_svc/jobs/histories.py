"""Looks at whole jobs in a set of events that is complete, such as a file's."""

import numpy as np
import pyarrow as pa

from stream_svc.jobs.identity import identify
from stream_svc.jobs.reorder import application_order
from stream_svc.jobs.rules import IS_ENDING
from stream_svc.jobs.segments import Segments
from stream_svc.model.columns import UNKNOWN, Ints, Mask, as_ints, pick
from stream_svc.model.lifecycle import Step


class Histories:
    """The events grouped by job, tasks included. An id that is reused after its end is two jobs."""

    def __init__(self, events: pa.RecordBatch) -> None:
        self.identity = identity = identify(events)
        self.time = as_ints(events["time"])
        self._order = order = application_order(self.time, identity)
        time, step = self.time[order], identity.step[order]
        of_the_job = (identity.key == identity.job_key)[order]
        ends, submits = of_the_job & IS_ENDING[step], of_the_job & (step == Step.SUBMITTED)
        ids = Segments.of_equal(identity.job_key[order])
        follows_an_end = pick(ends, ids.previous(ids.latest(ends | submits)), False)
        self._jobs = jobs = Segments(ids.begins | (submits & follows_an_end))
        self._ids = ids

        # By job.
        self.job_key = identity.job_key[order[jobs.first]]
        self.has_submitted = np.bincount(jobs.of_row, submits) > 0
        self.ended_at = jobs.earliest(np.full(len(jobs), UNKNOWN), np.flatnonzero(ends), time[ends])

    def events_of(self, jobs: Mask) -> Mask:
        marked = np.empty(len(self._order), np.bool_)
        marked[self._order] = jobs[self._jobs.of_row]
        return marked

    def in_slices(self, wanted: Mask, size: int) -> list[Ints]:
        """The wanted rows, about `size` at a time, oldest jobs first and no id in two slices."""
        ids, order = self._ids, self._order
        counts = np.bincount(ids.of_row, wanted[order]).astype(np.int64)
        oldest_first = np.argsort(self.time[order[ids.first]], kind="stable")
        slice_of_id = np.empty(len(ids), np.int64)
        slice_of_id[oldest_first] = (np.cumsum(counts[oldest_first]) - counts[oldest_first]) // size
        slice_of_row = np.empty(len(order), np.int64)
        slice_of_row[order] = slice_of_id[ids.of_row]
        rows = np.flatnonzero(wanted)
        rows = rows[np.argsort(slice_of_row[rows], kind="stable")]
        return np.split(rows, Segments.of_equal(slice_of_row[rows]).first[1:]) if len(rows) else []
