"""A wrong setting gets one message at the start. Once running, an outage is retried."""

import os
import socket

import pytest

from tests.support.commands import Service, cli, run_until_idle
from tests.support.events import SCHEMA, as_json, confluent, event, produce, simulated
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals, lake_rows
from tests.testbed.process import free_port

EVENTS = simulated(1000)
ORACLE = Oracle.of_one_arrival(EVENTS)


@pytest.fixture
def silent_port():
    """It accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def assert_one_message(output, *words):
    [line] = output.splitlines()
    assert line.startswith("Error: ")
    for word in words:
        assert word in line


def run(*flags, status=1, **options):
    nowhere = ["--brokers", f"127.0.0.1:{free_port()}", "--topic", "t", "--http", "127.0.0.1:0"]
    return cli("run", *nowhere, *flags, status=status, **options)


@pytest.mark.parametrize("command", ["run", "forward"])
@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_a_wrong_broker_address(command, listening, silent_port, lake):
    address = f"127.0.0.1:{silent_port if listening else free_port()}"
    own = ["--lake", lake, "--http", "127.0.0.1:0"] if command == "run" else ["-"]
    output = cli(command, *own, "--brokers", address, "--topic", "t", status=1)
    assert_one_message(output, "cannot reach a Kafka broker", address)


def test_an_absent_topic(kafka, lake):
    topic = kafka.create_topic()
    output = run_until_idle(kafka, f"{topic}x", lake, status=1)
    assert_one_message(output, f"'{topic}x' does not exist", f"did you mean '{topic}'")
    output = cli("forward", "-", "--brokers", kafka.address, "--topic", "absent", status=1)
    assert_one_message(output, "'absent' does not exist")


def test_an_unwritable_lake(tmp_path):
    (tmp_path / "file").touch()
    lake = tmp_path / "file" / "lake"
    assert_one_message(run("--lake", lake), f"cannot write to the lake {lake}")


def test_an_unusable_bucket(minio):
    assert_one_message(run("--lake", "s3://absent/lake"), "s3://absent/lake", "NoSuchBucket")
    output = run("--lake", minio.new_lake(), env=os.environ | {"AWS_SECRET_ACCESS_KEY": "hunter2"})
    assert_one_message(output, "SignatureDoesNotMatch")
    assert "hunter2" not in output
    minio.kill()
    assert_one_message(run("--lake", minio.new_lake()), "cannot write to the lake", "refused")


def test_a_taken_port(lake, silent_port):
    output = run("--lake", lake, "--http", f"127.0.0.1:{silent_port}")
    assert_one_message(output, str(silent_port), "in use", "--http")


def test_a_misspelt_setting(lake):
    output = run("--lake", lake, env=os.environ | {"STREAM_SVC_TOPICS": "t"}, status=2)
    assert_one_message(output, "did you mean STREAM_SVC_TOPIC?")
    assert "--flush-interval" in run("--lake", lake, "--flush-intervall", "1s", status=2)
    assert not lake.exists()


def test_a_missing_file(lake):
    assert_one_message(cli("ingest", "absent.json", "--lake", lake, status=2), "absent.json")
    assert not lake.exists()


def test_a_broker_outage_is_retried(own_kafka, lake, tmp_path):
    topic = own_kafka.create_topic(partitions=2)
    produce(own_kafka, topic, EVENTS[:500])
    with Service(own_kafka, topic, lake, tmp_path) as service:
        service.wait_for_metric("records_total", 500)
        own_kafka.kill()
        service.wait_for_problem("Kafka")
        assert service.metric("ready") == 0
        assert service.get("/healthz")[0] == 200
        own_kafka.start()
        produce(own_kafka, topic, EVENTS[500:])
        service.wait_for(lambda: len(lake_rows(lake, "events")) == 1000, "the rest")
        service.wait_for(service.is_ready, "it to be ready again")
        service.wait_for_metric("ready", 1)
        own_kafka.kill()
        service.terminate()
    assert_lake_equals(lake, ORACLE)
    assert len(service.log.splitlines()) < 20


def test_a_store_outage_is_retried(kafka, minio, tmp_path):
    topic, lake = kafka.create_topic(partitions=2), minio.new_lake()
    with Service(kafka, topic, lake, tmp_path) as service:
        minio.kill()
        produce(kafka, topic, EVENTS)
        service.wait_for_problem("the lake")
        service.wait_for_metric("records_total", 1000)
        service.wait_for(lambda: service.metric("commit_failures_total", cause="store"), "a count")
        minio.start()
        service.wait_for_metric("rows_committed_total", 1000, table="events")
        service.wait_for(service.is_ready, "it to be ready again")
        service.terminate()
    assert_lake_equals(minio.download(lake, tmp_path / "copy"), ORACLE)


@pytest.mark.parametrize(
    "fault", [(503, {}), (404, {"error_code": 404})], ids=["503", "wrong path"]
)
def test_a_registry_outage_is_a_retry_and_never_a_reject(kafka, registry, lake, tmp_path, fault):
    topic, schema_id = kafka.create_topic(), registry.add({"schema": as_json(SCHEMA).decode()})
    url = registry.url.replace("//", "//user:hunter2@")
    with Service(kafka, topic, lake, tmp_path, "--schema-registry", url) as service:
        registry.fault = fault
        produce(kafka, topic, [confluent(event("running"), schema_id)])
        service.wait_for_problem("schema registry")
        assert "hunter2" not in service.get("/readyz")[1] + service.log
        produce(kafka, topic, [as_json(event("succeeded", 7))])
        registry.fault = None
        service.wait_for(lambda: lake_rows(lake, "jobs"), "the job")
    assert [job["run_seconds"] for job in lake_rows(lake, "jobs")] == [7]
    assert not lake_rows(lake, "rejects")
