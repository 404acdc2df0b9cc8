"""`run` and `forward` with a schema registry, and confluent-kafka's serializer as the producer."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from xxhash import xxh3_64_hexdigest

from tests.support.commands import Service
from tests.support.events import SCHEMA, as_json, confluent, event, produce
from tests.support.forwarding import following, forward_once, sent_to, step_until, steps
from tests.support.rows import lake_rows

OURS = {"schema": json.dumps(SCHEMA)}
START = {"time": "long", "cluster": "string"}
STEP = {"type": "enum", "name": "lib.Step", "symbols": ["running", "failed"]}


def job(**types):
    fields = [{"name": name, "type": kind} for name, kind in (START | types).items()]
    return {"type": "record", "name": "site.Job", "fields": fields}


def send(kafka, topic, messages):
    producer = Producer(kafka.config)
    for value, headers in messages:
        producer.produce(topic, value, partition=0, headers=headers)
    assert producer.flush(60) == 0


def with_guid_in_header(registry, topic, schema, one):
    conf = {"subject.name.strategy.type": "TOPIC"}
    conf["schema.id.serializer"] = header_schema_id_serializer
    serializer = AvroSerializer(SchemaRegistryClient({"url": registry.url}), schema, conf=conf)
    context = SerializationContext(topic, MessageField.VALUE, [("traceparent", b"00")])
    return serializer(one, context), context.headers


@pytest.fixture
def two_topics(kafka, registry):
    """The jobs 1 to 5, and one record that is cut off."""
    topics = kafka.create_topic(), kafka.create_topic()
    orders = job(job_id="string", event="string"), job(event="string", job_id="string")
    for name, topic, schema in zip("12", topics, orders, strict=True):
        assert registry.add({"schema": json.dumps(schema)}, f":.c{name}:{topic}-value") == 1
        produce(kafka, topic, [confluent(event("failed", 0, name), 1, schema)])
    registry.add({"schema": json.dumps(STEP)}, "step")
    referring = Schema(
        json.dumps(job(job_id="string", event="lib.Step")),
        references=[SchemaReference("lib.Step", "step", 1)],
    )
    value, headers = with_guid_in_header(registry, "any", OURS["schema"], event("failed", 0, "3"))
    messages = [
        (value[:9], headers),
        with_guid_in_header(registry, "any", referring, event("failed", 0, "4")),
        (as_json(event("failed", 0, "5")), headers),
        (value, headers),
    ]
    send(kafka, topics[0], messages)
    return topics, dict(headers)["__value_schema_id"], value


def test_run_reads_contexts_references_and_headers(kafka, registry, lake, tmp_path, two_topics):
    topics, guid, value = two_topics
    flags = "--schema-registry", registry.url
    with Service(kafka, ",".join(topics), lake, tmp_path, *flags) as service:
        service.wait_for_metric("rows_committed_total", 5, table="events")
        service.terminate()
    assert sorted(one["job_id"] for one in lake_rows(lake, "jobs")) == list("12345")
    assert [one["payload"] for one in lake_rows(lake, "rejects")] == [guid + value[:9]]
    # Earlier releases ignored headers, so an anchor must be of Kafka's own value.
    newest = max(lake.glob(f"_meta/kafka-{topics[0]}-*/commits/*.json"))
    assert xxh3_64_hexdigest(value) in newest.read_text()


async def test_forward_reads_contexts_references_and_headers(kafka, registry, two_topics):
    topic = kafka.create_topic()
    source = f"kafka:///{','.join(two_topics[0])}"
    await forward_once(kafka, topic, source, schema_registry=registry.url)
    sent, [reason] = sent_to(kafka, topic)
    assert sorted(steps(sent)) == [(name, "failed") for name in "12345"]
    assert "cut off" in reason


def test_run_waits_in_the_open_and_only_so_long(kafka, registry, lake, tmp_path):
    topic, registry.product = kafka.create_topic(), "apicurio with legacy ids"
    flags = "--schema-registry", registry.url, "--schema-registry-wait", "6s"
    with Service(kafka, topic, lake, tmp_path, *flags) as service:
        produce(kafka, topic, [confluent(event("failed", 0, str(n)), n) for n in range(1, 40)])
        service.wait_for_problem("unknown schema id 1.*Waiting up to 6 s")
        registry.add(OURS)
        service.wait_for_metric("rows_committed_total", 38, table="rejects")
        produce(kafka, topic, [confluent(event("failed", 0, "later"), registry.add(OURS))])
        service.wait_for_metric("rows_committed_total", 2, table="events")
        assert service.is_ready()
        assert service.log.count("waiting for a schema") == 1


async def test_forward_waits_in_the_open(kafka, registry):
    source, topic = kafka.create_topic(), kafka.create_topic()
    produce(kafka, source, [confluent(event("failed"), 1)])
    async with following(kafka, topic, f"kafka:///{source}", schema_registry=registry.url) as parts:
        await step_until(parts.forwarder, parts.forwarder.problems)
        assert "Waiting up to 30 s" in parts.forwarder.problems()[0]
        registry.add(OURS)
        await step_until(parts.forwarder, lambda: not parts.forwarder.problems())
    sent, rejects = sent_to(kafka, topic)
    assert (steps(sent), rejects) == ([("1", "failed")], [])


async def test_forward_without_follow_sits_out_the_wait(kafka, registry):
    source, topic, registry.product = (
        kafka.create_topic(),
        kafka.create_topic(),
        "apicurio with legacy ids",
    )
    produce(kafka, source, [confluent(event("failed"), n) for n in (9, registry.add(OURS))])
    given = {"schema_registry": registry.url, "schema_registry_wait": "1s"}
    outcome = await forward_once(kafka, topic, f"kafka:///{source}", **given)
    sent, [reason] = sent_to(kafka, topic)
    assert (outcome.problems, steps(sent)) == ([], [("1", "failed")])
    assert "unknown schema id 9" in reason
