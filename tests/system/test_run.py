"""`stream-svc run` on real Kafka."""

import json
import time

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.commands import Service, run_until_idle
from tests.support.events import (
    SCHEMA,
    T0,
    as_json,
    confluent,
    event,
    produce,
    simulated,
    single_object,
)
from tests.support.oracle import Oracle
from tests.support.rows import CASES, assert_case, assert_lake_equals, lake_rows

EVENTS = simulated(4000)
ORACLE = Oracle.of_one_arrival(EVENTS)


def test_the_lifecycle_cases(kafka, lake):
    topics = [kafka.create_topic(partitions=1) for _ in CASES]
    for case, topic in zip(CASES, topics, strict=True):
        named = [one | {"cluster": f"{topic} {one['cluster']}"} for one in case["events"]]
        produce(kafka, topic, named)
    run_until_idle(kafka, ",".join(topics), lake)
    for case, topic in zip(CASES, topics, strict=True):

        def rows_of(table, topic=topic):
            rows = [row for row in lake_rows(lake, table) if row["cluster"].startswith(topic)]
            return [row | {"cluster": row["cluster"].split()[1]} for row in rows]

        assert_case(case, rows_of)


def test_held_events_and_open_jobs_survive_a_clean_stop(kafka, lake, tmp_path):
    topic = kafka.create_topic()
    produce(kafka, topic, [event("succeeded", 100)])
    flags = ["--reorder-window", "1h", "--flush-interval", "1h", "--group", topic]
    with Service(kafka, topic, lake, tmp_path, *flags) as service:
        service.wait_for_metric("held_events", 1)
        service.terminate()
    assert not lake_rows(lake, "events")
    [stored] = Consumer(kafka.config | {"group.id": topic}).committed([TopicPartition(topic, 0)])
    assert stored.offset == 1, "the group's offset serves lag tools"

    produce(kafka, topic, [event("running", 40)])
    run_until_idle(kafka, topic, lake, "--reorder-window", "1h", "--group", f"{topic}-another")
    assert [job["run_seconds"] for job in lake_rows(lake, "jobs")] == [60]


def test_a_new_lake_starts_at_the_earliest_offset_whatever_the_group_has_stored(kafka, tmp_path):
    topic = kafka.create_topic()
    produce(kafka, topic, EVENTS)
    for name in ("first", "second"):
        run_until_idle(kafka, topic, tmp_path / name, "--group", topic)
        assert_lake_equals(tmp_path / name, ORACLE)


def test_after_kill_9_it_resumes_from_the_lake_alone(kafka, lake, tmp_path):
    topic = kafka.create_topic(partitions=3)
    produce(kafka, topic, EVENTS[:1000])
    with Service(kafka, topic, lake, tmp_path, "--group", f"{topic}-1") as service:
        service.wait_for(lambda: len(lake_rows(lake, "events")) == 1000, "a flush")
    produce(kafka, topic, EVENTS[1000:2500])
    unflushed = ["--group", f"{topic}-2", "--flush-interval", "1h"]
    with Service(kafka, topic, lake, tmp_path, *unflushed) as service:
        service.wait_for_metric("records_total", 1500)
    produce(kafka, topic, EVENTS[2000:])
    run_until_idle(kafka, topic, lake)
    assert_lake_equals(lake, ORACLE)


def test_replicas_share_partitions_and_hand_over_their_state(kafka, lake, tmp_path):
    topic = kafka.create_topic(partitions=4)
    produce(kafka, topic, EVENTS[:2000])
    open_jobs = len(Oracle.of_one_arrival(EVENTS[:2000]).open_jobs())
    with Service(kafka, topic, lake, tmp_path) as first:
        first.wait_for_metric("jobs", open_jobs)
        with Service(kafka, topic, lake, tmp_path) as second:

            def shared():
                counts = [replica.metric("jobs") or 0 for replica in (first, second)]
                return all(counts) and sum(counts) == open_jobs

            second.wait_for(shared, "the open jobs to be shared out")
            produce(kafka, topic, EVENTS[2000:])
            first.terminate()
            second.wait_for(lambda: len(lake_rows(lake, "events")) == len(EVENTS), "all rows")
            second.wait_for_metric("jobs", len(ORACLE.open_jobs()))
            second.terminate()
    assert_lake_equals(lake, ORACLE)


def test_aborted_transactions_leave_no_rows_and_markers_no_lag(kafka, lake):
    topic = kafka.create_topic()
    producer = Producer(kafka.config | {"transactional.id": topic})
    producer.init_transactions()
    for job in ("aborted", "committed", "aborted"):
        producer.begin_transaction()
        producer.produce(topic, as_json(event("failed", job_id=job)))
        producer.flush()
        (producer.commit_transaction if job == "committed" else producer.abort_transaction)()
    for _ in range(2):
        run_until_idle(kafka, topic, lake)
    assert [job["job_id"] for job in lake_rows(lake, "jobs")] == ["committed"]


