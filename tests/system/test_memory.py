"""Input within the limits, but with very large values, under a cap on peak memory."""

import base64
import gzip
import random

import duckdb
import pytest

from tests.support.events import event, json_lines, produce
from tests.support.peaks import peak_mib

JOBS, HOSTS, PREFIX = 200, 4000, "n" * 240
"""Long names make a megabyte of each list, with few hosts to hash."""
LABELLED_JOBS, LABEL_BYTES = 2500, 60_000
STATE_MIB = LABELLED_JOBS * LABEL_BYTES // 2**20
CAP_MIB = 400
REPLAY_MIB = 100
"""The downloads and batches that a correction keeps, however many jobs it has."""
BUDGET = ("--memory-budget", "128MiB")


def within_the_cap(*arguments, extra_mib=0):
    peak, output = peak_mib(*arguments)
    assert peak < CAP_MIB + extra_mib
    return output


def answer(lake, table, columns):
    return duckdb.sql(f"select {columns} from '{lake}/{table}/*/*.parquet'").fetchall()[0]


@pytest.fixture
def sacct(tmp_path):
    rows = [
        f"{n}|c|COMPLETED|{1760000000 + n}|{1760001000 + n}|{1760002000 + n}|"
        f"{PREFIX}[{n:05}-{n + HOSTS - 1:05}]\n"
        for n in range(1, JOBS + 1)
    ]
    path = tmp_path / "sacct.psv"
    path.write_text("JobID|Cluster|State|Submit|Start|End|NodeList\n" + "".join(rows))
    return path


def test_long_host_lists_are_imported_verified_and_compacted(sacct, lake):
    within_the_cap("ingest", sacct, "--lake", lake)
    assert f"{3 * JOBS} duplicate" in within_the_cap("ingest", sacct, "--lake", lake)
    within_the_cap(
        "compact", "--lake", lake, "--older-than", "0s", "--merge-memory", "256MiB", extra_mib=256
    )
    within_the_cap("verify", "--lake", lake)
    last_is_right = f"hosts[-1] = '{PREFIX}' || lpad((job_id::int + {HOSTS - 1})::text, 5, '0')"
    found = answer(lake, "runs", f"count(*), sum(len(hosts)), bool_and({last_is_right})")
    assert found == (JOBS, JOBS * HOSTS, True)


@pytest.mark.parametrize("is_growing", [False, True])
def test_long_host_lists_are_forwarded(is_growing, sacct, kafka, tmp_path):
    topic = kafka.create_topic()
    position = ("--position-file", tmp_path / "position") * is_growing
    output = within_the_cap(
        "forward", sacct, "--brokers", kafka.address, "--topic", topic, *position
    )
    assert kafka.end_offsets(topic) == [3 * JOBS], output


def labelled(name, differ):
    rng = random.Random(1)
    for n in range(LABELLED_JOBS):
        label = (
            base64.b64encode(rng.randbytes(LABEL_BYTES * 3 // 4)).decode()
            if differ
            else "x" * LABEL_BYTES
        )
        yield event(name, n, job_id=str(n), labels={"k": label})


def endings():
    return [event("cancelled", LABELLED_JOBS + n, job_id=str(n)) for n in range(LABELLED_JOBS)]


def assert_each_job_has_its_label(lake, differ):
    columns = "count(*), count(distinct hash(labels['k'])), min(strlen(labels['k']))"
    assert answer(lake, "jobs", columns) == (
        LABELLED_JOBS,
        LABELLED_JOBS if differ else 1,
        LABEL_BYTES,
    )


@pytest.mark.parametrize("differ", [False, True])
def test_open_jobs_with_long_labels_are_held_once_and_reported(differ, kafka, lake):
    topic = kafka.create_topic()
    where = ("--brokers", kafka.address, "--topic", topic, "--lake", lake, "--http", "127.0.0.1:0")
    for events in (labelled("submitted", differ), endings()):
        produce(kafka, topic, events)
        flags = (*where, "--exit-when-idle", "0.2s", *BUDGET)
        output = within_the_cap("run", *flags, extra_mib=STATE_MIB * differ)
        assert ("open jobs take more memory than --memory-budget" in output) == differ
    assert_each_job_has_its_label(lake, differ)


def test_an_import_of_long_labels_is_held_once_and_reported(lake, tmp_path):
    for events, stay_open in ((labelled("submitted", differ=True), True), (endings(), False)):
        (path := tmp_path / "events").write_bytes(json_lines(events))
        extra_mib = STATE_MIB + REPLAY_MIB * (not stay_open)
        output = within_the_cap("ingest", path, "--lake", lake, *BUDGET, extra_mib=extra_mib)
        assert ("open jobs take more memory than --memory-budget" in output) == stay_open
    assert_each_job_has_its_label(lake, differ=True)


def test_one_job_with_many_large_events(lake, tmp_path):
    samples = (event("usage", n, labels={"k": "x" * LABEL_BYTES}) for n in range(1, 6000))
    events = [event("succeeded", 7000), *samples, event("running")]
    (path := tmp_path / "events.gz").write_bytes(gzip.compress(json_lines(events), 1))
    assert "6,001 accepted, 0 late" in within_the_cap("ingest", path, "--lake", lake)
    assert answer(lake, "jobs", "count(*), sum(run_seconds)") == (1, 7000)
