"""Slurm's formats against its own accounting, however they are combined and cut."""

import gzip
import json
from io import BufferedReader, BytesIO

import pytest

from stream_svc.adapters.kit.base import Options, Piece, Remarks
from stream_svc.adapters.slurm.adapter import Slurm
from stream_svc.model.auxiliary import PoolSnapshot, Slot
from tests.support.rows import in_any_order, lake_rows
from tests.support.scheduler_files import (
    CAPTURES,
    PUBLIC,
    Feed,
    assert_any_cut_gives_the_same,
    expected,
    import_files,
    lake_jobs,
)
from tests.support.slurm import SECOND

VERSIONS = ("slurm", "slurm-kafka", "slurm-kafka-24.11")
WHOLE = ("sacct.psv", "sacct_epoch.psv", "sacct.json", "jobcomp.txt", "jobcomp_kafka.jsonl")
FILES = [f"{v}/{name}" for v in VERSIONS for name in WHOLE if (CAPTURES / v / name).exists()]
STATES = {"completed": "succeeded", "timeout": "failed"}


def capture(name):
    return (CAPTURES / name).read_bytes()


def assert_agrees(feed, version, lacks_exit_codes=False):
    jobs = feed.jobs
    assert jobs.keys() == expected(version).keys()
    assert not feed.rejects
    assert not [event for event in feed.table("events") if event["late"]]
    for job_id, wanted in expected(version).items():
        job, signal = jobs[job_id], wanted["exit_signal"]
        code = 128 + signal if signal else wanted["exit_code"]
        assert job.get("exit_code") == (None if lacks_exit_codes and code and not signal else code)
        assert job["state"] == STATES.get(wanted["state"], wanted["state"])
        assert (job.get("reason") == "timeout") == (wanted["state"] == "timeout")
        times = [job.get(name, 0) // SECOND for name in ("submitted_at", "started_at", "ended_at")]
        assert times == [wanted["submit"], wanted["first_start"] or 0, wanted["end"]]
        assert job["num_runs"] == wanted["starts"]
        assert job.get("run_seconds", 0) == wanted["wall_seconds_all_runs"]
        assert (job["cpu"], job["memory_bytes"]) == (wanted["cpus"], wanted["memory_mb"] * 2**20)
        assert (job["cluster"], job["owner"]) == ("example", wanted["user"])
        assert job["labels"]["display_id"] == wanted["display_id"]
        assert job.get("job_set") == ("12" if "_" in wanted["display_id"] else None)


@pytest.mark.parametrize("name", FILES)
def test_each_format_agrees_with_the_accounting(name):
    feed = Feed().call(capture(name))
    assert_agrees(feed, name.split("/")[0], lacks_exit_codes=name == "slurm/sacct.json")
    assert "export PATH" not in str([feed.events, feed.saved])


@pytest.mark.parametrize("version", VERSIONS)
def test_all_formats_in_one_call_give_each_job_once(version):
    paths = [*(CAPTURES / version).glob("sacct*"), *(CAPTURES / version).glob("jobcomp*")]
    files = [path.read_bytes() for path in sorted(paths)]
    forwards, backwards = Feed().call(*files), Feed().call(*reversed(files))
    assert_agrees(forwards, version)
    assert forwards.jobs == backwards.jobs


def test_start_and_finish_messages_send_no_event_twice():
    feed = Feed("slurm-jobcomp")
    starts = capture("slurm-kafka/jobcomp_kafka_start.jsonl").splitlines()
    records = [*starts, *capture("slurm-kafka/jobcomp_kafka.jsonl").splitlines()]
    records.sort(key=lambda record: json.loads(record).get("@end") or json.loads(record)["@start"])
    for some in (records[:3], records[3:9], records[9:], records):
        feed.call(*some, is_message=True)
    assert_agrees(feed, "slurm-kafka")
    assert len(feed.events) == len(feed.table("events"))


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public files are not here")
def test_open_xdmods_published_totals():
    jobs = Feed().call((PUBLIC / "xdmod-phillips.log").read_bytes()).jobs.values()
    ran = [job for job in jobs if job["num_runs"]]
    assert (len(jobs), len(ran)) == (4285, 4046)
    totals = [
        sum(job["cpu_hours"] for job in ran),
        sum(job.get("gpu_hours", 0) for job in ran),
        sum(len(job["hosts"]) * job["run_seconds"] for job in ran) / 3600,
        sum(job["run_seconds"] for job in ran) / 3600,
        sum(job["wait_seconds"] for job in ran) / 3600,
    ]
    assert totals == pytest.approx(
        [11767.9883, 506.9128, 1344.8686, 438.8203, 18829.9292], abs=1e-4
    )


@pytest.mark.parametrize(
    ("format", "name", "step"),
    [
        ("slurm-sacct", "slurm/sacct.psv", 397),
        ("slurm-sacct", "slurm/sacct.json", 9973),
        ("slurm-jobcomp", "slurm/jobcomp.txt", 599),
        ("slurm-jobcomp", "slurm-kafka/jobcomp_kafka.jsonl", 1499),
    ],
)
def test_a_growing_file_gives_the_same_jobs(format, name, step):
    assert_any_cut_gives_the_same(format, capture(name), step)


def test_a_last_job_waits_only_if_steps_may_follow():
    adapter = Slurm(Options(), Remarks())
    with_steps, without = capture("slurm/sacct.psv"), capture("slurm/sacct_epoch.psv")
    assert with_steps[adapter.whole_records("slurm-sacct", with_steps) :].startswith(b"12_4|")
    assert adapter.whole_records("slurm-sacct", without) == len(without)


async def test_imports_in_any_split_and_format_add_nothing_twice(lake, tmp_path):
    folder = CAPTURES / "slurm"
    header, *rows = capture("slurm/sacct.psv").splitlines(keepends=True)
    (tmp_path / "a").write_bytes(b"".join([header, *rows[:6]]))
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"".join([header, *rows[6:]])))
    for path in (folder / "sacct_midrun.psv", tmp_path / "a", tmp_path / "b.gz"):
        await import_files(lake, path)
    for name in ("sacct.psv", "sacct_midrun.psv"):
        assert (await import_files(lake, folder / name))[1] == {}
    whole = Feed().call(capture("slurm/sacct.psv"))
    assert in_any_order(lake_jobs(lake)) == in_any_order(whole.jobs.values())
    late = [(row["job_id"], row["event"]) for row in lake_rows(lake, "events") if row["late"]]
    assert late == [("3", "submitted")], "the split parts a requeued job's two records"

    await import_files(lake, folder / "jobcomp.txt")  # which has the QOS that sacct.psv lacks
    for name in ("jobcomp.txt", "sacct.json", "sacct.psv"):
        assert (await import_files(lake, folder / name))[1] == {}
    with_qos = (job | {"priority_class": "normal"} for job in whole.jobs.values())
    assert in_any_order(lake_jobs(lake)) == in_any_order(with_qos)