def test_bad_records_become_rejects_and_do_not_flood_the_log(kafka, lake, registry):
    topic = kafka.create_topic(config={"max.message.bytes": str(20 * 2**20)})
    protobuf = registry.add({"schemaType": "PROTOBUF", "schema": "syntax = 'proto3';"})
    huge = as_json(event("held", hosts=["h" * 60_000] * 150))
    bad = {
        None: "null",
        single_object(event("held"))[:-5]: "cut off",
        confluent(event("held"), 99): "the registry does not have it",
        confluent(event("held"), protobuf): "is PROTOBUF",
        huge: "too large",
    }
    flood = [b'{"time": %d}' % n for n in range(3000)]
    records = [as_json(event("running")), *bad, *flood, as_json(event("succeeded", 9))]
    produce(kafka, topic, records, message_max_bytes=20 * 2**20)
    output = run_until_idle(kafka, topic, lake, "--schema-registry", registry.url)
    assert output.count("refused") == 1
    assert [job["run_seconds"] for job in lake_rows(lake, "jobs")] == [9]
    rejects = sorted(lake_rows(lake, "rejects"), key=lambda row: row["source_offset"])
    assert [row.get("payload") for row in rejects] == [r and r[:65536] for r in records[1:-1]]
    assert [row["source_offset"] for row in rejects] == list(range(1, len(records) - 1))
    for row, reason in zip(rejects, bad.values(), strict=False):
        assert reason in row["reason"]


def test_a_huge_first_record_does_not_hold_up_the_backlog_behind_it(kafka, lake):
    topic = kafka.create_topic(config={"max.message.bytes": str(20 * 2**20)})
    produce(kafka, topic, [b"x" * 9 * 2**20], message_max_bytes=20 * 2**20)
    produce(kafka, topic, EVENTS[:300])
    run_until_idle(kafka, topic, lake)
    assert [len(lake_rows(lake, table)) for table in ("events", "rejects")] == [300, 1]


def test_a_job_whose_rows_outweigh_many_flushes_arrives_whole(kafka, lake):
    topic = kafka.create_topic()
    samples = [event("usage", 1, node=str(n), counters={"n": 1}) for n in range(3000)]
    produce(kafka, topic, [event("running", name="n" * 2**16), *samples, event("failed", 2)])
    run_until_idle(kafka, topic, lake, "--flush-bytes", "1MiB")
    assert len(lake_rows(lake, "events", without=["name"])) == 3002
    assert [job["counters"] for job in lake_rows(lake, "jobs")] == [{"n": 3000}]


def test_writer_schemas_come_from_the_schema_folder(kafka, lake, tmp_path):
    newer = SCHEMA | {"fields": [*SCHEMA["fields"], {"name": "site", "type": "string"}]}
    (tmp_path / "newer.avsc").write_text(json.dumps(newer))
    topic = kafka.create_topic()
    produce(kafka, topic, [single_object(event("failed", site="x"), newer)])
    run_until_idle(kafka, topic, lake, "--schema-dir", tmp_path)
    assert [job["labels"] for job in lake_rows(lake, "jobs")] == [{"site": "x"}]


def test_arrival_time_loses_silent_jobs_and_one_far_future_timestamp_does_not(kafka, lake):
    topic, day_ms = kafka.create_topic(), 86_400_000
    start_ms = int(time.time() * 1000) - 40 * day_ms
    produce(kafka, topic, [event("running", 0, "silent")], timestamp=start_ms)
    produce(kafka, topic, [event("running", 0, "alive")], timestamp=start_ms + 20 * day_ms)
    produce(kafka, topic, [event("failed", 0, "future")], timestamp=start_ms + 4000 * day_ms)
    produce(kafka, topic, [event("succeeded", 50, "alive")], timestamp=start_ms + 31 * day_ms)
    run_until_idle(kafka, topic, lake)
    states = {job["job_id"]: job["state"] for job in lake_rows(lake, "jobs")}
    assert states == {"silent": "lost", "alive": "succeeded", "future": "failed"}


def test_passed_retention_halts_until_the_gap_is_accepted(kafka, lake):
    topic = kafka.create_topic()
    produce(kafka, topic, [event("running", 0)])
    run_until_idle(kafka, topic, lake)
    produce(kafka, topic, [event("usage", 1), event("usage", 2), event("succeeded", 3)])
    next(iter(kafka.admin.delete_records([TopicPartition(topic, 0, 3)]).values())).result()
    assert "deleted offsets 1 to 2" in run_until_idle(kafka, topic, lake, status=1)
    run_until_idle(kafka, topic, lake, "--skip-gaps")
    assert [job["run_seconds"] for job in lake_rows(lake, "jobs")] == [3]
    assert json.loads(max(lake.glob("_meta/*/commits/*")).read_text())["progress"]["gaps"] == [
        [1, 3]
    ]


@pytest.mark.parametrize("records", [1, 5], ids=["shorter", "longer"])
def test_a_recreated_topic_halts_until_its_incarnation_is_raised(kafka, lake, records):
    topic = kafka.create_topic()
    produce(kafka, topic, [event("failed", 0, "a"), event("failed", 0, "b")], timestamp=T0)
    run_until_idle(kafka, topic, lake)
    kafka.admin.delete_topics([topic])[topic].result()
    kafka.create_topic(name=topic)
    produce(kafka, topic, [event("failed", 0, str(n)) for n in range(records)], timestamp=T0)
    assert f"--incarnation {topic}=2" in run_until_idle(kafka, topic, lake, status=1)
    assert len(lake_rows(lake, "jobs")) == 2
    run_until_idle(kafka, topic, lake, "--incarnation", f"{topic}=2")
    assert len(lake_rows(lake, "jobs")) == 2 + records
