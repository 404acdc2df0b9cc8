"""64-bit hashes of jobs, tasks and events. They are stored in the lake: never change them."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_svc.columnar.arrays import Ints, Keys, as_ints
from stream_svc.columnar.hashing import mix, text_hashes
from stream_svc.engine.rules import EVENT_OF_MARK, event_types_of, marks_of
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import EventType

IDENTIFYING_COLUMNS = [
    *("cluster", "job_id", "task_id", "event", "time", "event_id", "node", "from_snapshot")
]


class Identity(NamedTuple):
    job_key: Keys
    key: Keys
    """The task's key, or the job's for an event of the job itself."""
    event_key: Keys
    """Equal for duplicates."""
    event_type: Ints
    mark: NDArray[Any]


def identify(events: Frame | pa.RecordBatch) -> Identity:
    job_key = job_keys(events)
    key = _with_task(job_key, events)
    event_type, mark = event_types_of(events["event"]), marks_of(events["from_snapshot"])
    detail = text_hashes(events["node"]) * (event_type == EventType.USAGE)
    if mark.any():  # in the lake, such a row's `event` says what it did, not what was sent
        event_type = np.where(mark, EVENT_OF_MARK[mark], event_type)
        detail = np.where(mark, mark.astype(np.uint64), detail)
    moment = (as_ints(events["time"]) * 32 + event_type).astype(np.uint64)
    event_key = mix(mix(mix(key, moment), text_hashes(events["event_id"])), detail)
    return Identity(job_key, key, event_key, event_type, mark)


def job_keys(rows: Frame | pa.RecordBatch) -> Keys:
    return mix(text_hashes(rows["cluster"]), text_hashes(rows["job_id"]))


def entity_keys(rows: pa.RecordBatch) -> Keys:
    """The key of each row's task, or of its job if it has none."""
    return _with_task(job_keys(rows), rows) if "task_id" in rows.schema.names else job_keys(rows)


def _with_task(job_key: Keys, rows: Frame | pa.RecordBatch) -> Keys:
    task = text_hashes(rows["task_id"])
    return np.where(task != 0, mix(job_key, task), job_key)
