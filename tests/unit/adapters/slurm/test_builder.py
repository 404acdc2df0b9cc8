"""What requeues and reused ids make of a job."""

import pytest

from tests.support.rows import in_any_order
from tests.support.scheduler_files import (
    Feed,
    import_files,
    lake_jobs,
)
from tests.support.slurm import SECOND, T0, message, run, sacct, timeline


@pytest.mark.parametrize(
    ("first", "second", "outcomes"),
    [
        ({"State": "REQUEUED"}, {}, ["requeued", "succeeded"]),
        ({"State": "NODE_FAIL"}, {"submit": 900}, ["requeued", "succeeded"]),
        ({"State": "PREEMPTED"}, {}, ["preempted", "succeeded"]),
        ({"State": "RESIZING"}, {"start": 70}, ["resized", "succeeded"]),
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
    assert [(job["state"], job["run_seconds"]) for job in lake_jobs(lake)] == [("succeeded", 65)]


def test_a_run_whose_record_is_missing_ends_at_the_requeue():
    feed = Feed().call(sacct(run(end=None, State="RUNNING"))).call(sacct(run(1, 70, 80, 85)))
    assert [(r.get("reason"), r["run_seconds"]) for r in feed.table("runs")] == [
        ("inferred", 60),
        (None, 5),
    ]


@pytest.mark.parametrize("is_live", [False, True])
def test_a_start_that_is_corrected_after_it_was_sent_bills_from_the_true_one(is_live):
    feed = Feed()
    for start, end in ((10, None), (40, None), (40, None), (40, 70)):
        feed.call(message(start=start, end=end), is_message=is_live)
    assert [(r["outcome"], r["run_seconds"]) for r in feed.table("runs")] == [("succeeded", 30)]


def test_a_run_whose_record_is_missing_keeps_its_own_size():
    rows = run(end=None, State="RUNNING"), run(1, 3610, 4000, 7600, AllocTRES="cpu=64")
    assert [r["cpu_hours"] for r in Feed().call(sacct(*rows)).table("runs")] == [2, 64]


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
    quick, one_by_one = Feed().call(sacct(*rows)), Feed().call(sacct(*rows, *rows))
    assert b'"c/1"' not in quick.saved["adapter/slurm/"]
    assert in_any_order(quick.events) == in_any_order(one_by_one.events)
    assert timeline(quick.events[:4]) == [
        ("submitted", 0),
        ("running", 10),
        ("suspended", 50),
        ("succeeded", 70),
    ]
