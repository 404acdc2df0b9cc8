"""Notices where a host's TACC Stats files were imported apart, which leaves an interval uncounted.

A counter's rise needs the raw sample before it, and the lake has only rises.
"""

from collections import defaultdict
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.tacc_stats.job_matching import ALONE, SAMPLE_ID
from stream_svc.columnar.arrays import Keys, Mask, as_ints, as_mask, with_column
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.cut import Cut, batches_of
from stream_svc.corrections.job_index import JobIndex
from stream_svc.engine.identity import job_keys
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import EVENTS

GAP = (
    "a job's counters and flops lack the time between two TACC Stats files of one host, which "
    "were imported in separate calls; import each such pair of files in one call"
)
_COLUMNS = ("cluster", "job_id", "node", "event_id", "time", "interval_seconds")


async def count_gaps(events: pa.RecordBatch, cut: Cut, replaced: int | None) -> int:
    """Those that the jobs of these samples will have, on the same hosts."""
    new = events.select(_COLUMNS).filter(_are_samples(events))
    keys = distinct(job_keys(new))
    read = partial(_samples_in, keys, replaced)
    places = await JobIndex(may_write=False).places_of(cut, keys)
    stored = await cut.read_log(places, read)
    if not stored:
        return 0
    spans: dict[tuple[str, ...], list[tuple[int, int, bool]]] = defaultdict(list)
    for rows in (new, *stored):
        columns = with_column(rows, "time", pa.array(as_ints(rows["time"]))).columns
        for *host, name, time, seconds in zip(*(c.to_pylist() for c in columns), strict=True):
            if rows is new or tuple(host) in spans:
                mark, _, true_time = name.partition("@")
                time = int(true_time) if true_time.isdecimal() else time
                since = time - round((seconds or 0) * MICROS_PER_SECOND)
                spans[tuple(host)].append((since, time, mark.endswith(ALONE)))
    return sum(map(_gaps_among, spans.values()))


def _gaps_among(spans: list[tuple[int, int, bool]]) -> int:
    gaps, counted_until = 0, 0
    for since, time, is_alone in sorted(spans):
        gaps += is_alone and 0 < counted_until < since
        counted_until = max(counted_until, time)
    return gaps


def _are_samples(rows: pa.RecordBatch) -> Mask:
    return as_mask(pc.starts_with(rows["event_id"], SAMPLE_ID).fill_null(False))


def _samples_in(keys: Keys, replaced: int | None, data: bytes) -> list[pa.RecordBatch]:
    return [
        rows.select(_COLUMNS).filter(
            among(job_keys(rows), keys)
            & _are_samples(rows)
            & (as_ints(rows["import_id"]) != replaced)
        )
        for rows in batches_of(data, EVENTS, (*_COLUMNS, "import_id"))
    ]
