"""The commands that correct a lake, as users run them."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.commands import COMMAND, Service, cli, run_until_idle
from tests.support.events import T0, as_json, event, json_lines, produce
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals, lake_rows

LOCAL = [
    {"time": "2026-09-01T10:00:00", "job_id": 1, "event": "submitted", "cpu": 2, "owner": "ana"},
    {"time": "2026-09-01T11:00:00", "job_id": 1, "event": "running"},
    {"time": "2026-09-01T23:30:00", "job_id": 1, "event": "succeeded"},
]


def answer(lake, sql):
    output = cli("query", sql, "--lake", lake, "--output", "json")
    return json.JSONDecoder().raw_decode(output)[0]


def contents(lake):
    return {path: path.read_bytes() for path in lake.rglob("*") if path.is_file()}


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "jobs.jsonl").write_bytes(json_lines(LOCAL) + b'{"owner": "ana"}\n')
    return path


def test_a_feed_with_no_key_is_repaired_beside_its_replica(kafka, lake, tmp_path):
    names = ("submitted", "running", "succeeded")
    events = [
        event(name, 3600 * step, str(job), cpu=8.0)
        for job in range(20)
        for step, name in enumerate(names)
    ]
    topic = kafka.create_topic(partitions=3)
    for step in range(3):
        produce(kafka, topic, events[step::3], key=("a", "c", "d")[step])
    with Service(kafka, topic, lake, tmp_path) as service:
        service.wait_for(lambda: len(lake_rows(lake, "events")) == 60, "every row")
        assert "stream-svc repair" in cli("verify", "--lake", lake, status=1)
        assert "would repair 20" in cli("repair", "--dry-run", "--lake", lake)
        assert "0.00 before, 160.00 after" in cli("repair", "--lake", lake)
        assert answer(lake, "SELECT count(*) AS n FROM open_jobs") == [{"n": 0}]
        service.wait_for(lambda: not service.metric("jobs_open"), "its fragments to close")
        service.terminate()
    assert_lake_equals(lake, Oracle.of_one_arrival(events))
    assert "nothing to repair" in cli("maintain", "--lake", lake, "--older-than", "0s")
    assert "warning" not in cli("verify", "--lake", lake)


def test_a_job_that_outlives_its_events_is_repaired_when_it_ends_elsewhere(kafka, lake):
    topic = kafka.create_topic(partitions=3)
    produce(kafka, topic, [event("submitted", 0, cpu=2.0), event("running", 0)], key="a")
    run_until_idle(kafka, topic, lake)
    maintain = "maintain", "--keep", "events=10d", "--now", "2026-10-20", "--lake", lake
    assert "Setting aside 2 of those events" in cli(*maintain)
    assert not lake_rows(lake, "events")
    produce(kafka, topic, [event("succeeded", 30 * 86400)], key="d")
    run_until_idle(kafka, topic, lake)
    assert "0.00 before, 1,440.00 after" in cli(*maintain)
    assert answer(lake, "SELECT count(*) AS n FROM open_jobs") == [{"n": 0}]
    assert "warning" not in cli("verify", "--lake", lake).lower()


def test_rejects_that_now_pass_are_moved_in(kafka, lake, tmp_path):
    foreign = {"id": "1", "began": T0, "ended": T0 + 3600}
    topic = kafka.create_topic()
    produce(kafka, topic, [as_json(foreign), b"junk"])
    run_until_idle(kafka, topic, lake)
    (mapping := tmp_path / "mapping.sql").write_text(
        "SELECT value->>'id' AS job_id, unnest(['running', 'succeeded']) AS event, 4 AS cpu, "
        "unnest([value->>'began', value->>'ended'])::BIGINT AS time"
    )
    output = cli("repair", "--rejects", "--mapping", mapping, "--lake", lake)
    assert "Read 2 rejects again, and moved in 1." in output
    assert [row["cpu_hours"] for row in lake_rows(lake, "jobs")] == [4]
    assert [row["payload"] for row in lake_rows(lake, "rejects")] == [b"junk"]
    cli("verify", "--lake", lake)


def test_a_file_with_the_wrong_zone_is_refused_again_and_replaced(file, lake):
    assert "would be added" in cli("ingest", file, "--lake", lake, "--dry-run")
    assert not lake.exists()
    cli("ingest", file, "--lake", lake)
    right = ["ingest", file, "--lake", lake, "--timezone", "America/Chicago"]
    assert "--replace 1" in cli(*right, status=1)
    before = contents(lake)
    cli(*right, "--replace", 1, "--dry-run")
    assert contents(lake) == before
    cli(*right, "--replace", 1)
    assert answer(lake, "SELECT ended_at, cpu_hours FROM jobs") == [
        {"ended_at": "2026-09-02T04:30:00Z", "cpu_hours": 25}
    ]
    assert [row["import_id"] for row in lake_rows(lake, "rejects")] == [2]
    first, second = json.loads(cli("imports", "--lake", lake, "--output", "json"))
    assert (first["state"], second["settings"]) == ("undone", {"timezone": "America/Chicago"})
    assert (second["accepted"], second["rejected"], second["files"][0]["path"]) == (3, 1, str(file))
    cli("verify", "--lake", lake)


def test_an_import_that_has_been_replaced_cannot_be_replaced_again(file, lake):
    def ingest(zone, replaced, **options):
        flags = "--timezone", zone, "--replace", replaced
        return cli("ingest", file, "--lake", lake, *flags, **options)

    cli("ingest", file, "--lake", lake)
    ingest("Asia/Tokyo", 1)
    assert "0 accepted" in ingest("Asia/Tokyo", 1)
    file.write_bytes(file.read_bytes() + b"\n")
    assert "give --replace 2" in ingest("America/Chicago", 1, status=1)
    ingest("America/Chicago", 2)
    assert answer(lake, "SELECT cpu_hours FROM jobs") == [{"cpu_hours": 25}]
    listed = json.loads(cli("imports", "--lake", lake, "--output", "json"))
    assert [one["replaces"] for one in listed] == [None, 1, 1, 2]


def test_undoing_a_replacement_names_the_imports_that_overlap_what_it_replaced(file, lake):
    cli("ingest", file, "--lake", lake)
    cli("ingest", "-", "--lake", lake, stdin=json_lines(LOCAL))
    cli("ingest", file, "--lake", lake, "--replace", 1)
    assert "import 2 had" in cli("imports", "undo", 3, "--lake", lake, "--yes")


def test_a_replacement_that_would_be_refused_takes_nothing_out(file, lake):
    cli("ingest", "-", "--lake", lake, stdin=json_lines([LOCAL[0] | {"time": "2026-08-31T09:00Z"}]))
    file.write_bytes(json_lines([one | {"job_id": 2, "time": "2026-09-01T02:00"} for one in LOCAL]))
    cli("ingest", file, "--lake", lake)
    cli("expire", "--keep", "events=30d", "--now", "2026-10-01", "--lake", lake, "--yes")
    flags = "--timezone", "Asia/Tokyo", "--replace", 2
    assert "import 2 stays" in cli("ingest", file, "--lake", lake, *flags, status=1)
    assert len(lake_rows(lake, "jobs")) == 1


@pytest.mark.parametrize("is_read_again_first", [False, True])
def test_a_rejected_file_is_billed_once_whichever_way_it_comes_in(
    lake, tmp_path, is_read_again_first
):
    (path := tmp_path / "own.jsonl").write_text('{"id": "1", "day": "2026-09-02"}')
    (mapping := tmp_path / "mapping.sql").write_text(
        "SELECT value->>'id' AS job_id, unnest(['running', 'succeeded']) AS event, 4 AS cpu, "
        "(value->>'day') || unnest(['T10:00:00', 'T11:00:00']) AS time"
    )
    flags = "--mapping", mapping, "--timezone", "Asia/Tokyo", "--cluster", "lab", "--lake", lake
    cli("ingest", path, "--lake", lake, status=1)
    if is_read_again_first:
        cli("repair", "--rejects", *flags)
        assert "add --replace 1" in cli("ingest", path, *flags, status=1)
    else:
        cli("ingest", path, *flags)
        cli("repair", "--rejects", "--mapping", mapping, "--lake", lake)
    assert answer(lake, "SELECT cluster, ended_at, cpu_hours FROM jobs") == [
        {"cluster": "lab", "ended_at": "2026-09-02T02:00:00Z", "cpu_hours": 4}
    ]
    assert not lake_rows(lake, "rejects")


def test_a_dry_run_knows_a_job_whose_first_events_have_expired(file, lake):
    cli("ingest", "-", "--lake", lake, stdin=json_lines(LOCAL[:2]))
    cli("expire", "--keep", "events=30d", "--now", "2026-11-01", "--lake", lake, "--yes")
    file.write_bytes(json_lines([LOCAL[2] | {"time": "2026-10-20T11:00:00"}]))
    for flags in (["--dry-run"], []):
        assert "events 1, runs 1, jobs 1." in cli("ingest", file, "--lake", lake, *flags)


def test_undo_asks_first_and_names_the_imports_that_overlap(file, lake):
    cli("ingest", file, "--lake", lake)
    cli("ingest", "-", "--lake", lake, stdin=json_lines(LOCAL[:2]))
    before = contents(lake)
    refusal = cli("imports", "undo", 1, "--lake", lake, status=2)
    assert all(part in refusal for part in ("--yes", "jobs 1, rejects 1", "import 2 had"))
    assert "no import 7" in cli("imports", "undo", 7, "--lake", lake, "--yes", status=2)
    for reply, status in ((b"n\n", 1), (b"y\n", 0)):
        assert contents(lake) == before
        typed, terminal = pty.openpty()
        os.write(typed, reply)
        command = [*COMMAND, "imports", "undo", "1", "--lake", str(lake)]
        assert subprocess.run(command, stdin=terminal, capture_output=True).returncode == status
        os.close(typed), os.close(terminal)
    assert not list(lake.glob("*/date=*/*.parquet"))
    assert "already undone" in cli("imports", "undo", 1, "--lake", lake)
    cli("ingest", file, "--lake", lake, "--cluster", "other")
    assert answer(lake, "SELECT cluster FROM jobs") == [{"cluster": "other"}]


def test_maintain_expires_by_the_settings_and_old_files_are_then_refused(file, lake, tmp_path):
    cli("ingest", file, "--lake", lake)
    assert "did you mean events" in cli("expire", "--keep", "event=9d", "--lake", lake, status=2)
    assert "days or weeks" in cli("expire", "--keep", "events=6m", "--lake", lake, status=2)
    (config := tmp_path / "settings.toml").write_text('keep = { events = "30d" }')
    cli("maintain", "--config", config, "--lake", lake, "--now", "2026-10-01T23:00")
    assert len(lake_rows(lake, "events")) == 3
    cli("maintain", "--config", config, "--lake", lake, "--now", "2026-10-02")
    assert "refused 3 events" in cli("ingest", file, "--lake", lake)
    assert (lake_rows(lake, "events"), len(lake_rows(lake, "jobs"))) == ([], 1)


@pytest.mark.parametrize("flags", [[], ["--anonymise"]])
def test_an_erased_name_is_in_no_file_of_the_lake(file, lake, flags):
    name = "quetzalcoatl"
    open_job = [one | {"job_id": 2} for one in LOCAL[:2]]
    file.write_bytes((file.read_bytes() + json_lines(open_job)).replace(b"ana", name.encode()))
    cli("ingest", file, "--lake", lake)
    assert any(name.encode() in data for data in contents(lake).values())
    cli("erase", "--owner", name, "--lake", lake, "--yes", *flags)
    assert not any(name.encode() in data for data in contents(lake).values())
    counts = "SELECT (FROM jobs SELECT count(*)) + (FROM open_jobs SELECT count(*)) AS n"
    assert answer(lake, counts) == [{"n": 2 if flags else 0}]
    assert not lake_rows(lake, "rejects")
    cli("verify", "--lake", lake)
