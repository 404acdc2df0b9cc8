"""One contract for every store."""

import asyncio
import shutil

import pytest

from stream_svc.errors import UnavailableError
from stream_svc.lake.opening import open_lake
from tests.support.memory_store import MemoryStore


@pytest.fixture(params=["memory", "directory", "minio"])
def opening(request, lake):
    url = request.getfixturevalue("minio").new_lake() if request.param == "minio" else str(lake)

    async def open_store():
        return MemoryStore() if request.param == "memory" else (await open_lake(url)).store

    return open_store


async def test_objects_are_created_once_copied_listed_and_deleted(opening):
    store = await opening()
    assert (await store.get("a/1"), await store.list("a")) == (None, [])
    assert await store.create("a/1", b"first")
    assert not await store.create("a/1", b"second")
    assert await store.create("ab/1", b"")
    assert [await store.copy("a/1", "a/date=1/2") for _ in range(2)] == [True, True]
    assert not await store.copy("a/absent", "a/3")
    assert await store.list("a") == ["a/1", "a/date=1/2"]
    assert await store.children("a") == ["1", "date=1/"]
    assert {"a/", "ab/"} <= set(await store.children(""))
    assert await store.children("absent") == []
    await store.delete(["a/1", "a/absent"])
    await store.delete([])
    assert (await store.get("a/1"), await store.get("a/date=1/2")) == (None, b"first")


async def test_a_race_to_create_has_one_winner(opening):
    store = await opening()
    for key in map("race/{}".format, range(10)):
        won = await asyncio.gather(*(store.create(key, bytes([n])) for n in range(8)))
        assert won.count(True) == 1
        assert await store.get(key) == bytes([won.index(True)])


async def assert_unavailable(store):
    for call in (store.get("k"), store.list("f"), store.create("k", b""), store.copy("k", "l")):
        with pytest.raises(UnavailableError):
            await call


async def test_a_directory_that_has_gone_is_not_an_empty_one(lake):
    store = (await open_lake(str(lake))).store
    shutil.rmtree(lake)
    await assert_unavailable(store)


async def test_a_bucket_that_does_not_answer_is_not_an_empty_one(minio):
    store = (await open_lake(minio.new_lake())).store
    minio.kill()
    await assert_unavailable(store)
