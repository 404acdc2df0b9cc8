"""A stream with its trackers, fed with dicts, and restarted through its side state."""

import numpy as np

from stream_svc.clock import wall_micros
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.engine.engine import Engine
from stream_svc.lake.format import SourcePosition
from stream_svc.metrics.exporters.prometheus import exposition
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.frame import Frame
from stream_svc.model.tables import with_source
from stream_svc.settings.commands import IngestSettings
from stream_svc.stream.auxiliary import SourcedRecord
from stream_svc.stream.operator import rules_of
from stream_svc.stream.operator_factory import OperatorFactory
from stream_svc.stream.readings import for_prometheus
from stream_svc.stream.trackers.tracker import ReadTime
from tests.support.events import T0, as_json, event
from tests.support.oracle import SECOND
from tests.support.rows import plain_rows


def declaration(seconds=0, deadline=None, job_set="e", **fields):
    deadline_at = None if deadline is None else T0 + deadline
    named = {"kind": "job_set", "time": T0 + seconds, "cluster": "c", "job_set": job_set}
    return named | {"deadline_at": deadline_at} | fields


def worked_example(job_set="e"):
    """100 jobs of 2 tasks that take 30 s. After 600 s, 20 are done and 1200 s are left."""
    bounds = {"replicas_min": 1, "replicas_max": 20, "replicas_running": 3}
    records = [declaration(0, 1800, job_set, service_name="s", task_seconds_estimate=99, **bounds)]
    for number in range(100):
        job, start = f"{job_set}{number}", 540 - number
        records.append(event("submitted", 0, job, job_set=job_set, labels={"service_name": "s"}))
        records += [event("submitted", 0, job, task_id=task) for task in "ab"]
        if number < 20:
            where = {"node": f"n{number % 2}", "worker": "w"}
            records.append(event("running", start, job, **where))
            for task, at in (("a", start), ("b", start + 30)):
                records.append(event("running", at, job, task_id=task, **where))
                records.append(event("succeeded", at + 30, job, task_id=task))
            records.append(event("succeeded", start + 60, job))
    return records


class Tracked:
    def __init__(self, **flags):
        self.settings = settings = IngestSettings(lake="-", **flags)
        self.recorder = Recorder(settings.metric_label, settings.max_series, 10**6)
        self._factory = OperatorFactory(settings, self.recorder)
        self._rules, self.side_state, self.tables = rules_of(settings, 1), {}, {}
        self.operator = self._factory.new_operator(Engine(self._rules), {})

    def send(self, *records):
        decoded = Decoder("c").decode(frame([as_json(record) for record in records]))
        assert not decoded.rejects
        events = with_source(decoded.events, "t", 0, decoded.positions)
        self.operator.admit(events, np.full(len(records), T0 * SECOND), decoded.positions)
        self.operator.admit_auxiliary(
            [SourcedRecord(one, "t", 0, at) for at, one in decoded.auxiliary.items()]
        )
        self.operator.apply(at_least=len(self.operator.engine.reorder_buffer))
        return self

    def restart(self):
        flush = self.operator.checkpoint(SourcePosition(), snapshot=True, remember_bytes=10**9)
        for table, batches in flush.rows.items():
            for rows in batches:
                batch = rows.as_batch() if isinstance(rows, Frame) else rows
                self.tables.setdefault(table, []).extend(plain_rows(batch))
        self.side_state |= flush.side_state
        self.operator = self._factory.new_operator(
            Engine(self._rules, flush.state), self.side_state
        )
        return self

    def moment(self, seconds=0, later=0):
        return ReadTime((T0 + seconds) * SECOND, wall_micros() + later * SECOND)

    def text(self, seconds=0, later=0):
        """As of `seconds` after T0, once the wall clock has gone on by `later`."""
        readings = for_prometheus([self.operator], self.recorder, self.moment(seconds, later))
        return exposition(readings, self.recorder.job_labels.values(), with_process=False).decode()
