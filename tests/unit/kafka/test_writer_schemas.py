"""Schemas from a registry: what its answers mean, how long records wait, and references."""

import json
from types import SimpleNamespace

import aiohttp
import pyarrow as pa
import pytest

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.errors import UnavailableError
from stream_svc.kafka import writer_schemas
from stream_svc.kafka.registry import Registry
from stream_svc.kafka.writer_schemas import SchemaAwaitedError, WriterSchemas
from stream_svc.settings.kafka import RegistrySettings
from tests.support.events import SCHEMA, avro_body, confluent, event
from tests.testbed.registry import UNKNOWN_ID, guid_of

OURS = {"schema": json.dumps(SCHEMA)}
RUNNING = event("running")


class Reading:
    """Retries as the service does, on a clock that only its retries move."""

    def __init__(self, url, session):
        access = RegistrySettings(schema_registry=url).registry_access
        self.decoder, self.now = Decoder("c"), 1000
        self.schemas = WriterSchemas(Registry(access, session), self.decoder, 32)

    async def __call__(self, records, topic="t", schema_ids=None, meanwhile=lambda: None):
        ids = schema_ids and pa.array(schema_ids, pa.large_binary())
        framed, no_schema, began = frame(records, topic, ids), {}, self.now
        while True:
            try:
                await self.schemas.fetch(framed, no_schema)
                break
            except SchemaAwaitedError:
                self.now += 1
                meanwhile()
        decoded = self.decoder.decode(framed, no_schema)
        return SimpleNamespace(
            waited=self.now - began,
            events=decoded.events.to_pylist(),
            reasons=[one.reason for one in decoded.rejects.values()],
        )


@pytest.fixture
async def read(registry, monkeypatch, request):
    async with aiohttp.ClientSession() as session:
        reading = Reading(registry.url + getattr(request, "param", ""), session)
        monkeypatch.setattr(writer_schemas, "time", SimpleNamespace(monotonic=lambda: reading.now))
        yield reading


def junk(*numbers):
    return [confluent(RUNNING, number) for number in numbers]


@pytest.mark.parametrize("product", UNKNOWN_ID)
async def test_each_registrys_unknown_id_is_rejected_after_the_wait(registry, read, product):
    registry.product = product
    own, other = registry.add(OURS, "t-value"), registry.add(OURS, "named.by.Record")
    got = await read([*junk(own, other, 99), b"\x01" + bytes(30)])
    assert (got.waited, len(got.events)) == (32, 2)
    assert got.reasons[0].startswith("unknown schema id 99")
    assert got.reasons[1].startswith("unknown schema GUID 00000000-")


@pytest.mark.parametrize("record", [*junk(1), b"\x01" + bytes(30)], ids=["id", "guid"])
@pytest.mark.parametrize(
    "fault", [(404, "<html>"), (404, {"error_code": 404}), (500, {"error_code": 40403}), (200, {})]
)
async def test_an_unclear_answer_is_an_outage(registry, read, fault, record):
    registry.fault = fault
    with pytest.raises(UnavailableError, match=f"HTTP {fault[0]}"):
        await read([record])


@pytest.mark.parametrize("read", ["/apis/registry/v3"], indirect=True)
async def test_a_wrong_url_is_an_outage(registry, read):
    with pytest.raises(UnavailableError, match="Check its URL"):
        await read(junk(registry.add(OURS)))


async def test_redpandas_refusal_is_an_outage_if_the_topics_subject_is_refused_too(registry, read):
    registry.product, registry.hidden = "redpanda with ACLs", {"t-value"}
    with pytest.raises(UnavailableError, match="forbids"):
        await read(junk(registry.add(OURS, "t-value")))


async def test_a_headers_guid_is_not_rejected_for_want_of_the_route(registry, read):
    registry.product = "karapace"
    with pytest.raises(UnavailableError, match="no route /schemas/guids/"):
        await read([avro_body(RUNNING)], schema_ids=[b"\x01" + guid_of(OURS).bytes])


async def test_a_follower_that_lags_costs_no_record_and_no_patience(registry, read):
    registry.hidden.add("t-value")
    got = await read(junk(registry.add(OURS, "t-value")), meanwhile=registry.hidden.clear)
    assert (got.waited, len(got.events)) == (1, 1)
    assert (await read(junk(99))).waited == 32


async def test_an_id_is_waited_for_once_and_used_when_it_appears(registry, read):
    assert [(await read(junk(1))).waited for _ in range(3)] == [32, 0, 0]
    registry.add(OURS)
    assert len((await read(junk(1))).events) == 1


