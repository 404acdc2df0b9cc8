"""One partition's timing and reactions, with a feed and a store in memory."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import numpy as np
import pyarrow as pa
import pytest

from stream_svc.codecs.decoder import Decoder
from stream_svc.errors import UnavailableError
from stream_svc.kafka.feed import Records
from stream_svc.lake.store import Store
from stream_svc.lake.writer import StreamWriter
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.topic_identity import TopicIdentity
from stream_svc.service import crowded_folders
from stream_svc.service.gauges import scrape
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.service.partition import Partition
from stream_svc.service.record_decoder import RecordDecoder
from stream_svc.service.topic_binding import TopicBinder
from stream_svc.settings.commands import RunSettings
from tests.support.commands import metric
from tests.support.events import SCHEMA, as_json, confluent, event, simulated
from tests.support.memory_store import MemoryStore
from tests.support.oracle import Oracle
from tests.support.rows import in_any_order


class FakeFeed:
    topic, partition, damage, unused_start = "t", 0, None, None

    def __init__(self):
        self.values, self.position, self.paused = [], None, True
        self.timestamp = time.time_ns() // 1000
        self.confirms, self.refusals = True, 0

    def bind(self, identity, shift):
        assert (identity, shift) == (FakeHistory.IDENTITY, 0)

    def partition_count(self):
        return 1

    async def offset_range(self):
        return 0, len(self.values)

    def start_at(self, offset):
        self.position, self.paused = offset, False

    def set_paused(self, paused):
        self.paused = paused

    async def acknowledge(self, offset):
        self.refusals += not self.confirms
        return self.confirms


class FakeHistory:
    IDENTITY = TopicIdentity("cluster", "topic")

    async def identity(self):
        return self.IDENTITY

    async def aclose(self):
        pass


class Rig:
    def __init__(self, thread, settings, registry):
        self.store, self.feed = MemoryStore(), FakeFeed()
        self.recorder = Recorder((), 100, 100)
        store = Store(self.store, lambda _: None)
        decoder = RecordDecoder(Decoder("c"), registry, settings.schema_registry_wait)
        self.pool = OperatorPool(settings, self.recorder, decoder, thread)
        self.partition = Partition(
            self.feed,
            settings=settings,
            store=store,
            recorder=self.recorder,
            pool=self.pool,
            binder=TopicBinder(store, settings, lambda _: FakeHistory()),
        )

    def send(self, events):
        self.feed.values += map(as_json, events)

    async def until(self, condition):
        """Deliver as a replica would, until the condition holds."""
        async with asyncio.timeout(30):
            while not condition():
                feed = self.feed
                if not feed.paused and (values := feed.values[feed.position :]):
                    offsets = np.arange(feed.position, len(feed.values))
                    feed.position = len(feed.values)
                    self.partition.deliver(
                        Records(
                            pa.array(values, pa.large_binary()), offsets, offsets + feed.timestamp
                        )
                    )
                await asyncio.sleep(0.01)

    async def metric(self, name, **labels):
        return metric(
            (await scrape([self.partition], self.recorder, is_ready=True)).decode(), name, **labels
        )


@asynccontextmanager
async def following(registry=None, **flags):
    flags = {"brokers": "b:1", "topic": "t", "lake": "-", "reorder_window": 0} | flags
    with ThreadPoolExecutor(1) as thread:
        rig = Rig(thread, RunSettings(**flags), registry)
        task = asyncio.create_task(rig.partition.run())
        await rig.until(lambda: rig.partition.processor)
        try:
            yield rig
        finally:
            rig.partition.stop()
            await asyncio.wait_for(task, 30)


@pytest.mark.parametrize(
    "trigger",
    [
        {"flush_interval": "0.1s"},
        {"flush_interval": "1d", "flush_rows": 100},
        {"flush_interval": "1d", "flush_bytes": "10kB"},
        {"flush_interval": "1d", "memory_budget": "50kB"},
    ],
    ids=["time", "rows", "bytes", "budget"],
)
async def test_each_trigger_flushes_a_partition_that_then_stays_quiet(trigger):
    async with following(**trigger) as rig:
        rig.send(simulated(100))
        await rig.until(lambda: len(rig.store.rows("events")) == 100)


async def test_metrics_do_not_wait_for_a_flush_and_stopping_flushes():
    async with following(flush_interval="1d", reorder_window="0.2s") as rig:
        rig.send([event("running")])
        await rig.until(lambda: rig.partition.processor.operator.engine.state.open_count)
        assert await rig.metric("jobs", state="running") == 1
        assert not rig.store.rows("events")
    assert len(rig.store.rows("events")) == 1


async def test_an_idle_partition_commits_nothing():
    async with following(flush_interval=0) as rig:
        for _ in range(5):
            await rig.partition.processor.step()
    assert len(await rig.store.list("_meta")) == 2  # the binding and the claim


async def test_buffered_events_beyond_the_budget_apply_early():
    async with following(reorder_window="1d", memory_budget="200kB") as rig:
        rig.send(simulated(500))
        await rig.until(lambda: rig.partition.processor.operator.engine.state.open_count)
        await rig.pool.compute(lambda: None)  # the batch that opened them is then done
        assert 0 < await rig.metric("held_events") < 100
        assert await rig.metric("limits_reached_total", limit="held") == 1


async def test_in_a_store_outage_it_pauses_at_its_bound_and_then_catches_up():
    events, down = simulated(300), True

    async def fail_while_down(*_):
        if down:
            raise UnavailableError("refused")

    async with following(flush_rows=50) as rig:
        rig.store.before = fail_while_down
        fetch_buffer = rig.partition.processor.fetch_buffer
        rig.send(events[:100])
        await rig.until(lambda: fetch_buffer.next_offset == 100)
        rig.send(events[100:200])
        await rig.until(lambda: rig.feed.paused)
        rig.send(events[200:])
        down = False
        await rig.until(lambda: len(rig.store.rows("events")) == 300)


async def test_when_fenced_it_claims_again_only_once_kafka_confirms_the_assignment():
    async with following(flush_interval=0) as rig:
        rig.send([event("running", 0)])
        await rig.until(lambda: rig.store.rows("events") and rig.partition.processor.is_committed)
        rig.feed.confirms = False
        zombie = StreamWriter(rig.store, rig.partition.processor.writer.stream)
        await zombie.claim()
        rig.send([event("succeeded", 9)])
        await rig.until(lambda: rig.feed.refusals == 2)
        commits = await rig.store.list(f"_meta/{zombie.stream}/commits")
        assert len(commits) == zombie.last.seq
        assert await rig.metric("jobs") is None

        rig.feed.confirms = True
        await rig.until(lambda: rig.store.rows("jobs"))
        assert await rig.metric("commit_failures_total", cause="fenced") == 1
    assert [job["run_seconds"] for job in rig.store.rows("jobs")] == [9]
    assert len(rig.store.rows("events")) == 2


async def test_a_first_record_that_waits_for_its_successor_does_not_stay_paused():
    class Registry:
        is_away = True

        async def schema(self, _):
            if self.is_away:
                raise UnavailableError("away")
            return SCHEMA

    registry = Registry()
    async with following(registry, flush_interval=0) as rig:
        rig.feed.values.append(confluent(event("running"), 1))
        await rig.until(lambda: rig.partition.processor.paused)
        rig.send([event("succeeded", 7)])
        rig.partition.processor.fetch_buffer.advance(0, 2)
        registry.is_away = False
        await rig.until(lambda: rig.store.rows("jobs"))


async def test_the_record_before_a_corrupt_batch_does_not_wait_for_a_successor():
    async with following(flush_interval=0) as rig:
        rig.partition.processor.fetch_buffer.advance(0, 2)
        rig.feed.damage = "corrupt"
        rig.send([event("failed")])
        await rig.until(lambda: rig.store.rows("jobs"))


@pytest.mark.parametrize("again_from", [0, 1], ids=["another record", "a record for a marker"])
async def test_a_partition_that_has_diverged_commits_what_it_read_and_halts(again_from):
    async with following(flush_interval="1d") as rig:
        rig.send([event("failed", 0, "a")])
        processor = rig.partition.processor
        await rig.until(lambda: processor.fetch_buffer.next_offset == 1)
        processor.fetch_buffer.advance(2, 2)
        rig.feed.values, rig.feed.position = [], again_from
        rig.send([event("failed", 0, job) for job in "bcd"])
        await rig.until(lambda: processor.fetch_buffer.has_diverged)
        processor.fetch_buffer.advance(3, 3)
        await rig.until(lambda: rig.partition.halt)
    assert [job["job_id"] for job in rig.store.rows("jobs")] == ["a"]
    assert processor.writer.last.progress.next_offset == 2


@asynccontextmanager
async def at_a_trickle(**flags):
    """The replica has used up its allowance of small batches."""
    async with following(**flags) as rig:
        rig.pool.allows_a_small_batch = lambda: False
        yield rig


async def deliver_and_tick(rig, events):
    rig.send(events)
    await rig.until(lambda: rig.feed.position == len(rig.feed.values))
    await rig.partition.processor.step()


async def test_a_trickle_waits_for_a_scrape_which_then_shows_all_of_it():
    async with at_a_trickle(flush_interval="1d") as rig:
        for job in "abc":
            await deliver_and_tick(rig, [event("running", 0, job)])
        assert len(rig.partition.processor.fetch_buffer) == 3
        assert await rig.metric("jobs", state="running") == 3
        await deliver_and_tick(rig, [event("failed", 1, "a")])
    assert len(rig.store.rows("events")) == 4


async def test_a_scrape_does_not_cut_the_reorder_window_short():
    async with at_a_trickle(flush_interval="1d", reorder_window="1h") as rig:
        await deliver_and_tick(rig, [event("running")])
        assert await rig.metric("held_events") == 1
        assert await rig.metric("jobs") is None


async def test_a_trickle_that_nobody_looks_at_is_committed_and_has_the_oracles_rows():
    events = simulated(200)
    async with at_a_trickle(flush_interval="0.5s") as rig:
        for sent in (100, 200):
            rig.send(events[sent - 100 : sent])
            await rig.until(lambda sent=sent: len(rig.store.rows("events")) == sent)
    expected = Oracle.of_one_arrival(events).tables["jobs"]
    assert expected
    assert in_any_order(rig.store.rows("jobs")) == in_any_order(expected)


async def test_small_batches_are_allowed_only_now_and_then():
    async with following() as rig:
        allowed = [rig.pool.allows_a_small_batch() for _ in range(1000)]
    assert all(allowed[:40])
    assert sum(allowed) < 100


async def test_a_running_replica_merges_a_crowded_folder(monkeypatch):
    for name, value in (("_TICK_SECONDS", 0.01), ("_CHECK_EVERY_FILES", 0.01)):
        monkeypatch.setattr(crowded_folders, name, value)
    monkeypatch.setattr(crowded_folders, "LEAST_AGE_SECONDS", -1)
    settings = RunSettings(brokers="b:1", topic="t", lake="-", merge_above=2, flush_interval=0)
    async with following(flush_interval=0) as rig:
        for count, job in enumerate("abc", 1):
            rig.send([event("failed", 0, job)])
            await rig.until(lambda count=count: len(rig.store.rows("jobs")) == count)
        merging = asyncio.create_task(
            crowded_folders.keep_merging(rig.store, settings, lambda: [rig.partition])
        )
        await rig.until(lambda: sum("/compacted-" in key for key in rig.store.objects) == 2)
        merging.cancel()
        await asyncio.wait([merging])
    assert sorted(job["job_id"] for job in rig.store.rows("jobs")) == ["a", "b", "c"]
