import json
import random

import pytest

from tests.support.oracle import SECOND
from tests.support.scheduler_files import (
    CAPTURES,
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
    expected,
    import_files,
    lake_jobs,
)

WIRE, RECEIVED = (CAPTURES / "celery" / name for name in ("events_wire.jsonl", "events.jsonl"))
T = 1_790_000_000


def line(at, kind, **fields):
    body = {"type": f"task-{kind}", "uuid": "u", "timestamp": T + at, "hostname": "w@n1"}
    return json.dumps(body | fields).encode() + b"\n"


def without_notes(events):
    return [event for event in events if event["event"] != "usage"]


def lifecycle(feed):
    rows = without_notes(feed.table("events"))
    return [(row["event"], round(row["time"] / SECOND - T, 3)) for row in rows]


@pytest.mark.parametrize("path", [WIRE, RECEIVED])
def test_the_capture_agrees_with_the_result_backend(path):
    feed = Feed().call(path.read_bytes())
    jobs = feed.jobs
    assert jobs.keys() == expected("celery").keys()
    for uuid, wanted in expected("celery").items():
        job = jobs[uuid]
        assert job["state"] == wanted["state"].replace("completed", "succeeded")
        assert (job["cluster"], job["queue"], job["name"]) == ("celery", "celery", wanted["name"])
        assert job["num_runs"] == wanted["starts"]
        assert "exit_code" not in job
        for column, key in [("submitted", "submit"), ("started", "first_start"), ("ended", "end")]:
            at = job.get(f"{column}_at")
            assert (at and at / SECOND) == pytest.approx(wanted[key], abs=0.25)
        if job["state"] == "failed":
            assert (job["reason"], job["labels"]) == ("error", {"exception": wanted["exception"]})
        assert ("eligible_at" in job) == (
            wanted["scenario"] in ("eta", "countdown", "revoked_waiting")
        )
    assert not any(row["late"] for row in feed.table("events"))
    assert not feed.rejects and not feed.remarks.passed_over


def test_order_framing_and_a_prompt_change_nothing():
    lines = WIRE.read_bytes().splitlines()
    wanted = Feed().call(WIRE.read_bytes()).jobs
    messages = Feed("celery")
    for body in lines:
        messages.call(body, is_message=True)
    random.Random(1).shuffle(lines)
    typed = b"\xef\xbb\xbf[me@host ~]$ cat events\r\n\r\n" + b"\r\n\r\n".join(lines)
    indented = json.dumps(list(map(json.loads, RECEIVED.read_bytes().splitlines())), indent=2)
    for feed in (messages, Feed().call(typed), Feed().call(indented.encode())):
        assert feed.jobs == wanted and not feed.rejects


def test_a_growing_file_gives_the_same_jobs():
    assert_any_cut_gives_the_same("celery", WIRE.read_bytes(), step=97)


async def test_importing_again_in_parts_or_in_the_other_form_changes_no_job(lake, tmp_path):
    lines, part = WIRE.read_bytes().splitlines(keepends=True), tmp_path / "part"
    for some in (lines[:40], lines[40:]):
        part.write_bytes(b"".join(some))
        await import_files(lake, part)
    assert {j["job_id"]: j for j in lake_jobs(lake)} == Feed().call(WIRE.read_bytes()).jobs
    for path in (part, WIRE, RECEIVED):
        assert (await import_files(lake, path))[1].keys() <= {"events"}
    assert {j["job_id"]: j for j in lake_jobs(lake)} == Feed().call(WIRE.read_bytes()).jobs
    assert not (await import_files(lake, WIRE))[1]


def test_without_task_sent_the_receipt_is_the_submission():
    feed = Feed().call(line(1, "received", name="add") + line(2, "started") + line(5, "succeeded"))
    job = feed.jobs["u"]
    assert (job["wait_seconds"], job["name"], job["node"]) == (1, "add", "n1")
    assert feed.table("runs")[0]["worker"] == "w@n1" and "queue" not in job


@pytest.mark.parametrize("sent_at", [0.5, 1.5, 2.5, 9])
def test_task_sent_is_no_second_job_whenever_it_is_stamped_and_comes(sent_at):
    ran = line(1, "received") + line(2, "started") + line(3, "succeeded")
    sent = line(sent_at, "sent", queue="fast")
    for feed in (Feed().call(ran + sent), Feed().call(ran).call(sent)):
        job = feed.jobs["u"]
        assert (job["state"], job["queue"], job["run_seconds"]) == ("succeeded", "fast", 1)
        assert feed.table("events")[-1]["state"] == "succeeded"


def test_a_retry_that_starts_before_it_is_announced_is_a_second_run():
    lines = [line(0, "received"), line(1, "started"), line(2, "received", retries=1)]
    lines += [line(2.1, "started"), line(2.2, "retried"), line(4, "succeeded")]
    data = b"".join(lines)
    for feed in (Feed().call(data), Feed("celery").follow(data, range(len(data)))):
        assert lifecycle(feed)[1:] == [
            ("running", 1),
            ("requeued", 2),
            ("running", 2.1),
            ("succeeded", 4),
        ]


