"""64-bit hashes of jobs, tasks and events. They are stored in the lake: never change them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from stream_svc.columnar.arrays import Ints, Keys, as_ints, pick
from stream_svc.columnar.coded import Coded
from stream_svc.engine.rules import event_types_of
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType

IDENTIFYING_COLUMNS = ["cluster", "job_id", "task_id", "event", "time", "event_id", "node"]


class Identity(NamedTuple):
    job_key: Keys
    key: Keys
    """The task's key, or the job's for an event of the job itself."""
    event_key: Keys
    """Equal for duplicates."""
    event_type: Ints


def identify(events: Frame | pa.RecordBatch) -> Identity:
    job_key = job_keys(events)
    task = _hashes(events["task_id"])
    key = np.where(task != 0, _mix(job_key, task), job_key)
    event_type = event_types_of(events["event"])
    node = _hashes(events["node"]) * (event_type == EventType.USAGE)
    moment = (as_ints(events["time"]) * 32 + event_type).astype(np.uint64)
    event_key = _mix(_mix(_mix(key, moment), _hashes(events["event_id"])), node)
    return Identity(job_key, key, event_key, event_type)


def job_keys(rows: Frame | pa.RecordBatch) -> Keys:
    return _mix(_hashes(rows["cluster"]), _hashes(rows["job_id"]))


def _hashes(texts: Coded | pa.Array) -> Keys:
    """0 for null."""
    coded = Coded.of(texts)
    if not len(coded.values):
        return np.zeros(len(coded), np.uint64)
    hashes = map(xxh3_64_intdigest, coded.values.cast(pa.binary()).to_pylist())
    return pick(np.fromiter(hashes, np.uint64, len(coded.values)), coded.codes, 0)


def _mix(first: Keys, second: Keys) -> Keys:
    """Combine two hashes so that their order matters. The constants are SplitMix64's."""
    mixed: Keys = first * np.uint64(0x9E3779B97F4A7C15) + second
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed
