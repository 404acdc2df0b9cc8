"""Slurm's formats against its own accounting, and what requeues make of a job."""

import gzip
import json
from io import BufferedReader, BytesIO

import pytest

from stream_svc.adapters.kit.base import Options, Piece, Remarks
from stream_svc.adapters.slurm import Slurm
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
from tests.support.slurm import SECOND, T0, message, run, sacct, story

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


def test_steps_give_their_own_run_its_usage():
    first, second = (
        run(State="REQUEUED", TotalCPU="01:00.500"),
        run(1, 70, 80, 90, TotalCPU="00:00:00"),
    )
    steps = [
        run("1.batch", MaxRSS="3K"),
        run("1.0", MaxRSS="2M"),
        run("1.batch", 80, 80, MaxRSS="1K"),
    ]
    runs = Feed().call(sacct(*steps, second, first)).table("runs")
    assert [(r["peak_memory_bytes"], r.get("cpu_seconds_used")) for r in runs] == [
        (2 * 2**20, 60.5),
        (1024, None),
    ]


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
    for name in ("sacct.psv", "jobcomp.txt", "sacct_midrun.psv", "sacct.json"):
        assert (await import_files(lake, folder / name))[1] == {}
    whole = Feed().call(capture("slurm/sacct.psv"))
    assert in_any_order(lake_jobs(lake)) == in_any_order(whole.jobs.values())
    assert not [event for event in lake_rows(lake, "events") if event["late"]]


async def test_a_snapshot_from_before_a_stored_jobs_requeue_adds_nothing(lake):
    await import_files(lake, CAPTURES / "slurm" / "sacct_allocations_no_duplicates.psv")
    assert (await import_files(lake, CAPTURES / "slurm" / "sacct_midrun.psv"))[1] == {}


@pytest.mark.parametrize(
    ("first", "second", "outcomes"),
    [
        ({"State": "REQUEUED"}, {}, ["requeued", "succeeded"]),
        ({"State": "NODE_FAIL"}, {"submit": 900}, ["requeued", "succeeded"]),
        ({"State": "PREEMPTED"}, {}, ["preempted", "succeeded"]),
        ({"State": "RESIZING"}, {"start": 70}, ["requeued", "succeeded"]),
        ({"State": "FAILED", "ExitCode": "3:0"}, {"submit": 100}, ["requeued", "succeeded"]),
        (
            {"State": "REQUEUED"},
            {"State": "CANCELLED by 0", "NodeList": "None assigned"},
            ["requeued"],
        ),
    ],
)
def test_a_job_that_is_run_again_is_one_job(first, second, outcomes):
    rows = run(**first), run(**{"submit": 70, "start": 1000, "end": 1010} | second)
    feed = Feed().call(sacct(*reversed(rows)))
    assert [one["outcome"] for one in feed.table("runs")] == outcomes
    assert feed.jobs["1"]["submitted_at"] == T0 * SECOND


@pytest.mark.parametrize(("submit", "user"), [(70, "bob"), (100_000, "alice")])
def test_an_id_that_is_used_again_is_a_new_job(submit, user):
    feed = Feed().call(sacct(run(), run(1, submit, submit + 5, submit + 6, User=user)))
    assert [(job["owner"], job["run_seconds"]) for job in feed.table("jobs")] == [
        ("alice", 60),
        (user, 1),
    ]


async def test_no_run_is_lost_when_a_later_export_shows_a_rerun(lake, tmp_path):
    rows = [run(State="NODE_FAIL"), run(1, 70, 80, 85)]
    for count in (1, 2, 2, 1):
        (tmp_path / "f").write_bytes(sacct(*rows[:count]))
        await import_files(lake, tmp_path / "f")
    assert [(job["state"], job["run_seconds"]) for job in lake_jobs(lake)] == [
        ("failed", 60),
        ("succeeded", 5),
    ]


def test_a_run_whose_record_is_missing_ends_at_the_requeue():
    feed = Feed().call(sacct(run(end=None, State="RUNNING"))).call(sacct(run(1, 70, 80, 85)))
    assert [(r.get("reason"), r["run_seconds"]) for r in feed.table("runs")] == [
        ("inferred", 60),
        (None, 5),
    ]


def test_a_requeue_that_arrives_after_the_end_is_kept():
    feed, requeue = Feed("slurm-jobcomp"), message(state="PENDING")
    for record in (message(1, 70, 80, 85), requeue, requeue):
        feed.call(record, is_message=True)
    assert len(feed.events) == 5
    assert feed.jobs["1"]["run_seconds"] == 65


def test_old_jobs_take_the_quick_path_to_the_same_events():
    rows = [
        run(1, Suspended="00:00:20"),
        run(2, State="CANCELLED", NodeList="None assigned"),
        run(3, Submit="Unknown", State="TIMEOUT", NodeList="n[1-3]", TotalCPU="1-00:00:01"),
        run(4, 90_000, 90_000, 90_001),
    ]
    quick, told = Feed().call(sacct(*rows)), Feed().call(sacct(*rows, *rows))
    assert b'"c/1"' not in quick.saved["adapter/slurm/"]
    assert in_any_order(quick.events) == in_any_order(told.events)
    assert story(quick.events[:4]) == [
        ("submitted", 0),
        ("running", 10),
        ("suspended", 50),
        ("succeeded", 70),
    ]


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"AllocTRES": "cpu=4,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9G"}, {"cpu": 4, "gpu": 4}),
        (
            {"AllocTRES": "gres/gpu:a=1,gres/gpu:b=2,mem=62.50G"},
            {"gpu": 3, "memory_bytes": 64000 * 2**20},
        ),
        (
            {"AllocTRES": "cpu=2,node=3", "ReqMem": "3000Mc"},
            {"memory_bytes": 6000 * 2**20, "gpu": None},
        ),
        ({"AllocTRES": "cpu=2,node=3", "ReqMem": "1Gn"}, {"memory_bytes": 3 * 2**30}),
        ({"AllocTRES": "cpu=2", "ReqMem": "2147486648Mn"}, {"memory_bytes": 6000 * 2**20}),
        ({"AllocTRES": "", "ReqMem": "0?"}, {"memory_bytes": None, "cpu": None, "cpu_hours": None}),
        ({"State": "OUT_OF_MEMORY", "ExitCode": "0:125"}, {"reason": "oom", "exit_code": None}),
        ({"State": "NODE_FAIL"}, {"state": "failed", "reason": "node_failure"}),
        ({"ExitCode": "2:0"}, {"state": "failed", "reason": "error", "exit_code": 2}),
        ({"JobID": "9+1"}, {"job_id": "1", "job_set": "9"}),
        (
            {"JobID": "5_[2-5%1]", "State": "CANCELLED", "Start": str(T0 + 70), "NodeList": ""},
            {"num_runs": 0, "job_set": "5"},
        ),
        ({"Timelimit": "1-02:00:00"}, {"time_limit_seconds": 93600}),
        ({"Suspended": "", "Elapsed": "00:00:45"}, {"run_seconds": 45, "suspended_seconds": 15}),
    ],
)
def test_fields(fields, wanted):
    row = run(**fields)
    [job] = Feed().call(sacct(row, columns=",".join(row))).jobs.values()
    assert {name: job.get(name) for name in wanted} == wanted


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
