"""Topics of other people's records, through mappings, in real Kafka."""

import json
import time

import pyarrow.parquet as pq
import pytest
from confluent_kafka import Producer

from stream_svc.settings.commands import DecodingSettings
from stream_svc.stream.rereading import reread
from tests.support.commands import Service, cli, run_until_idle
from tests.support.events import as_json, event, single_object
from tests.support.forwarding import forward_once, sent_to
from tests.support.mappings import IN_HOUSE, in_house
from tests.support.rows import lake_rows, plain_rows

FINISHED = """
SELECT timestamp + to_seconds(step.after) AS time, key AS job_id, step.name AS event,
       headers['queue'] AS queue, topic AS account, (value->>'cores')::INT AS cpu
FROM unnest([{name: 'running', after: -(value->>'seconds')::INT},
             {name: 'succeeded', after: 0}]) t(step)
WHERE value IS NOT NULL
"""
DAY_MS, SENT_AT_MS = 86_400_000, 1_767_225_600_000


@pytest.fixture
def sql(tmp_path):
    def written(text, name="m.sql"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return written


def send(kafka, topic, *messages):
    producer = Producer(kafka.config)
    for message in messages:
        producer.produce(topic, **message)
    assert producer.flush(60) == 0


def finished(job, cores, seconds):
    value = as_json({"cores": cores, "seconds": seconds})
    headers = [("queue", b"old"), ("other", b"\xff"), ("queue", b"gpu")]
    return {"value": value, "key": job, "headers": headers, "timestamp": SENT_AT_MS}


async def test_each_topic_has_its_own_mapping_and_a_reject_can_be_read_again(kafka, lake, sql):
    ours, native = (kafka.create_topic(config={"retention.ms": "-1"}) for _ in range(2))
    tombstone = {"key": "a", "timestamp": SENT_AT_MS}
    send(kafka, ours, finished("a", 2, 7200), tombstone, finished("b", "4 cores", 60))
    of_no_cluster = (event(name, n, cluster="") for n, name in enumerate(["running", "failed"]))
    send(kafka, native, *({"value": single_object(one)} for one in of_no_cluster))
    flags = ["--mapping", f"{ours}={sql(FINISHED)}", "--cluster", "lab"]
    run_until_idle(kafka, f"{ours},{native}", lake, *flags)
    names = ("cluster", "job_id", "run_seconds", "cpu", "queue", "account")
    assert {tuple(map(job.get, names)) for job in lake_rows(lake, "jobs")} == {
        ("lab", "a", 7200, 2, "gpu", ours),
        ("lab", "1", 1, None, None, None),
    }
    verdict = cli("verify", "--lake", lake)
    [line] = [line.split() for line in verdict.splitlines() if line.startswith(f"kafka-{ours}")]
    # read, accepted, late, duplicate, rejected, skipped, extra, held
    assert line[2:] == ["3", "2", "0", "0", "1", "1", "1", "0"]

    [rejects] = pq.ParquetFile(next(lake.glob("rejects/*/*.parquet"))).read().to_batches()
    again = await reread(rejects, DecodingSettings(mapping=sql(FINISHED)))
    assert "'4 cores'" in again.reasons[0]
    mended = sql(FINISHED.replace("(value->>'cores')::INT", "(value->>'cores')[1]"))
    again = await reread(rejects, DecodingSettings(mapping=mended))
    names = ("job_id", "event", "time", "cpu", "queue", "source_offset")
    assert [tuple(map(row.get, names)) for row in plain_rows(again.events)] == [
        ("b", "running", (SENT_AT_MS - 60_000) * 1000, 4, "gpu", 2),
        ("b", "succeeded", SENT_AT_MS * 1000, 4, "gpu", 2),
    ]
    assert (again.origins.tolist(), again.reasons, again.skipped) == ([0, 0], {}, [])


async def test_forward_sends_a_mappings_events_and_can_keep_payloads_back(kafka, sql):
    source, topic = kafka.create_topic(config={"retention.ms": "-1"}), kafka.create_topic()
    send(kafka, source, finished("a", 2, 60), {"key": "a"}, finished("b", "hunter2", 60))
    given = {"mapping": sql(FINISHED), "reject_payloads": False}
    outcome = await forward_once(kafka, topic, f"kafka:///{source}", **given)
    sent, rejects = sent_to(kafka, topic)
    assert [(one["job_id"], one["event"], one["queue"]) for one in sent] == [
        ("a", "running", "gpu"),
        ("a", "succeeded", "gpu"),
    ]
    assert rejects == [f"{source}/0:2: the mapping failed: Conversion Error"]
    assert (outcome.read.records, outcome.read.remarks.skipped) == (3, 1)


def test_a_pattern_picks_up_new_topics_from_a_given_time(kafka, lake, tmp_path, sql):
    prefix, now_ms = f"site-{tmp_path.name[-8:]}{time.time_ns()}", int(time.time() * 1000)

    def fill(topic):
        records = [("old", 3 * DAY_MS, 1), (topic, DAY_MS, 1), ("bad", 0, "hunter2")]
        messages = (
            {"value": json.dumps(in_house("DONE", 1, job, size)), "timestamp": now_ms - age}
            for job, age, size in records
        )
        send(kafka, kafka.create_topic(name=topic), *messages)

    named = kafka.create_topic()
    fill(f"{prefix}-a")
    fill(f"not-{prefix}-a")
    flags = ["--topic-pattern", f"{prefix}-.*", "--since", "2d", "--no-reject-payloads"]
    with Service(kafka, named, lake, tmp_path, "--mapping", sql(IN_HOUSE), *flags) as service:
        service.wait_for_metric("records_total", 1, result="accepted")
        fill(f"{prefix}-b")
        service.wait_for_metric("records_total", 2, result="accepted")
        service.terminate()
    assert sorted(job["job_id"] for job in lake_rows(lake, "jobs")) == [
        f"{prefix}-{x}" for x in "ab"
    ]
    assert len(rejects := lake_rows(lake, "rejects")) == 2
    assert "hunter2" not in str(rejects) + service.log
    cli("verify", "--lake", lake)


def test_a_pattern_that_matches_nothing_fails_a_command_that_must_end(kafka, lake):
    where = ["--brokers", kafka.address, "--lake", lake, "--http", "127.0.0.1:0"]
    output = cli("run", *where, "--topic-pattern", "none-*", "--exit-when-idle", "0s", status=1)
    assert "matches --topic-pattern 'none-*'" in output
