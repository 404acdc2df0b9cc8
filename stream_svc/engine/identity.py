"""64-bit hashes of jobs, tasks and events. They are stored in the lake: never change them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Ints, Keys, as_ints
from stream_svc.columnar.hashing import mix, text_hashes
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
    key = _with_task(job_key, events)
    event_type = event_types_of(events["event"])
    node = text_hashes(events["node"]) * (event_type == EventType.USAGE)
    moment = (as_ints(events["time"]) * 32 + event_type).astype(np.uint64)
    event_key = mix(mix(mix(key, moment), text_hashes(events["event_id"])), node)
    return Identity(job_key, key, event_key, event_type)


def job_keys(rows: Frame | pa.RecordBatch) -> Keys:
    return mix(text_hashes(rows["cluster"]), text_hashes(rows["job_id"]))


def entity_keys(rows: pa.RecordBatch) -> Keys:
    """The key of each row's task, or of its job if it has none."""
    return _with_task(job_keys(rows), rows) if "task_id" in rows.schema.names else job_keys(rows)


def _with_task(job_key: Keys, rows: Frame | pa.RecordBatch) -> Keys:
    task = text_hashes(rows["task_id"])
    return np.where(task != 0, mix(job_key, task), job_key)
