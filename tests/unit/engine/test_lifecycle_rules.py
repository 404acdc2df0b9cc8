"""The rules that span arrivals, with values worked out by hand. Stamps are in microseconds."""

import numpy as np
import pytest

from stream_svc.engine.reorder_buffer import trusted_stamps
from stream_svc.metrics.recorder import Recorder
from stream_svc.stream.limits import evict_beyond
from stream_svc.stream.operator import StreamOperator
from tests.support.engine import Driver
from tests.support.events import T0, event
from tests.support.oracle import SECOND

HOUR, DAY = 3600 * SECOND, 86400 * SECOND


def column(driver, table, name):
    return [row.get(name) for row in driver.tables[table]]


@pytest.mark.parametrize(("delay", "late"), [(5 * SECOND - 1, False), (5 * SECOND, True)])
def test_an_event_waits_for_earlier_ones_until_the_window_has_passed(delay, late):
    driver = Driver()
    driver.admit([event("succeeded", 10), event("running", 4)], [0, delay])
    driver.finish()
    assert any(column(driver, "events", "late")) == late
    assert column(driver, "jobs", "run_seconds") == [None if late else 6]


def test_a_due_event_takes_along_only_its_jobs_earlier_events():
    driver = Driver()
    held = [event("running", 5), event("submitted", 0), event("failed", 9), event("held", 0, "2")]
    driver.admit([*held, event("held", 0, "3")], [0, *[4 * SECOND] * 3, 5 * SECOND])
    driver.apply()
    assert column(driver, "events", "event") == ["submitted", "running"]


def test_beyond_the_dedup_window_only_an_open_jobs_last_event_is_known():
    driver = Driver()
    driver.send(0, event("leased", 1), event("running", 2))
    driver.send(2 * HOUR, event("leased", 1), event("running", 2))
    assert driver.duplicates == 1
    assert column(driver, "events", "late") == [False, False, True]


@pytest.mark.parametrize(("delay", "jobs"), [(HOUR, 1), (HOUR + 1, 2)])
def test_an_ended_job_is_remembered_for_the_dedup_window(delay, jobs):
    driver = Driver()
    driver.send(0, event("failed", 1))
    driver.send(delay, event("cancelled", 2))
    assert len(driver.tables["jobs"]) == jobs


@pytest.mark.parametrize(("submitted", "wait"), [(2, 8), (11, None)])
def test_a_late_submission_gives_what_the_job_lacks(submitted, wait):
    driver = Driver()
    driver.send(0, event("running", 10, cpu=2.0, labels={"a": "own"}))
    driver.send(1, event("submitted", submitted, cpu=9.0, owner="o", labels={"a": "x", "b": "y"}))
    driver.send(2, event("succeeded", 20))
    [job] = driver.tables["jobs"]
    assert column(driver, "events", "late") == [False, True, False]
    assert (job["cpu"], job["owner"], job["labels"]) == (2, "o", {"a": "own", "b": "y"})
    assert (job["submitted_at"], job.get("wait_seconds")) == ((T0 + submitted) * SECOND, wait)


def test_usage_never_opens_a_job_and_counts_whatever_its_time():
    driver = Driver()
    driver.send(0, event("usage", 1, memory_used_bytes=99))
    assert driver.engine.state.open_count == 0
    driver.send(1, event("running", 10), event("usage", 20, cpu_seconds_used=8.0))
    driver.send(2, event("usage", 5, cpu_seconds_used=1.0, memory_used_bytes=7))
    driver.send(3, event("succeeded", 30))
    assert column(driver, "events", "state")[0] is None
    assert not any(column(driver, "events", "late"))
    assert column(driver, "jobs", "peak_memory_bytes") == [7]
    assert column(driver, "jobs", "cpu_seconds_used") == [8]


def test_a_silent_job_is_lost_at_its_last_event_unless_a_task_speaks_for_it():
    driver = Driver()
    driver.send(0, event("submitted", 0), event("running", 5), event("running", 5, "2"))
    driver.send(29 * DAY, event("running", 9, "2", task_id="t"))
    driver.send(30 * DAY - 1, event("held", 10**9, "far-future"))
    assert not driver.tables["jobs"]
    driver.send(30 * DAY, event("held", 0, "3"))
    [job] = driver.tables["jobs"]
    assert (job["job_id"], job["state"], job["ended_at"]) == ("1", "lost", (T0 + 5) * SECOND)
    assert "run_seconds" not in job


def test_a_task_seen_running_after_its_jobs_end_has_no_known_run_time():
    driver = Driver()
    driver.send(0, event("running", 20, task_id="t"))
    driver.send(1, event("failed", 10))
    [task] = driver.tables["tasks"]
    assert (task["reason"], task["ended_at"]) == ("job_ended", (T0 + 20) * SECOND)
    assert "run_seconds" not in task


