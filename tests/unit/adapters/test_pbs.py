from zoneinfo import ZoneInfo

import pytest

from tests.support.pbs import T, deleted, ended, line, queued, started, torque
from tests.support.scheduler_files import (
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
)


def job_of(*lines, **options):
    feed = Feed(**options).call(b"".join(lines))
    assert not feed.problems
    [job] = feed.jobs.values()
    return job


def has(row, **values):
    assert {name: row.get(name) for name in values} == values


def test_a_job_is_billed_by_its_walltime():
    job = job_of(queued(), started(100), ended(100, 2000, walltime="00:30:00"))
    has(job, cluster="pbs", job_id="7.head", state="succeeded", owner="ann", account="sky survey")
    has(job, wait_seconds=100, run_seconds=1800, suspended_seconds=100, cpu_hours=2, num_runs=1)
    has(job, ended_at=(T + 2000) * 10**6, memory_bytes=2**30, time_limit_seconds=3600)
    has(
        job,
        cpu_seconds_used=90,
        peak_memory_bytes=2**21,
        labels={"display_id": "7", "group": "staff"},
    )
    assert job_of(ended(100, 2000, walltime="00:30:00")) == job


def test_a_scaled_walltime_is_not_billed():
    feed = Feed().call(ended(100, 1900, walltime=3600))
    assert feed.jobs["7.head"]["run_seconds"] == 1800
    assert "longer than the time from its start" in str(feed.remarks.warnings)


@pytest.mark.parametrize(("first", "second"), [((10, 70), (80, 200)), ((10, 10), (10, 190))])
def test_a_rerun_is_another_run_even_within_a_second(first, second):
    rerun = ended(*first, status=-3, type="R")
    lines = queued(), started(first[0]), rerun, started(second[0]), ended(*second, run=2)
    has(job_of(*lines), num_runs=2, run_seconds=180, wait_seconds=10, state="succeeded")
    assert Feed().call(b"".join(lines), b"".join(lines)).jobs["7.head"] == job_of(*lines)


TORQUE = [
    line(0, "Q", "queue=batch"),
    torque(10, "S", 10),
    line(70, "R"),
    torque(80, "S", 80),
    torque(200, "E", 80, f"end={T + 200} Exit_status=0 resources_used.walltime=120"),
]


@pytest.mark.parametrize("zone", [None, "America/Denver", "Europe/Berlin"])
def test_torque_s_bare_records_are_dated_in_the_server_s_zone(zone):
    feed = Feed(zone=zone and ZoneInfo(zone)).call(b"".join(TORQUE))
    has(feed.jobs["7.head"], wait_seconds=10, run_seconds=180, num_runs=2, cpu=6, name="my job")
    assert not feed.remarks.assumed_utc
    assert bool(feed.remarks.warnings) == (zone == "Europe/Berlin")


@pytest.mark.parametrize(
    ("lines", "state", "reason", "seconds"),
    [
        ([deleted(50)], "cancelled", "cancelled", None),
        ([started(10), deleted(50), ended(10, 55, 271)], "cancelled", "cancelled", 45),
        ([started(10), deleted(50), ended(10, 55)], "succeeded", None, 45),
        ([started(10), ended(10, 55, 1), deleted(99)], "failed", "error", 45),
        ([started(10), deleted(3620), ended(10, 3620, 271)], "failed", "timeout", 3610),
        ([started(10), ended(10, 20, type="R"), deleted(50)], "cancelled", "cancelled", 10),
        ([started(10), deleted(50), queued(999, job="8")], "cancelled", "cancelled", 40),
        ([line(5, "A", "Job deleted as result of dependency")], "cancelled", "cancelled", None),
        ([line(5, "A", "Job rejected by all destinations")], "failed", "error", None),
    ],
)
def test_deletions(lines, state, reason, seconds):
    data = b"".join([queued(), *lines])
    has(Feed().call(data).jobs["7.head"], state=state, reason=reason, run_seconds=seconds)
    assert_any_cut_gives_the_same("pbs", data, 30)


@pytest.mark.parametrize(
    ("record", "reason", "code"),
    [
        (ended(1, 9, 265), "signal", 137),
        (ended(1, 9, -29), "timeout", None),
        (ended(1, 9, -27), "oom", None),
        (ended(1, 9, -11), "error", None),
        (torque(9, "E", 1, f"end={T + 9} Exit_status=-11"), "timeout", None),
        (torque(9, "E", 1, f"end={T + 9} Exit_status=-10"), "oom", None),
    ],
)
def test_exit_statuses(record, reason, code):
    has(job_of(record), state="failed", reason=reason, exit_code=code)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (
            "exec_host=a/0*0 exec_vnode=(a[0]:ncpus=4:ngpus=1+a[1]:ncpus=4)+(b:ncpus=2:ngpus=2)",
            (10, 3),
        ),
        ("exec_host=a/0*4+b/3 Resource_List.ncpus=1", (5, None)),
        ("exec_host=a/0+a/1 exec_gpus=a-gpu/0+a-gpu/1", (2, 2)),
        ("Resource_List.nodes=2:ppn=8:gpus=1+n7:ppn=4", (20, 2)),
        ("exec_vnode=(a:ncpus=16?) exec_host=a/0*3 Resource_List.ngpus=4294967294", (3, None)),
    ],
)
def test_cores_and_gpus(text, values):
    job = job_of(line(9, "E", f"start={T} end={T + 9} Exit_status=0 {text}"))
    assert (job["cpu"], job.get("gpu")) == values


def test_an_array_s_elements_are_the_jobs():
    feed = Feed().call(b"".join(ended(1, 9, job=f"12[{index}].head") for index in (1, 2, "")))
    assert {id: job["job_set"] for id, job in feed.jobs.items()} == {
        "12[1].head": "12",
        "12[2].head": "12",
    }
    assert feed.remarks.passed_over.total() == 1


def test_an_odd_field_costs_only_itself():
    record = ended(100, 400, text="start=0 resources_used.mem=16? Resource_List.x='a \"b\" c=d'")
    has(job_of(record), run_seconds=300, wait_seconds=100, peak_memory_bytes=None)
    has(
        job_of(ended(100, 400).replace(b"=sim", b"=a user=root end=5")),
        owner="ann",
        run_seconds=300,
    )


def test_a_bad_line_is_one_reject():
    whole = ended(1, 9)
    cut = whole[: whole.index(b" end=") + 9] + b"\n"
    feed = Feed().call(b"Monday's log\n" + cut + b"13/45/2026 00:00:00;Q;1;\n" + whole + b"junk\n")
    assert [number for number, _ in feed.problems] == [2, 3, 5]
    assert feed.jobs["7.head"]["state"] == "succeeded"


def test_damage_and_cuts():
    assert_any_cut_gives_the_same("pbs", queued(-5, job="6") + b"".join(TORQUE), 20)
    data = b"".join([*TORQUE, queued(job="8"), deleted(5, job="8"), ended(1, 9, job="9")])
    assert_survives_damage("pbs", data, [b";", b"=", b"9" * 30, b"-", b'"', b"\n", b"*", b"nan"])
