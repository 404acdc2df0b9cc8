"""`job` passes over the dates that cannot have an id, and its answer stays the same."""

import asyncio
import shutil

import pytest

from stream_svc.lake import id_filters
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from stream_svc.query.snapshot import Snapshot
from tests.query.lakes import ingest, life
from tests.query.test_job import found
from tests.support.maintenance import compact
from tests.testbed.fake_s3 import FakeS3

DATES = ["2026-10-01", "2026-10-02", "2026-10-03"]


def job(job_id, day, **fields):
    return life(job_id, (24 * day + 1, "running"), (24 * day + 2, "succeeded"), **fields)


def compacted(lake):
    asyncio.run(compact(Store(LocalDirectory(lake), print)))
    return sorted((lake / id_filters.FOLDER).iterdir())


def dates(lake, job_id):
    return sorted(Snapshot(str(lake)).dates_that_may_have(job_id))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    lake = tmp_path_factory.mktemp("filters") / "lake"
    many = (job(f"{day}-{n}", day) for day in range(3) for n in range(id_filters.LEAST_JOBS))
    shown = job("9", 1, labels={"display_id": "7_2"})
    ingest(lake, *many, shown, job("twice", 0), job("twice", 2, cluster="other"))
    assert len(compacted(lake)) == len(DATES)
    return lake


@pytest.fixture
def lake(original, tmp_path):
    return shutil.copytree(original, tmp_path / "lake")


def test_only_the_dates_of_an_id_are_left(lake):
    assert dates(lake, "twice") == [DATES[0], DATES[2]]
    assert dates(lake, "7_2") == dates(lake, "9") == [DATES[1]]
    assert dates(lake, "nobody") == []
    assert all(DATES[2] in dates(lake, f"2-{n}") for n in range(0, id_filters.LEAST_JOBS, 25))


def test_the_answer_is_that_of_a_lake_with_no_filters(lake):
    with_filters = [found(lake, job_id) for job_id in ("twice", "7_2")]
    shutil.rmtree(lake / id_filters.FOLDER)
    assert dates(lake, "7_2") == DATES
    assert with_filters == [found(lake, job_id) for job_id in ("twice", "7_2")]


def test_a_date_that_has_changed_is_read_until_it_has_a_new_filter(lake):
    before = compacted(lake)
    ingest(lake, job("latecomer", 1))
    assert dates(lake, "nobody") == dates(lake, "latecomer") == [DATES[1]]
    after = compacted(lake)
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, True]
    assert (dates(lake, "nobody"), dates(lake, "latecomer")) == ([], [DATES[1]])


@pytest.mark.parametrize("harm", [lambda data: bytes(len(data)), lambda data: data[:7]])
def test_a_damaged_filter_excludes_nothing(lake, harm):
    first = min((lake / id_filters.FOLDER).iterdir())
    first.write_bytes(harm(first.read_bytes()))
    assert dates(lake, "nobody") == [DATES[0]]


def test_in_a_bucket_it_reads_one_date_and_a_block_of_each_filter(lake, monkeypatch):
    with FakeS3() as s3:
        s3.add({str(p.relative_to(lake)): p.read_bytes() for p in lake.rglob("*") if p.is_file()})
        for name, value in s3.variables.items():
            monkeypatch.setenv(name, value)
        assert found("s3://lakes", "7_2") == found(lake, "7_2")
    read = s3.bytes_read
    assert {key.split("/")[1] for key in read if key.startswith("jobs/")} == {f"date={DATES[1]}"}
    assert [read[key] for key in read if key.startswith(id_filters.FOLDER)] == [264] * len(DATES)
