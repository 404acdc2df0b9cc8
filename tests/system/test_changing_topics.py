"""What brokers do to topics: compact them, create them unasked, and have them made anew."""

import json
import struct

import pytest
from confluent_kafka import Producer
from structlog.testing import capture_logs

from stream_svc import client
from stream_svc.forward import metrics
from stream_svc.forward.delivery import Delivery
from tests.support.commands import Service, cli, run_until_idle
from tests.support.events import as_json, event, json_lines, produce
from tests.support.forwarding import following, forward_once, sent_to, step_until
from tests.support.rows import lake_rows
from tests.testbed.install import installed
from tests.testbed.process import wait_until
from tests.testbed.servers import Kafka

BATCH_HEADER = struct.Struct(">8xi9xh34xi")  # length, attributes, count of records
CONTROL_BIT = 0x20


def ended(jobs):
    return [event("failed", 0, job) for job in jobs]


def jobs_sent(kafka, topic):
    return "".join(sorted(one["job_id"] for one in sent_to(kafka, topic)[0]))


def has_an_empty_control_batch(kafka, topic):
    for segment in (kafka.log_path.parent / "data" / f"{topic}-0").glob("*.log"):
        try:
            rest = segment.read_bytes()
        except FileNotFoundError:
            continue
        while len(rest) >= BATCH_HEADER.size:
            length, attributes, count = BATCH_HEADER.unpack_from(rest)
            if attributes & CONTROL_BIT and not count:
                return True
            rest = rest[12 + length :]
    return False


def test_a_compacted_transactional_topic_gives_just_its_committed_records(kafka, lake):
    config = {"cleanup.policy": "compact", "segment.ms": "100", "delete.retention.ms": "0"}
    topic = kafka.create_topic(config=config | {"min.cleanable.dirty.ratio": "0"})

    def transactions(name, *jobs, leave_open=False):
        """A capital is aborted."""
        producer = Producer(kafka.config | {"transactional.id": f"{topic}-{name}"})
        producer.init_transactions(60)
        for job in jobs:
            producer.begin_transaction()
            producer.produce(topic, as_json(event("failed", 0, job)), key=job)
            producer.flush(60)
            if not leave_open:
                (producer.abort_transaction if job.isupper() else producer.commit_transaction)(60)

    def is_cleaned():
        produce(kafka, topic, ended("z"))  # the cleaner leaves the newest segment alone
        return has_an_empty_control_batch(kafka, topic)

    transactions("one", "a", "B")
    transactions("crashed", "X", leave_open=True)
    transactions("crashed")  # which aborts it. A producer's only batch is emptied, not removed.
    wait_until(is_cleaned, "the log cleaner")
    transactions("one", "C", "d", "E")
    run_until_idle(kafka, topic, lake)
    assert sorted(job["job_id"] for job in lake_rows(lake, "jobs")) == [*"adz"]
    target = kafka.create_topic()
    cli("forward", f"kafka:///{topic}", "--brokers", kafka.address, "--topic", target)
    assert set(jobs_sent(kafka, target)) == {*"adz"}
    assert has_an_empty_control_batch(kafka, topic)


def test_no_command_creates_a_topic(tmp_path_factory, lake, tmp_path):
    folder, allowing = tmp_path_factory.mktemp("kafka"), "auto.create.topics.enable=true\n"
    with installed(lambda: Kafka(folder, more_properties=allowing)) as kafka:
        topic, at = kafka.create_topic(), ["--brokers", kafka.address, "--topic"]
        with Service(kafka, topic, lake, tmp_path) as service:
            kafka.delete_topic(topic)
            service.wait_for_problem("does not exist")
            producer = client.Producer(kafka.address, "by-the-client")
            producer.send("running", "1")
            output = cli("forward", "-", *at, "misspelt", stdin=json_lines(ended("a")), status=1)
            assert "'misspelt' does not exist" in output
            producer.close(0.1)
            assert not service.is_ready()
        kafka.admin.list_topics("asked-for", timeout=10)
        wait_until(lambda: "asked-for" in kafka.topics(), "the broker to create a topic")
        assert kafka.topics().keys() == {"__consumer_offsets", "asked-for"}


