"""Hands the waits, runs, tasks and jobs that have ended to the exporter of traces."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.engine.engine import Engine
from stream_svc.engine.outputs import BatchResult
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.spans import TracedRows
from stream_svc.model.frame import Frame
from stream_svc.stream.trackers.tracker import Tracker

_OF_ALL = ("cluster", "job_id", "ended_at", "started_at", "reason", "exit_code", "node")
_HOURS = ("run_seconds", "cpu_hours", "gpu_hours")
_OF_A_RUN = (*_OF_ALL, *_HOURS, "leased_at", "run_index", "outcome")
_OF_A_TASK = (*_OF_ALL, *_HOURS, "submitted_at", "state", "task_id", "name")
_OF_A_JOB = (
    *(*_OF_ALL, *_HOURS, "submitted_at", "state", "name", "queue", "job_set", "owner", "account"),
    *("cpu", "gpu", "memory_bytes", "wait_seconds", "num_runs", "labels"),
)


class Traces(Tracker):
    def __init__(self, engine: Engine, recorder: Recorder) -> None:
        self._engine, self._recorder = engine, recorder

    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        rows = TracedRows(
            _plain(result.rows["jobs"], _OF_A_JOB),
            self._with_open_job(_waits(result)),
            self._with_open_job(_plain(result.rows["runs"], _OF_A_RUN)),
            self._with_open_job(_plain(result.rows["tasks"], _OF_A_TASK)),
        )
        if rows.span_count and not self._recorder.unsent_spans.add(rows):
            self._recorder.count(catalog.PUSH_DROPPED, "otlp", by=rows.span_count)
        return {}

    def _with_open_job(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if not len(rows):
            return rows
        submitted_at = self._engine.state.of_jobs(rows, "submitted_at")
        return rows.append_column("open_since", submitted_at.cast(pa.int64()))


def _waits(result: BatchResult) -> pa.RecordBatch:
    """Each stay in a state other than running."""
    stays = np.flatnonzero(result.stay_seconds > 0)
    names = ("cluster", "job_id", "time")
    rows = (
        _plain(result.rows["events"].select(names).take(stays), names)
        .rename_columns({"time": "ended_at"})
        .append_column("state", result.state_left.take(stays).as_array())
        .append_column("seconds", pa.array(result.stay_seconds[stays]))
    )
    return rows.filter(pc.not_equal(rows["state"], "running"))


def _plain(rows: Frame, names: tuple[str, ...]) -> pa.RecordBatch:
    columns = rows.select(names).as_batch().columns
    plain = [c.cast(pa.int64()) if pa.types.is_timestamp(c.type) else c for c in columns]
    return pa.RecordBatch.from_arrays(plain, names)
