"""A topic that is recreated, truncated or moved, on real Kafka."""

import asyncio
import itertools
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
from aiokafka.conn import AIOKafkaConnection
from confluent_kafka import Producer, TopicPartition
from structlog.testing import capture_logs

from stream_svc.codecs.decoder import Decoder
from stream_svc.errors import FencedError, HaltError, ServiceError, UnavailableError
from stream_svc.kafka.aiokafka_internals.topic_ids import _IdsRequest
from stream_svc.kafka.consumer import GroupMember, TopicReplacedError
from stream_svc.kafka.from_settings import brokers_of
from stream_svc.kafka.reader import KafkaHistory
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.store import Store
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.topic_identity import TopicIdentity
from stream_svc.service.left_behind import close_left_behind
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.service.record_decoder import RecordDecoder
from stream_svc.service.topic_binding import TopicBinder
from stream_svc.settings.commands import RunSettings
from tests.support.commands import Service, cli, run_until_idle
from tests.support.events import T0, as_json, event
from tests.support.maintenance import findings
from tests.support.memory_store import MemoryStore
from tests.support.replicas import replica_of
from tests.support.rows import lake_rows
from tests.testbed.install import installed
from tests.testbed.servers import Kafka


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kafka")
    with installed(lambda: Kafka(folder, "YW5vdGhlci1jbHVzdGVyIQ")) as server:
        yield server


def send(kafka, topic, partition, *events, in_a_transaction=False, at=T0):
    """By default all have one timestamp, so sending an event again makes a mirror's copy."""
    producer = Producer(kafka.config | ({"transactional.id": topic} if in_a_transaction else {}))
    if in_a_transaction:
        producer.init_transactions(60)
        producer.begin_transaction()
    for one in events:
        producer.produce(topic, as_json(one), partition=partition, timestamp=at * 1000)
    assert producer.flush(60) == 0
    if in_a_transaction:
        producer.commit_transaction(60)


def ended(*jobs):
    return [event("failed", 0, job) for job in jobs]


def jobs_in(store):
    return "".join(sorted(job["job_id"] for job in store.rows("jobs")))


def jobs_of(lake):
    return "".join(sorted(job["job_id"] for job in lake_rows(lake, "jobs")))


def settings_of(kafka, topic, **flags):
    return RunSettings(brokers=kafka.address, topic=topic, lake="-", exit_when_idle=0, **flags)


async def catch_up(kafka, topic, store, **flags):
    settings = settings_of(kafka, topic, **flags)
    with ThreadPoolExecutor(1) as thread:
        async with asyncio.timeout(120):
            await replica_of(settings, store, thread, topic).run(asyncio.Event(), lambda: None)


async def halt_of(kafka, topic, store, **flags):
    """Its message. No partition may have been claimed."""
    before = dict(store.objects)
    with pytest.raises(HaltError) as halt:
        await catch_up(kafka, topic, store, **flags)
    assert store.objects == before
    return str(halt.value)


async def moved_to(kafka, topic, store):
    return {"moved_topic": re.search(r"--moved-topic (\S+)", await halt_of(kafka, topic, store))[1]}


def forget_ids(store):
    """As a release that stored none left it."""
    [key] = [key for key in store.objects if key.startswith("_meta/topics/")]
    del store.objects[key]


def speak_old_metadata(monkeypatch):
    """As with a broker from before topic ids."""
    monkeypatch.setattr(_IdsRequest, "_CLASSES", _IdsRequest._CLASSES[:-1])


@pytest.mark.parametrize("partitions", [1, 3], ids=["fewer", "more"])
def test_a_topic_recreated_under_a_paused_replica_halts_it(kafka, lake, tmp_path, partitions):
    topic = kafka.create_topic(2)
    send(kafka, topic, 0, *ended("a", "b"))
    with Service(kafka, topic, lake, tmp_path) as service:
        service.wait_for(lambda: len(lake_rows(lake, "jobs")) == 2, "the old topic's jobs")
        service.child.send_signal(signal.SIGSTOP)
        kafka.recreate_topic(topic, partitions)
        send(kafka, topic, 0, *ended("c", "d", "e"))
        send(kafka, topic, partitions - 1, *ended("f"))
        service.child.send_signal(signal.SIGCONT)
        assert service.child.wait(90) == 1
        assert f"--incarnation {topic}=2" in service.log
    assert len(lake_rows(lake, "events")) == 2
    run_until_idle(kafka, topic, lake, "--incarnation", f"{topic}=2")
    assert sorted(job["job_id"] for job in lake_rows(lake, "jobs")) == [*"abcdef"]
    assert "topics" not in cli("verify", "--lake", lake).replace(str(lake), "")


