"""64-bit hashes of jobs, tasks and events. They are stored in the lake: never change them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from stream_svc.jobs.rules import steps_of
from stream_svc.model.columns import Ints, Keys, as_ints
from stream_svc.model.lifecycle import Step

IDENTIFYING_COLUMNS = ["cluster", "job_id", "task_id", "event", "time", "event_id", "node"]


class Identity(NamedTuple):
    job_key: Keys
    key: Keys
    """The task's key, or the job's for an event of the job itself."""
    event_key: Keys
    """Equal for duplicates."""
    step: Ints


def identify(events: pa.RecordBatch) -> Identity:
    job_key = job_keys(events)
    task = _hashes(events["task_id"])
    key = np.where(task != 0, _mix(job_key, task), job_key)
    step = steps_of(events["event"])
    node = np.where(step == Step.USAGE, _hashes(events["node"]), np.uint64(0))
    moment = (as_ints(events["time"]) * 32 + step).astype(np.uint64)
    event_key = _mix(_mix(_mix(key, moment), _hashes(events["event_id"])), node)
    return Identity(job_key, key, event_key, step)


def job_keys(rows: pa.RecordBatch) -> Keys:
    return _mix(_hashes(rows["cluster"]), _hashes(rows["job_id"]))


def _hashes(texts: pa.Array) -> Keys:
    """0 for null."""
    if texts.null_count == len(texts):
        return np.zeros(len(texts), np.uint64)
    encoded = texts.cast(pa.binary()).dictionary_encode()
    distinct = np.array([*map(xxh3_64_intdigest, encoded.dictionary.to_pylist()), 0], np.uint64)
    return distinct[as_ints(encoded.indices)]


def _mix(first: Keys, second: Keys) -> Keys:
    """Combine two hashes so that their order matters. The constants are SplitMix64's."""
    mixed: Keys = first * np.uint64(0x9E3779B97F4A7C15) + second
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed
