"""Compaction over a store in memory. tests/simulation has it beside writers, under many faults."""

import asyncio
import io
import itertools
import time

import pyarrow.parquet as pq
import pytest

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import commit_log, table_reader
from stream_svc.lake.listing import table_files
from stream_svc.lake.rewrite_log import finish_interrupted
from stream_svc.model.tables import REJECTS
from tests.support.maintenance import compact, findings
from tests.support.memory_store import MemoryStore
from tests.support.toy_stream import expected_rows, follow, globbed, rows_in, rows_of

FOLDER = "rejects/date=1970-01-01"
EXPECTED = expected_rows(0, 8) + expected_rows(1, 4)


class KilledError(Exception):
    pass


@pytest.fixture
async def store(monkeypatch):
    monkeypatch.setattr(commit_log, "FILES_PER_MANIFEST", 2)
    store = MemoryStore()
    await follow(store, 0, 8)
    await follow(store, 1, 4)
    return store


async def read(store):
    batches = table_reader.read_rows(store, REJECTS, REJECTS.schema.names, lambda _: True)
    return sorted([row async for batch in batches for row in rows_of(batch)])


def doing(action, objects, is_the_call):
    """A way to those objects that awaits `action` before a call, once."""
    store = MemoryStore(objects)

    async def before(call, key):
        if is_the_call(call, key):
            del store.before
            await action()

    store.before = before
    return store


async def test_a_folder_becomes_one_sorted_file_and_its_manifests_go(store):
    manifests = "_meta/manifests/date=1970-01-01"
    assert await store.list(manifests)
    done = await compact(store)
    assert (done.removed, done.written) == ({"rejects": 6}, {"rejects": 1})
    [key] = await store.list(FOLDER)
    rows = pq.read_table(io.BytesIO(store.objects[key]))
    assert rows.schema == REJECTS.schema
    assert rows["received_at"].to_pylist() == sorted(rows["received_at"].to_pylist())
    assert globbed(store.objects) == EXPECTED
    assert not await store.list(manifests)
    before = dict(store.objects)
    await compact(store)
    assert store.objects == before


async def test_young_files_wait_and_are_merged_into_the_earlier_result(store, monkeypatch):
    done = await compact(store, older_than=60)
    assert (done.removed, done.too_young) == ({}, len(await store.list("rejects")))
    later = time.time() + 100
    monkeypatch.setattr(time, "time", lambda: later)
    await follow(store, 0, 12)
    await compact(store, older_than=60)
    assert len(await store.list(FOLDER)) == 3
    await compact(store)
    assert await store.list(FOLDER) == [f"{FOLDER}/compacted-0000000002.parquet"]
    assert globbed(store.objects) == expected_rows(0, 12) + expected_rows(1, 4)
    assert not await findings(store)


async def test_a_folder_that_outweighs_the_memory_becomes_several_files():
    store = MemoryStore()
    await follow(store, 0, 1200, batch_size=lambda: 100)
    await compact(store, memory=70_000)
    sizes = [len(rows_in(store.objects[key])) for key in await store.list(FOLDER)]
    assert 1 < len(sizes) < 6 and max(sizes) < 500
    assert globbed(store.objects) == expected_rows(0, 1200)
    assert not await findings(store)


@pytest.mark.parametrize("finish", [compact, finish_interrupted])
async def test_killed_at_any_call_it_doubles_nothing_and_readers_stay_exact(store, finish):
    async def kill():
        raise KilledError

    short_globs = 0
    for number in itertools.count():
        objects, calls = dict(store.objects), itertools.count(-number)
        try:
            await compact(doing(kill, objects, lambda *_, calls=calls: next(calls) == 0))
            break
        except KilledError:
            after = MemoryStore(objects)
        assert await read(after) == EXPECTED
        if (rows := globbed(objects)) != EXPECTED:
            short_globs += 1
            assert len(rows) == len(set(rows))
            assert [finding.partition(":")[0] for finding in await findings(after)] == [
                "unfinished"
            ]
        await finish(after)
        assert globbed(objects) == EXPECTED
    assert short_globs


async def test_two_at_once_merge_each_file_once(store):
    for done in await asyncio.gather(compact(store), compact(store)):
        assert not done.left_alone
    assert globbed(store.objects) == EXPECTED
    assert len(await store.list(FOLDER)) == 1
    assert not await store.list("_meta/compaction/staged")


async def test_a_writer_that_slept_before_publishing_cannot_bring_a_merged_file_back(store):
    async def take_over_and_compact():
        await follow(store, 0, 12)
        await compact(store)

    def is_its_own_file(call, key):
        return call == "copy" and key not in store.objects

    with pytest.raises(FencedError):
        await follow(doing(take_over_and_compact, store.objects, is_its_own_file), 0, 12)
    assert globbed(store.objects) == expected_rows(0, 12) + expected_rows(1, 4)


async def test_a_reader_starts_a_date_over_if_it_is_merged_meanwhile(store, monkeypatch):
    third = (await table_files(store, "rejects"))[2].key

    def disturbed():
        objects = dict(store.objects)
        return doing(lambda: compact(MemoryStore(objects)), objects, lambda _, key: key == third)

    assert await read(disturbed()) == EXPECTED
    monkeypatch.setattr(table_reader, "_MOST_WITHHELD_BYTES", 0)
    with pytest.raises(FencedError):
        await read(disturbed())


@pytest.mark.parametrize("data", [b"junk", None], ids=["damaged", "missing"])
async def test_a_folder_with_a_harmed_file_is_left_alone(store, data):
    key = (await store.list(FOLDER))[1]
    store.objects = {k: v for k, v in (store.objects | {key: data}).items() if v}
    before = await store.list(FOLDER)
    assert key in (await compact(store)).left_alone[FOLDER]
    assert await store.list(FOLDER) == before


async def test_a_date_with_a_damaged_manifest_is_left_alone_until_that_is_removed(store):
    key = (await store.list("_meta/manifests"))[0]
    store.objects[key] = b"{"
    before = await store.list(FOLDER)
    assert key in (await compact(store)).left_alone[FOLDER]
    assert await store.list(FOLDER) == before
    del store.objects[key]
    assert not (await compact(store)).left_alone
    assert globbed(store.objects) == EXPECTED


async def test_a_lake_that_has_lost_its_commits_is_not_passed_over_in_silence(store):
    await store.delete(await store.list("_meta"))
    assert "published by no commit" in (await compact(store)).left_alone[FOLDER]


async def test_inputs_are_kept_if_the_staged_result_is_damaged(store):
    async def kill():
        raise KilledError

    def has_its_intent(*_):
        return any(key.startswith("_meta/rewrites/") for key in store.objects)

    with pytest.raises(KilledError):
        await compact(doing(kill, store.objects, has_its_intent))
    [staged] = await store.list("_meta/compaction/staged")
    store.objects[staged] = b"junk"
    assert staged in (await compact(store)).left_alone[FOLDER]
    assert globbed(store.objects) == EXPECTED


@pytest.mark.parametrize("lost", ["_meta/kafka-t-p1-i1", "_meta"])
async def test_lost_commits_are_noticed_when_their_files_have_been_merged(store, lost):
    await follow(store, 0, 12)
    await compact(store)
    await store.delete(await store.list(lost))
    with pytest.raises(HaltError, match=r"compacted-0000000001\.parquet .* build a new lake"):
        await follow(store, 1, 4)


async def test_a_listing_that_hides_the_newest_rewrite_ends_the_work_on_its_folder(store):
    class Hiding(MemoryStore):
        async def page(self, folder, after=""):
            return ([], True) if folder == "_meta/rewrites" else await super().page(folder, after)

    store.objects[f"_meta/rewrites/{10**20 - 2}.json"] = b"{}"
    assert "listing lacks" in (await compact(Hiding(store.objects))).left_alone[FOLDER]
