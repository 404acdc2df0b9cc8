"""Corrections with the real engine, killed at every write: python -m tests.simulation.kills

A command that is killed leaves what the store had at that moment, so one run gives every case.
"""

import asyncio
import io
from collections import Counter
from functools import cache
from unittest.mock import patch

import pyarrow.parquet as pq

from stream_svc.lake.findings import FindingKind
from stream_svc.lake.opening import Lake
from stream_svc.maintenance.idle_streams import amend_idle_streams
from stream_svc.query.snapshot import Snapshot
from tests.support import corrections as lake
from tests.support.corrections import DAY
from tests.support.events import event
from tests.support.maintenance import compact, findings, verify
from tests.support.memory_store import MemoryStore
from tests.support.rows import JOB_TABLES, plain_rows


def _job(job_id, start, owner):
    """It ends on the next date."""
    return [
        event("submitted", start, job_id, cpu=8.0, owner=owner),
        event("running", start + 60, job_id),
        event("succeeded", start + DAY, job_id),
    ]


def _export(shift):
    return _job("3", shift, "ana") + _job("4", shift, "bo") + _job("5", shift, "ana")[:2]


async def _lake_to_correct():
    """It has merged files and others, spread jobs, an import and open jobs."""
    store = MemoryStore()
    await lake.ingest(store, _export(0))
    for job in (_job("1", 0, "ana"), _job("2", 0, "bo")[:2]):
        await compact(store)
        for partition, one in enumerate(job):
            await lake.consume(store, partition % 2, [one])
    return store.objects


async def _erase(store):
    await lake.erase(store, "ana")
    await amend_idle_streams(store)


COMMANDS = {
    "repair": lake.repair,
    "ingest --replace": lambda store: lake.ingest(store, _export(DAY / 2), replaces=1),
    "erase": _erase,
}


class _Recording(MemoryStore):
    def __init__(self, objects):
        super().__init__(dict(objects))
        self.moments = [objects]

    async def after(self, call, key):
        if self.objects != self.moments[-1]:
            self.moments.append(dict(self.objects))


@cache
def _rows_in(data):
    return list(map(str, plain_rows(pq.ParquetFile(io.BytesIO(data)).read(use_threads=False))))


def _rows(objects, keys):
    return Counter(row for key in keys for row in _rows_in(objects[key]))


def _as_query_sees_it(objects):
    async def opened(_):
        return Lake(MemoryStore(objects), "")

    with patch("stream_svc.query.snapshot.open_existing_lake", opened):
        snapshot = Snapshot("memory")
    seen = {t: _rows(objects, (file.key for file in snapshot.files(t))) for t in JOB_TABLES}
    return seen | {"open_jobs": Counter(map(str, plain_rows(snapshot.open_jobs(None))))}


def _globbed(objects, table):
    return _rows(objects, (key for key in objects if key.startswith(f"{table}/")))


async def kill_everywhere(name, every=1):
    """Return the number of kills."""
    command, store = COMMANDS[name], _Recording(await _lake_to_correct())
    await command(store)
    before, after = map(_as_query_sees_it, (store.moments[0], store.objects))
    assert all(before[table] != after[table] for table in ("runs", "jobs", "open_jobs"))
    for objects in (moments := store.moments[every // 2 :: every]):
        where = f"{name}, killed after write {store.moments.index(objects)}"
        assert (seen := _as_query_sees_it(objects)) in (before, after), where
        for table in JOB_TABLES:
            rows = _globbed(objects, table)
            assert rows <= before[table] or rows <= after[table], where
        report = await verify(again := MemoryStore(dict(objects)))
        assert report.counts.keys() <= {FindingKind.UNFINISHED, FindingKind.WRONG}, where
        await compact(merged := MemoryStore(dict(objects)))
        assert _as_query_sees_it(merged.objects) == seen, where

        await command(again)
        assert _as_query_sees_it(again.objects) == after, where
        assert all(_globbed(again.objects, table) == after[table] for table in JOB_TABLES), where
        await lake.repair(again)
        assert not await findings(again), where
    return len(moments)


if __name__ == "__main__":
    for name in COMMANDS:
        print(f"{name}: {asyncio.run(kill_everywhere(name))} kills passed.", flush=True)
