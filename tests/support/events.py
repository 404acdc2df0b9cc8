"""Events for tests, encoded without the product's help."""

import io
import itertools
import json
from pathlib import Path

import fastavro
from confluent_kafka import Consumer, Producer, TopicPartition
from fastavro.schema import fingerprint, to_parsing_canonical_form

from stream_svc.demo.simulator import simulate
from tests.support.oracle import SECOND

SCHEMA, FIRST_SCHEMA = (
    json.loads((Path(__file__).parents[2] / "schemas" / name).read_text())
    for name in ("job_event.avsc", "released/job_event-1.avsc")
)
SECOND_SCHEMA = SCHEMA | {"fields": SCHEMA["fields"][:32]}
T0 = 1_790_000_000


def event(name, /, seconds=0, job_id="1", **fields):
    """`seconds` after T0, with its time in microseconds."""
    time = round((T0 + seconds) * SECOND)
    return {"time": time, "cluster": "c", "job_id": job_id, "event": name} | fields


def simulated(count, seed=1):
    return list(itertools.islice(simulate(seed, T0 * SECOND, jobs_per_hour=60), count))


def as_json(record):
    return json.dumps(record).encode()


def json_lines(records):
    return b"".join(as_json(record) + b"\n" for record in records)


def avro_body(record, schema=SCHEMA):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, record)
    return buffer.getvalue()


def header_of(schema):
    return b"\xc3\x01" + bytes.fromhex(
        fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    )


HEADER = header_of(SCHEMA)
WRITTEN_SCHEMAS = {header_of(one): one for one in (FIRST_SCHEMA, SECOND_SCHEMA, SCHEMA)}


def single_object(record, schema=SCHEMA):
    return (HEADER if schema is SCHEMA else header_of(schema)) + avro_body(record, schema)


def confluent(record, schema_id, schema=SCHEMA):
    return b"\0" + schema_id.to_bytes(4) + avro_body(record, schema)


def container(records, schema=SCHEMA, **options):
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema, records, **options)
    return buffer.getvalue()


def produce(kafka, topic, records, encode=as_json, timestamp=0, key=None, **config):
    """Send events, keyed by job, or raw values to partition 0, with confluent-kafka."""
    options = {name.replace("_", "."): value for name, value in config.items()}
    options |= {"partitioner": "murmur2_random", "enable.idempotence": True}
    producer, errors = Producer(kafka.config | options), []
    for record in records:
        where = {"value": record, "partition": 0}
        if isinstance(record, dict):
            where = {
                "value": encode(record),
                "key": key or f"{record['cluster']}/{record['job_id']}",
            }
        producer.produce(
            topic, timestamp=timestamp, on_delivery=lambda e, _: errors.append(e), **where
        )
    assert producer.flush(60) == 0
    assert not any(errors)


def consume(kafka, topic):
    """Every message now in the topic."""
    ends = kafka.end_offsets(topic)
    consumer = Consumer(kafka.config | {"group.id": f"{topic}-reader", "enable.auto.commit": False})
    consumer.assign([TopicPartition(topic, number, 0) for number in range(len(ends))])
    messages = consumer.consume(sum(ends), timeout=30)
    consumer.close()
    assert len(messages) == sum(ends)
    return messages


def read_single_object(value):
    header, body = value[: len(HEADER)], value[len(HEADER) :]
    return fastavro.schemaless_reader(io.BytesIO(body), WRITTEN_SCHEMAS[header], SCHEMA)