async def test_a_poll_gives_no_record_of_a_recreated_topic(kafka):
    topic, feeds = kafka.create_topic(), asyncio.Queue()
    brokers = brokers_of(settings_of(kafka, topic))
    history = KafkaHistory(brokers, topic)
    member = GroupMember(brokers, topic, feeds.put_nowait, lambda: asyncio.sleep(0))
    try:
        identity = await history.identity()
        kafka.recreate_topic(topic)
        send(kafka, topic, 0, *ended("a"))
        await member.join([topic])
        [feed] = await feeds.get()
        feed.bind(identity, 0)
        feed.start_at(0)
        with pytest.raises(TopicReplacedError):
            while True:
                assert not await member.poll([], 0.1)
    finally:
        await asyncio.gather(member.leave(), history.aclose())


@pytest.mark.parametrize("ids", ["stored", "not stored", "not given"])
async def test_a_recreated_topic_halts_as_a_whole_and_is_then_read_once(kafka, monkeypatch, ids):
    if ids == "not given":
        speak_old_metadata(monkeypatch)
    topic, store = kafka.create_topic(3), MemoryStore()
    send(kafka, topic, 0, *ended("a"))
    await catch_up(kafka, topic, store)
    if ids == "not stored":
        forget_ids(store)
    kafka.recreate_topic(topic, 4)
    for partition, job in enumerate("bcde"):
        send(kafka, topic, partition, *ended(job), at=T0 + 1)
    assert f"--incarnation {topic}=2" in await halt_of(kafka, topic, store)
    await catch_up(kafka, topic, store, incarnation=f"{topic}=2")
    assert jobs_in(store) == "abcde"
    assert "going back to 1" in await halt_of(kafka, topic, store)
    assert "neither recreated" in await halt_of(kafka, topic, store, incarnation=f"{topic}=3")


async def test_an_older_lake_adopts_the_ids_of_its_own_topic(kafka):
    topic, store = kafka.create_topic(3), MemoryStore()
    send(kafka, topic, 0, event("running", 0, "a"))
    send(kafka, topic, 1, *ended("b"))
    await catch_up(kafka, topic, store)
    forget_ids(store)
    next(iter(kafka.admin.delete_records([TopicPartition(topic, 1, 1)]).values())).result()
    assert "neither recreated" in await halt_of(kafka, topic, store, incarnation=f"{topic}=2")
    send(kafka, topic, 0, event("succeeded", 9, "a"))
    await catch_up(kafka, topic, store)
    assert jobs_in(store) == "ab"
    kafka.recreate_topic(topic, 3)  # with the same records, so that only its id tells
    send(kafka, topic, 0, event("running", 0, "a"), event("succeeded", 9, "a"))
    send(kafka, topic, 1, *ended("b"))
    assert "It is topic id" in await halt_of(kafka, topic, store)


async def test_a_new_incarnation_leaves_intact_partitions_in_their_streams(own_kafka):
    kafka, store = own_kafka, MemoryStore()
    topic = kafka.create_topic(2)
    send(kafka, topic, 0, *ended("a", "b"))
    send(kafka, topic, 1, *ended("c"), event("running", 0, "d"))
    await catch_up(kafka, topic, store)
    kafka.kill()
    shutil.rmtree(kafka.log_path.parent / "data" / f"{topic}-0")
    kafka.start().end_offsets(topic)
    send(kafka, topic, 0, *ended("e"), at=T0 + 1)
    send(kafka, topic, 1, event("succeeded", 9, "d"))
    with pytest.raises(HaltError, match="truncated"):
        await catch_up(kafka, topic, store)
    await catch_up(kafka, topic, store, incarnation=f"{topic}=2")
    assert jobs_in(store) == "abcde"
    assert not await findings(store)


