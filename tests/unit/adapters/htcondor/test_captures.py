"""Real output, against the scheduler's own accounting."""

import json
import random
import re
from zoneinfo import ZoneInfo

import pytest

from stream_svc.adapters.htcondor.adapter import HTCondor
from stream_svc.adapters.known import ADAPTERS
from tests.support.oracle import SECOND
from tests.unit.adapters.htcondor.support import (
    CAPTURES,
    Feed,
    capture,
    public,
    seconds,
    translated,
)

LOGS = ["job_events.log", "global_events.json.log"]
FOLDERS = ["htcondor", "htcondor-23.9"]
ALONE = [(folder, [name]) for folder in FOLDERS for name in [*LOGS, "condor_history.json"]]
TOGETHER = [
    ("htcondor", ["condor_history.long"]),
    ("htcondor", ["condor_history.long", "condor_q.json", "condor_history.json"]),
    ("htcondor", ["condor_history.long", "condor_q.json", *LOGS]),
    ("htcondor-23.9", [*LOGS, "condor_history.json"]),
]


def assert_as_expected(feed, folder="htcondor", with_ads=True):
    expected = json.loads(capture("expected.json", folder))["jobs"]
    assert feed.assert_clean().jobs.keys() == expected.keys()
    for job_id, wanted in expected.items():
        job, runs, signal = feed.jobs[job_id], feed.runs(job_id), wanted["exit_signal"]
        assert job["state"] == wanted["state"].replace("completed", "succeeded")
        assert job.get("exit_code") == (128 + signal if signal else wanted["exit_code"])
        assert (job["num_runs"], job["job_set"]) == (wanted["starts"], job_id.split(".")[0])
        times = [job["submitted_at"], job.get("started_at"), job["ended_at"]]
        times.append(runs[-1]["started_at"] if runs else None)
        assert [time and time / SECOND for time in times] == pytest.approx(
            [wanted[name] for name in ("submit", "first_start", "end", "last_start")], abs=1
        )
        assert job.get("run_seconds", 0) == pytest.approx(
            wanted["wall_seconds_all_runs"], abs=len(runs)
        )
        if runs or with_ads:
            assert {row["cpu"] for row in [job, *runs]} == {wanted["cpus"]}
            assert job["memory_bytes"] == wanted["memory_mb"] * 2**20
        assert job.get("owner") == (wanted["user"] if with_ads else None)
        if with_ads:
            assert job["labels"].get("IceProdTaskName") == wanted["IceProdTaskName"]


