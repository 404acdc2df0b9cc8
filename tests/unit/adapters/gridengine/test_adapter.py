import json

import pytest

from tests.support.gridengine import T, accounting
from tests.support.oracle import SECOND
from tests.support.scheduler_files import (
    CAPTURES,
    PUBLIC,
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
    expected,
    import_files,
    lake_jobs,
)

CAPTURE = (CAPTURES / "gridengine" / "accounting").read_bytes()
UNDATED_RERUN = accounting(0, 0, 0, failed=25)
PARALLEL = {"pe": "mpi", "slots": 8}
HISTORIES = {
    "rerun in the second of its end": [
        accounting(failed=25, status=99),
        accounting(T + 70, T + 70, T + 100),
    ],
    "undated reruns": [
        UNDATED_RERUN,
        accounting(failed=25),
        UNDATED_RERUN,
        accounting(T + 90, T + 95, T + 99),
    ],
    "error cleared": [accounting(failed=30, status=100), accounting(T, T + 9000, T + 9010)],
    "parallel": [
        accounting(T, T + 11, T + 60, host="n2", pe_task="1.n2", cpu=100, **PARALLEL),
        accounting(T, T + 11, T + 61, host="n3", pe_task="1.n3", cpu=200, **PARALLEL),
        accounting(**PARALLEL),
    ],
    "number reused": [accounting(), accounting(T + 10**7, T + 10**7, T + 10**7 + 5)],
    "deleted while requeued, number reused": [
        accounting(failed=25),
        accounting(T + 10**7, T + 10**7, T + 10**7 + 5),
    ],
}


def summary(jobs):
    return [(job["state"], job["num_runs"], job.get("run_seconds")) for job in jobs]


def test_the_capture_agrees_with_the_job_log():
    feed, wanted = Feed().call(CAPTURE), expected("gridengine")
    jobs = feed.jobs
    assert jobs.keys() == {key for key, job in wanted.items() if job["accounting_records"]}
    for job_id, job in jobs.items():
        native = wanted[job_id]
        assert job["state"] == ("succeeded" if native["state"] == "completed" else "failed")
        assert (job.get("reason") == "timeout") == (native["state"] == "timeout")
        assert (job["owner"], job["cpu"]) == (native["user"], native["cpus"])
        assert job["exit_code"] == (137 if native["exit_code"] is None else native["exit_code"])
        assert job.get("memory_bytes", 0) == (native["memory_mb"] or 0) * 2**20 * native["cpus"]
        assert (job["num_runs"], job["ended_at"]) == (native["starts"], native["end"] * SECOND)
        assert job["started_at"] == native["last_start"] * SECOND
        assert job["submitted_at"] == native["submit"] * SECOND or native["starts"] == 2
    assert (jobs["9.3"]["job_set"], jobs["6"]["labels"]["granted_pe"]) == ("9", "smp")
    assert (jobs["8"]["reason"], jobs["8"]["labels"]["failed"]) == ("signal", "100")
    assert not feed.rejects and not feed.remarks.warnings
    assert not any(row["late"] for row in feed.table("events"))


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public files are not here")
def test_a_real_clusters_file():
    feed = Feed().call((PUBLIC / "gridengine-accounting").read_bytes())
    jobs = feed.jobs.values()
    assert (len(jobs), sum(job["state"] == "succeeded" for job in jobs)) == (999, 809)
    assert sum(job["run_seconds"] for job in jobs) == 12_185_983
    assert sum(job["cpu_hours"] for job in jobs) == pytest.approx(70_066.78, abs=0.01)
    assert [reason[:23] for _, reason in feed.problems] == ["job 339 cannot be dated"]


