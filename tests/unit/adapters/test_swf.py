import pytest

from tests.support.scheduler_files import (
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
)

T = 1_000_000_000
HEADER = b"; Version: 2.2\n; Computer: Big\n; Installation: Lab\n; UnixStartTime: %d\n" % T
HEADER += b"; Note: long\n" * 100


def line(job=1, submit=5, wait=10, run=1800, status=1, processors=4):
    fields = [job, submit, wait, run, processors, 100.5, 1024, 8, 3600, 2048, status, 3, 2, -1]
    return ("  " + "\t ".join(map(str, [*fields, 1, -1, -1, -1])) + "\n").encode()


def has(*lines, **values):
    feed = Feed().call(HEADER + b"".join(lines))
    [job] = feed.jobs.values()
    assert not feed.problems
    assert {name: job.get(name) for name in values} == values


def test_a_line_is_a_job():
    has(line(), cluster="Big at Lab", job_id="1", state="succeeded", submitted_at=(T + 5) * 10**6)
    has(line(), wait_seconds=10, cpu_hours=2, owner="3", account="2", queue="1", name=None)
    has(line(), cpu_seconds_used=402, peak_memory_bytes=2**22, memory_bytes=2**23)


def test_unknown_is_null():
    has(line(wait=-1), wait_seconds=None, cpu_hours=2)
    has(line(run=-1, processors=-1, status=5), state="cancelled", num_runs=0, cpu=8)
    has(line(run=0, status=5), state="cancelled", num_runs=0)
    has(line(status=-1), state="succeeded", reason="inferred")
    has(line(status=0, run="16?"), state="failed", cpu_hours=None)


@pytest.mark.parametrize("summary", [b"", line()])
def test_a_job_in_parts_is_billed_once(summary):
    parts = line(run=600, status=2) + line(submit=-1, wait=50, run=1200, status=3)
    has(summary, parts, cpu_hours=2, num_runs=2, queued_seconds=60, state="succeeded")
    data = HEADER + summary + parts
    feed = Feed("swf").follow(data, range(len(HEADER), len(data), 9))
    assert feed.jobs["1"]["cpu_hours"] == pytest.approx(2)


def test_a_file_with_no_start_time_says_so():
    feed = Feed(cluster="model").call(line(submit=0))
    assert feed.jobs["1"]["submitted_at"] == 946_684_800 * 10**6
    assert "no UnixStartTime" in str(feed.remarks.warnings)


def test_bad_lines_cuts_and_damage():
    data = HEADER + line() + line(2, status=0) + line(3, wait=-1)
    feed = Feed().call(data + b"4 5 6\n" + line(5, submit=-1))
    assert (len(feed.jobs), [number for number, _ in feed.problems]) == (3, [108, 109])
    assert_any_cut_gives_the_same("swf", data, 150)
    assert_survives_damage(
        "swf", data.replace(b"; Note: long\n", b""), [b" ", b"9" * 30, b"-", b"\n"]
    )
