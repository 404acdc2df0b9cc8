"""A mapping sees one value, whatever the encoding. Confluent's own serializer writes Protobuf."""

import asyncio
import json
from datetime import UTC, datetime
from decimal import Decimal

import aiohttp
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from stream_svc.codecs.framing import frame
from stream_svc.kafka.protoc import compiled
from stream_svc.kafka.registry import Registry
from stream_svc.kafka.schema_header import schema_id_of
from stream_svc.kafka.writer_schemas import WriterSchemas
from stream_svc.settings.kafka import RegistrySettings
from tests.support.events import as_json, confluent, header_of, single_object
from tests.support.mappings import decoder_for, events_of

MAPPING = """
SELECT value->>'at' AS time, value->>'$.job.job_name' AS job_id, value->>'status' AS event,
       value->>'$.job.cores' AS cpu, value->>'code' AS exit_code
"""
AT = datetime(2026, 1, 1, tzinfo=UTC)
RECORD = {"job": {"job_name": "a", "cores": 2.5}, "status": "FAILED", "code": 0}
EVENT = {"time": 1_767_225_600_000_000, "cluster": "default", "job_id": "a", "event": "failed"}
EVENT |= {"cpu": 2.5, "exit_code": 0}


def record_type(name, /, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}
AVRO = record_type(
    "Change",
    at={"type": "long", "logicalType": "timestamp-millis"},
    job=["null", record_type("Job", job_name="string", cores=DECIMAL)],
    status={"type": "enum", "name": "Status", "symbols": ["FAILED"]},
    code="int",
)
JOB_PROTO = 'syntax = "proto3"; package a; message Job { string job_name = 1; double cores = 2; }'
PROTO = """
syntax = "proto3";
package b;
import "google/protobuf/timestamp.proto";
import "google/type/date.proto";
import "confluent/meta.proto";
import "shared/job.proto";
message Other { google.type.Date day = 1 [(confluent.field_meta) = {doc: "When."}]; }
message Outer {
  message Change {
    enum Status { FAILED = 0; }
    google.protobuf.Timestamp at = 1; a.Job job = 2; Status status = 3; int32 code = 4;
  }
}
"""


async def read(registry, values, schema_ids=None):
    decoder, no_schema = decoder_for(MAPPING), {}
    decoder.add_schema(header_of(AVRO), AVRO)
    framed = frame(values, "t", schema_ids and pa.array(schema_ids, pa.large_binary()))
    access = RegistrySettings(schema_registry=registry.url).registry_access
    async with aiohttp.ClientSession() as session:
        await WriterSchemas(Registry(access, session), decoder, 0).fetch_all(framed, no_schema)
    return decoder.decode(framed, no_schema)


@pytest.fixture(scope="module")
def message():
    files = {"change.proto": PROTO, "shared/job.proto": JOB_PROTO}
    pool = descriptor_pool.DescriptorPool()
    for file in FileDescriptorSet.FromString(asyncio.run(compiled(files))).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("b.Outer.Change"))(
        at=AT, **RECORD
    )


async def test_every_encoding_in_one_batch(registry, message):
    def framed(entry, body):
        return b"\0" + registry.add(entry).to_bytes(4) + body

    registry.add({"schemaType": "PROTOBUF", "schema": JOB_PROTO}, "job")
    reference = {"name": "shared/job.proto", "subject": "job", "version": 1}
    proto = {"schemaType": "PROTOBUF", "schema": PROTO, "references": [reference]}
    text = as_json(RECORD | {"at": AT.isoformat()})
    typed = RECORD | {"at": AT, "job": {"job_name": "a", "cores": Decimal("2.5")}}
    good = [
        text,
        framed({"schemaType": "JSON", "schema": "{}"}, text),
        confluent(typed, registry.add({"schema": json.dumps(AVRO)}), AVRO),
        single_object(typed, AVRO),
        framed(proto, b"\4\2\0" + message.SerializeToString()),
    ]
    bad = {
        good[1][:-1]: "cut off",
        good[2][:-1]: "cut off",
        good[4][:-1]: "cut off",
        good[4][:5] + b"\2\x10": "does not match",
        framed(proto | {"references": []}, b"\0"): "shared/job.proto: File not found",
        framed(proto | {"references": [reference | {"name": "../x"}]}, b"\0"): "not a plain",
        framed({"schemaType": "XML", "schema": ""}, b""): "its type is XML",
        b"\0\0\0\1\0": "does not have it",
    }
    result = await read(registry, [*good, *bad])
    assert events_of(result) == [EVENT] * len(good)
    assert [reject.payload for reject in result.rejects.values()] == list(bad)
    for reject, words in zip(result.rejects.values(), bad.values(), strict=True):
        assert words in reject.reason


async def test_protobuf_from_confluents_serializer_with_its_id_in_a_header(registry, message):
    client = SchemaRegistryClient({"url": registry.url})
    options = {"schema.id.serializer": header_schema_id_serializer}
    context = SerializationContext("t", MessageField.VALUE, headers := [])
    value = ProtobufSerializer(type(message), client, options)(message, context)
    result = await read(registry, [value], [schema_id_of(value, headers, is_mapped=True)])
    assert events_of(result) == [EVENT], result.rejects
