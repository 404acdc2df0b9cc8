"""Jobs whose events go to several partitions are noticed, and healthy feeds are left alone."""

import asyncio
import itertools
import zlib

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions
from structlog.testing import capture_logs

from stream_svc.service.command import service
from stream_svc.service.job_sample import SAMPLED_JOBS
from stream_svc.settings.commands import RunSettings
from tests.support.commands import metric
from tests.support.events import as_json, event, produce, simulated
from tests.testbed.process import http_get, wait_until

JOBS = [str(number) for number in range(20)]


def lives(*steps, jobs=JOBS, start=0, **fields):
    timed = enumerate(steps, start)
    return [event(step, 60 * minute, job, **fields) for minute, step in timed for job in jobs]


def send(kafka, topic, events, partition_of):
    producer = Producer(kafka.config)
    for one in events:
        producer.produce(topic, as_json(one), partition=partition_of(one))
    assert producer.flush(60) == 0


async def catch_up(kafka, lake, *topics):
    """What a replica counts, logs and shows once it has read these topics."""
    settings = RunSettings(
        brokers=kafka.address, topic=topics, lake=str(lake), http="127.0.0.1:0", group=topics[0]
    )
    with capture_logs() as logs:
        async with service(settings) as (replica, http):
            replica.drain = True
            await replica.run(asyncio.Event(), lambda: None)
            page, metrics = [
                (await asyncio.to_thread(http_get, f"http://{http}/{path}"))[1]
                for path in ("", "metrics")
            ]
    warnings = [log for log in logs if "jobs are spread" in log["event"]]
    count = metric(metrics, "jobs_spread_total")
    assert bool(count) == bool(warnings) == ("stream-svc repair" in page)
    assert all("cluster/job_id" in log["event"] and "repair" in log["event"] for log in warnings)
    return count


@pytest.mark.parametrize("field", ["time", "event"])
async def test_a_key_that_is_not_the_job(kafka, lake, field):
    topic, events = kafka.create_topic(partitions=3), lives("submitted", "running", "succeeded")
    values = list(dict.fromkeys(one[field] for one in events))
    send(kafka, topic, events, lambda one: min(values.index(one[field]), 1 + (field == "time")))
    assert await catch_up(kafka, lake, topic) == len(JOBS)


async def test_no_key_among_more_jobs_than_are_sampled_and_no_echo_after_a_restart(kafka, lake):
    topic, turns = kafka.create_topic(partitions=3), itertools.cycle(range(3))
    many = list(map(str, range(10 * SAMPLED_JOBS)))
    send(kafka, topic, lives("submitted", "running", "failed", jobs=many), lambda _: next(turns))
    assert await catch_up(kafka, lake, topic) == SAMPLED_JOBS
    produce(kafka, topic, lives("submitted", "running", jobs=[f"keyed-{job}" for job in JOBS]))
    assert await catch_up(kafka, lake, topic) == 0


async def test_added_partitions(kafka, lake):
    topic = kafka.create_topic()
    produce(kafka, topic, lives("submitted", "running"))
    assert await catch_up(kafka, lake, topic) == 0
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: len(kafka.end_offsets(topic)) == 2, "the new partition")
    send(kafka, topic, lives("succeeded", start=2), lambda one: int(one["job_id"]) % 2)
    assert await catch_up(kafka, lake, topic) == len(JOBS) / 2


@pytest.mark.parametrize(
    "elsewhere",
    [lives("running", "succeeded", start=1, task_id="t"), lives("usage", start=2)],
    ids=["tasks", "usage"],
)
async def test_two_topics_whose_replicas_own_one_partition_each(kafka, lake, elsewhere):
    first, second = kafka.create_topic(), kafka.create_topic()
    produce(kafka, first, elsewhere)
    produce(kafka, second, lives("submitted", "running", "suspended", "resumed", "succeeded"))
    assert await catch_up(kafka, lake, first) == 0
    assert await catch_up(kafka, lake, second) == len(JOBS)


async def test_a_healthy_feed_from_its_middle_with_any_partitioner_and_reused_ids(kafka, lake):
    topic = kafka.create_topic(partitions=3)
    events = simulated(3000)[1000:]
    send(kafka, topic, events, lambda one: zlib.crc32(one["job_id"].encode()) % 3)
    for partition, steps in enumerate([["failed"], ["submitted", "failed"], ["submitted"]]):
        again = lives(*steps, start=10 * partition, cluster="keyed-by-set")
        send(kafka, topic, again, lambda _, partition=partition: partition)
    assert await catch_up(kafka, lake, topic) == 0
