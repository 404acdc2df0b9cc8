"""A job that reports its state every 20 minutes is billed for all of its 8 hours."""

import re

from stream_svc.client import Producer
from tests.support.commands import cli, run_until_idle
from tests.support.events import T0, json_lines
from tests.support.rows import in_any_order, lake_rows
from tests.unit.engine.test_snapshots import FEEDS

REPORTS = [
    {"time": T0 + 1200 * n, "job_id": "7", "cpu": 1, "submitted_at": T0 - 60, "state": state}
    for n, state in enumerate(["running"] * 24 + ["succeeded"] * 3)
]


def assert_billed(lake):
    [job] = lake_rows(lake, "jobs")
    assert (job["cpu_hours"], job["wait_seconds"], job["num_runs"]) == (8, 60, 1)
    cli("verify", "--lake", lake)


def test_from_the_client(kafka, lake):
    topic = kafka.create_topic()
    with Producer(kafka.address, topic) as producer:
        for report in map(dict, REPORTS):
            assert producer.snapshot(report.pop("state"), report.pop("job_id"), **report)
        assert not producer.snapshot("busy", "7")
    run_until_idle(kafka, topic, lake)
    assert_billed(lake)


def test_from_files_that_overlap(lake):
    for reports in (REPORTS[:10], REPORTS[5:]):
        cli("ingest", "-", "--lake", lake, stdin=json_lines(reports))
    assert_billed(lake)


def test_as_events_they_are_lost_runs_and_the_user_is_told(lake, tmp_path):
    events = [report | {"event": report["state"]} for report in REPORTS]
    assert "as a snapshot" in cli("ingest", "-", "--lake", lake, stdin=json_lines(events))
    cli("report", "--lake", lake, "--from", "2026-09", "--out", tmp_path / "report.html")
    assert "as a snapshot" in (tmp_path / "report.html").read_text()


def test_a_job_that_is_counted_along_with_its_pods_is_reported(lake, tmp_path):
    ran = {"time": T0 + 60, "state": "succeeded", "started_at": T0, "cpu": 1, "account": "lab"}
    pods = [ran | {"job_id": name, "job_set": f"lab/{name}"} for name in "ab"]
    jobs = [ran | {"job_id": "c", "name": "a"}, ran | {"job_id": "d", "name": "b", "cpu": 0}]
    cli("ingest", "-", "--lake", lake, stdin=json_lines(pods + jobs))
    cli("report", "--lake", lake, "--from", "2026-09", "--out", tmp_path / "report.html")
    words = " ".join(re.sub("<.*?>", " ", (tmp_path / "report.html").read_text()).split())
    assert "along with their Pods 1 Their hours are counted twice" in words


def test_imports_in_reverse_give_the_jobs_and_runs_of_one_import(tmp_path):
    records = [r | {"job_id": name} for name, (feed, _) in FEEDS.items() for r in feed]
    records.sort(key=lambda record: record["time"])
    middle = len(records) // 2
    imports = {"one": [records], "two": [records[middle:], records[:middle]]}
    for name, parts in imports.items():
        for part in parts:
            cli("ingest", "-", "--lake", tmp_path / name, stdin=json_lines(part))
    for table in ("jobs", "runs"):
        one, two = (in_any_order(lake_rows(tmp_path / name, table)) for name in imports)
        assert one == two != []
