"""Files that are not what the call takes them for."""

import bz2
import gzip
import lzma

import pytest

from stream_svc.errors import ServiceError
from stream_svc.files import reading
from tests.support.events import as_json, event
from tests.support.rows import lake_rows
from tests.support.scheduler_files import CAPTURES, import_files

AN_EVENT = as_json(event("submitted")) + b"\n"
WITH_SECRETS = {
    "celery": "celery/events_wire.jsonl",
    "htcondor-ads": "htcondor/condor_history.json",
    "slurm-jobcomp": "slurm-kafka/jobcomp_kafka.jsonl",
    "slurm-sacct": "slurm/sacct.json",
}


@pytest.fixture
def load(tmp_path):
    async def load(content, **settings):
        (tmp_path / "input").write_bytes(content)
        return (await import_files(tmp_path / "lake", tmp_path / "input", **settings))[0]

    return load


@pytest.mark.parametrize(("format", "name"), WITH_SECRETS.items())
async def test_a_scheduler_s_records_are_not_stored_as_bad_events(load, tmp_path, format, name):
    report = await load((CAPTURES / name).read_bytes(), format="events")
    rejects = lake_rows(tmp_path / "lake", "rejects")
    assert report.unusable_files and rejects
    assert all("payload" not in row for row in rejects)
    assert all(f"a record of {format}" in row["reason"] for row in rejects)


@pytest.mark.parametrize("given", ["tacc-stats", "slurm-sacct", "gridengine", "armada"])
async def test_a_wrong_format_names_the_right_one(load, tmp_path, given):
    with pytest.raises(ServiceError, match=f"--format {given}: the file looks like celery"):
        await load((CAPTURES / WITH_SECRETS["celery"]).read_bytes(), format=given)
    assert not lake_rows(tmp_path / "lake", "rejects")


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (bz2.compress(AN_EVENT), "Unpack it first"),
        (lzma.compress(AN_EVENT), "Unpack it first"),
        (b" ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD\n", "option -json"),
        (b"=" * 62 + b"\nqname        all.q\n", "common/accounting"),
        (b"a,b\n", "Name one with --format"),
    ],
    ids=["bzip2", "xz", "condor_history", "qacct", "other"],
)
async def test_an_unknown_format_has_a_remedy(load, content, remedy):
    with pytest.raises(ServiceError, match=f"unknown format.*slurm-sacct.*{remedy}"):
        await load(content)


@pytest.mark.parametrize(("limit", "value"), [("MOST_REJECTS", 10), ("MOST_REJECTED_BYTES", 70)])
async def test_a_flood_of_bad_records_stores_nothing(load, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(reading, limit, value)
    with pytest.raises(ServiceError, match=r"input: gave up at line 12, .* is at line 2: time"):
        await load(gzip.compress(AN_EVENT + b'{"a":1}\n' * 11))
    assert not list((tmp_path / "lake").rglob("*.parquet"))
    assert (await load(AN_EVENT + b'{"a":1}\n' * 10)).rejects == 10


@pytest.mark.parametrize(
    "content",
    [
        b"03/31/2025 10:59:15;0100;Server@head;Job;7.head;enqueuing into workq\n",
        b"03/31/2025 10:59:15;21.5;ok\n",
        b'"JOB_NEW" "10.1" 1473960503 601 1000473 33554434\n',
        b"; Version: 2.2\n; Computer: mine\n[section]\nkey = 1\n",
        b" ".join(b"%d" % n for n in range(18)) + b"\n",
    ],
    ids=["PBS server log", "readings", "lsb.events", "ini", "18 numbers"],
)
async def test_a_lookalike_is_not_detected(load, content):
    with pytest.raises(ServiceError, match="unknown format"):
        await load(content)
