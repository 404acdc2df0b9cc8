import gzip
import os
import pty
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from stream_svc.model.tables import TABLES
from tests.support.commands import COMMAND, cli, metric, run_until_idle
from tests.support.events import T0, container, event, json_lines, produce, simulated
from tests.support.oracle import SECOND, Oracle
from tests.support.rows import CASES, JOB_TABLES, assert_case, assert_lake_equals, lake_rows
from tests.testbed.process import wait_until

EVENTS = simulated(3000)
ORACLE = Oracle.of_one_arrival(EVENTS)


def ingest(lake, events, *flags, **options):
    content = events if isinstance(events, bytes) else json_lines(events)
    return cli("ingest", "-", "--lake", lake, *flags, stdin=content, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_lifecycle_cases(case, lake):
    ingest(lake, case["events"])
    assert_case(case, lambda table: lake_rows(lake, table))


def test_files_of_one_call_are_one_arrival_in_any_order_and_form(lake, tmp_path):
    (tmp_path / "late.avro").write_bytes(container(EVENTS[1500:], codec="deflate"))
    (tmp_path / "early.gz").write_bytes(gzip.compress(json_lines(EVENTS[:1500])))
    flags = ["--lake", lake, "--flush-rows", 700, "--metrics-file", tmp_path / "metrics"]
    output = cli("ingest", tmp_path / "late.avro", tmp_path / "early.gz", *flags)
    assert output.startswith("Read 3,000 records: 3,000 accepted, 0 late")
    assert_lake_equals(lake, ORACLE)
    text = (tmp_path / "metrics").read_text()
    assert metric(text, "jobs") == len(ORACLE.open_jobs())
    assert metric(text, "jobs_finished_total") == len(ORACLE.tables["jobs"])


def test_the_files_are_zstd_parquet_in_the_folder_of_their_day(lake):
    ingest(lake, json_lines(EVENTS) + b"junk\n")
    files = list(lake.rglob("*.parquet"))
    assert {file.relative_to(lake).parts[0] for file in files} == {*JOB_TABLES, "rejects"}
    for file in files:
        table, parquet = TABLES[file.parents[1].name], pq.ParquetFile(file)
        assert parquet.schema_arrow == table.schema
        leaves = parquet.metadata.row_group(0).to_dict()["columns"]
        assert {leaf["compression"] for leaf in leaves} == {"ZSTD"}
        [dated] = [
            leaf["statistics"] for leaf in leaves if leaf["path_in_schema"] == table.date_column
        ]
        assert {f"date={dated[end]:%Y-%m-%d}" for end in ("min", "max")} == {file.parent.name}


def test_open_jobs_carry_over_between_calls_on_s3(minio, tmp_path):
    lake = minio.new_lake()
    ingest(lake, EVENTS[:1000])
    ingest(lake, EVENTS[1000:])
    assert_lake_equals(minio.download(lake, tmp_path), ORACLE)


def test_importing_again_or_overlapping_adds_nothing_however_old(lake):
    forgetful = ["--dedup-window", "0s"]
    ingest(lake, b"{bad\n" + json_lines(EVENTS[:2000]), *forgetful)
    ingest(lake, json_lines(EVENTS[1000:]) + b"{bad\n", *forgetful)
    assert "none" in ingest(lake, EVENTS, *forgetful)
    assert_lake_equals(lake, ORACLE)
    assert len(lake_rows(lake, "rejects")) == 1


def test_a_job_that_ended_within_5_seconds_of_the_same_time_is_the_same_job(lake):
    def job(start, end):
        return [event("submitted", start), event("running", start), event("succeeded", end)]

    ingest(lake, job(0, 100))
    ingest(lake, [one | {"owner": "ana"} for one in job(1, 105) + job(106, 110)])
    jobs = sorted((row["run_seconds"], row["owner"]) for row in lake_rows(lake, "jobs"))
    assert jobs == [(4, "ana"), (100, "ana")]
    assert sorted(row["late"] for row in lake_rows(lake, "events")) == [False] * 6 + [True] * 3
    assert "warning" not in cli("verify", "--lake", lake)


def test_it_adds_nothing_that_kafka_delivered_and_leaves_its_open_jobs_to_kafka(kafka, lake):
    ingest(lake, [event("submitted", 0, "handed-over"), event("submitted", 0, "silent")])
    live = [event("running", 5, "handed-over"), *EVENTS]
    topic = kafka.create_topic()
    produce(kafka, topic, live)
    run_until_idle(kafka, topic, lake)
    ingest(lake, [*live, event("held", 0, "new")], "--lost-after", "1ms")
    assert len(lake_rows(lake, "events")) == len(live) + 3
    assert [j["job_id"] for j in lake_rows(lake, "jobs") if j["state"] == "lost"] == ["silent"]


def test_imports_at_the_same_time_take_turns(lake):
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: ingest(lake, EVENTS, "--flush-rows", 1000), range(3)))
    assert_lake_equals(lake, ORACLE)


