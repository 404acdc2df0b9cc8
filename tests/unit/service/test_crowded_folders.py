"""A replica's merges, over a store in memory."""

import asyncio

import pytest

from stream_svc.errors import HaltError
from stream_svc.lake import commit_log
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.format import Commit, decode
from stream_svc.service import crowded_folders
from stream_svc.service.crowded_folders import CrowdedFolders
from tests.support.maintenance import compact, findings
from tests.support.memory_store import MemoryStore
from tests.support.toy_stream import expected_rows, follow, globbed

FOLDER = "rejects/date=1970-01-01"


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(commit_log, "FILES_PER_MANIFEST", 4)
    monkeypatch.setattr(crowded_folders, "LEAST_AGE_SECONDS", -1)
    return MemoryStore()


async def thin_out(store, writers, most_files=10):
    await CrowdedFolders(store, most_files, 2**30).thin_out(writers)


async def test_two_replicas_keep_a_folder_small_and_its_rows_exact(store, monkeypatch):
    monkeypatch.setattr(crowded_folders, "_MANY_MERGED", 3)
    for records in range(8, 72, 8):
        for partition in (0, 1):
            await thin_out(store, [await follow(store, partition, records)])
            assert len(await store.list(FOLDER)) <= 16  # of over 60 that were written
    expected = expected_rows(0, 64) + expected_rows(1, 64)
    assert globbed(store.objects) == expected
    assert len(await store.list("_meta/manifests/date=1970-01-01")) < 15
    assert await findings(store) == []
    await compact(store)
    assert globbed(store.objects) == expected


@pytest.mark.parametrize(("age", "most_files"), [(-1, 100), (180, 1)], ids=["few", "young"])
async def test_files_that_are_few_or_young_stay(store, monkeypatch, age, most_files):
    monkeypatch.setattr(crowded_folders, "LEAST_AGE_SECONDS", age)
    writer = await follow(store, 0, 12)
    before = await store.list(FOLDER)
    await thin_out(store, [writer], most_files)
    assert await store.list(FOLDER) == before


async def test_a_writer_that_slept_cannot_bring_back_a_merged_file(store):
    writer, commits = await follow(store, 0, 14), []
    log = CommitLog(store, writer.stream)
    for key in await store.list(f"_meta/{writer.stream}/commits"):
        commits.append(decode(key, store.objects[key], Commit))
    await thin_out(store, [writer], 1)
    assert any("compacted" in key for key in await store.list(FOLDER))
    for file in (file for commit in commits for file in commit.files):
        await log.publish(file)
    assert globbed(store.objects) == expected_rows(0, 14)


async def test_a_damaged_file_is_reported_and_not_merged(store):
    writer = await follow(store, 0, 14)
    before = await store.list(FOLDER)
    store.objects[before[0]] = store.objects[before[1]]
    with pytest.raises(HaltError, match=before[0]):
        await thin_out(store, [writer], 1)
    assert await store.list(FOLDER) == before


async def test_a_replica_that_stops_finishes_the_merge_that_it_has_committed(store):
    writer = await follow(store, 0, 14)

    async def stop_before_publishing(call, key):
        if call == "copy" and not merging.cancelling():
            merging.cancel()
            await asyncio.sleep(0)

    store.before = stop_before_publishing
    merging = asyncio.create_task(thin_out(store, [writer], 1))
    with pytest.raises(asyncio.CancelledError):
        await merging
    assert globbed(store.objects) == expected_rows(0, 14)
