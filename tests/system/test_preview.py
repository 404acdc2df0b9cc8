"""From unknown records to CPU hours: preview's starter mapping, its report, and the import."""

import csv
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from confluent_kafka import Producer

from stream_svc.cli.main import commands
from stream_svc.errors import ServiceError
from tests.support.commands import cli
from tests.support.events import container, event, json_lines
from tests.support.mappings import IN_HOUSE, in_house
from tests.support.rows import lake_rows

T0, HOUR = 1_767_225_600, 3600
STEPS = list(enumerate(["JobQueued", "JobStarted", "JobFinished"]))


@pytest.fixture(autouse=True)
def one_shipped_mapping(monkeypatch):
    """Trying them all takes a second for each starter."""
    monkeypatch.setattr("stream_svc.preview.command.shipped_names", lambda: ["debezium"])


def preview(*arguments):
    """What it prints on stdout, and on stderr."""
    result = CliRunner().invoke(commands, ["preview", *map(str, arguments)], catch_exceptions=False)
    return result.stdout, result.stderr


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue().encode()


def avro(records):
    types = {str: "string", int: "long"}
    fields = [{"name": name, "type": types[type(value)]} for name, value in records[0].items()]
    return container(records, {"type": "record", "name": "R", "fields": fields})


# In each, one job runs for an hour on two cores.
FEEDS = {
    "nested": json_lines(
        [in_house(s, n, millicores=2000) for n, s in enumerate(["PENDING", "ACTIVE", "DONE"])]
        + [{"kind": "heartbeat"}]
    ),
    "in an envelope, with an id of its own": json_lines(
        {"id": f"e{n}", "type": f"com.acme.{step}", "time": T0 + n * HOUR, "data": data}
        for n, step in STEPS
        for data in [{"jobId": "a", "resources": {"cpu": "2000m"}, "cpu_used": 1}]
    ),
    "repeated states": json_lines(
        {"job's id": "a", "updated_at": T0 + n * 1200, "what": state, "vCPUs": 2}
        for n, state in enumerate(["RUNNING"] * 3 + ["COMPLETED"])
    ),
    "before and after": json_lines(
        {"op": "u", "before": before, "after": after, "ts_ms": (T0 + n * HOUR) * 1000}
        for n, (before, after) in enumerate(
            [
                (None, {"id": 1, "status": "running", "cores": 2}),
                ({"id": 1, "status": "running"}, {"id": 1, "status": "success", "cores": 2}),
            ]
        )
    ),
    "Avro": avro(
        [{"run_id": "a", "created_at": T0 + n * HOUR, "action": s, "ncpus": 2} for n, s in STEPS]
    ),
    "a table of ended jobs": table(
        [
            ["Job ID", "Submit Time", "Start Time", "End Time", "Status", "CPUs", "Deadline"],
            ["a", T0, T0 + HOUR, T0 + 2 * HOUR, "Completed", 2, T0 + 99 * HOUR],
        ],
        delimiter=";",
    ),
}


@pytest.mark.parametrize("content", FEEDS.values(), ids=FEEDS)
def test_the_starter_mapping_gives_the_right_hours(content, tmp_path):
    (file := tmp_path / "input").write_bytes(content)
    starter, advice = preview(file)
    assert "They need a mapping" in advice
    assert ("try --mapping debezium" in advice) == (b'"op"' in content)
    (sql := tmp_path / "jobs.sql").write_text(starter)
    report, _ = preview(file, "--mapping", sql)
    assert "0 rejected" in report, starter
    assert "In all: 1 ended run, 2.00 CPU hours." in report, starter


def test_a_starter_is_valid_whatever_the_records_hold(tmp_path):
    odd = "a'\n\x1b[2J\"~/ --"
    records = [{"id": odd, f"{odd} status": status, odd: [1]} for status in (odd, "done")]
    (file := tmp_path / "input").write_bytes(json_lines(records))
    starter, _ = preview(file)
    (sql := tmp_path / "jobs.sql").write_text(starter.replace("NULL AS time", f"{T0} AS time"))
    report, _ = preview(file, "--mapping", sql)
    assert "1 event, 0 skipped, 1 rejected" in report
    assert "\x1b" not in starter + report


def test_it_shows_records_jobs_skips_and_rejects_as_ingest_then_finds_them(tmp_path, lake):
    records = [in_house("ACTIVE", 0), in_house("DONE", 4), in_house("ACTIVE", 1, "open")]
    records += [in_house("ACTIVE", n, "again") for n in range(2)]
    records += [in_house("UP", n, kind=kind) for n, kind in enumerate(["node", "node", "disk"])]
    records += [in_house("DONE", 1, "b", size) for size in ("few", "many")]
    (file := tmp_path / "input").write_bytes(json_lines(records))
    (sql := tmp_path / "jobs.sql").write_text(IN_HOUSE, encoding="utf-16")
    report, _ = preview(file, "--mapping", sql)
    assert sorted(tmp_path.iterdir()) == [file, sql]
    for words in (
        "5 events, 3 skipped, 2 rejected",
        f'line 1: {json.dumps(records[0])}\n    → {{"time": "2026-01-01T00:00:00Z"',
        "Jobs: 1 ended, 2 still open",
        "2.00 CPU hours",
        '2  kind is "node"\n  1  kind is "disk"',
        "2  the mapping failed: Conversion Error: Could not convert string 'few'",
        "give the column state instead of event",
    ):
        assert words in report
    assert "Read the first 2 records" in preview(file, "--mapping", sql, "--records", 2)[0]
    summary = cli("ingest", file, "--mapping", sql, "--lake", lake)
    assert "Read 10 records" in summary
    assert "made 5 events, and skipped 3 records" in summary
    assert [job["cpu_hours"] for job in lake_rows(lake, "jobs")] == [2]
    assert len(lake_rows(lake, "rejects")) == 2
    cli("verify", "--lake", lake)


def test_events_and_schedulers_files_need_no_mapping(tmp_path):
    (file := tmp_path / "input").write_bytes(
        container([event("running", cpu=1), event("failed", HOUR)])
    )
    assert "1.00 CPU hours" in preview(file)[0]
    assert "236.00 CPU hours" in preview(Path(__file__).parents[2] / "docs/examples/sacct.psv")[0]
    file.write_bytes(b"Dear all\nthe cluster is down\n")
    with pytest.raises(ServiceError, match="unknown format"):
        preview(file)


def test_a_topic_is_read_without_a_group(kafka, tmp_path):
    topic, producer = kafka.create_topic(2), Producer(kafka.config)
    for number, status in enumerate(["ACTIVE", "DONE"]):
        producer.produce(topic, json.dumps(in_house(status, number)), partition=number)
    assert producer.flush(60) == 0

    def groups():
        return {group.group_id for group in kafka.admin.list_consumer_groups().result().valid}

    before, where = groups(), ["--brokers", kafka.address, "--topic", topic]
    (sql := tmp_path / "jobs.sql").write_text(preview(*where)[0])
    report, _ = preview(*where, "--mapping", sql)
    assert "0.50 CPU hours" in report
    assert "1 jobs have records in more than one partition" in report
    assert groups() <= before