async def test_of_two_replicas_on_two_clusters_one_wins(kafka, second):
    topic, store = kafka.create_topic(), MemoryStore()
    second.create_topic(name=topic)
    both_have_decided = asyncio.Barrier(2)

    async def wait_for_the_other(call, _):
        if call == "create":
            await both_have_decided.wait()

    def binding_at(cluster):
        settings = settings_of(cluster, topic)
        binder = TopicBinder(store, settings, lambda name: KafkaHistory(brokers_of(settings), name))
        return binder.binding(topic, 0)

    store.before = wait_for_the_other
    answers = await asyncio.gather(binding_at(kafka), binding_at(second), return_exceptions=True)
    assert sorted(type(answer).__name__ for answer in answers) == ["Binding", "HaltError"]


@pytest.mark.parametrize("keeps_offsets", [True, False], ids=["same offsets", "other offsets"])
async def test_a_moved_topic_carries_on_with_its_open_jobs(kafka, second, keeps_offsets):
    topic, store = kafka.create_topic(3), MemoryStore()
    first, other = [*ended("a"), event("running", 0, "b")], ended("c", "d")
    send(kafka, topic, 0, *first, in_a_transaction=True)
    send(kafka, topic, 1, *other)
    while kafka.end_offsets(topic)[0] < 3:  # the transaction's marker
        await asyncio.sleep(0.05)
    await catch_up(kafka, topic, store)

    second.create_topic(3, topic)
    send(second, topic, 0, *first, in_a_transaction=keeps_offsets)
    moved = await moved_to(second, topic, store)
    assert "mirror is behind" in await halt_of(second, topic, store, **moved)
    send(second, topic, 1, *(other if keeps_offsets else other[1:]), *ended("e"))
    send(second, topic, 0, event("succeeded", 9, "b"))
    send(second, topic, 2, *ended("f"))
    assert "holds copies" in await halt_of(second, topic, store, incarnation=f"{topic}=2")
    await catch_up(second, topic, store, **moved)
    send(second, topic, 1, *ended("g"))
    await catch_up(second, topic, store)
    assert jobs_in(store) == "abcdefg"
    rows = {(row["job_id"], row["event"]): row["source_offset"] for row in store.rows("events")}
    assert (len(store.rows("events")), rows["b", "succeeded"], rows["e", "failed"]) == (8, 3, 2)
    assert [job["run_seconds"] for job in store.rows("jobs") if job["job_id"] == "b"] == [9]
    assert not await findings(store)

    assert "It is topic id" in await halt_of(kafka, topic, store)
    second.recreate_topic(topic, 3)
    assert "It is topic id" in await halt_of(second, topic, store, **moved)


async def test_an_older_lake_is_not_doubled_by_a_mirror_with_other_offsets(kafka, second):
    topic, store = kafka.create_topic(), MemoryStore()
    send(kafka, topic, 0, *ended("a", "b"))
    await catch_up(kafka, topic, store)
    forget_ids(store)
    second.create_topic(name=topic)
    send(second, topic, 0, *ended("b", "c"))
    assert "holds copies" in await halt_of(second, topic, store, incarnation=f"{topic}=2")
    await catch_up(second, topic, store, **await moved_to(second, topic, store))
    assert jobs_in(store) == "abc"


async def test_a_mirror_that_begins_after_what_was_read_needs_skip_gaps(kafka, second):
    topic, store = kafka.create_topic(2), MemoryStore()
    send(kafka, topic, 0, *ended("a"))
    send(kafka, topic, 1, *ended("b"))
    await catch_up(kafka, topic, store)
    second.create_topic(2, topic)
    send(second, topic, 0, *ended("a"))
    moved = await moved_to(second, topic, store)
    assert "--skip-gaps" in await halt_of(second, topic, store, **moved)
    await catch_up(second, topic, store, skip_gaps=True, **moved)
    send(second, topic, 1, *ended("c"))
    await catch_up(second, topic, store)
    assert jobs_in(store) == "abc"


async def test_the_requests_for_ids_do_not_grow_with_the_partitions(kafka, monkeypatch):
    topic, asked, plain_send = kafka.create_topic(40), SimpleNamespace(n=0), AIOKafkaConnection.send

    def counting(connection, request, *args, **kwargs):
        asked.n += isinstance(request, _IdsRequest)
        return plain_send(connection, request, *args, **kwargs)

    monkeypatch.setattr(AIOKafkaConnection, "send", counting)
    monkeypatch.setattr("stream_svc.service.replica._PROBE_SECONDS", 1000)
    await catch_up(kafka, topic, MemoryStore())
    assert asked.n == 2  # before the binding is written, and after it has been decided


