"""Drives the engine from dicts."""

import numpy as np
import pyarrow as pa

from stream_svc.codecs.checks import check_events
from stream_svc.engine.engine import Checkpoint, Engine
from stream_svc.engine.rules import Rules
from stream_svc.model.tables import EVENT, TABLES, with_source
from tests.support.oracle import FLOPS, MEMORY, SECOND
from tests.support.rows import JOB_TABLES, SOURCE, plain_rows


class Driver:
    def __init__(self, window=5 * SECOND, dedup=3600 * SECOND, lost_after=30 * 86400 * SECOND):
        self.rules = Rules(window, dedup, lost_after, FLOPS, MEMORY)
        self.engine = Engine(self.rules)
        self.tables = {name: [] for name in JOB_TABLES}
        self.duplicates = 0
        self._saved = {"jobs": [], "seen": []}

    def admit(self, events, stamps):
        batch, problems = check_events(pa.RecordBatch.from_pylist(events, schema=EVENT))
        assert not problems
        positions = np.arange(len(events))
        sourced = with_source(batch, "test", 0, positions)
        self.duplicates += self.engine.admit(sourced, np.array(stamps, np.int64), positions)

    def apply(self):
        self.collect(self.engine.apply())

    def finish(self):
        self.apply()
        while buffered := len(self.engine.reorder_buffer):
            self.collect(self.engine.apply(at_least=buffered))

    def send(self, stamp, *events):
        """One arrival, applied at once."""
        self.admit(list(events), [stamp] * len(events))
        self.finish()

    def collect(self, results):
        for result in results:
            self.duplicates += result.duplicates
            for name, frame in result.rows.items():
                rows = frame.as_batch()
                rows.validate(full=True)
                assert rows.schema == TABLES[name].schema
                self.tables[name] += plain_rows(rows, SOURCE)

    def save(self, everything):
        saved = self.engine.checkpoint(everything=everything)
        for part, earlier in self._saved.items():
            self._saved[part] = ([] if everything else earlier) + list(getattr(saved, part))
        return Checkpoint(saved.clock, list(saved.held), **self._saved)

    def restart(self, everything):
        self.engine = Engine(self.rules, self.save(everything))
