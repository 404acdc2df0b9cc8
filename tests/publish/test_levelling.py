"""Both formats, in this process, against every way in which a lake changes."""

import asyncio
import os
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from stream_svc.errors import HaltError, ServiceError
from stream_svc.model.tables import EVENTS, JOBS
from stream_svc.publish.publisher import Publisher
from tests.publish.copies import Delta, Iceberg
from tests.support import corrections as lake
from tests.support.corrections import DAY
from tests.support.events import event
from tests.support.maintenance import compact, write
from tests.support.memory_store import MemoryStore
from tests.support.rows import in_any_order


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture(params=[Delta, Iceberg])
def copies(request, tmp_path):
    return request.param(tmp_path)


def job(job_id, day=0, **fields):
    return [
        event("submitted", day * DAY, job_id, cpu=1.0, labels={"k": "v"}, **fields),
        event("running", day * DAY + 60, job_id, hosts=["a", "b"]),
        event("succeeded", day * DAY + 3660, job_id),
    ]


async def add(store, job_id, stream="ingest"):
    await write(store, stream, jobs=[{"job_id": str(job_id), "ended_at": 0}])


async def publish(store, copies, table=JOBS, destination=None, **options):
    destination = destination or copies.destination(**options)
    [published] = await Publisher(store, 0).publish(destination, [table])
    return published


async def assert_level(store, copies, table=JOBS, **options):
    published = await publish(store, copies, table, **options)
    assert copies.rows(table.name) == in_any_order(store.rows(table.name))
    return published


async def test_only_new_rows_are_read_and_written(store, copies):
    await lake.ingest(store, job("1") + job("2", day=1) + job("3", day=1))
    assert (await assert_level(store, copies, EVENTS)).rows_written == 9
    rows = copies.read("events").to_pylist()
    assert all(row["date"] == row["time"].date() for row in rows)
    await compact(store)
    await lake.ingest(store, job("4", day=1))
    read = []

    async def note(call, key):
        read.extend([key] * (call == "get" and key.endswith(".parquet")))

    store.after = note
    published = await assert_level(store, copies, EVENTS)
    assert (published.days, published.rows_written, published.rows, len(read)) == (1, 3, 12, 1)
    await compact(store)
    before, read[:] = copies.files("*"), []
    assert (await publish(store, copies, EVENTS)).days == 0
    assert (copies.files("*"), read) == (before, [])


async def test_rows_that_were_merged_with_copied_ones_come_once(store, copies):
    await add(store, 1)
    await publish(store, copies)
    await add(store, 2)
    await compact(store)
    await add(store, 3, "kafka-t-p0-i1")
    assert (await assert_level(store, copies)).rows == 3


async def test_each_correction_arrives_as_one_commit(store, copies):
    await lake.ingest(store, job("old") + job("1", day=5) + job("2", day=6, owner="ana"))
    await assert_level(store, copies)
    first, first_rows = copies.version("jobs"), copies.rows("jobs")
    # An earlier end moves the job's row to another day.
    moved = await lake.ingest(store, [event("submitted", 4 * DAY, "1", owner="bo", cpu=2.0)])
    await assert_level(store, copies)
    assert copies.rows("jobs") != first_rows
    await lake.undo_import(store, moved.id)
    await assert_level(store, copies)
    await lake.erase(store, "ana", anonymise=True)  # which changes no count
    assert (await assert_level(store, copies)).days == 1
    await lake.expire(store, 7 * DAY, events=3, runs=3, jobs=3)
    published = await assert_level(store, copies)
    assert (published.rows, published.rows_written) == (2, 0)
    assert copies.rows("jobs", version=first) == first_rows
    assert (await publish(store, copies)).days == 0


async def test_an_erased_name_leaves_every_file_when_snapshots_expire(store, copies):
    def has_the_name():
        tables = [pq.ParquetFile(path).read() for path in copies.files()]
        return any("anastasia" in table["owner"].to_pylist() for table in tables)

    await lake.ingest(
        store, job("1", owner="anastasia") + job("2") + job("3", 1, owner="anastasia")
    )
    await publish(store, copies)
    for path in copies.files():
        os.utime(path, (0, 0))  # what counts is when a file was replaced
    await lake.erase(store, "anastasia")
    await assert_level(store, copies)
    assert has_the_name()
    assert (await assert_level(store, copies, keep=0)).files_deleted == 2
    assert not has_the_name()
    assert not any(b"anastasia" in path.read_bytes() for path in copies.files("*"))
    before = copies.files("*")
    assert (await publish(store, copies, keep=0)).files_deleted == 0
    assert copies.files("*") == before