def test_a_file_as_it_really_comes():
    typed = b"\xef\xbb\xbf$ tail accounting\r\n\r\n" + CAPTURE[57:].replace(b"\n", b":\r\n\r\n")
    feed = Feed().call(typed)
    assert feed.jobs == Feed().call(CAPTURE).jobs and not feed.rejects
    assert Feed().call(CAPTURE.replace(b"\n", b"\r")).jobs == feed.jobs
    assert not Feed().call(CAPTURE[:57]).rejects
    odd = accounting(name="a:1:é", category="-l h_rt=1:30:00,gpu=2,h_vmem=1.5g -pe smp 4", slots=4)
    job = Feed().call(odd.decode().encode("latin-1")).jobs["7"]
    assert (job["name"], job["time_limit_seconds"], job["gpu"]) == ("a:1:é", 5400, 2)
    assert (job["memory_bytes"], job["peak_memory_bytes"]) == (6 * 10**9, 2**20)


def test_a_growing_file_gives_the_same_jobs():
    assert_any_cut_gives_the_same("gridengine", CAPTURE, step=7)
    twice = UNDATED_RERUN * 2 + accounting()
    assert_any_cut_gives_the_same("gridengine", twice, step=1)
    assert Feed().call(twice, twice).jobs["7"]["num_runs"] == 3


@pytest.mark.parametrize(
    ("history", "jobs"),
    [
        ("rerun in the second of its end", [("succeeded", 2, 90)]),
        ("undated reruns", [("succeeded", 4, 64)]),
        ("error cleared", [("succeeded", 2, 70)]),
        ("parallel", [("succeeded", 1, 60)]),
        ("number reused", [("succeeded", 1, 60), ("succeeded", 1, 5)]),
        ("deleted while requeued, number reused", [("cancelled", 1, 60), ("succeeded", 1, 5)]),
    ],
)
async def test_a_call_per_line_gives_the_same_jobs_and_repeats_add_nothing(
    history, jobs, lake, tmp_path
):
    lines = HISTORIES[history]
    whole = Feed().call(b"".join(lines)).table("jobs")
    assert summary(whole) == jobs and whole[0]["submitted_at"] == T * SECOND
    paths = [tmp_path / str(index) for index in range(len(lines))]
    for path, line in zip(paths, lines, strict=True):
        path.write_bytes(line)
        await import_files(lake, path)
    assert lake_jobs(lake) == whole
    await import_files(lake, *paths)
    for some in (paths[::-1], paths[:1], paths[-1:]):
        assert not (await import_files(lake, *some))[1]
    assert lake_jobs(lake) == whole


def test_parallel_tasks_give_their_job_hosts_and_cpu_time():
    data = b"".join(HISTORIES["parallel"])
    job = Feed().call(data, data).jobs["7"]
    assert (job["hosts"], job["num_nodes"]) == (["n1", "n2", "n3"], 3)
    assert (job["cpu_seconds_used"], job["cpu_hours"]) == (330, pytest.approx(8 / 60))
    assert "num_nodes" not in Feed().call(accounting(**PARALLEL)).jobs["7"]
    assert job["peak_memory_bytes"] == 3 * 2**20


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (accounting(failed=26), ("failed", "error", None, 0)),
        (accounting(T, 0, 0, failed=28), ("failed", "error", None, 0)),
        (accounting(failed=19), ("failed", "node_failure", None, 1)),
        (accounting(failed=100, status=137, category="-l h_rt=60"), ("failed", "timeout", 137, 1)),
        (accounting(failed=37, status=137, category="-l h_vmem=1M"), ("failed", "oom", 137, 1)),
        (accounting(status=3), ("failed", "error", 3, 1)),
        (accounting(submitted=T + 11), ("succeeded", None, 0, 1)),
    ],
)
def test_how_a_job_ends(line, outcome):
    job = Feed().call(line).jobs["7"]
    assert tuple(map(job.get, ("state", "reason", "exit_code", "num_runs"))) == outcome


def test_a_job_that_goes_on_after_a_failure_never_loses_its_run():
    failure, success = accounting(failed=26), accounting(T, T + 70, T + 100)
    together = Feed().call(accounting(0, 0, 0, failed=1) + failure + success)
    assert summary(together.table("jobs")) == [("succeeded", 1, 30)] and not together.rejects
    assert together.call(failure).jobs["7"]["wait_seconds"] == 70
    apart = summary(Feed().call(failure).call(success).table("jobs"))
    assert apart == [("failed", 0, None), ("succeeded", 1, pytest.approx(30))]