def test_a_redelivery_loses_the_run_and_a_reused_uuid_is_a_new_job():
    first = line(0, "received") + line(1, "started") + line(50, "received") + line(51, "started")
    again = line(52, "succeeded") + line(90, "received") + line(91, "started") + line(92, "failed")
    feed = Feed().call(first).call(again)
    assert [run["outcome"] for run in feed.table("runs")] == ["lost", "succeeded", "failed"]
    assert [job["num_runs"] for job in feed.table("jobs")] == [2, 1]


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        (line(2, "failed", exception="TimeLimitExceeded(1)") + line(3, "failed"), "failed timeout"),
        (
            line(2, "failed", exception="WorkerLostError('Worker exited: signal 9 (SIGKILL)')"),
            "failed signal 137",
        ),
        (line(2, "rejected", requeue=False), "failed rejected"),
        (line(2, "rejected", requeue=True), "requeued rejected"),
        (line(2, "cancelled") + line(3, "retried"), "requeued cancelled"),
        (line(2, "revoked", terminated=True, signum=15), "cancelled cancelled"),
    ],
)
def test_how_a_run_ends(ending, outcome):
    _, ended = without_notes(Feed().call(line(1, "started") + ending).events)
    assert (
        " ".join(str(ended[k]) for k in ("event", "reason", "exit_code") if k in ended) == outcome
    )


DIED = {"exception": "WorkerLostError('Worker exited: signal 9 (SIGKILL)')"}
REDELIVERIES = [
    [line(5, "received"), line(5.1, "failed", **DIED), line(5.2, "started")],
    [line(5, "received"), line(5.1, "started"), line(5.2, "failed", **DIED)],
    [
        line(5, "rejected", requeue=True),
        line(5.1, "failed", **DIED),
        line(6, "received"),
        line(7, "started"),
    ],
]


@pytest.mark.parametrize("lines", REDELIVERIES)
def test_a_process_that_dies_does_not_end_a_task_that_is_delivered_again(lines):
    data = b"".join([line(0, "received"), line(1, "started"), *lines, line(60, "succeeded")])
    for feed in (Feed().call(data), Feed("celery").follow(data, range(0, len(data), 50))):
        assert (feed.jobs["u"]["state"], feed.jobs["u"]["num_runs"]) == ("succeeded", 2)


@pytest.mark.parametrize(("eta", "wait"), [(T + 8, 2), ("soon", 10), (0, 10)])
def test_the_wait_since_the_eta(eta, wait):
    data = line(0, "sent", eta=eta, name=[]) + line(10, "started") + line(11, "succeeded")
    assert Feed().call(data).jobs["u"]["eligible_wait_seconds"] == wait


def test_the_shift_of_a_receiver_in_another_zone_is_undone():
    shifted = line(1 - 5 * 3600, "started", utcoffset=5, local_received=T + 1.2)
    on_the_wire = line(2, "succeeded", utcoffset=5)
    assert lifecycle(Feed().call(shifted + on_the_wire)) == [("running", 1), ("succeeded", 2)]


def test_bad_records_are_rejects_and_no_secret_is_kept():
    secret = {"args": "('hunter2',)", "result": "hunter2", "traceback": "hunter2"}
    data = line(0, "received", **secret) + line(1, "started", **secret)[:-9] + b"\n"
    data += line(1, "started", uuid=None, **secret) + line(1, "started", timestamp="soon")
    data += line(2, "failed", exception="KeyError('hunter2')", **secret) + line(3, "progress")
    feed = Feed().call(data)
    assert [(at, reason[:16]) for at, reason in feed.problems] == [
        (2, "not valid JSON: "),
        (3, "this task-starte"),
        (4, "timestamp 'soon'"),
    ]
    assert feed.jobs["u"]["labels"] == {"exception": "KeyError"}
    assert feed.remarks.passed_over == {"Celery event type task-progress": 1}
    assert "hunter2" not in repr([feed.events, feed.rejects, feed.saved])


def test_state_and_remarks_stay_bounded_and_a_backlog_spares_running_tasks():
    backlog = (line(1, "sent", uuid=f"t{n}") + line(1, f"x{n}") for n in range(4000))
    feed = Feed().call(line(0, "received") + line(1, "started") + b"".join(backlog))
    assert len(feed.saved["adapter/celery/"]) < 100_000 and len(feed.remarks.passed_over) == 21
    assert len(without_notes(feed.call(line(9, "received")).events)) == 4002


def test_the_services_own_events_are_not_taken():
    own = {"time": T, "job_id": "1", "event": "running", "type": "task-x", "timestamp": T}
    assert Feed().call(json.dumps(own).encode()).events[0]["cluster"] == "default"


def test_fuzzing():
    words = [b"null", b"[", b"}", b'"', b"1e999", b"NaN", b"\\ud800", b"\n", b"-", b"[" * 2000]
    assert_survives_damage("celery", WIRE.read_bytes()[:5000], words)


def test_arguments_named_like_an_event_s_fields_do_not_hide_the_format():
    sent = {"type": "task-sent", "uuid": "a", "timestamp": 1.8e9, "utcoffset": 0}
    feed = Feed().call(json.dumps(sent | {"kwargs": {"job_id": 1, "event": "secret"}}).encode())
    assert [event["event"] for event in without_notes(feed.events)] == ["submitted"]
    assert not feed.rejects
