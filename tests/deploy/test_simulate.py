import json
from collections import Counter

from stream_svc.demo.traffic import Traffic
from tests.support.commands import cli, run_until_idle
from tests.support.rows import lake_rows

START, MINUTE = 1_790_000_000_000_000, 60_000_000


def messages_until(traffic, end):
    return [message for due in iter(lambda: traffic.due_by(end), []) for message in due]


def test_job_sets_share_a_key_with_their_jobs_and_snapshots_show_the_open_jobs():
    traffic = Traffic(1, START, history_seconds=7200)
    messages = messages_until(traffic, START + 25 * MINUTE)
    others = [(key, json.loads(value)) for key, value in messages if value.startswith(b"{")]
    assert traffic.events == len(messages) - len(others)

    declared = [key for key, record in others if record["kind"] == "job_set"]
    assert declared[:2] == [b"demo/sweep-1", b"demo/sweep-2"]
    assert {key for key, value in messages if b"sweep-" in value} == set(declared)
    # A declaration, and 200 jobs with three events of their own and two for each of two tasks.
    assert Counter(key for key, _ in messages)[declared[0]] == 1 + 200 * 7

    snapshots = [record for _, record in others if record["kind"] == "pool"]
    assert len(snapshots) == 2 + 51
    last = snapshots[-1]
    assert all(slot["cpu_used"] <= slot["cpu"] for slot in last["slots"])
    assert {"idle", "mixed"} <= {slot["activity"] for slot in last["slots"]}
    assert len(traffic.shut_down(START + 25 * MINUTE)) == sum(last["jobs"].values()) > 0


def test_a_restart_repeats_neither_ids_nor_history_and_leaves_no_job_open(kafka, lake):
    topic = kafka.create_topic(partitions=3)
    call = ["simulate", "--brokers", kafka.address, "--topic", topic, "--history", "1d"]
    assert "no history" not in cli(*call, "--duration", "0")
    assert "no history" in cli(*call, "--duration", "0.5s")
    run_until_idle(kafka, topic, lake)

    events = lake_rows(lake, "events")
    assert not lake_rows(lake, "rejects")
    assert not any(event["late"] for event in events)
    submitted = [event for event in events if event["event"] == "submitted"]
    ended = lake_rows(lake, "jobs")
    assert sorted(job["job_id"] for job in ended) == sorted({e["job_id"] for e in submitted})
    assert "lost" not in {job["state"] for job in ended}
    first, second = (
        [event["time"] for event in submitted if event["job_id"].startswith(start)]
        for start in sorted({event["job_id"].partition("-")[0] for event in submitted})
    )
    assert max(first) < min(second)
    assert len(first) > len(second) + 1200  # a whole day of history, however short the duration