async def test_a_new_incarnation_applies_the_buffered_events_wherever_it_is_killed(kafka):
    topic, store, stop = kafka.create_topic(2), MemoryStore(), asyncio.Event()
    send(kafka, topic, 0, *ended("a"))
    send(kafka, topic, 1, *ended("b"), event("running", 0, "open"))
    settings = RunSettings(
        brokers=kafka.address, topic=topic, lake="-", reorder_window="1h", flush_interval=0
    )
    logs = [CommitLog(store, f"kafka-{topic}-p{partition}-i1") for partition in (0, 1)]
    with ThreadPoolExecutor(1) as thread:
        running = asyncio.create_task(replica_of(settings, store, thread, topic).run(stop, int))
        async with asyncio.timeout(120):
            while [(await log.peek()).records.get("read") for log in logs] != [1, 2]:
                await asyncio.sleep(0.05)
        stop.set()
        await running
        assert not store.rows("events")
        kafka.recreate_topic(topic, 1)
        send(kafka, topic, 0, *ended("c"))

        settings = settings_of(kafka, topic, incarnation=f"{topic}=2")
        binder = TopicBinder(store, settings, lambda name: KafkaHistory(brokers_of(settings), name))
        binding, bound = await binder.binding(topic, 0), dict(store.objects)
        pool = OperatorPool(settings, Recorder((), 100, 100), RecordDecoder(Decoder("c")), thread)
        close = partial(close_left_behind, binding, Store(store, lambda _: None), pool, settings)
        for calls in itertools.count():
            store.objects, made = dict(bound), itertools.count()

            async def die(*_, made=made, calls=calls):
                if next(made) == calls:
                    raise InterruptedError

            store.before = die
            [killed] = await asyncio.gather(close(), return_exceptions=True)
            store.before = MemoryStore().before
            for raced in await asyncio.gather(close(), close(), return_exceptions=True):
                assert raced is None or isinstance(raced, FencedError)
            await close()
            assert (jobs_in(store), len(store.rows("events"))) == ("ab", 3)
            if not killed:
                break

    store.objects = bound
    with capture_logs() as said:
        await catch_up(kafka, topic, store, incarnation=f"{topic}=2")
    assert (jobs_in(store), len(store.rows("events"))) == ("abc", 4)
    assert [line["open_jobs_left"] for line in said if "open_jobs_left" in line] == [0, 1]
    assert not await findings(store)


def segment_of(kafka, topic):
    return kafka.log_path.parent / "data" / f"{topic}-0" / f"{0:020}.log"


def test_a_partition_truncated_under_a_paused_replica_halts_it(own_kafka, lake, tmp_path):
    kafka, topic = own_kafka, own_kafka.create_topic()
    send(kafka, topic, 0, event("running", 0, "a"))
    with Service(kafka, topic, lake, tmp_path) as service:
        service.wait_for(lambda: len(lake_rows(lake, "events")) == 1, "the first row")
        kafka.kill()
        kafka.start().end_offsets(topic)
        surviving_bytes = segment_of(kafka, topic).stat().st_size
        send(kafka, topic, 0, *ended("b"))
        service.wait_for(lambda: jobs_of(lake) == "b", "a row after an ordinary restart")
        service.child.send_signal(signal.SIGSTOP)
        kafka.kill()
        os.truncate(segment_of(kafka, topic), surviving_bytes)
        kafka.start().end_offsets(topic)
        send(kafka, topic, 0, *ended("c", "d"), event("succeeded", 9, "a"))
        service.child.send_signal(signal.SIGCONT)
        assert service.child.wait(90) == 1
        assert f"--resume-at {topic}/0@2=OFFSET" in service.log
    assert jobs_of(lake) == "b"
    refusal = run_until_idle(kafka, topic, lake, "--incarnation", f"{topic}=2", status=1)
    assert "could double rows" in refusal
    run_until_idle(kafka, topic, lake, "--resume-at", f"{topic}/0@2=1")
    assert (jobs_of(lake), len(lake_rows(lake, "events"))) == ("abcd", 5)
    assert [job["run_seconds"] for job in lake_rows(lake, "jobs") if job["job_id"] == "a"] == [9]
    cli("verify", "--lake", lake)