def test_forward_fails_if_every_record_was_rejected(kafka, tmp_path):
    source, log = kafka.create_topic(), tmp_path / "log"
    bad = {"job_id": "1", "event": "nonsense"}
    to = ["--brokers", kafka.address, "--topic", kafka.create_topic()]
    produce(kafka, source, [as_json(bad)])
    log.write_bytes(json_lines([bad]))
    for given in ([f"kafka:///{source}"], [log, "--position-file", tmp_path / "position"]):
        assert "no usable record" in cli("forward", *given, *to, status=1)
        cli("forward", *given, *to)  # with nothing new
    produce(kafka, source, [as_json(bad), *ended("a")])
    cli("forward", f"kafka:///{source}", *to)


@pytest.mark.parametrize("has_ids", [True, False], ids=["position", "older position"])
async def test_a_recreated_source_is_read_from_its_start(kafka, tmp_path, has_ids):
    source, topic, position = kafka.create_topic(2), kafka.create_topic(), tmp_path / "position"

    async def forward(jobs):
        produce(kafka, source, map(as_json, ended(jobs)))
        with capture_logs() as logs:
            await forward_once(kafka, topic, f"kafka:///{source}", position_file=position)
        if not has_ids:
            saved = json.loads(position.read_text())
            del saved["identity"], next(iter(saved["sources"].values()))["identities"]
            position.write_text(json.dumps(saved))
        return any("made anew" in log["event"] for log in logs)

    assert not await forward("a")
    assert not await forward("b")
    kafka.recreate_topic(source, 2 if has_ids else 1)
    assert await forward("cde")
    assert jobs_sent(kafka, topic) == "abcde"


async def test_a_source_recreated_while_it_is_followed_is_not_skipped(kafka):
    source, topic = kafka.create_topic(2), kafka.create_topic()
    produce(kafka, source, map(as_json, ended("ab")))
    async with following(kafka, topic, f"kafka:///{source}") as parts:
        await step_until(
            parts.forwarder, lambda: parts.recorder.value(metrics.RECORDS, "sent") == 2
        )
        kafka.recreate_topic(source)
        produce(kafka, source, map(as_json, ended("cde")))
        await step_until(parts.forwarder, lambda: parts.recorder.value(metrics.RECORDS, "sent") > 2)
        assert parts.recorder.value(metrics.SOURCE_GAPS, parts.forwarder.sources[0].name) == 1
    assert jobs_sent(kafka, topic) == "abcde"


async def test_whole_files_are_sent_again_to_a_recreated_topic_however_long(kafka, tmp_path):
    topic, log = kafka.create_topic(), tmp_path / "log"
    log.write_bytes(json_lines(ended("ab")))
    await forward_once(kafka, topic, log)
    kafka.recreate_topic(topic)
    produce(kafka, topic, [b"other"] * 3)
    for _ in range(2):
        await forward_once(kafka, topic, log)
        assert jobs_sent(kafka, topic) == "ab"


async def test_an_interrupted_round_is_looked_for_in_all_of_a_recreated_topic(
    kafka, tmp_path, monkeypatch
):
    topic, log, send = kafka.create_topic(), tmp_path / "log", Delivery.send
    log.write_bytes(json_lines(ended("ab")))
    produce(kafka, topic, [b"other"] * 3)

    async def die_after_sending(delivery, messages, offsets):
        kafka.recreate_topic(topic)
        await send(delivery, messages, offsets)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Delivery, "send", die_after_sending)
        await forward_once(kafka, topic, log, position_file=tmp_path / "position")
    await forward_once(kafka, topic, log, position_file=tmp_path / "position")
    assert jobs_sent(kafka, topic) == "ab"
