"""One contract for every store."""

import asyncio
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_svc.errors import UnavailableError
from stream_svc.lake.opening import open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from tests.support.commands import cli
from tests.support.events import event, json_lines
from tests.support.memory_store import MemoryStore


async def retrying_store(url):
    """MinIO closes the connection on which it refuses a write."""
    return Store((await open_lake(url)).backend, lambda _: None, patience_seconds=30)


@pytest.fixture(
    params=["memory", "directory", "fake_s3", "minio", "seaweedfs", "azurite", "fake_gcs"]
)
def opening(request, lake):
    is_local = request.param in ("memory", "directory")
    url = str(lake) if is_local else request.getfixturevalue(request.param).new_lake()

    async def open_store():
        return MemoryStore() if request.param == "memory" else await retrying_store(url)

    return open_store


async def test_objects_are_created_once_published_listed_and_deleted(opening):
    store = await opening()
    assert (await store.get("a/1"), await store.list("a")) == (None, [])
    assert await store.create("a/1", b"first")
    assert not await store.create("a/1", b"second")
    assert await store.create("ab/1", b"")
    assert [await store.publish("a/1", "a/date=1/2", 5) for _ in range(2)] == [True, True]
    assert not await store.publish("a/absent", "a/3", 5)
    assert await store.list("a") == ["a/1", "a/date=1/2"]
    assert await store.page("a") == (["a/1", "a/date=1/2"], True)
    assert await store.page("a/date=1", after="a/date=1/1") == (["a/date=1/2"], True)
    assert await store.page("a/date=1", after="a/date=1/2") == ([], True)
    assert await store.children("a") == ["1", "date=1/"]
    assert {"a/", "ab/"} <= set(await store.children(""))
    assert await store.children("absent") == []
    await store.delete(["a/absent", "a/1"])
    await store.delete([])
    assert (await store.get("a/1"), await store.get("a/date=1/2")) == (None, b"first")
    assert await store.publish("a/1", "a/date=1/2", 5)
    assert not await store.publish("a/1", "a/date=1/2", 6)

    for key in map("race/{}".format, range(3)):
        won = await asyncio.gather(*(store.create(key, bytes([n])) for n in range(3)))
        assert won.count(True) == 1
        assert await store.get(key) == bytes([won.index(True)])


@pytest.mark.parametrize("kind", ["directory", "minio", "azurite", "fake_gcs"])
def test_a_race_between_clients_has_one_winner(kind, request, lake):
    """Each has its own thread and connections, and all start each round at the same instant."""
    url = str(lake) if kind == "directory" else request.getfixturevalue(kind).new_lake()
    keys, start = [f"race/{number}" for number in range(20)], threading.Barrier(4)

    async def race(name):
        store, won = await retrying_store(url), {}
        for key in keys:
            start.wait(60)
            won |= {key: name} if await store.create(key, name * 100_000) else {}
        return won

    with ThreadPoolExecutor(4) as threads:
        wins = list(threads.map(lambda name: asyncio.run(race(name)), [b"a", b"b", b"c", b"d"]))
    assert sorted(key for won in wins for key in won) == sorted(keys)
    store = asyncio.run(retrying_store(url))
    for key, name in (item for won in wins for item in won.items()):
        assert asyncio.run(store.get(key)) == name * 100_000


@pytest.mark.parametrize("kind", ["minio", "azurite", "fake_gcs"])
def test_a_lake_is_written_merged_verified_and_queried(kind, request):
    """One file is larger than a query's first read of it, and the other is smaller."""
    lake, noise = ("--lake", request.getfixturevalue(kind).new_lake()), random.Random(1)
    for jobs in (range(300), [300]):
        events = [
            event(name, seconds, str(job), cpu=2, labels={"x": noise.randbytes(300).hex()})
            for job in jobs
            for name, seconds in (("running", 0), ("succeeded", 1800))
        ]
        cli("ingest", "-", *lake, stdin=json_lines(events))
    sums = "SELECT count(DISTINCT labels.x) AS n, sum(cpu_hours)::INT AS hours FROM jobs"
    before = cli("query", sums, *lake, "--output", "csv")
    cli("compact", *lake)
    cli("verify", *lake)
    assert before == cli("query", sums, *lake, "--output", "csv")
    assert before.split() == ["n,hours", "301,301"]


async def assert_unavailable(store):
    reads = (store.get("k"), store.size("k"), store.list("f"), store.page("f"))
    for call in (*reads, store.put_if_absent("k", b""), store.copy("k", "l")):
        with pytest.raises(UnavailableError):
            await call


async def test_a_directory_that_has_gone_is_not_an_empty_one(lake):
    store = (await open_lake(str(lake))).backend
    shutil.rmtree(lake)
    await assert_unavailable(store)


async def test_a_bucket_that_does_not_answer_is_not_an_empty_one(minio):
    store = (await open_lake(minio.new_lake())).backend
    minio.kill()
    await assert_unavailable(store)


async def test_a_store_that_resets_the_read_after_each_refusal_can_be_written_to(lake):
    class Resetting(LocalDirectory):
        has_refused = False

        async def put_if_absent(self, key, data):
            self.has_refused = not await super().put_if_absent(key, data)
            return not self.has_refused

        async def get(self, key):
            if self.has_refused:
                self.has_refused = False
                raise UnavailableError("Connection reset by peer")
            return await super().get(key)

    await open_lake(str(lake))
    store = Store(Resetting(lake), lambda _: None, patience_seconds=1)
    assert [await store.create("key", data) for data in (b"first", b"second")] == [True, False]
