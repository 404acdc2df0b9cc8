"""Partitions whose records are decoded together get what each would have got alone."""

import asyncio
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from stream_svc.codecs.context import KafkaRecord, context_of
from stream_svc.engine.engine import Engine
from stream_svc.files.schemas import decoder_for
from stream_svc.kafka.feed import Records
from stream_svc.lake.encoding import from_parquet, parquet_by_date
from stream_svc.lake.format import SourcePosition
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.tables import TABLES
from stream_svc.service.admission import Arrivals, admit
from stream_svc.service.record_decoder import RecordDecoder
from stream_svc.settings.commands import RunSettings
from stream_svc.stream.operator import StreamOperator, rules_of
from stream_svc.together import Together
from tests.support.events import as_json, confluent, event, simulated

MAPPING = """
SELECT value->>'job_id' AS job_id, value->>'time' AS time, value->>'event' AS event,
       unnest(range(CASE WHEN (value->>'job_id') = 'twice' THEN 2 ELSE 1 END))::TEXT AS event_id
WHERE (value->>'job_id') IS DISTINCT FROM 'skipped'
"""
SNAPSHOT = b'{"job_id": "s", "state": "running", "time": 1700000009, "started_at": 1700000001}'
DECLARED = b'{"kind": "job_set", "job_set": "sweep", "time": 1700000000, "expected_jobs": 2}'
SENT = {
    ("t", 0): [*map(as_json, simulated(40)), b"{", SNAPSHOT, None],
    ("t", 1): [b"not an event"],
    ("u", 1): [as_json(event("running", 1, "skipped")), as_json(event("failed", 2, "twice"))],
    ("t", 7): [DECLARED, *map(as_json, simulated(20)), as_json(event("held", 1, "skipped"))],
    ("t", 8): [as_json(event("running", 1, "twice"))] * 2,
}


def arrivals_of(sent, settings, recorder):
    found = []
    for (topic, partition), values in sent.items():
        offsets = 10 * partition + np.arange(len(values))
        stamps = 1_700_000_000 * 10**6 + offsets
        keyed = [KafkaRecord(value, b"key %d" % partition, ()) for value in values]
        context = context_of(keyed, stamps) if settings.mapping else None
        records = Records(pa.array(values, pa.large_binary()), offsets, stamps, None, context)
        operator = StreamOperator(Engine(rules_of(settings, 0)), recorder)
        found.append(Arrivals(operator, topic, partition, records, stamps, {}))
    return found


def flushed(operator):
    flush = operator.checkpoint(SourcePosition(), snapshot=False, remember_bytes=2**30)
    return +flush.records, {
        (table, date): from_parquet("", data).to_pylist()
        for table, rows in flush.rows.items()
        for date, _, data in parquet_by_date(TABLES[table], rows)
    }


@pytest.mark.parametrize("is_mapped", [False, True])
def test_each_has_the_rows_and_counts_that_it_would_have_had_alone(tmp_path, is_mapped):
    (mapping := tmp_path / "mapping.sql").write_text(MAPPING)
    flags = {"mapping": [str(mapping)]} if is_mapped else {}
    settings = RunSettings(brokers="b:1", topic="t", lake="-", **flags)

    def outcome(size):
        decoder, recorder = RecordDecoder(decoder_for(settings)), Recorder((), 1000, 100)
        streams = arrivals_of(SENT, settings, recorder)
        for start in range(0, len(streams), size):
            some = streams[start : start + size]
            assert admit(decoder, some) == [None] * len(some)
            StreamOperator.apply_together([one.operator for one in some], [100] * len(some))
        totals = {
            (metric.name, labels): np.round(value, 3).tolist()
            for metric, series in recorder.totals().items()
            for labels, value in series.items()
        }
        return [flushed(one.operator) for one in streams], totals

    alone = outcome(1)
    assert outcome(len(SENT)) == alone
    counts = sum((records for records, _ in alone[0]), Counter())
    assert counts["read"] == sum(map(len, SENT.values()))
    assert all(counts[name] for name in ("accepted", "duplicate", "rejected", "extra"))
    assert counts["skipped"] == 2 * is_mapped


def test_only_the_partition_that_lacks_a_schema_waits_for_it():
    settings = RunSettings(brokers="b:1", topic="t", lake="-")
    sent = {("t", 0): [as_json(event("running"))], ("t", 1): [confluent(event("running"), 7)]}
    plain, waiting = streams = arrivals_of(sent, settings, Recorder((), 100, 100))
    needs = admit(RecordDecoder(decoder_for(settings), registry=object()), streams)
    assert needs[0] is None
    assert needs[1].values == waiting.records.values
    assert [len(one.operator.engine.reorder_buffer) for one in (plain, waiting)] == [1, 0]


class Calls:
    def __init__(self):
        self.made = []
        self.together = Together(self._start)

    def _start(self, items):
        self.made.append(items)
        return asyncio.ensure_future(asyncio.to_thread(lambda: [1 / item for item in items]))


async def test_light_work_of_one_moment_is_one_call_and_heavy_work_has_its_own():
    calls = Calls()
    results = [calls.together.submit(n, weight) for n, weight in ((1, 0.1), (2, 1), (4, 0.1))]
    assert await asyncio.gather(*results) == [1, 0.5, 0.25]
    assert calls.made == [[2], [1, 4]]
    await asyncio.gather(*(calls.together.submit(n, 0.5) for n in range(1, 41)))
    assert list(map(len, calls.made[2:])) == [32, 8]


async def test_work_that_was_given_up_is_not_begun_and_a_failure_reaches_everybody():
    calls = Calls()
    given_up, *results = (calls.together.submit(n, 0) for n in (5, 1, 0))
    given_up.cancel()
    errors = await asyncio.gather(*results, return_exceptions=True)
    assert list(map(type, errors)) == [ZeroDivisionError] * 2
    assert calls.made == [[1, 0]]