def test_bad_records_are_stored_and_summed_up_briefly(lake, tmp_path):
    bad = [b'{"event": "\\u001b[2J", "job_id": 1, "time": %d}' % n for n in range(500)]
    (tmp_path / "f").write_bytes(json_lines([event("failed")]) + b"\n".join(bad))
    output = cli("ingest", tmp_path / "f", "--lake", lake)
    assert "500 records rejected" in output
    assert f"{tmp_path / 'f'}:2: unknown event" in output
    assert len(output.splitlines()) < 12
    assert "\x1b" not in output
    rejects = lake_rows(lake, "rejects")
    assert [(row["source_offset"], row["payload"]) for row in rejects] == list(enumerate(bad, 2))
    assert len(lake_rows(lake, "jobs")) == 1


@pytest.mark.parametrize(
    ("content", "flags", "message", "rejects"),
    [
        (json_lines([event("failed")]) + b"{", ["--strict"], "--strict is set", 1),
        (b"{}\n{}", [], "no usable record in stdin", 2),
        (b"a,b\n1,2\n", [], "unknown format", 0),
    ],
)
def test_it_exits_1(lake, content, flags, message, rejects):
    assert message in ingest(lake, content, *flags, status=1)
    assert len(lake_rows(lake, "rejects")) == rejects


@pytest.mark.parametrize(
    ("flags", "hour", "warnings"), [([], 12, 1), (["--timezone", "Etc/GMT-2"], 10, 0)]
)
def test_the_machines_zone_never_matters(lake, flags, hour, warnings):
    events = [event("failed", job_id=str(n)) | {"time": "2026-07-01 12:00"} for n in range(3)]
    output = ingest(lake, events, *flags, env=os.environ | {"TZ": "Asia/Tokyo"})
    expected = datetime(2026, 7, 1, hour, tzinfo=UTC).timestamp() * SECOND
    assert {row["ended_at"] for row in lake_rows(lake, "jobs")} == {expected}
    assert output.count("--timezone") == warnings


def test_the_cap_on_open_jobs_ends_the_longest_silent(lake):
    ingest(lake, [event("running", 7, "old")])
    ingest(lake, [event("running", 0, "new")], "--max-open-jobs", 1)
    [job] = lake_rows(lake, "jobs")
    assert (job["job_id"], job["state"], job["ended_at"]) == ("old", "lost", (T0 + 7) * SECOND)


def test_progress_shows_on_a_terminal(lake, tmp_path):
    (tmp_path / "f").write_bytes(json_lines(EVENTS))
    screen, terminal = pty.openpty()
    command = [*COMMAND, "ingest", tmp_path / "f", "--lake", lake]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        shown = b""
        while b"Rows added" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Reading" in shown
    assert b"100%" in shown


def test_one_ctrl_c_ends_a_call_that_waits_on_stdin(lake):
    command = [*COMMAND, "ingest", "-", "--lake", lake]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        wait_until((lake / "_meta" / "lake.json").exists, "it to start")
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 130
        assert child.stderr.read().startswith(b"Interrupted")


def test_an_open_job_gets_its_ending_though_its_id_last_ended_just_before(lake):
    ingest(lake, [event("failed", 2), event("submitted", 3), event("running", 4)])
    ingest(lake, [event("succeeded", 5)])
    assert [job["state"] for job in lake_rows(lake, "jobs")] == ["failed", "succeeded"]
