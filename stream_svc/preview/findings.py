"""What a sample's events come to: its jobs, why records gave none, and what looks wrong."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import concat, empty_batch
from stream_svc.engine.engine import Engine
from stream_svc.engine.rules import Rules
from stream_svc.model.event import MICROS_PER_DAY
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TABLES, with_source
from stream_svc.preview.sampling import Record
from stream_svc.preview.shapes import Field, evenly, fields_of

# All arrive at one instant, so no window ever passes.
_RULES = Rules(MICROS_PER_DAY, MICROS_PER_DAY, MICROS_PER_DAY, (0, 0, 0), (0, 0, 0))
_MOST_KINDS, _STUDIED = 30, 500


class Applied:
    """The rows of some events, as an import of them alone would give."""

    def __init__(self, events: pa.RecordBatch) -> None:
        engine, rows = Engine(_RULES), np.arange(len(events))
        engine.admit(with_source(events, "", None, rows), np.zeros(len(events), np.int64), rows)
        results = []
        while buffered := len(engine.reorder_buffer):
            results += engine.apply(at_least=buffered)
        self.events, self.runs, self.jobs = (
            concat([empty_batch(TABLES[name].schema), *(r.rows[name].as_batch() for r in results)])
            for name in (EVENTS.name, RUNS.name, JOBS.name)
        )
        self.open_count = engine.state.open_count

    def doubts(self) -> Iterator[str]:
        if lost := pc.equal(self.runs["outcome"], "lost").true_count:
            yield (
                f"{lost:,} of {len(self.runs):,} runs are lost, and have no hours, because their "
                "job started again with no end between. If the records say what state a job is "
                "in, again and again, give the column state instead of event"
            )
        ran = self.jobs.filter(self.jobs["run_seconds"].is_valid())
        if unknown := ran["cpu_hours"].null_count:
            yield f"{unknown:,} of the {len(ran):,} jobs that ran have no cpu, and so no CPU hours"
        ended_well = self.jobs.filter(pc.equal(self.jobs["state"], "succeeded"))
        if unseen := ended_well["started_at"].null_count:
            yield f"{unseen:,} jobs succeeded with no start among these records, and have no hours"


def spread_jobs(records: list[Record], events: pa.RecordBatch) -> int:
    """How many have events in more than one partition."""
    jobs = list(zip(events["cluster"].to_pylist(), events["job_id"].to_pylist(), strict=True))
    partitions = defaultdict(set)
    for record in records:
        for row in record.events:
            partitions[jobs[row]].add(record.partition)
    return sum(len(some) > 1 for some in partitions.values())


def skips_by_cause(records: list[Record], mapping_text: str) -> Counter[str]:
    """A query gives no cause, so they are counted by the field that best sets them apart."""
    skipped = [record.value for record in records if record.is_skipped]
    kept = [record.value for record in records if record.events and skipped]
    some_skipped, some_kept = evenly(skipped, _STUDIED), evenly(kept, _STUDIED)
    _, _, conditions = re.sub(r"--.*", "", mapping_text).upper().partition("WHERE")

    def merit(field: Field) -> tuple[int, bool, int]:
        kinds = [_kind(field, field.values.get(n)) for n in range(len(some_skipped + some_kept))]
        own = set(kinds[: len(some_skipped)])
        sets_apart = bool(kept) and own.isdisjoint(kinds[len(some_skipped) :])
        is_tested = bool(re.search(rf"\b{re.escape(field.name.upper())}'", conditions))
        return sets_apart + is_tested, is_tested, -len(own)

    best = max(fields_of(some_skipped + some_kept), key=merit, default=None)
    telling = best if best and merit(best)[0] else None

    def cause(value: bytes | None) -> str:
        if value is None:
            return "a tombstone"
        return _kind(telling, telling.value_in(value)) if telling else "the mapping gives no row"

    return Counter(map(cause, skipped))


def _kind(field: Field, value: Any) -> str:
    if value is None:
        return f"no {field.name}"
    is_a_choice = 0 < len(field.distinct) <= _MOST_KINDS
    shown = json.dumps(value, ensure_ascii=False)[:60] if is_a_choice else "given"
    return f"{field.name} is {shown}"
