"""Apicurio, a real registry. It runs only when named: pytest tests/system/prove_registry.py"""

import json
import os
import shutil

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.support.commands import Service
from tests.support.events import FIRST_SCHEMA, SCHEMA, confluent, event, produce
from tests.support.forwarding import forward_once, sent_to, steps
from tests.support.rows import lake_rows
from tests.system.test_registry import STEP, job
from tests.testbed import install
from tests.testbed.process import Process, free_port, http_get

VERSION = "2.6.13.Final"


@install.once
def apicurio():
    root = install.HOME / "apicurio"
    jar = root / f"apicurio-registry-app-{VERSION}-runner.jar"
    if not jar.exists():
        artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        goal = ["dependency:copy", artifact, f"-DoutputDirectory={root}"]
        install.run("mvn", "-B", "-q", "-f", install.POM, *goal)
        shutil.unpack_archive(next(root.glob("*.tar.gz")), root)
    return jar


class Apicurio(Process):
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/apis/ccompat/v7"
        options = ["-Xmx512m", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
        command = [install.java(), *options, "-jar", apicurio()]
        super().__init__(command, folder / "apicurio.log", {"PATH": os.environ["PATH"]})

    def is_ready(self):
        return http_get(f"{self.url}/subjects")[0] == 200


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with install.installed(lambda: Apicurio(tmp_path_factory.mktemp("apicurio"))) as server:
        yield server


@pytest.fixture
def topic(kafka, registry):
    """The jobs 1 to 3, in two versions of our schema and in one with a reference, and a bad id."""
    topic, client = kafka.create_topic(), SchemaRegistryClient({"url": registry.url})
    client.register_schema("step", Schema(json.dumps(STEP)))
    referring = Schema(
        json.dumps(job(job_id="string", event="lib.Step")),
        references=[SchemaReference("lib.Step", "step", 1)],
    )
    schemas = (json.dumps(FIRST_SCHEMA), json.dumps(SCHEMA), referring)
    for name, schema in zip("123", schemas, strict=True):
        serializer = AvroSerializer(client, schema, conf={"subject.name.strategy.type": "TOPIC"})
        context = SerializationContext(f"{topic}-{name}", MessageField.VALUE)
        produce(kafka, topic, [serializer(event("failed", 0, name), context)])
    produce(kafka, topic, [confluent(event("failed", 0, "unknown"), 9999)])
    return topic


def test_run_reads_versions_and_references(kafka, registry, topic, lake, tmp_path):
    flags = "--schema-registry", registry.url, "--schema-registry-wait", "1s"
    with Service(kafka, topic, lake, tmp_path, *flags) as service:
        service.wait_for_metric("rows_committed_total", 3, table="events")
        service.wait_for_metric("rows_committed_total", 1, table="rejects")
        service.terminate()
    assert sorted(one["job_id"] for one in lake_rows(lake, "jobs")) == list("123")
    assert "9999" in lake_rows(lake, "rejects")[0]["reason"]


async def test_forward_reads_them_too(kafka, registry, topic):
    target, given = kafka.create_topic(), {"schema_registry_wait": "1s"}
    await forward_once(kafka, target, f"kafka:///{topic}", schema_registry=registry.url, **given)
    sent, [reason] = sent_to(kafka, target)
    assert sorted(steps(sent)) == [(name, "failed") for name in "123"]
    assert "9999" in reason
