import re
import shlex
import signal
import subprocess
from contextlib import chdir

from tests.query.lakes import command, rows
from tests.support.commands import COMMAND, cli, metric
from tests.support.events import simulated
from tests.support.oracle import Oracle
from tests.support.rows import lake_rows
from tests.testbed.process import Process, http_get


def test_the_simulation_is_seeded_and_has_a_bit_of_everything():
    events = simulated(5000)
    assert events == simulated(5000) != simulated(5000, seed=2)
    assert [one["time"] for one in events] == sorted(one["time"] for one in events)
    tables = Oracle.of_one_arrival(events).tables
    assert not any(row["late"] for row in tables["events"])
    assert {run["outcome"] for run in tables["runs"]} == {
        "succeeded",
        "failed",
        "preempted",
        "requeued",
    }
    for column in ("gpu_hours", "held_seconds", "suspended_seconds", "avg_gflops"):
        assert any(job.get(column) for job in tables["jobs"])
    assert {task["state"] for task in tables["tasks"]} == {"succeeded", "failed"}


def test_the_demo_serves_metrics_and_writes_days_of_history_until_ctrl_c(lake, tmp_path):
    arguments = [*COMMAND, "demo", "--lake", lake, "--http", "127.0.0.1:0"]
    with Process(arguments, tmp_path / "log") as demo:
        url = demo.wait_for(lambda: re.search(r"http://\S+/metrics", demo.log), "its address")[0]
        demo.wait_for(lambda: len(list(lake.glob("jobs/date=*"))) >= 3, "the history")
        demo.wait_for(lambda: metric(http_get(url)[1], "jobs", state="running"), "running jobs")
        site = re.search(r"Site +(\S+)", demo.log)[1]
        assert all(word in http_get(site + "budgets")[1] for word in ("genomics", "EUR"))
        demo.child.send_signal(signal.SIGINT)
        assert demo.child.wait(60) == 0
    count = re.search(r"Done. ([\d,]+) events", demo.log)[1]
    assert len(lake_rows(lake, "events")) == int(count.replace(",", ""))
    assert not lake_rows(lake, "rejects")
    assert lake_rows(lake, "slots")
    assert f"Live page  {url.removesuffix('metrics')}\n" in demo.log

    usage, job, report, sql = re.findall(r":\n    (.* --lake .*)", demo.log)
    assert "genomics" in subprocess.check_output(usage, shell=True, text=True)
    with chdir(tmp_path):
        printed = [command(*shlex.split(line)[len(COMMAND) :]) for line in (job, sql, report)]
    assert "Job 1 on demo" in printed[0].stdout
    assert "running" in printed[1].stdout
    assert '"capacity": [' in (tmp_path / "report.html").read_text()


def test_started_again_it_adds_no_second_history_and_ends_what_was_left_open(lake):
    flags = "--lake", lake, "--http", "127.0.0.1:0", "--history", "5h", "--duration", "1s"
    past = "SELECT count(*) FROM events WHERE time < '{}'"
    cli("demo", *flags)
    [last] = rows(lake, "SELECT max(time) AS time FROM events")
    before, left = rows(lake, past.format(last["time"])), rows(lake, "FROM open_jobs")
    cli("demo", *flags)
    assert rows(lake, past.format(last["time"])) == before
    ended = rows(lake, "FROM jobs WHERE reason = 'shutdown' AND submitted_at IS NOT NULL")
    assert {job["job_id"] for job in ended} == {job["job_id"] for job in left} != set()
