"""The table that Armada's Parquet writer gives."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import as_ints, as_mask
from stream_svc.engine.outputs import BatchResult
from stream_svc.model.tables import ARMADA_EVENTS, DOUBLE, EVENTS, INT
from stream_svc.stream.trackers.tracker import Tracker

_NUMBERED = pa.array(["submitted", "leased", "running", "succeeded", "preempted", "cancelled"])
_AMOUNTS = {
    "seconds_since_last_event": "seconds_since_last_event",
    "cpu": "cpu",
    "memory": "memory_bytes",
    "gpu": "gpu",
    "ephemeral_storage": "ephemeral_storage_bytes",
}


class ArmadaEvents(Tracker):
    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        events = with_armada_rows(result.rows[EVENTS.name].as_batch())
        return {ARMADA_EVENTS.name: armada_rows(events)}


def with_armada_rows(events: pa.RecordBatch) -> pa.RecordBatch:
    """Those of the events that have a row in the table."""
    of_jobs = as_mask(events["task_id"].is_null())
    return events.filter(of_jobs & as_mask(pc.not_equal(events["event"], "usage")))


def armada_rows(events: pa.RecordBatch) -> pa.RecordBatch:
    columns = {
        "elapsed_time": pa.array(as_ints(events["time"]) // 1000),
        "run_index": events["run_index"].fill_null(-1),
        "num_runs": events["num_runs"].fill_null(0),
        "previous_event_type": _event_types(events["previous_event"]),
        "event_type": _event_types(events["event"]),
        "exit_code": events["exit_code"].fill_null(0),
    }
    for name, source in _AMOUNTS.items():
        columns[name] = events[source].cast(DOUBLE, safe=False).fill_null(0)
    schema = ARMADA_EVENTS.schema
    arrays = [columns[name] if name in columns else events[name] for name in schema.names]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _event_types(names: pa.Array) -> pa.Array:
    return pa.array((as_ints(pc.index_in(names, _NUMBERED)) + 1).astype(np.int32), INT)
