import pytest

from tests.support.lsf import T, finish, record, resize
from tests.support.scheduler_files import (
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
)


def has(*records, **values):
    feed = Feed().call(b"".join(records))
    [job] = feed.jobs.values()
    assert not feed.problems
    assert {name: job.get(name) for name in values} == values


@pytest.mark.parametrize("version", [5, 7, 9, 10])
def test_each_version_gives_the_job(version):
    one = finish(10, 1810, hosts=("16*a", "b", "b"), asked=("x", "y"), version=version)
    has(one, cluster="lsf", job_id="7", state="succeeded", owner="ann", account="sky", cpu=18)
    has(one, wait_seconds=10, cpu_hours=9, hosts=["a", "b"], cpu_seconds_used=22)
    has(one, peak_memory_bytes=2**21, time_limit_seconds=3600 if version > 8 else None)


def test_only_the_running_state_is_billed():
    has(finish(10, 3610, run_time=1800), cpu_hours=1, suspended_seconds=1800)


@pytest.mark.parametrize(
    ("changes", "state", "reason", "code"),
    [
        ({"exit": 32512}, "failed", "error", 127),
        ({"exit": 139}, "failed", "signal", 139),
        ({"exit": 140 << 8, "info": 5}, "failed", "timeout", 140),
        ({"exit": 2, "info": 16}, "failed", "oom", 130),
        ({"exit": 2, "info": 14}, "cancelled", "cancelled", 130),
        ({"info": 1}, "failed", "preempted", None),
        ({"status": 192}, "succeeded", None, 0),
    ],
)
def test_endings(changes, state, reason, code):
    has(finish(**{"status": 32} | changes), state=state, reason=reason, exit_code=code)


def test_a_job_that_never_ran_has_no_hours():
    has(finish(0, 50, hosts=(), status=32, info=14), state="cancelled", num_runs=0, cpu_hours=None)


@pytest.mark.parametrize("info", [0, 1, 10])
def test_a_requeued_job_is_one_job_in_either_order(info):
    first, second = finish(10, 70, status=32, exit=256, info=info), finish(70, 190)
    for records in ((first, second), (second, first, second)):
        has(*records, state="succeeded", num_runs=2, run_seconds=180, wait_seconds=10)


def test_a_reused_id_is_a_new_job():
    feed = Feed().call(finish(status=32, exit=256) + finish(900, 950, submit=800))
    assert [job["state"] for job in feed.table("jobs")] == ["failed", "succeeded"]


def test_a_resized_job_is_billed_for_each_size():
    shrunk = resize(3610, 10, 10, ["16*a"], ["8*a"])
    last = finish(10, 10810, hosts=["8*a"], resized=3610)
    has(shrunk, last, cpu_hours=32, run_seconds=10800)
    has(last, shrunk, cpu_hours=32, run_seconds=10800)


def test_arrays():
    killed = finish(0, 50, hosts=(), status=32, info=14, idx=-1, ranges=[(3, 7, 2)])
    too_many = finish(0, 50, hosts=(), status=32, job=8, ranges=[(1, 10**6, 1)])
    feed = Feed().call(finish(idx=1) + killed + too_many)
    assert {id: job["job_set"] for id, job in feed.jobs.items()} == {
        f"7[{n}]": "7" for n in (1, 3, 5, 7)
    }
    assert feed.problems == [(3, "an array range of 1,000,000 jobs: the limit is 100,000")]


def test_requests_and_eligibility():
    wanted = "select[gpu_model0=='TeslaV100'] rusage[mem=1024.00:ngpus_physical=2.00/host]"
    has(finish(hosts="aab", requirement=wanted), gpu=4, gpu_type="TeslaV100", memory_bytes=2**31)
    has(finish(requirement="rusage[mem=2G/task]"), gpu=None, memory_bytes=2**32)
    has(finish(begin=4), eligible_at=(T + 4) * 10**6)
    has(finish(begin=4, ineligible=6), eligible_at=(T + 6) * 10**6)


def test_a_command_may_hold_anything_and_is_never_stored():
    script = 'echo "SECRET" ""\nsleep 64 32\n\n"SECRET'
    data = finish(command=script) + finish(job=8, memory=float("nan"))
    assert_any_cut_gives_the_same("lsf", data, 9)
    other = record(["EVENT_ADRSV_FINISH", "10.1", T])
    feed = Feed().call(finish(job=6)[:170] + b"\n" + data + other)
    assert (list(feed.jobs), [number for number, _ in feed.problems]) == (["7", "8"], [1])
    assert "SECRET" not in repr(feed.events + feed.rejects)
    assert feed.remarks.passed_over == {"LSF records of type EVENT_ADRSV_FINISH": 1}


def test_damage():
    data = finish() + resize(30, 10, 10, "ab", "b") + finish(job=8, requirement="rusage[mem=1]")
    assert_survives_damage("lsf", data, [b'"', b" ", b"9" * 30, b"-1", b"\n", b"*", b"inf"])
