"""TLS and SASL against one real broker with a listener of each kind."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from aiokafka.conn import create_conn

from stream_svc.client import Producer
from stream_svc.errors import HaltError, UnavailableError
from stream_svc.kafka import consumer
from stream_svc.kafka.consumer import GroupMember
from stream_svc.kafka.from_settings import brokers_of
from stream_svc.kafka.sender import Message, Sender
from stream_svc.settings.kafka import KafkaSettings
from stream_svc.settings.loading import load_settings
from tests.support.commands import Service, cli
from tests.support.events import SCHEMA, as_json, confluent, consume, event, json_lines, produce
from tests.support.rows import lake_rows
from tests.testbed.install import installed
from tests.testbed.oauth import CLIENT, SECRET, OAuthServer
from tests.testbed.process import free_port
from tests.testbed.registry import Registry
from tests.testbed.secure_kafka import KEY_PASSWORD, PASSWORD, USER, Certificates, SecureKafka

TLS = {"security_protocol": "SSL", "tls_ca_file": "ca"}
MUTUAL = TLS | {"tls_cert_file": "cert", "tls_key_file": "key"}
LOGIN = {"sasl_username": USER, "sasl_password": PASSWORD}
SASL_TLS = TLS | LOGIN | {"security_protocol": "SASL_SSL"}
SCRAM_256, SCRAM_512 = ({"sasl_mechanism": f"SCRAM-SHA-{bits}"} for bits in (256, 512))
SASL = LOGIN | SCRAM_512 | {"security_protocol": "SASL_PLAINTEXT"}
WRONG_PASSWORD = {"sasl_password": "hunter2-wrong"}


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def oauth_server(tmp_path_factory):
    with OAuthServer(tmp_path_factory.mktemp("oauth")) as server:
        yield server


@pytest.fixture(scope="module")
def broker(tmp_path_factory, certificates, oauth_server):
    folder = tmp_path_factory.mktemp("kafka")
    with installed(lambda: SecureKafka(folder, certificates, oauth_server)) as server:
        yield server


@pytest.fixture
def oauth(oauth_server):
    """The settings for the listener of that name."""
    oauth_server.lifetime_seconds, oauth_server.is_down, oauth_server.forms = 3600, False, []
    login = {"sasl_username": CLIENT, "sasl_password": SECRET, "sasl_mechanism": "OAUTHBEARER"}
    return SASL_TLS | login | {"sasl_oauth_token_url": oauth_server.token_url}


@pytest.fixture(scope="module")
def topic(broker):
    return broker.create_topic()


@pytest.fixture
def brokers_at(broker, certificates):
    """Files are given by their names in `Certificates`."""

    def brokers_at(listener, options):
        files = {
            name: getattr(certificates, value)
            for name, value in options.items()
            if name.endswith("_file") and isinstance(value, str)
        }
        flags = options | files | {"brokers": broker.listeners.get(listener, listener)}
        return brokers_of(load_settings(KafkaSettings, flags, {}))

    return brokers_at


async def send(brokers, topic):
    sender = Sender(brokers, topic)
    try:
        await sender.connect()
        assert await sender.send([Message(b"k", b"v")], pytest.fail) == []
    finally:
        await sender.close()


async def join(brokers, topic):
    member = GroupMember(brokers, "g", list, lambda: asyncio.sleep(0))
    try:
        await member.join([topic])
    finally:
        await member.leave()


@pytest.mark.parametrize(
    ("listener", "options"),
    [
        ("tls", TLS),
        ("mutual", MUTUAL),
        ("mutual12", MUTUAL),
        ("mutual", MUTUAL | {"tls_key_file": "encrypted_key", "tls_key_password": KEY_PASSWORD}),
        ("sasltls", SASL_TLS),
        ("sasltls", SASL_TLS | SCRAM_256),
        ("sasltls", SASL_TLS | SCRAM_512),
        ("sasl", SASL),
    ],
)
async def test_the_right_settings_get_in(broker, brokers_at, topic, listener, options):
    [before] = broker.end_offsets(topic)
    brokers = brokers_at(listener, options)
    await send(brokers, topic)
    assert broker.end_offsets(topic) == [before + 1]
    assert "hunter2" not in f"{brokers!r} {brokers} {brokers.client_options()}"


MISTAKES = {
    "password, PLAIN": ("sasltls", SASL_TLS | WRONG_PASSWORD, "wrong user name or password"),
    "password, SCRAM": ("sasl", SASL | WRONG_PASSWORD, "wrong user name or password for 'alice'"),
    "user": ("sasl", SASL | {"sasl_username": "bob"}, "wrong user name or password for 'bob'"),
    "mechanism": ("sasl", SASL | SCRAM_256, "mechanism SCRAM-SHA-256, only SCRAM-SHA-512"),
    "no login": ("sasltls", TLS, r"requires a SASL login \(PLAIN, SCRAM.* to SASL_SSL"),
    "no login or TLS": ("sasl", {}, "requires a SASL login.* to SASL_PLAINTEXT"),
    "needless login": ("tls", SASL_TLS, "does not use SASL.* to SSL"),
    "CA": ("tls", TLS | {"tls_ca_file": "other_ca"}, "not signed by a CA in --tls-ca-file"),
    "no CA": ("tls", {"security_protocol": "SSL"}, "not signed by a CA of this system"),
    "expired": ("expired", TLS, "certificate has expired"),
    "advertised name": ("misnamed", TLS, "advertised.listeners.*not valid for the host name 'loc"),
    "no certificate": ("mutual", TLS, "requires a client certificate"),
    "no certificate, TLS 1.2": ("mutual12", TLS, "requires a client certificate"),
    "stranger": ("mutual", TLS | {"tls_cert_file": "stranger"}, "refuses the client certificate"),
    "plaintext to TLS": ("tls", {}, "expects TLS, not plaintext.* to SSL"),
    "plaintext to mutual TLS": ("mutual12", {}, "expects TLS, not plaintext"),
    "SASL to TLS": ("sasltls", SASL, "expects TLS, not plaintext.* to SASL_SSL"),
    "TLS to plaintext": ("plaintext", TLS, "speaks plaintext, not TLS.* to PLAINTEXT"),
    "TLS to SASL": ("sasl", SASL_TLS, "speaks plaintext, not TLS.* to SASL_PLAINTEXT"),
}


@pytest.mark.parametrize(
    ("contact", "mistake"),
    [(send, mistake) for mistake in MISTAKES]
    + [(join, mistake) for mistake in ("mechanism", "CA", "advertised name", "no certificate")],
)
async def test_each_mistake_is_named(brokers_at, topic, contact, mistake):
    listener, options, words = MISTAKES[mistake]
    with pytest.raises(UnavailableError, match=words) as refusal:
        await contact(brokers_at(listener, options), topic)
    assert "hunter2" not in str(refusal.value)


async def test_a_wrong_host_name_is_named_before_a_broker_that_is_down(broker, brokers_at, topic):
    misnamed = broker.listeners["tls"].replace("127.0.0.1", "localhost")
    brokers = brokers_at(f"127.0.0.1:{free_port()},{misnamed}", TLS)
    with pytest.raises(UnavailableError, match=f"at {misnamed}, .*not valid for the host name"):
        await send(brokers, topic)


async def test_a_running_client_takes_up_renewed_files(broker, brokers_at, certificates, tmp_path):
    password, ca = tmp_path / "password", tmp_path / "ca.pem"
    password.write_text("stale\n")
    shutil.copy(certificates.other_ca, ca)
    renewable = {"sasl_password": None, "sasl_password_file": password, "tls_ca_file": ca}
    options = brokers_at("sasltls", SASL_TLS | renewable).client_options()
    host, port = options.pop("bootstrap_servers")[0].split(":")

    async def connect():
        await (await create_conn(host, int(port), **options)).close()

    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        await connect()
    shutil.copy(certificates.ca, ca)
    with pytest.raises(Exception, match="Invalid username or password"):
        await connect()
    password.write_text(f"{PASSWORD}\n")
    await connect()
    password.unlink()
    ca.write_text("half written")
    await connect()


async def test_a_password_that_stops_working_is_a_named_outage(
    brokers_at, topic, tmp_path, monkeypatch
):
    password, assigned = tmp_path / "password", asyncio.Event()
    password.write_text(PASSWORD)
    brokers = brokers_at("sasl", SASL | {"sasl_password": None, "sasl_password_file": password})
    member = GroupMember(brokers, "renewing", lambda _: assigned.set(), lambda: asyncio.sleep(0))

    async def outcome():
        try:
            return f"{len(await member.end_offsets())} partition"
        except UnavailableError as error:
            return str(error)

    try:
        await member.join([topic])
        await assigned.wait()
        monkeypatch.setattr(consumer, "CONTACT_TIMEOUT_SECONDS", 0.5)
        password.write_text("hunter2-wrong")
        while "wrong user name or password" not in await outcome():
            for connection in list(member._consumer._client._conns.values()):
                connection.close()
        password.write_text(PASSWORD)
        while await outcome() != "1 partition":
            await asyncio.sleep(0.05)
    finally:
        await member.leave()


async def test_a_port_that_is_closed_or_not_kafkas_is_named(brokers_at, topic):
    with pytest.raises(UnavailableError, match="connection refused"):
        await send(brokers_at(f"127.0.0.1:{free_port()}", TLS), topic)

    async def answer_as_a_web_server(reader, writer):
        await reader.read(1)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer_as_a_web_server, "127.0.0.1", 0) as server:
        for options in ({}, TLS):
            with pytest.raises(UnavailableError, match="does not speak Kafka's protocol"):
                await send(
                    brokers_at(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", options), topic
                )


def test_client_forwarder_and_service_work_and_log_no_secret(
    broker, certificates, lake, tmp_path, monkeypatch, caplog
):
    topic, address = broker.create_topic(), broker.listeners["sasltls"]
    shared = {"SECURITY_PROTOCOL": "sasl_ssl", "SASL_USERNAME": USER, "SASL_PASSWORD": PASSWORD}
    for name, value in (shared | {"TLS_CA_FILE": str(certificates.ca)}).items():
        monkeypatch.setenv(f"STREAM_SVC_{name}", value)
    monkeypatch.setenv("STREAM_SVC_LOG_LEVEL", "debug")

    caplog.set_level(logging.DEBUG)
    with Producer(address, topic) as producer, producer.job("client"):
        assert producer.flush(60)
    events = json_lines([event("running", job_id="file"), event("failed", 5, job_id="file")])
    said = cli("forward", "-", "--brokers", address, "--topic", topic, stdin=events)

    with Registry(certificates.server) as registry:
        registry.authorization = "Bearer hunter2-token"
        schema_id = registry.add({"schema": as_json(SCHEMA).decode()})
        produce(broker, topic, [confluent(event("cancelled", job_id="avro"), schema_id)])
        (tmp_path / "token").write_text("hunter2-token\n")
        flags = ["--schema-registry", registry.url, "--schema-registry-ca-file", certificates.ca]
        flags += ["--schema-registry-token-file", tmp_path / "token"]
        at_listener = type("Listener", (), {"address": address})
        with Service(at_listener, topic, lake, tmp_path, *flags) as service:
            service.wait_for(lambda: len(lake_rows(lake, "jobs")) == 3, "the jobs")
            said += "".join(service.get(p)[1] for p in ("/", "/status.json", "/metrics", "/readyz"))
            service.terminate()
    assert {job["job_id"] for job in lake_rows(lake, "jobs")} == {"client", "file", "avro"}
    assert "Authenticated as alice" in service.log
    assert "hunter2" not in said + service.log + caplog.text

    monkeypatch.setenv("STREAM_SVC_SASL_PASSWORD", "hunter2-wrong")
    where = ["--brokers", address, "--topic", topic, "--lake", lake, "--http", "127.0.0.1:0"]
    said = cli("run", *where, status=1)
    assert "wrong user name or password" in said
    assert "hunter2" not in said


def test_the_client_logs_in_while_the_interpreter_exits(broker):
    topic = broker.create_topic()
    program = f"""
