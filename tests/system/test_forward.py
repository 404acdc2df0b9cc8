import random
import time

from tests.support.commands import cli, run_until_idle
from tests.support.events import (
    T0,
    consume,
    container,
    event,
    json_lines,
    produce,
    read_single_object,
    simulated,
)
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals, lake_rows


def forward(kafka, topic, *arguments, **options):
    return cli("forward", *arguments, "--brokers", kafka.address, "--topic", topic, **options)


def test_files_reach_the_lake_and_their_bad_records_the_rejects(kafka, lake, tmp_path):
    events, topic = simulated(7000), kafka.create_topic(partitions=3)
    (tmp_path / "a.jsonl").write_bytes(json_lines(events[:6000]) + b'{"cut\n')
    (tmp_path / "b.avro").write_bytes(container(events[6000:]))
    output = forward(kafka, topic, tmp_path / "a.jsonl", tmp_path / "b.avro")
    assert "Sent 7,000 events" in output
    assert "1 record rejected" in output
    run_until_idle(kafka, topic, lake)
    assert_lake_equals(lake, Oracle.of_one_arrival(events))
    [reject] = lake_rows(lake, "rejects")
    assert reject["payload"] == b'{"cut'
    assert reject["reason"].startswith(f"{tmp_path / 'a.jsonl'}:6001: the JSON is cut off")


def test_events_are_keyed_as_java_does_and_stamped_with_the_time_of_sending(kafka):
    events = [event("held", job_id=f"é{n}") for n in range(50)]
    ours, theirs = kafka.create_topic(partitions=7), kafka.create_topic(partitions=7)
    started_ms = int(time.time() * 1000)
    forward(kafka, ours, "-", stdin=json_lines(events))
    produce(kafka, theirs, events)
    messages = consume(kafka, ours)
    places = {message.key(): message.partition() for message in consume(kafka, theirs)}
    assert {message.key(): message.partition() for message in messages} == places
    assert min(message.timestamp()[1] for message in messages) >= started_ms


def test_a_job_keeps_its_job_sets_key(kafka):
    topic = kafka.create_topic()
    events = [event("submitted", job_set="s"), event("failed"), event("failed", job_id="2")]
    output = forward(kafka, topic, "-", "--key-by", "job_set", stdin=json_lines(events))
    assert "1 job began before these files" in output
    assert [message.key() for message in consume(kafka, topic)] == [b"c/s", b"c/s", b"c/2"]


def test_since_skips_whole_jobs_that_ended_earlier(kafka):
    topic = kafka.create_topic()
    old = [event("running", 0, "old"), event("failed", 9, "old")]
    kept = [
        event("running", 0, "open"),
        event("running", 0),
        event("failed", 10),
        event("submitted", 11, "old"),
    ]
    forward(kafka, topic, "-", "--since", T0 + 10, stdin=json_lines(old + kept))
    sent = [read_single_object(message.value()) for message in consume(kafka, topic)]
    assert [(e["job_id"], e["event"]) for e in sent] == [(e["job_id"], e["event"]) for e in kept]


def test_an_event_too_large_for_the_broker_is_a_reject_and_spares_the_others(kafka, lake):
    rng, topic = random.Random(1), kafka.create_topic()
    huge = event("held", 1, hosts=[rng.randbytes(30_000).hex() for _ in range(50)])
    content = json_lines([event("running", 0), huge, event("succeeded", 5)])
    assert "too large" in forward(kafka, topic, "-", "--strict", stdin=content, status=1)
    run_until_idle(kafka, topic, lake)
    assert [job["run_seconds"] for job in lake_rows(lake, "jobs")] == [5]
    assert ["max.message.bytes" in row["reason"] for row in lake_rows(lake, "rejects")] == [True]


def test_small_events_reach_a_topic_that_takes_only_small_batches(kafka):
    topic = kafka.create_topic(config={"max.message.bytes": "5000"})
    forward(kafka, topic, "-", "--strict", stdin=json_lines(simulated(1000)))
    assert kafka.end_offsets(topic) == [1000]
