"""Kafka topics as sources, with the forwarder in this process."""

import json
import random

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from stream_svc.errors import SettingsError, UnavailableError
from stream_svc.forward import metrics
from stream_svc.forward.sources import topics
from tests.support.events import (
    SCHEMA,
    T0,
    as_json,
    confluent,
    consume,
    event,
    produce,
    single_object,
)
from tests.support.forwarding import following, forward_once, sent_to, step_until, steps


def produce_at(kafka, records):
    """(topic, partition, milliseconds after T0, value)"""
    producer = Producer(kafka.config)
    for topic, partition, millis, value in records:
        producer.produce(topic, value, partition=partition, timestamp=T0 * 1000 + millis)
    assert producer.flush(60) == 0


async def test_topics_are_merged_by_timestamp_keyed_anew_and_resumed(kafka, monkeypatch):
    monkeypatch.setattr(topics, "ROUND_MESSAGES", 7)
    first, second, topic = kafka.create_topic(3), kafka.create_topic(2), kafka.create_topic()
    places = [(first, 0), (first, 2), (second, 1), (first, 0)]
    # One time for all, so that only Kafka's timestamps tell their order.
    events = [event("held", event_id=str(n)) for n in range(40)]
    encodings = [as_json, single_object]
    records = [(*places[n * n % 7 % 4], n, encodings[n % 2](e)) for n, e in enumerate(events)]
    produce_at(kafka, [*records[:30], (second, 0, 5, b"\xffno format"), (second, 0, 6, b'{"cut')])
    source = f"kafka://{kafka.address}/{first},{second}"
    await forward_once(kafka, topic, source)
    produce_at(kafka, records[30:])
    await forward_once(kafka, topic, source)
    sent, rejects = sent_to(kafka, topic)
    assert [one["event_id"] for one in sent] == [one["event_id"] for one in events]
    assert [reason.split(": ")[0] for reason in rejects] == [f"{second}/0:0", f"{second}/0:1"]
    assert {m.key() for m in consume(kafka, topic)} == {
        b"c/1",
        *(r.split(": ")[0].encode() for r in rejects),
    }


async def test_a_followed_topic_gives_only_committed_records_and_new_partitions(kafka, registry):
    source, topic = kafka.create_topic(), kafka.create_topic()
    schema_id = registry.add({"schema": json.dumps(SCHEMA)})
    producer = Producer(kafka.config | {"transactional.id": source})
    producer.init_transactions(60)
    given = {"schema_registry": registry.url}
    async with following(kafka, topic, f"kafka:///{source}", **given) as parts:
        for name, end in (
            ("failed", producer.abort_transaction),
            ("held", producer.commit_transaction),
        ):
            producer.begin_transaction()
            producer.produce(source, confluent(event(name), schema_id))
            producer.flush(60)
            end(60)
        await step_until(parts.forwarder, lambda: parts.recorder.value(metrics.RECORDS, "sent"))
        kafka.admin.create_partitions([NewPartitions(source, 2)])[source].result()
        produce_at(kafka, [(source, 1, 0, as_json(event("released", 1)))])
        await parts.forwarder.sources[0].close()  # spares the wait for its next metadata
        await step_until(parts.forwarder, lambda: parts.recorder.value(metrics.RECORDS, "sent") > 1)
    assert steps(sent_to(kafka, topic)[0]) == [("1", "held"), ("1", "released")]


async def test_messages_larger_than_a_fetch_are_not_skipped(kafka):
    source, topic, rng = kafka.create_topic(2), kafka.create_topic(), random.Random(1)
    hosts = [rng.randbytes(20_000).hex() for _ in range(20)]
    large = [as_json(event("running", n, str(n), hosts=hosts)) for n in range(4)]
    produce_at(kafka, [(source, n % 2, n, value) for n, value in enumerate(large)])
    await forward_once(kafka, topic, f"kafka:///{source}")
    assert [one["job_id"] for one in sent_to(kafka, topic)[0]] == ["0", "1", "2", "3"]


async def test_since_sees_whole_jobs_across_rounds(kafka, monkeypatch):
    monkeypatch.setattr(topics, "ROUND_MESSAGES", 1)
    source, topic = kafka.create_topic(), kafka.create_topic()
    old = [event("running", 0, "old"), event("failed", 9, "old"), event("usage", 11, "old")]
    kept = [event("running", 0), event("failed", 10), event("running", 0, "open")]
    produce(kafka, source, [old[0], kept[2], kept[0], *old[1:], kept[1]])
    outcome = await forward_once(kafka, topic, f"kafka:///{source}", since=T0 + 10)
    assert (steps(sent_to(kafka, topic)[0]), outcome.records["skipped"]) == (steps(kept), 3)


async def test_a_topic_is_not_forwarded_into_itself_under_any_address(kafka):
    topic, port = kafka.create_topic(), kafka.address.rpartition(":")[2]
    for address in ("", kafka.address, f"localhost:{port}"):
        with pytest.raises(SettingsError, match="into itself"):
            await forward_once(kafka, topic, f"kafka://{address}/{topic}")
    with pytest.raises(UnavailableError, match="'absent' does not exist"):
        await forward_once(kafka, topic, "kafka:///absent")
