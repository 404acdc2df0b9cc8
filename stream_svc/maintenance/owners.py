"""Finds the rows of one owner's jobs. Not every row names its owner, and ids are used again."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, as_ints, as_mask
from stream_svc.columnar.hashing import mix, text_hashes
from stream_svc.columnar.segments import among
from stream_svc.corrections.job_index import NO_KEYS, union
from stream_svc.engine.identity import job_keys
from stream_svc.engine.rules import IS_ENDING, event_types_of
from stream_svc.model.lifecycle import EventType

_MOMENT = np.dtype([("job", "u8"), ("time", "i8")])
_SEEN = np.dtype([*_MOMENT.descr, ("owner", "u8"), ("is_named", "?"), ("is_a_job", "?")])


class OwnersJobs:
    """Show it every row of the ids that the owner has had. It then tells which rows are theirs.

    The rows of an id are divided at each submission, and each part is taken for one job.
    """

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._seen = [np.empty(0, _SEEN)]
        self._submissions, self._sent_submissions = [np.empty(0, _MOMENT)], [np.empty(0, _MOMENT)]
        self._starts = np.empty(0, _MOMENT)
        self._spared = self._spared_owners = self._handed_on = NO_KEYS
        self.shared_ids = NO_KEYS
        """Those that somebody else has had as well."""

    def is_named_in(self, rows: pa.RecordBatch) -> Mask:
        return as_mask(pc.equal(rows["owner"], self._owner))

    def see(self, rows: pa.RecordBatch, time: Ints) -> None:
        """The rows may be of `events`, `runs`, `jobs` or `tasks`, or of a stream's state."""
        names, seen = rows.schema.names, np.empty(len(rows), _SEEN)
        of_a_job = as_mask(rows["task_id"].is_null()) if "task_id" in names else True
        seen["job"], seen["time"] = job_keys(rows), _untied(rows, time)
        seen["owner"] = text_hashes(rows["owner"])
        seen["is_named"] = self.is_named_in(rows)
        seen["is_a_job"] = of_a_job & ("submitted_at" in names)
        self._seen.append(seen)
        if "submitted_at" in names:
            moments = _moments(seen["job"], as_ints(rows["submitted_at"]))
            self._submissions.append(moments[of_a_job & (moments["time"] != UNKNOWN)])
        elif "event" in names:
            begins = as_mask(pc.equal(rows["event"], "submitted")) & ~as_mask(rows["late"])
            self._sent_submissions.append(_moments(seen["job"], time)[of_a_job & begins])

    def decide(self) -> None:
        """Call it once all rows have been seen."""
        starts, sent = np.concatenate(self._submissions), np.concatenate(self._sent_submissions)
        was_untied = np.isin(_moments(sent["job"], sent["time"] + 1), starts)
        self._starts, seen = np.union1d(starts, sent[~was_untied]), np.concatenate(self._seen)
        parts, has_start = self._parts(seen["job"], seen["time"])
        # A part with no sign of being a job of its own is a stray piece of one of the owner's.
        is_a_job = has_start | seen["is_a_job"] | (seen["owner"] != 0)
        self._spared = np.setdiff1d(parts[is_a_job], parts[seen["is_named"]])
        others = seen["is_a_job"] & ~seen["is_named"] & (seen["owner"] != 0)
        self._spared_owners = union([mix(parts[others], seen["owner"][others])])
        own = parts[seen["is_a_job"] & seen["is_named"]]
        self._handed_on = np.setdiff1d(parts[others], own)
        self.shared_ids = union([seen["job"][~seen["is_named"] & (seen["owner"] != 0)]])

    def are_theirs(self, rows: pa.RecordBatch, time: Ints) -> Mask:
        parts, _ = self._parts(job_keys(rows), _untied(rows, time))
        of_another = among(mix(parts, text_hashes(rows["owner"])), self._spared_owners)
        return ~among(parts, self._spared) & ~among(parts, self._handed_on) & ~of_another

    def only_name_them(self, rows: pa.RecordBatch, time: Ints) -> Mask:
        """Rows from before their job became another's, which still needs what they say."""
        parts, _ = self._parts(job_keys(rows), _untied(rows, time))
        return among(parts, self._handed_on) & self.is_named_in(rows)

    def _parts(self, jobs: Keys, time: Ints) -> tuple[Keys, Mask]:
        starts = np.append(np.zeros(1, _MOMENT), self._starts)
        latest = starts[np.searchsorted(self._starts, _moments(jobs, time), "right")]
        has_start = latest["job"] == jobs
        return mix(jobs, ((latest["time"] + 1) * has_start).astype(np.uint64)), has_start


def _untied(rows: pa.RecordBatch, time: Ints) -> Ints:
    """A job that is submitted as the last one ends begins a microsecond after its first events."""
    if "event" not in rows.schema.names:
        return time
    kinds = event_types_of(rows["event"])
    untied: Ints = time + (~IS_ENDING[kinds] & (kinds != EventType.USAGE))
    return untied


def _moments(jobs: Keys, time: Ints) -> np.ndarray:
    moments = np.empty(len(jobs), _MOMENT)
    moments["job"], moments["time"] = jobs, time
    return moments