async def test_many_ids_in_a_batch_share_one_wait(registry, read):
    got = await read(junk(*range(1, 201)))
    assert (got.waited, len(got.reasons)) == (32, 200)
    assert registry.lookups == 2 * (200 + 32)


async def test_ids_one_after_another_use_up_one_topics_patience_for_a_time(read):
    waits = [(await read(junk(number))).waited for number in range(1, 11)]
    assert waits == [32, 16, 8, 4, 2, 1, 1, 1, 1, 1]
    assert (await read(junk(1), "other")).waited == 32
    read.now += 120 * 32
    assert [(await read(junk(number))).waited for number in (1, 11)] == [0, 32]


async def test_an_outage_does_not_count_as_waiting(registry, read):
    with pytest.raises(UnavailableError, match="503"):
        await read(junk(1), meanwhile=lambda: setattr(registry, "fault", (503, {})))
    read.now, registry.fault = read.now + 100, None
    assert (await read(junk(1))).waited == 32


def record(name, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def entry(schema, *subjects, version=1):
    references = [{"name": one, "subject": one, "version": version} for one in subjects]
    return {"schema": json.dumps(schema), "references": references}


def job(**types):
    return record(
        "site.Job", time="long", cluster="string", job_id="string", **{"event": "string"} | types
    )


async def test_one_id_is_another_schema_in_another_topics_context(registry, read):
    schemas = {
        "a": job(owner="string", queue="string"),
        "b": job(queue="string", owner="string"),
    }
    for topic, schema in schemas.items():
        assert registry.add(entry(schema), f":.{topic}:{topic}-value") == 1
    for topic, schema in schemas.items():
        [one] = (
            await read([confluent(RUNNING | {"owner": "u", "queue": "q"}, 1, schema)], topic)
        ).events
        assert (one["owner"], one["queue"]) == ("u", "q")


@pytest.mark.parametrize("context", ["", ":.site:"])
@pytest.mark.parametrize("by_guid", [False, True])
async def test_nested_and_shared_references(registry, read, context, by_guid):
    step = {"type": "enum", "name": "Step", "namespace": "lib", "symbols": ["held", "running"]}
    registry.add(entry(step | {"symbols": ["running", "held"]}), ":.other:lib/step")
    registry.add(entry(step), f"{context}lib/step")
    registry.add(entry(record("lib.Was", step="Step"), "lib/step"), f"{context}was")
    registry.deleted.add(f"{context}was")
    types = {"was": {"type": "array", "items": ["null", "lib.Was"]}, "event": "lib.Step"}
    root = entry(
        record("site.Job", **types, time="long", cluster="string", job_id="string"),
        "was",
        "lib/step",
        version=-1,
    )
    number = registry.add(root, f"{context}t-value")
    types["was"]["items"][1] = record("lib.Was", step=step)
    written = record("site.Job", **types, time="long", cluster="string", job_id="string")
    header = b"\x01" + guid_of(root).bytes if by_guid else b"\0" + number.to_bytes(4)
    got = await read([header + avro_body(RUNNING | {"was": [{"step": "held"}]}, written)])
    assert (got.reasons, [one["event"] for one in got.events]) == ([], ["running"])


async def test_references_in_a_cycle_end(registry, read):
    registry.add(entry(record("site.A", b=["null", "B"]), "b"), "a")
    registry.add(entry(record("site.B", a=["null", "A"]), "a"), "b")
    unused, used = (registry.add(entry(one, "a")) for one in (job(), job(a="A")))
    got = await read([confluent(RUNNING, number, job()) for number in (unused, used)])
    assert len(got.events) == 1
    assert "site.A contains itself" in got.reasons[0]


@pytest.mark.parametrize("version", [1, 2], ids=["subject", "version"])
async def test_a_missing_reference_is_waited_for_and_named(registry, read, version):
    for _ in range(version - 1):
        registry.add(entry("int"), "a")
    got = await read(junk(registry.add(entry(job(a="A"), "a", version=version))))
    assert got.waited == 32
    assert f"refers to version {version} of the subject 'a'" in got.reasons[0]


@pytest.mark.parametrize(
    ("referenced", "words"),
    [
        ({"schema": "{"}, "not valid JSON"),
        ({"schema": "x", "schemaType": "PROTOBUF"}, "is PROTOBUF"),
        ({"schema": '{"type": "record"}'}, "not valid Avro"),
        ({"schema": '"int"'}, "not valid Avro"),
        ({"schema": '"int"', "references": [{}]}, "no subject"),
    ],
)
async def test_a_bad_reference_is_rejected_at_once(registry, read, referenced, words):
    registry.add(referenced, "a")
    got = await read(junk(registry.add(entry(job(a="A"), "a"))))
    assert got.waited == 0
    assert words in got.reasons[0]