@pytest.mark.parametrize(("folder", "names"), ALONE + TOGETHER)
def test_a_capture_agrees_with_the_accounting(folder, names):
    feed = Feed().call(*(capture(name, folder) for name in names))
    assert_as_expected(feed, folder, with_ads=any("history" in name for name in names))
    assert not feed.remarks.passed_over and not feed.remarks.warnings
    assert "job.sh" not in repr([feed.events, feed.saved])


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_log_gives_why_each_run_ended(folder):
    feed = Feed().call(capture(LOGS[0], folder))
    outcomes = {job: [run["outcome"] for run in feed.runs(job)] for job in feed.jobs}
    assert outcomes["1.0"] == ["cancelled"]
    assert outcomes["2.0"] == ["held", "succeeded"]
    assert outcomes["3.0"] == ["preempted", "succeeded"]
    assert outcomes["14.0"] == ["requeued", "requeued", "failed"]
    assert [run["exit_code"] for run in feed.runs("14.0")] == [3, 3, 3]
    assert [event for event, _ in feed.lifecycle("5.0")][:3] == ["submitted", "held", "released"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_text_and_json_logs_give_the_same_events(folder):
    text, as_json = (translated(capture(name, folder)).events for name in LOGS)
    names = ("job_id", "time", "event", "event_id", "reason", "exit_code", "node", "worker")
    assert [[e.get(n) for n in names] for e in text] == [[e.get(n) for n in names] for e in as_json]


def test_logs_and_ads_combine_in_either_order():
    log, ads = capture(LOGS[0]), capture("condor_history.json")
    feed = Feed().call(ads, log)
    assert feed.jobs == Feed().call(log, ads).jobs
    assert feed.jobs["2.0"]["held_seconds"] == 6
    assert feed.jobs["6.0"]["held_seconds"] == 12  # only the ad shows that it was held
    assert feed.jobs["16.6"]["labels"] == {
        "GlobalJobId": "node01.example.org#16.6#1798176608",
        "JobUniverse": "5",
        "RequestCpus": "1",
        "RequestMemory": "768",
        "CpusProvisioned": "1",
        "MemoryProvisioned": "1024",
        "CommittedTime": "8",
        "ResidentSetSize_RAW": "3392",
        "LastRemoteHost": "slot1_2@node01.example.org",
        "IceProdDataset": "21001",
        "IceProdTaskName": "propagate",
    }


def test_a_pool_with_policies_a_suspension_and_a_dag():
    """From `tests/live/htcondor/run --captures-only`: a global text log and a raw history file."""
    log, history = (capture(name, "htcondor-policies") for name in ("global_events.log", "history"))
    feeds = [
        translated(*files, zone=ZoneInfo("Etc/GMT+6"))
        for files in ([log], [history], [history, log])
    ]
    of_log, of_history, of_both = (feed.assert_clean().jobs for feed in feeds)
    assert len(of_log) == len(of_history) == len(of_both) == 22
    for job_id, job in of_log.items():
        for name in ("state", "exit_code", "num_runs", "suspended_seconds"):
            assert job.get(name) == of_history[job_id].get(name), (job_id, name)
        assert job.get("run_seconds", 0) == pytest.approx(
            of_history[job_id].get("run_seconds", 0), abs=2
        )
    assert (of_log["1.0"]["gpu"], of_log["5.0"]["suspended_seconds"]) == (1, 10)
    assert of_log["7.0"]["num_runs"] == 0  # its input was missing
    assert [feeds[0].runs(job)[0]["outcome"] for job in ("8.0", "9.0")] == ["held", "cancelled"]
    assert of_both["9.0"]["cpu_seconds_used"] == 0 and "cpu_seconds_used" not in of_log["9.0"]
    assert [job for job, row in of_both.items() if "dagman" in row["labels"]] == ["17.0"]
    assert "s3cr3t" not in repr([(feed.events, feed.saved) for feed in feeds])


def records_of(folder="htcondor"):
    return re.findall(rb"(?s).*?\n\.\.\.\n", capture(LOGS[0], folder))


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_log_split_at_any_record_gives_the_same_jobs(folder):
    records = [r for r in records_of(folder) if int(r[5:8]) in (1, 2, 3, 5, 6, 14)]
    whole = translated(b"".join(records)).jobs
    for cut in range(1, len(records)):
        halves = translated(b"".join(records[:cut])).call(b"".join(records[cut:]))
        assert halves.assert_clean().jobs == whole, cut


@pytest.mark.parametrize("cut", [*range(1, 24), *range(26, 128, 19)])
def test_a_part_of_a_log_is_completed_by_the_history(cut):
    records, ads = records_of(), capture("condor_history.json")
    head, tail = b"".join(records[:cut]), b"".join(records[cut:])
    assert_as_expected(translated(tail, ads))
    assert_as_expected(translated(head, ads))
    assert translated(tail, head).jobs == translated(head + tail).jobs


@pytest.mark.parametrize("later", [LOGS[0], "condor_history.json"])
def test_the_queue_is_continued_by_a_later_call(later):
    feed = Feed().call(capture("condor_q.json")).call(capture(later))
    assert len(feed.assert_clean().jobs) == 25
    assert [feed.jobs[job]["num_runs"] for job in ("1.0", "2.0", "3.0", "4.0")] == [1, 2, 2, 0]
    assert feed.jobs["2.0"]["run_seconds"] == 34
    assert feed.jobs["2.0"]["owner"] == "bob"
    emitted = len(feed.events)
    assert len(feed.call(capture("condor_q.json")).events) == emitted


@pytest.mark.parametrize(
    ("folder", "name"), [*((f, n) for f, [n] in ALONE[2:]), ("htcondor", "condor_history.long")]
)
def test_a_file_that_is_followed_gives_the_same_jobs(folder, name):
    data, chance = capture(name, folder), random.Random(4)
    format = HTCondor.detect(data)
    whole, feed, at = translated(data), Feed(quick=True), 0
    while at < len(data):
        size = chance.choice([1, 30, 200, 700])
        feed.round(data[at : at + size], format=format)
        at += size
    feed.round(format=format)
    assert feed.assert_clean().jobs == whole.jobs


def test_only_this_adapter_takes_its_files_and_it_takes_no_others():
    for path in CAPTURES.glob("*/*"):
        head = path.read_bytes()[: 2**16]
        is_ours = path.parent.name.startswith("htcondor") and path.stem not in _NOT_OUTPUT
        assert bool(HTCondor.detect(head)) == is_ours, path
        if is_ours:
            assert next(kind for kind in ADAPTERS if kind.detect(head)) is HTCondor
    own = {"job_id": "1", "event": "held", "labels": {"ClusterId": "1", "ProcId": "0"}}
    assert HTCondor.detect(json.dumps(own).encode()) is None


_NOT_OUTPUT = ("expected", "version", "snapshot")


def test_the_public_log_of_an_evicted_job():
    feed = Feed().call(public("htcondor-evicted.log"), written_at=seconds("2021-02-01"))
    [job] = feed.assert_clean().jobs.values()
    assert (job["state"], job["wait_seconds"], job["node"]) == ("succeeded", 2725, "10.0.9.2")
    assert job["submitted_at"] == seconds("2020-07-30 13:39:09") * SECOND
    assert [run["run_seconds"] for run in feed.runs("164275.0")] == [1083, 337]
    assert (job["cpu_seconds_used"], job["peak_memory_bytes"]) == (414, 53128 * 1024)


def test_the_public_log_of_a_dag():
    feed = Feed().call(public("htcondor-dag.log")).assert_clean()
    assert sorted(job["exit_code"] for job in feed.jobs.values()) == [0] * 27 + [1]
    assert feed.jobs["9910.0"]["name"] == "pipetaskInit"
    assert feed.remarks.passed_over == {"events of a DAG's no-op nodes": 2}