def test_the_cap_evicts_the_longest_silent_of_all_streams():
    recorder, drivers = Recorder((), 100, 100), [Driver(), Driver()]
    for stamp in range(6):
        drivers[stamp % 2].send(stamp, event("running", 0, str(stamp)))
    drivers[0].send(6, event("usage", 1, "0"))
    operators = [StreamOperator(driver.engine, recorder) for driver in drivers]
    evict_beyond(3, operators, recorder)
    kept = [
        rows.array("job_id").to_pylist()
        for d in drivers
        for rows in d.engine.state.open_jobs(["job_id"])
    ]
    assert sorted(job for jobs in kept for job in jobs) == ["0", "4", "5"]


def test_the_memory_budget_forgets_the_oldest_and_never_an_open_job():
    driver = Driver()
    for stamp in range(100):
        driver.send(stamp, event("failed", 0, str(stamp)), event("held", 0, f"open-{stamp}"))
    driver.save(everything=False)
    assert not driver.engine.forget_beyond(10**6)
    assert driver.engine.forget_beyond(5_000)
    driver.send(100, event("failed", 0, "0"), event("failed", 0, "99"))
    assert (driver.duplicates, driver.engine.state.open_count) == (1, 100)


def test_a_job_keeps_its_first_1024_label_keys_and_later_ones_stay_on_their_event():
    driver, full = Driver(), {str(n): "" for n in range(1024)}
    driver.send(0, event("running", labels=full), event("usage", 1, labels={"0": "new", "x": "y"}))
    driver.send(1, event("failed", 2))
    assert column(driver, "events", "labels")[1] == full | {"0": "new", "x": "y"}
    assert column(driver, "jobs", "labels") == [full | {"0": "new"}]


@pytest.mark.parametrize(
    "carried",
    [{"hosts": ["h" * 60] * 2000}, {"name": "n" * 2**16}, {"labels": {"k": "v" * 2**16}}],
    ids=["hosts", "text", "labels"],
)
@pytest.mark.parametrize("kept", [False, True], ids=["in the batch", "from before"])
def test_small_events_of_a_large_job_apply_a_bounded_part_at_a_time(carried, kept):
    driver = Driver(window=0)
    driver.admit([event("running", **carried)], [0])
    if kept:
        driver.apply()
    driver.admit([event("usage", n) for n in range(40_000)], [0] * 40_000)
    [result] = driver.engine.apply()
    assert 2**24 < result.rows["events"].as_batch().nbytes < 2**26
    assert driver.engine.has_more_due


def test_a_batchs_rows_do_not_hold_on_to_other_jobs_large_values():
    driver, jobs = Driver(window=0), list(map(str, range(200)))
    driver.send(0, *(event("running", 0, j, hosts=[f"{j}-{n}" for n in range(1000)]) for j in jobs))
    driver.admit([event("usage", 1, "7")], [1])
    [result] = driver.engine.apply()
    assert sum(rows.nbytes for rows in result.rows.values()) < 100_000


NOW = T0 * SECOND


@pytest.mark.parametrize(
    ("timestamps", "more_follow", "stamps"),
    [
        ([-9 * DAY, -DAY, -9 * DAY + 5], False, [-9 * DAY, -9 * DAY + 5, -9 * DAY + 5]),
        ([-9 * DAY, -DAY, -DAY + 1], True, [-9 * DAY, -DAY, -DAY + 1]),
        ([-9 * DAY, -DAY], True, [-9 * DAY]),
        ([-9 * DAY, -DAY], False, [-9 * DAY, -DAY]),
        ([-5, HOUR // 2], False, [-5, 0]),
        ([-5, 99 * DAY, 99 * DAY, -3], False, [-5, -5, -5, -3]),
        ([99 * DAY, -3], False, [-3, -3]),
        ([-5, -NOW - 1, -3], False, [-5, -5, -3]),
        ([-2, -1, -9 * DAY, 0, -9 * DAY], False, [-2, -1, -9 * DAY, 0, -9 * DAY]),
    ],
    ids=[
        "a lone leap is not followed",
        "a confirmed leap is",
        "a last leap waits for the next record",
        "or is confirmed by the wall clock",
        "which also bounds it",
        "a producer with its clock far ahead is not followed",
        "even as the first",
        "a missing timestamp",
        "a producer with its clock far behind casts no doubt on others",
    ],
)
def test_one_wrong_kafka_timestamp_does_not_move_the_clock(timestamps, more_follow, stamps):
    found = trusted_stamps(NOW + np.array(timestamps), -1, NOW, more_follow=more_follow)
    assert (found - NOW).tolist() == stamps


def test_the_peak_that_an_ending_reports_is_no_sample():
    driver = Driver()
    driver.send(0, event("running"), event("succeeded", 9, memory_used_bytes=5))
    [job] = driver.tables["jobs"]
    assert (job["peak_memory_bytes"], job.get("mem_25")) == (5, None)