def test_univas_milliseconds_and_deletions_without_its_command_line():
    more = ":NONE:ann@login1:4096:0:login1:/home/ann:qsub -v KEY=hunter2 a.sh:60.1:12"
    line = accounting(T * 1000, T * 1000 + 250, T * 1000 + 1750, failed=100, status=137, more=more)
    feed = Feed().call(line + line.replace(b":7:sge:", b":x:sge:") + b"echo hunter2\n")
    job = feed.jobs["7"]
    assert (job["state"], job["wait_seconds"], job["run_seconds"]) == ("cancelled", 0.25, 1.5)
    assert len(feed.rejects) == 2 and "hunter2" not in repr([feed.events, feed.rejects, feed.saved])


def test_the_json_form_gives_the_same_job():
    record = {"job_number": 7, "task_number": 0, "owner": "ann", "group": "staff", "slots": 1}
    record |= {"account": "sge", "qname": "all.q", "hostname": "n1", "department": "physics"}
    record |= {"job_name": "sim", "failed": 0, "exit_status": 0, "submit_cmd_line": "qsub a.sh"}
    for name, at in [("submission", T), ("start", T + 10), ("end", T + 70)]:
        record[f"{name}_time"] = at * SECOND
    for key in ("eusage", "usage"):
        record["usage"] = {key: {"cpu": 30.0, "maxvmem": 2**20}, "rusage": {"ru_maxrss": "?"}}
        assert Feed().call(json.dumps(record).encode()).jobs == Feed().call(accounting()).jobs


def test_a_bad_line_is_one_reject_and_no_partial_job():
    feed = Feed().call(accounting()[:70] + b"\n" + accounting(failed="x") + accounting(job=8))
    assert {event["job_id"] for event in feed.events} == {"8"}
    assert [reason[:24] for _, reason in feed.problems] == [
        "the line has 14 fields o",
        "failed is not a number",
    ]


@pytest.mark.parametrize(
    ("line", "differences"),
    [
        (accounting(started=0), {}),
        (accounting(ended=T), {}),
        (accounting(ended=10**10), {}),
        (accounting(cpu=0), {"cpu_seconds_used": 2}),
        (accounting(cpu=-1).replace(b"1.5:0.5", b"0:0"), {"cpu_seconds_used": None}),
        (accounting(maxvmem="16?"), {"peak_memory_bytes": 4000 * 1024}),
        (accounting(slots="x"), {"cpu": None, "cpu_hours": None}),
        (accounting(slots=2**32 - 2), {"cpu": None, "cpu_hours": None}),
        (accounting(submitted=0), dict.fromkeys(["submitted_at", "wait_seconds"])),
    ],
)
def test_an_odd_field_costs_only_itself(line, differences):
    feed, usual = Feed().call(line), Feed().call(accounting()).jobs["7"]
    for name in ("state", "run_seconds", "cpu_hours", "cpu_seconds_used", *differences):
        assert feed.jobs["7"].get(name) == (usual | differences)[name]
    assert bool(feed.remarks.warnings) == ("cpu" in differences)


def test_state_stays_bounded():
    parts = (accounting(job=n, pe_task="1.n2") for n in range(6000))
    feed = Feed().call(
        b"".join([*parts, *(accounting(job=n, task=1, failed=25) for n in range(3500))])
    )
    saved = json.loads(feed.saved["adapter/gridengine/"])
    assert (len(saved["attempts"]), len(saved["parts"])) == (3000, 5000)


def test_fuzzing():
    words = [b":", b"\n", b"9" * 30, b"-", b"1e99", b"\n{", b"0", b"25", b"-l h_rt=::", b"\xb2"]
    assert_survives_damage("gridengine", CAPTURE + b"".join(HISTORIES["parallel"]), words)


def test_a_line_of_field_names_above_the_records_is_no_reject():
    names = b"qname:hostname:group:owner:job_name:job_number:account:priority:submission_time:end\n"
    feed = Feed().call(names + (CAPTURES / "gridengine" / "accounting").read_bytes())
    assert len(feed.jobs) == 11
    assert not feed.rejects
