"""Knows an anonymised event: its row says that it was sent with an owner, and it has none."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Keys, Mask, as_ints, as_mask, is_set, with_column
from stream_svc.columnar.segments import changes, distinct
from stream_svc.engine.identity import job_keys
from stream_svc.engine.sent import BIT_OF

NAMED_AGAIN = (
    "a job that was anonymised has its owner's name again, from events that the lake did not "
    "have; run `stream-svc erase --anonymise` again"
)
_OWNER, _EVERY_FIELD = BIT_OF["owner"], sum(BIT_OF.values())


def are_anonymised(events: pa.RecordBatch) -> Mask:
    had_one: Mask = as_ints(events["sent_fields"].fill_null(0)) & _OWNER != 0
    return had_one & ~is_set(events["owner"])


def sent_with_an_owner(events: pa.RecordBatch, which: Mask) -> pa.RecordBatch:
    """Makes these rows say so. A row that does not say what was sent has sent all its fields."""
    if not which.any():
        return events
    fields = events["sent_fields"]
    marked = pa.array(as_ints(fields.fill_null(_EVERY_FIELD)) | _OWNER, fields.type)
    return with_column(events, "sent_fields", pc.if_else(which, marked, fields))


def named_again(replayed: pa.RecordBatch, is_new: Mask) -> Keys:
    """The anonymised jobs to which a new event gives an owner. A reused id is another job."""
    if not (is_anonymised := are_anonymised(replayed)).any():
        return np.empty(0, np.uint64)
    jobs = job_keys(replayed)
    begins = as_mask(pc.equal(replayed["event"], "submitted")) & ~as_mask(replayed["late"])
    life = np.cumsum(changes(jobs) | (begins & ~is_set(replayed["task_id"])))
    return distinct(jobs[is_new & is_set(replayed["owner"]) & np.isin(life, life[is_anonymised])])
