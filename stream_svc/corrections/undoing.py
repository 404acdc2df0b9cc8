"""Takes out what one import added."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from stream_svc.columnar.arrays import Keys, Mask, as_mask
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.cut import batches_of, rows_where
from stream_svc.corrections.job_index import ID_COLUMNS, union
from stream_svc.engine.identity import job_keys
from stream_svc.lake.import_log import Import
from stream_svc.model.tables import EVENTS, JOB_SETS, LOG_TABLES, REJECTS, SLOTS, Table


async def undo(changes: Changes, undone: Import) -> Keys:
    """Remove its rejects and auxiliary records. Return its jobs, to be replayed without it."""
    cut, jobs = changes.cut, []
    changes.summary = replace(changes.summary, undone=(*changes.summary.undone, undone.id))
    # A reject has the date of the call, and an event that `repair` made of one may have any.
    may_have_rejects = not undone.is_done or undone.records.get("rejected")
    for date in cut.dates(*LOG_TABLES, REJECTS, SLOTS, JOB_SETS):
        if may_have_rejects or date in undone.dates:
            day = await cut.on(date)
            jobs += await day.read(cut.log_on(date), partial(_jobs_of, undone.id))
            for table in (REJECTS, SLOTS, JOB_SETS):
                for rows in await day.read(table, partial(_rows_of, undone.id, table)):
                    changes.remove(table, rows)
    return union(jobs)


def _is_of(import_id: int, rows: pa.RecordBatch) -> Mask:
    return as_mask(pc.equal(rows["import_id"], import_id))


def _jobs_of(import_id: int, data: bytes) -> list[Keys]:
    batches = batches_of(data, EVENTS, (*ID_COLUMNS, "import_id"))
    return [union([job_keys(rows.filter(_is_of(import_id, rows)))]) for rows in batches]


def _rows_of(import_id: int, table: Table, data: bytes) -> list[pa.RecordBatch]:
    return list(rows_where(data, table, ["import_id"], partial(_is_of, import_id)))
