"""Replicas on real Kafka when loading is slow, the disk is full, or the topic changes."""

import asyncio
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest
from aiokafka.errors import UnknownMemberIdError
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from structlog.testing import capture_logs

from stream_svc.errors import HaltError
from stream_svc.settings.commands import RunSettings
from tests.support.commands import Service
from tests.support.corrections import repair
from tests.support.events import as_json, event, produce, simulated
from tests.support.maintenance import compact, findings
from tests.support.memory_store import MemoryStore
from tests.support.oracle import Oracle
from tests.support.replicas import replica_of
from tests.support.rows import assert_lake_equals, lake_rows
from tests.support.toy_stream import expected_rows, follow, globbed
from tests.testbed.process import wait_until

SESSION_TIMEOUT_SECONDS = 10


@asynccontextmanager
async def running(kafka, topic, store):
    """A replica in this process. Leaving the block waits until it has committed everything."""
    settings = RunSettings(brokers=kafka.address, topic=topic, lake="-")
    with ThreadPoolExecutor(1) as thread:
        replica = replica_of(settings, store, thread, topic)
        task = asyncio.create_task(replica.run(asyncio.Event(), lambda: None))
        try:
            yield replica
            replica.drain = True
            await task
        finally:
            task.cancel()
            await asyncio.wait([task])


async def catch_up(kafka, topic, store):
    async with running(kafka, topic, store):
        pass


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.05)


async def test_a_state_load_longer_than_the_session_timeout_starts_no_rebalance(kafka):
    topic, store = kafka.create_topic(partitions=2), MemoryStore()
    produce(kafka, topic, [as_json(event("running"))])
    await catch_up(kafka, topic, store)
    produce(kafka, topic, [as_json(event("succeeded", 9))])
    loaded = asyncio.Event()

    async def load_slowly(call, key):
        if call == "get" and "/staged/" in key:
            await loaded.wait()

    store.before = load_slowly
    async with running(kafka, topic, store) as replica:
        await until(lambda: replica.problems() == [f"{topic}/0: loading its state"])
        assigned = replica.partitions
        await asyncio.sleep(SESSION_TIMEOUT_SECONDS + 2)  # nothing is to happen meanwhile
        assert replica.partitions == assigned
        loaded.set()
    assert [job["run_seconds"] for job in store.rows("jobs")] == [9]


async def test_added_partitions_are_read_from_their_start_with_a_warning(kafka):
    topic, store, events = kafka.create_topic(), MemoryStore(), simulated(200)
    produce(kafka, topic, events[:100])
    await catch_up(kafka, topic, store)
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: len(kafka.end_offsets(topic)) == 2, "the new partition")
    produce(kafka, topic, events[100:])
    with capture_logs() as logs:
        await catch_up(kafka, topic, store)
    assert [(log["before"], log["now"]) for log in logs if "more partitions" in log["event"]] == [
        (1, 2)
    ]
    assert len(store.rows("events")) == 200
    assert {finding.partition(":")[0] for finding in await findings(store)} == {"wrong"}
    await repair(store)
    assert not await findings(store)


async def test_retention_that_passes_before_the_first_flush_is_a_halt_too(kafka):
    topic, store = kafka.create_topic(), MemoryStore()
    async with running(kafka, topic, store) as replica:
        await until(lambda: not replica.problems())
    produce(kafka, topic, [event("running"), event("failed", 1)])
    next(iter(kafka.admin.delete_records([TopicPartition(topic, 0, 1)]).values())).result()
    with pytest.raises(HaltError, match="deleted offsets 0 to 0"):
        await catch_up(kafka, topic, store)


async def test_a_replica_finishes_an_interrupted_compaction(kafka):
    store = MemoryStore()
    await follow(store, 0, 4)

    async def die_before_publishing(call, key):
        if call == "copy" and "compacted" in key:
            raise InterruptedError

    store.before = die_before_publishing
    with pytest.raises(InterruptedError):
        await compact(store)
    assert globbed(store.objects) == []
    await catch_up(kafka, kafka.create_topic(), MemoryStore(store.objects))
    assert globbed(store.objects) == expected_rows(0, 4)


async def test_a_request_that_fails_after_it_was_given_up_logs_no_traceback(kafka, caplog):
    async with running(kafka, kafka.create_topic(), MemoryStore()) as replica:
        await until(lambda: not replica.problems())
        for error in (UnknownMemberIdError(), ZeroDivisionError()):
            asyncio.get_running_loop().create_future().set_exception(error)
    assert "UnknownMemberIdError" not in caplog.text
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_an_outage(kafka, lake, tmp_path):
    """A limit on the size of files stands in for it, as mounting a small disk needs root."""
    topic, events = kafka.create_topic(), simulated(600)
    with Service(kafka, topic, lake, tmp_path, "--flush-rows", "50") as service:
        limits = resource.prlimit(service.child.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(service.child.pid, resource.RLIMIT_FSIZE, (8000, limits[1]))
        produce(kafka, topic, events[:300])
        service.wait_for_problem("the lake: File too large")
        produce(kafka, topic, events[300:])
        assert service.get("/healthz")[0] == 200
        assert not lake_rows(lake, "events")
        resource.prlimit(service.child.pid, resource.RLIMIT_FSIZE, limits)
        service.wait_for_metric("rows_committed_total", 600, table="events")
        service.wait_for(service.is_ready, "it to be ready again")
        service.terminate()
    assert_lake_equals(lake, Oracle.of_one_arrival(events))
    assert not list((lake / "_meta" / "tmp").iterdir())
