"""Drives the engine from dicts."""

from itertools import accumulate

import numpy as np
import pyarrow as pa

from stream_svc.codecs.checks import check_events
from stream_svc.engine.engine import Checkpoint, Engine, identified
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
        self.admit_rows(_sourced(events), stamps)

    def admit_rows(self, rows, stamps):
        positions = np.arange(len(rows))
        self.duplicates += self.engine.admit(rows, np.array(stamps, np.int64), positions)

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


def admit_together(arrivals):
    """By driver, its events with their stamps."""
    whole = identified(_sourced([event for some in arrivals.values() for event, _ in some]))
    parts = whole.split([0, *accumulate(map(len, arrivals.values()))])
    for (driver, some), part in zip(arrivals.items(), parts, strict=True):
        driver.admit_rows(part, [stamp for _, stamp in some])


def apply_together(drivers):
    applied = Engine.apply_together([driver.engine for driver in drivers], [0] * len(drivers))
    for driver, results in zip(drivers, applied.by_engine, strict=True):
        driver.collect(results)
    own = [result for results in applied.by_engine for result in results]
    for count in (
        *(lambda result, name=name: len(result.rows[name]) for name in JOB_TABLES),
        lambda result: result.lost_runs,
        lambda result: len(result.started),
        lambda result: np.count_nonzero(result.waits.wait_seconds >= 0),
        lambda result: np.count_nonzero(result.stay_seconds >= 0),
    ):
        assert sum(map(count, own)) == sum(map(count, applied.together))


def _sourced(events):
    batch, problems = check_events(pa.RecordBatch.from_pylist(events, schema=EVENT))
    assert not problems
    return with_source(batch, "test", 0, np.arange(len(events)))
