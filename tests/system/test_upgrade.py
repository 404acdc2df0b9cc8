"""What a release with fewer event fields left behind goes on working.

Never rewrite tests/data/release-498bd54: that release made it, of the capture `SACCT`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stream_svc
from tests.support.commands import cli
from tests.support.events import FIRST_SCHEMA, consume, event, json_lines, produce, single_object
from tests.support.forwarding import forward_once, sent_to
from tests.support.scheduler_files import CAPTURES, Feed, import_files

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
RELEASE = DATA / "release-498bd54"
SACCT = CAPTURES / "slurm" / "sacct_epoch.psv"
SACCT_EVENTS = 49
FOR_EVER = ("--lost-after", "5000w")


def query(lake, sql, **options):
    rows = json.loads(cli("query", sql, "--lake", lake, "--output", "json", **options))
    return [tuple(row.values()) for row in rows]


def by_both_readers(lake, sql):
    with stream_svc.open_lake(lake) as notebook:
        rows = notebook.sql(sql).fetchall()
    assert query(lake, sql) == rows
    return rows


def new_job(job_id, seconds, **fields):
    return [event("running", seconds, job_id, **fields), event("succeeded", seconds + 9, job_id)]


def test_old_new_and_merged_files_answer_alike(lake, tmp_path):
    shutil.copytree(DATA / "format-2" / "lake", lake)
    [(old_jobs,)] = by_both_readers(lake, "SELECT count(*) FROM jobs WHERE gpu_type IS NULL")
    assert old_jobs
    for table in ("events", "runs", "jobs", "tasks", "open_jobs"):
        known = f"SELECT job_id FROM {table} WHERE billing_units > 0 OR gpu_type = 'a100'"
        assert by_both_readers(lake, known) == []

    # One job is in a folder before all old files, and one is among them.
    events = [*new_job("early", -(10**6), gpu_type="t4"), *new_job("new", 0, gpu_type="a100")]
    events += [event("running", 0, "open", gpu_type="a100", billing_units=2.5)]
    cli("ingest", "-", "--lake", lake, *FOR_EVER, stdin=json_lines(events))
    for _ in ("as written", "merged"):
        by_type = "SELECT gpu_type, count(*) FROM jobs GROUP BY ALL ORDER BY ALL"
        assert by_both_readers(lake, by_type) == [("a100", 1), ("t4", 1), (None, old_jobs)]
        assert by_both_readers(lake, "SELECT job_id FROM runs WHERE gpu_type = 't4'") == [
            ("early",)
        ]
        cli("compact", "--lake", lake, "--older-than", "0s")
    assert len(list(lake.glob("jobs/date=2026-09-21/*"))) == 1
    billed = "SELECT job_id, billing_units FROM open_jobs WHERE gpu_type = 'a100'"
    assert by_both_readers(lake, billed) == [("open", 2.5)]
    shown = " ".join(cli("job", "open", "--lake", lake).split())
    assert "GPU type a100 billing units 2.5" in shown
    cli("report", "--lake", lake, "--from", "2026-09", "--out", tmp_path / "report.html")
    cli("verify", "--lake", lake)


async def test_importing_a_file_again_adds_nothing_though_its_events_have_more_fields(lake):
    shutil.copytree(RELEASE / "slurm-lake", lake)
    assert any("billing_units" in one for one in Feed().call(SACCT.read_bytes()).events)
    report, added = await import_files(lake, SACCT)
    assert (report.events, added) == (SACCT_EVENTS, {})


@pytest.mark.parametrize("sent", [SACCT_EVENTS, 20], ids=["finished", "interrupted"])
async def test_forwarding_a_file_again_sends_only_what_the_old_release_had_not(
    sent, kafka, tmp_path, monkeypatch
):
    topic, path = kafka.create_topic(), tmp_path / "position.json"
    monkeypatch.setattr("stream_svc.forward.command.default_path", lambda *_, **__: path)
    position = json.loads((RELEASE / "whole-files-position.json").read_text()) | {"topic": topic}
    if sent < SACCT_EVENTS:
        position |= {"files_sent": None, "files_began_at": {"0": 0}}
    path.write_text(json.dumps(position))
    events = Feed().call(SACCT.read_bytes()).events
    produce(kafka, topic, events[:sent], lambda one: single_object(one, FIRST_SCHEMA))
    await forward_once(kafka, topic, SACCT)
    assert len(consume(kafka, topic)) == SACCT_EVENTS
    in_the_topic, wanted = (
        sorted((one["job_id"], one["event"]) for one in some)
        for some in (sent_to(kafka, topic)[0], events)
    )
    assert in_the_topic == wanted


_WITH_THE_NEXT_FIELD = """
import sys
from pathlib import Path

import stream_svc
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.engine.engine import Checkpoint, Engine
from stream_svc.engine.rules import Rules
from stream_svc.lake.encoding import decode_state

lake, held, record = sys.argv[1:]
rules = Rules(1, 1, 2**60, (1, 2, 3), (1, 2, 3))
engine = Engine(rules, Checkpoint(0, decode_state([Path(held).read_bytes()]), [], []))
print(engine.apply(at_least=20)[0].rows["events"].array("site").null_count)
print(*Decoder("c").decode(frame([bytes.fromhex(record)])).events["gpu_type"])
print(stream_svc.open_lake(lake).sql("SELECT job_id FROM jobs WHERE site = 'north'").fetchall())
"""


def test_the_next_field_takes_one_line_in_the_schema_and_one_in_a_list(lake, tmp_path):
    release = tmp_path / "release"
    for folder in ("stream_svc", "schemas"):
        shutil.copytree(ROOT / folder, release / folder)
    field = '{"name": "site", "type": ["null", "string"], "default": null, "doc": "Where."}'
    for name, before, after in (
        ("schemas/job_event.avsc", "\n  ]\n}", f",\n    {field}\n  ]\n}}"),
        ("stream_svc/model/event.py", "CARRIED = (\n", 'CARRIED = (\n    "site",\n'),
    ):
        (release / name).write_text((release / name).read_text().replace(before, after))

    shutil.copytree(DATA / "format-1" / "lake", lake)
    begun = [event("running", 0, "both", gpu_type="t4"), event("running", 0, "open")]
    cli("ingest", "-", "--lake", lake, *FOR_EVER, stdin=json_lines(begun))
    more = [event("usage", 1, "both", site="north"), event("succeeded", 2, "both")]
    cli("ingest", "-", "--lake", lake, *FOR_EVER, stdin=json_lines(begun + more), cwd=release)
    cli("compact", "--lake", lake, "--older-than", "0s", cwd=release)
    cli("verify", "--lake", lake, cwd=release)
    sql = "SELECT gpu_type, site FROM (FROM runs UNION ALL BY NAME FROM open_jobs)"
    rows = query(lake, f"{sql} WHERE cluster = 'c' ORDER BY job_id", cwd=release)
    assert rows == [("t4", "north"), (None, None)]

    [held] = lake.glob("_meta/kafka-*/staged/*04-*-0.bin")
    record = single_object(event("running", gpu_type="t4")).hex()
    program = [sys.executable, "-c", _WITH_THE_NEXT_FIELD, lake, held, record]
    printed = subprocess.check_output(program, cwd=release, text=True)
    assert printed.splitlines() == ["20", "t4", "[('both',)]"]