async def test_a_snapshot_from_before_a_stored_jobs_requeue_adds_its_first_run(lake):
    for name in ("sacct_allocations_no_duplicates.psv", "sacct_midrun.psv"):
        await import_files(lake, CAPTURES / "slurm" / name)
    assert {job["job_id"]: job.get("run_seconds", 0) for job in lake_jobs(lake)} == {
        job_id: job["wall_seconds_all_runs"] for job_id, job in expected("slurm").items()
    }


@pytest.mark.parametrize(("version", "time"), [("slurm", 7), ("slurm-kafka", 1798176744 * SECOND)])
def test_sinfo_and_squeue_files_are_one_snapshot(version, time):
    adapter = Slurm(Options(), Remarks())
    for name in ("sinfo", "squeue"):
        data = capture(f"{version}/{name}.json")
        assert Slurm.detect(data[:65536]) == f"slurm-{name}"
        assert not list(
            adapter.read(Piece(f"slurm-{name}", name, BufferedReader(BytesIO(data)), 7))
        )
    memory = {"memory_bytes": 2**34, "memory_used_bytes": 3572 * 2**20}
    node = Slot(name="node01", node="node01", activity="mixed", cpu=8, cpu_used=4, **memory)
    jobs = {"idle": 1, "running": 3, "held": 1, "suspended": 0}
    assert [item.value for item in adapter.flush()] == [
        PoolSnapshot(time=time, cluster="example", scheduler="slurm", slots=[node], jobs=jobs)
    ]
