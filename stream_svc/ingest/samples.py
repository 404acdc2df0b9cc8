"""Brings TACC Stats' samples together with their jobs, of this import or of another.

A sample names no cluster, and no task of an array. This gives it its job's ids, and the rule in
`corrections/retellings` does the rest.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.base import Remarks
from stream_svc.adapters.tacc_stats.job_matching import (
    SAMPLE_ID,
    UNMATCHED,
    are_named,
    are_strays,
    match_samples_to_jobs,
    rows_of_jobs,
    with_their_jobs_ids,
)
from stream_svc.codecs.lenient import Event
from stream_svc.columnar.arrays import Keys, Mask, as_ints, concat, is_set, with_column
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.cut import Cut, batches_of, rows_where
from stream_svc.corrections.job_index import JobIndex, union
from stream_svc.engine.identity import job_keys
from stream_svc.engine.sent import as_sent
from stream_svc.ingest.sample_gaps import GAP, count_gaps
from stream_svc.ingest.spool import Spool
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.model.tables import EVENTS, JOBS

_OF_A_JOB = ("cluster", "job_id", "hosts", "submitted_at", "started_at", "ended_at")


async def matched(spool: Spool, cut: Cut, replaced: int | None, remarks: Remarks) -> Spool:
    """Only this needs all of an import's events unpacked at once."""
    read = match_samples_to_jobs(spool.whole(), own := Remarks())
    events, is_stray = read.events, are_strays(read.events)
    parts = [events.filter(~is_stray)]
    if is_stray.any():
        strays = events.filter(is_stray)
        strays, has_a_job, _ = with_their_jobs_ids(strays, await _stored_jobs(cut, strays))
        parts.append(strays)
        own.warnings[UNMATCHED] -= int(np.count_nonzero(has_a_job))
    others = parts[0].filter(
        pc.invert(pc.starts_with(parts[0]["event_id"], SAMPLE_ID).fill_null(False))
    )
    for stored in await _stored_strays(cut, others, replaced):
        strays = as_sent(stored).select(events.schema.names).cast(events.schema)
        strays, _, is_renamed = with_their_jobs_ids(strays, rows_of_jobs(others, strays))
        parts.append(strays.filter(is_renamed))
    own.warnings[GAP] = await count_gaps(events := concat(parts), cut, replaced)
    remarks.warnings += own.warnings
    return Spool([read._replace(events=events)])


async def _stored_jobs(cut: Cut, samples: pa.RecordBatch) -> list[Event]:
    """The ended jobs that these samples may be of, each as three events."""

    def of_a_file(data: bytes) -> list[pa.RecordBatch]:
        return [rows.filter(are_named(rows, samples)) for rows in batches_of(data, JOBS, _OF_A_JOB)]

    first_date = date_text(int(days_of(as_ints(samples["time"])).min()) - 1)
    found = []
    for date in (date for date in cut.dates(JOBS) if date >= first_date):
        for jobs in await (await cut.on(date)).read(JOBS, of_a_file):
            for name, event in zip(_OF_A_JOB[3:], ("submitted", "running", "failed"), strict=True):
                rows = jobs.select(_OF_A_JOB[:3]).append_column("time", jobs[name].cast(pa.int64()))
                found += [r | {"event": event} for r in rows.filter(is_set(jobs[name])).to_pylist()]
    return found


async def _stored_strays(
    cut: Cut, events: pa.RecordBatch, replaced: int | None
) -> list[pa.RecordBatch]:
    """The samples that are stored under ids which may stand for these events' jobs."""
    ids = events.select(["cluster", "job_id"])
    arrays = pc.list_element(pc.split_pattern(ids["job_id"], ".", max_splits=1), 0)
    of_arrays = with_column(ids, "job_id", arrays)
    unnamed = pa.repeat(SAMPLE_ID, len(ids))
    keys = union(job_keys(with_column(one, "cluster", unnamed)) for one in (ids, of_arrays))
    keys = union([keys, np.setdiff1d(distinct(job_keys(of_arrays)), job_keys(ids))])
    read = partial(_strays_in, keys, replaced)
    places = await JobIndex(may_write=False).places_of(cut, keys)
    return await cut.read_log(places, read)


def _strays_in(keys: Keys, replaced: int | None, data: bytes) -> list[pa.RecordBatch]:
    def is_wanted(rows: pa.RecordBatch) -> Mask:
        stays: Mask = as_ints(rows["import_id"]) != replaced
        return among(job_keys(rows), keys) & are_strays(rows) & stays

    return list(rows_where(data, EVENTS, ("cluster", "job_id", "event_id", "import_id"), is_wanted))
