"""Streams, imports and corrections in this process, on any store."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from stream_svc.adapters.chunks import Chunk, joined
from stream_svc.adapters.translator import ReadFile, ReadReport
from stream_svc.codecs.checks import check_events
from stream_svc.corrections.attempts import correct
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.job_index import JobIndex
from stream_svc.corrections.job_state import rows_in
from stream_svc.corrections.recomputing import Recomputation, no_progress
from stream_svc.corrections.undoing import undo
from stream_svc.engine.rules import IS_OPEN, STATE_NAMES, Rules
from stream_svc.ingest.importer import Importer
from stream_svc.ingest.registration import described, registered
from stream_svc.ingest.spool import Spool
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.format import SourcePosition, kafka_stream
from stream_svc.lake.import_log import import_with_id, read_imports, store_import
from stream_svc.lake.writer import StreamWriter
from stream_svc.maintenance.erase import Erasure
from stream_svc.maintenance.expire import first_dates_kept, plan_expiry
from stream_svc.maintenance.repair import Repair
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.tables import EVENT, with_source
from stream_svc.settings.commands import IngestSettings
from stream_svc.stream.compat.armada import ArmadaEvents
from stream_svc.stream.operator import StreamOperator
from stream_svc.stream.operator_factory import OperatorFactory
from tests.support.events import T0
from tests.support.oracle import FLOPS, MEMORY, SECOND
from tests.support.rows import JOB_TABLES, SOURCE, in_any_order, plain_rows

DAY = 86400


def _batch(events, source, partition, first_offset):
    batch, problems = check_events(pa.RecordBatch.from_pylist(events, schema=EVENT))
    assert not problems
    return with_source(batch, source, partition, np.arange(len(events)) + first_offset)


async def consume(store, partition, events, *, at=0, topic="t", incarnation=1, armada=False):
    """As a replica would: one claim and one commit. The events arrive `at` seconds after T0."""
    writer = StreamWriter(store, kafka_stream(topic, partition, incarnation))
    await writer.claim()
    engine = await writer.load_engine(Rules(1, 3600 * SECOND, 30 * DAY * SECOND, FLOPS, MEMORY))
    operator = StreamOperator(engine, Recorder((), 100, 60), [ArmadaEvents()] * armada)
    operator.amend(await Amendments().newest(store), writer.stream, writer.last)
    first = writer.last.progress.next_offset or 0
    stamps = np.full(max(len(events), 1), (T0 + at) * SECOND)
    operator.admit(_batch(events, topic, partition, first), stamps, np.arange(len(events)))
    operator.apply(len(events))
    position = SourcePosition(first_offset=0, next_offset=first + len(events))
    await writer.write(operator.checkpoint(position, snapshot=False, remember_bytes=2**30))


async def ingest(store, *files, at=0, replaces=None, **settings):
    """Each file is a list of events."""
    settings, read, chunks = IngestSettings(lake="memory", **settings), ReadReport(), []
    for number, events in enumerate(files):
        chunks.append(Chunk(_batch(events, f"file-{number}", None, 1), joined([]).rejects, []))
        read.files[f"file-{number}"] = ReadFile("events", str(hash(str(events))), 0)
    spool, factory = Spool(chunks), OperatorFactory(settings, Recorder((), 100, 60))
    replaced = replaces and import_with_id(await read_imports(store), replaces)
    record = await registered(store, described(settings, read, spool), replaces, dry_run=False)
    spool.mark(record.id, dict.fromkeys(read.files, "events"))
    importer = Importer(store, settings, factory, spool, replaced, lambda _: None)
    await importer.run((T0 + at) * SECOND)
    done = replace(record, is_done=True, records=dict(importer.imported.records))
    await store_import(store, done)
    importer.imported.id = record.id
    return importer.imported


def _recomputation(changes, **options):
    return Recomputation(changes, JobIndex(may_write=True), (FLOPS, MEMORY), **options)


async def repair(store, first_date=None):
    one = Repair(first_date)
    return await one.sweep.run(
        store, lambda c: one.plan(_recomputation(c), no_progress), dry_run=False
    )


async def undo_import(store, import_id):
    async def plan(changes):
        keys = await undo(changes, import_with_id(await read_imports(store), import_id))
        return await _recomputation(changes, undone_import=import_id).run(keys)

    return await correct(store, plan)


async def expire(store, at, **days):
    keep = {table: count * DAY for table, count in days.items()}
    first_kept = first_dates_kept(keep, datetime.fromtimestamp(T0 + at, UTC))
    return await correct(store, lambda changes: plan_expiry(changes, first_kept))


async def erase(store, owner=None, cluster=None, anonymise=False):
    return await correct(
        store, lambda c: Erasure(c, owner, cluster, anonymise=anonymise).plan(no_progress)
    )


async def open_rows(store):
    """The open jobs and tasks of every stream."""
    cut, found = await Cut.take(store), []
    for stream in cut.commits:
        for row in plain_rows(rows_in(await cut.job_state(stream))):
            if IS_OPEN[row["state"]]:
                found.append(row | {"stream": stream, "state": STATE_NAMES[row["state"]].as_py()})
    return found


def hours(store):
    return sum(row.get("cpu_hours", 0) for row in store.rows("runs"))


async def assert_store_equals(store, oracle):
    for table in JOB_TABLES:
        assert in_any_order(store.rows(table, SOURCE)) == in_any_order(oracle.tables[table]), table
    found = [
        (r["cluster"], r["job_id"], r["state"])
        for r in await open_rows(store)
        if "task_id" not in r
    ]
    due = [(j.ids["cluster"], j.ids["job_id"], j.state) for j in oracle.open_jobs()]
    assert sorted(found) == sorted(due)
