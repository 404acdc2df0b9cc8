"""A claim looks for files that are newer than its commits, at a cost that others do not raise."""

import asyncio

import pytest

from stream_svc.errors import HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.rollback import RollbackCheck
from tests.support.memory_store import MemoryStore
from tests.support.toy_stream import follow


class Counting(MemoryStore):
    calls = keys = 0

    async def before(self, call, key):
        self.calls += 1

    async def page(self, folder, after=""):
        keys, is_all = await super().page(folder, after)
        self.keys += len(keys)
        return keys, is_all

    async def list(self, folder):
        keys = await super().list(folder)
        self.keys += len(keys) * folder.startswith("_meta")  # the others make its pages
        return keys


def crowd(files, dates=("1970-01-01",)):
    """Names of other partitions' files, which sort on both sides of partition 5's."""
    return {
        fmt.visible_key("rejects", date, fmt.kafka_stream("t", partition, 1), seq): b""
        for partition in (1, 50)
        for seq in range(1, files)
        for date in dates
    }


async def test_a_claim_costs_the_same_however_many_files_other_streams_have():
    costs = []
    for files in (10, 1000):
        await follow(store := MemoryStore(crowd(files)), 5, 4)
        await follow(counting := Counting(store.objects), 5, 4)
        costs.append((counting.calls, counting.keys))
    assert costs[0] == costs[1]


async def test_new_streams_share_one_look_at_each_date():
    async def calls(streams):
        store = Counting(crowd(2, [f"2026-01-{day:02}" for day in range(1, 31)]))
        check = RollbackCheck(store)
        await asyncio.gather(*(CommitLog(store, f"s{n}").newest(check) for n in range(streams)))
        return store.calls

    assert await calls(21) - await calls(1) == 20  # each lists its own commits


@pytest.mark.parametrize("others", [0, 100])
@pytest.mark.parametrize("kept", [0, 1, 2], ids=["no commit", "only a claim", "one flush"])
async def test_lost_commits_are_noticed_among_any_number_of_files(others, kept):
    await follow(store := MemoryStore(crowd(others)), 5, 4)
    await store.delete((await store.list("_meta/kafka-t-p5-i1/commits"))[kept:])
    with pytest.raises(HaltError, match=f"kafka-t-p5-i1 that is numbered above {kept}"):
        await follow(store, 5, 4)