async def test_a_poll_gives_the_last_record_again_on_a_new_connection(kafka):
    topic, feeds = kafka.create_topic(), asyncio.Queue()
    brokers = brokers_of(settings_of(kafka, topic))
    member = GroupMember(brokers, topic, feeds.put_nowait, lambda: asyncio.sleep(0))

    async def offsets_after_sending(*jobs):
        send(kafka, topic, 0, *ended(*jobs), in_a_transaction=True)
        async with asyncio.timeout(60):
            while not (fetched := await member.poll([], 0.1)):
                pass
        return list(fetched[feed].offsets)

    try:
        await member.join([topic])
        [feed] = await feeds.get()
        feed.start_at(0)
        assert await offsets_after_sending("a", "b") == [0, 1]
        assert await offsets_after_sending("c") == [3]
        for connection in member._consumer._client._conns.values():
            connection.close()
        assert (await offsets_after_sending("d"))[0] == 3
    finally:
        await member.leave()


async def test_a_mirror_that_is_behind_carries_on_from_the_offset_given(kafka, second):
    topic, store = kafka.create_topic(2), MemoryStore()
    send(kafka, topic, 0, event("running", 0, "a"), *ended("b", "c", "d"))
    send(kafka, topic, 1, *ended("e"))
    await catch_up(kafka, topic, store)
    second.create_topic(2, topic)
    send(second, topic, 0, event("running", 0, "a"), *ended("b"), in_a_transaction=True)
    while second.end_offsets(topic)[0] < 3:  # the transaction's marker
        await asyncio.sleep(0.05)
    assert "could double" in await halt_of(second, topic, store, incarnation=f"{topic}=2")
    send(second, topic, 1, *ended("e"))
    moved, place = await moved_to(second, topic, store), f"{topic}/0@4"
    assert f"--resume-at {place}=OFFSET" in await halt_of(second, topic, store, **moved)
    assert "from 0 to 3" in await halt_of(second, topic, store, resume_at=f"{place}=4", **moved)
    flags = moved | {"resume_at": f"{place}=3"}
    await catch_up(second, topic, store, **flags)

    send(second, topic, 0, event("succeeded", 9, "a"), at=T0 + 9)
    assert "would be lost" in await halt_of(second, topic, store, resume_at=f"{place}=4")
    send(second, topic, 0, *ended("f"), at=T0 - 9)
    for _ in range(2):
        await catch_up(second, topic, store, **flags)
        assert (jobs_in(store), len(store.rows("events"))) == ("abcdef", 7)
    assert [job["run_seconds"] for job in store.rows("jobs") if job["job_id"] == "a"] == [9]
    assert not await findings(store)


@pytest.mark.parametrize("text", ["t/0@4=OFFSET", "t=4", "other/0@4=3"])
def test_a_place_to_resume_at_must_be_as_the_halt_gave_it(text):
    with pytest.raises(ValueError, match="copy it from the halt's message"):
        RunSettings(brokers="b:1", topic="t", lake="-", resume_at=text)


@pytest.mark.parametrize("has_ids", [False, True], ids=["as a whole", "at its claim"])
async def test_a_marker_in_the_place_of_the_last_record_read_halts(kafka, monkeypatch, has_ids):
    topic, store = kafka.create_topic(), MemoryStore()
    if has_ids:  # the same ones, as after a truncation
        monkeypatch.setattr(
            "stream_svc.kafka.aiokafka_internals.topic_ids.TopicIdentity",
            lambda *_: TopicIdentity("c", "t"),
        )
    else:
        speak_old_metadata(monkeypatch)
    send(kafka, topic, 0, *ended("a", "b"))
    await catch_up(kafka, topic, store)
    kafka.recreate_topic(topic)
    send(kafka, topic, 0, *ended("c"), in_a_transaction=True)
    while kafka.end_offsets(topic)[0] < 2:  # the transaction's marker
        await asyncio.sleep(0.05)
    send(kafka, topic, 0, *ended("d"))
    with pytest.raises(HaltError, match="--resume-at" if has_ids else "Partition 0 differs"):
        await catch_up(kafka, topic, store)
    assert jobs_in(store) == "ab"


async def test_a_check_of_the_topic_that_keeps_failing_is_an_outage(kafka, monkeypatch):
    async def fail(_):
        raise UnavailableError("no ids today")

    monkeypatch.setattr(KafkaHistory, "identity", fail)
    with pytest.raises(ServiceError, match="Kafka stayed unavailable: no ids today"):
        await catch_up(kafka, kafka.create_topic(), MemoryStore(), give_up_after="0.3s")