import atexit, os
from stream_svc.client import Producer
producer = Producer("{broker.listeners["sasl"]}", "{topic}", **{SASL | {"sasl_password": None}})
atexit.register(producer.send, "running", 1)
"""
    variables = os.environ | {"STREAM_SVC_SASL_PASSWORD": PASSWORD}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert len(consume(broker, topic)) == 1


def test_the_client_names_a_wrong_password_and_keeps_the_events(broker, tmp_path, caplog):
    topic, password = broker.create_topic(), tmp_path / "password"
    password.write_text("hunter2-wrong")
    options = SASL | {"sasl_password": None, "sasl_password_file": password}
    with Producer(broker.listeners["sasl"], topic, **options) as producer:
        assert producer.send("running", 1)
        broker.wait_for(lambda: "wrong user name or password" in caplog.text, "the warning")
        password.write_text(PASSWORD)
        assert producer.flush(60)
    assert "sasl_password_file" in caplog.text
    assert "hunter2" not in caplog.text
    assert len(consume(broker, topic)) == 1


async def test_a_corrupt_batch_is_named_and_what_came_before_it_is_delivered(
    broker, brokers_at, monkeypatch
):
    monkeypatch.setattr(consumer, "_REFETCH_SECONDS", 0.01)
    topic = broker.create_topic()
    for value in (b"first", b"second", b"rotten", b"fourth"):
        produce(broker, topic, [value])
    [segment] = (broker.data / f"{topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"rotten"))
        file.write(b"R")

    def start(feeds):
        for feed in feeds:
            feed.start_at(0)

    member = GroupMember(brokers_at("plaintext", {}), topic, start, lambda: asyncio.sleep(0))
    values, words = [], f"at offset 2 of {topic}/0 is corrupt.*--skip-gaps"
    try:
        await member.join([topic])
        with pytest.raises(HaltError, match=words):
            while True:
                for records in (await member.poll([], 0.1)).values():
                    values += records.values.to_pylist()
        with pytest.raises(UnavailableError, match=words):
            await member.end_offsets()
    finally:
        await member.leave()
    assert values == [b"first", b"second"]


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (WRONG_PASSWORD, "gives no token: it answers invalid_client. Check --sasl-username and"),
        ({"sasl_oauth_scope": "other"}, "it answers invalid_scope. Check --sasl-oauth-scope"),
        ({"sasl_oauth_audience": "other"}, "it refuses the token.*--sasl-oauth-audience"),
        ({"sasl_oauth_token_url": "{}/other"}, "it answers 404. Check --sasl-oauth-token-url"),
    ],
)
async def test_a_mistake_in_oauth_is_named(
    brokers_at, topic, oauth, oauth_server, mistake, complaint
):
    options = oauth | {name: value.format(oauth_server.url) for name, value in mistake.items()}
    with pytest.raises(UnavailableError, match=complaint) as raised:
        await join(brokers_at("oauth", options), topic)
    assert "hunter2" not in str(raised.value)


def test_tokens_are_renewed_unnoticed_and_their_server_s_outage_loses_nothing(
    broker, certificates, oauth, oauth_server, lake, tmp_path, monkeypatch, caplog
):
    oauth_server.lifetime_seconds, topic = 6, broker.create_topic()
    more = {"tls_ca_file": str(certificates.ca), "sasl_oauth_extension": "logicalCluster=lkc-1"}
    for name, value in (oauth | more | {"sasl_oauth_scope": "jobs"}).items():
        monkeypatch.setenv(f"STREAM_SVC_{name.upper()}", value)
    listener = SimpleNamespace(address=broker.listeners["oauth"])
    flags = ("--reorder-window", "0s", "--flush-interval", "1s", "--log-level", "debug")
    with (
        Service(listener, topic, lake, tmp_path, *flags) as service,
        Producer(listener.address, topic) as producer,
    ):
        sent, expired_twice_at = 0, time.monotonic() + 2 * (oauth_server.lifetime_seconds + 1)
        while time.monotonic() < expired_twice_at:
            producer.send("failed", sent := sent + 1)
            service.wait_for_metric("records_total", sent, result="accepted")
        # At this level the log has aiokafka's own errors, and so any hang-up by the broker.
        assert not re.search("warning|KafkaConnectionError", service.log) and not caplog.records
        assert service.log.count("following") == 1

        oauth_server.is_down = True
        service.wait_for_problem("gives no token: it answers 503")
        producer.send("failed", sent := sent + 1)
        oauth_server.is_down = False
        service.wait_for_metric("records_total", sent, result="accepted")
        service.terminate()
    assert len(lake_rows(lake, "jobs")) == sent
    assert {form["scope"] for form in oauth_server.forms} == {"jobs"}
