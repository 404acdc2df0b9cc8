"""A lake written by each released format version resumes in this one.

Never rewrite a fixture. Each holds the start of its events.jsonl twice: by `ingest`, and as the
cluster `live` from a Kafka stream that was stopped with events held. From format 4, the events of
corrections.jsonl were then imported, and that stream has yet to take in their amendments.
tests/support/format_fixture.py makes one.
"""

import json
import shutil
from pathlib import Path

import pytest

from stream_svc.model.tables import LATER_COLUMNS
from tests.support.commands import cli, run_until_idle
from tests.support.events import T0, json_lines, produce
from tests.support.format_fixture import STORED
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals

FIXTURES = sorted((Path(__file__).parents[1] / "data").glob("format-*"))
SIZES = {"gpu_type": "t4", "billing_units": 3.0}


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda folder: folder.name)
def test_it_resumes_with_its_open_jobs_held_events_and_hashes(fixture, kafka, lake):
    shutil.copytree(fixture / "lake", lake)
    # This test's topic is a new one, with another id than the one that the fixture read.
    shutil.rmtree(lake / "_meta" / "topics", ignore_errors=True)
    cli("compact", "--lake", lake, "--older-than", "0s")
    events = [json.loads(line) for line in (fixture / "events.jsonl").read_text().splitlines()]
    events[STORED:] = [one | SIZES for one in events[STORED:]]
    live = [one | {"cluster": "live"} for one in events]
    topic = kafka.create_topic(name=fixture.name)
    produce(kafka, topic, live + [one | SIZES for one in live[:20]], timestamp=T0 * 1000)
    run_until_idle(kafka, topic, lake)
    # The fixture grows older, and its open jobs must not be lost for that.
    cli("ingest", "-", "--lake", lake, "--lost-after", "5000w", stdin=json_lines(events))
    for imported in fixture.glob("corrections.jsonl"):
        live += map(json.loads, imported.read_text().splitlines())
    assert_lake_equals(lake, Oracle.of_one_arrival(events + live), without=LATER_COLUMNS[2:])
    cli("compact", "--lake", lake, "--older-than", "0s")
    assert_lake_equals(lake, Oracle.of_one_arrival(events + live), without=LATER_COLUMNS[2:])
    assert "no checksum" not in cli("verify", "--lake", lake)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda folder: folder.name)
def test_its_open_jobs_can_be_asked_for_as_it_is(fixture):
    events = [json.loads(line) for line in (fixture / "events.jsonl").read_text().splitlines()]
    expected = Oracle.of_one_arrival(events[:STORED]).open_jobs()
    sql = "SELECT job_id, state FROM open_jobs WHERE stream = 'ingest'"
    rows = json.loads(cli("query", sql, "--lake", fixture / "lake", "--output", "json"))
    assert {row["job_id"]: row["state"] for row in rows} == {
        j.ids["job_id"]: j.state for j in expected
    }
    assert rows[0]["state"] in cli(
        "job", rows[0]["job_id"], "--cluster", "demo", "--lake", fixture / "lake"
    )