async def test_a_followed_day_keeps_few_files(store, copies):
    written = 0
    for number in range(13):
        await add(store, number, f"kafka-t-p{number % 2}-i1")
        written += (await publish(store, copies, keep=0)).rows_written
    await assert_level(store, copies)
    assert (written, len(copies.live_files("jobs")), len(copies.files())) == (23, 3, 3)


@pytest.mark.parametrize("earlier_rows", [0, 1])
async def test_a_publisher_that_is_overtaken_adds_nothing(store, copies, earlier_rows):
    for number in range(earlier_rows):
        await add(store, number)
        await publish(store, copies)
    await add(store, "both")
    is_reading, may_go_on = asyncio.Event(), asyncio.Event()

    async def hold(call, key):
        if call == "get" and key.endswith(".parquet") and not is_reading.is_set():
            is_reading.set()
            await may_go_on.wait()

    store.after = hold
    slow = asyncio.create_task(publish(store, copies, keep=0))
    await is_reading.wait()
    await add(store, "later")
    await publish(store, copies, keep=0)
    may_go_on.set()
    assert (await slow).days == 0
    assert copies.rows("jobs") == in_any_order(store.rows("jobs"))
    assert len(copies.files()) == len(copies.live_files("jobs"))


async def test_expiry_spares_a_file_that_may_yet_be_committed(store, copies):
    await add(store, 1)
    destination = copies.destination(keep=0)
    opened = destination.open

    def open_with_an_expiry_before_the_commit(table):
        copy = opened(table)
        commit = copy.commit
        copy.commit = lambda *changes: (opened(table).expire(), commit(*changes))
        return copy

    destination.open = open_with_an_expiry_before_the_commit
    await assert_level(store, copies, destination=destination)


async def test_files_that_are_merged_while_they_are_read_come_once(store, copies):
    await add(store, 1)
    await add(store, 2)

    async def merge(call, key):
        if call == "get" and key.endswith(".parquet"):
            del store.before
            await add(store, 3)
            await compact(store)

    store.before = merge
    assert (await assert_level(store, copies)).rows == 3


async def test_a_new_column_is_added(store, copies):
    earlier = replace(JOBS, columns=tuple(c for c in JOBS.columns if c.name != "counters"))
    await publish(store, copies, earlier)
    await write(store, "ingest", jobs=[{"job_id": "1", "ended_at": 0, "counters": {"a": 1.0}}])
    with pytest.raises(ServiceError, match="has the column counters: upgrade stream-svc"):
        await publish(store, copies, earlier)
    await assert_level(store, copies)
    assert copies.rows("jobs")[0]["counters"] == {"a": 1.0}


async def test_a_damaged_file_leaves_the_copy_as_it_was(store, copies):
    await add(store, 1)
    await publish(store, copies)
    await add(store, 2)
    newest = max(key for key in store.objects if key.startswith("jobs/"))
    store.objects[newest] = store.objects[newest][:-1] + b"?"
    with pytest.raises(HaltError, match="verify"):
        await publish(store, copies)
    assert len(copies.rows("jobs")) == 1


async def test_the_copy_of_another_lake_is_left_alone(store, copies):
    await add(store, 1)
    await publish(store, copies)
    with pytest.raises(HaltError, match="is a copy of another lake"):
        await publish(MemoryStore(), copies, lake_id="other")
    assert len(copies.rows("jobs")) == 1


async def test_what_another_program_changed_is_put_right(store, tmp_path):
    copies = Delta(tmp_path)
    for number in range(3):
        await add(store, number)
        await publish(store, copies)
    copies.table("jobs").delete("job_id = '1'")
    await assert_level(store, copies)
    copies.table("jobs").update({"job_id": "'changed'"})
    await assert_level(store, copies, keep=0)
    assert len(copies.files()) == 1


async def test_a_folder_with_other_files_does_not_become_a_delta_table(store, tmp_path):
    copies = Delta(tmp_path)
    (copies.folder / "jobs").mkdir(parents=True)
    (copies.folder / "jobs" / "mine.parquet").touch()
    with pytest.raises(HaltError, match="has files, and is no Delta table"):
        await publish(store, copies, keep=0)
    assert copies.files("*") == [copies.folder / "jobs" / "mine.parquet"]


async def test_a_renamed_iceberg_table_keeps_its_files(store, tmp_path):
    copies = Iceberg(tmp_path)
    await add(store, 1)
    await publish(store, copies)
    copies.catalog.rename_table("batch.jobs", "batch.kept")
    await add(store, 2)
    await assert_level(store, copies, keep=0)
    assert len(copies.rows("kept")) == 1
