"""`verify` and `compact` in this process, on any store."""

from collections import Counter

import pyarrow as pa

from stream_svc.corrections.recomputing import no_progress
from stream_svc.engine.engine import Checkpoint
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import SourcePosition
from stream_svc.lake.writer import StreamWriter
from stream_svc.maintenance.compact import Compaction
from stream_svc.maintenance.verify import Verification
from stream_svc.model.tables import TABLES


async def verify(store, wait_seconds=0, first_date="", with_jobs=True):
    return await Verification(store, wait_seconds, first_date).run(no_progress, with_jobs=with_jobs)


async def findings(store, **options):
    return [f"{kind}: {text}" for kind, text in (await verify(store, **options)).findings]


async def compact(store, older_than=0, memory=2**30):
    return await Compaction(store, older_than, memory).run(no_progress)


async def write(store, stream, records=None, **rows):
    """Commit any rows, even such as the engine would never give."""
    writer = StreamWriter(store, stream)
    await writer.claim()
    batches = {t: [pa.RecordBatch.from_pylist(some, TABLES[t].schema)] for t, some in rows.items()}
    state = Checkpoint(0, [], [], [])
    await writer.write(Flush(batches, Counter(records), state, True, SourcePosition(), {}))
