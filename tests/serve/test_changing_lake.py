"""The server outlives the files that it has listed and copied."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from stream_svc.serve import api, reader
from stream_svc.serve.local_copy import LocalCopy
from tests.query.lakes import ingest, life
from tests.serve.sites import serving
from tests.support import maintenance
from tests.support.commands import cli, metric


def job(number, cpu=1):
    return life(str(number), (number, "running"), (number + 1, "succeeded"), cpu=cpu)


def hours(site):
    return sum(row["cpu_hours"] for row in site.json("/api/usage")["rows"])


def compact(lake):
    asyncio.run(maintenance.compact(Store(LocalDirectory(lake), print)))


def test_each_job_counts_once_through_imports_and_compaction_however_much_is_copied(lake):
    with serving(ingest(lake, job(1), life("2", (2, "submitted")))) as site:
        assert site.job_ids("state=open") == ["2"]
        ingest(lake, job(2, cpu=10))
        assert (hours(site), site.job_ids("state=ended"), site.job_ids("state=open")) == (
            11,
            ["2", "1"],
            [],
        )
        for change in (site.copy_all, lambda: compact(lake), site.copy_all):
            change()
            assert hours(site) == 11
        for file in lake.glob("runs/*/*.parquet"):
            file.write_bytes(b"only the copy has it now")
        with ThreadPoolExecutor(6) as people:
            assert list(people.map(hours, [site] * 6)) == [11] * 6


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_request_starts_again_if_its_rows_move_under_it(lake, monkeypatch, is_copied):
    attempts = []

    def ask(scope, *arguments, real=api.ask):
        scope.database.attach(["runs"])
        if not attempts:
            compact(lake)
            site.copy_all()
        attempts.append(scope)
        return real(scope, *arguments)

    monkeypatch.setattr(api, "ask", ask)
    monkeypatch.setattr(reader, "_LONGEST_YIELD_SECONDS", 0)
    if not is_copied:
        monkeypatch.setattr(LocalCopy, "advance", lambda *_: False)
    with serving(ingest(ingest(lake, job(1)), job(2))) as site:
        assert (hours(site), len(attempts)) == (2, 2)


def test_an_erased_job_is_gone_at_once(lake):
    theirs = [event | {"owner": "ann"} for event in job(2, cpu=5) + life("3", (3, "submitted"))]
    with serving(ingest(lake, job(1), theirs)) as site:
        assert (site.job_ids(), metric(site.text("/metrics"), "lake_cpu_hours")) == (
            ["3", "2", "1"],
            6,
        )
        cli("erase", "--lake", lake, "--owner", "ann", "--yes")
        assert (site.job_ids(), metric(site.text("/metrics"), "lake_cpu_hours")) == (["1"], 1)


def test_a_lake_that_is_made_anew_is_not_taken_for_the_old_one(lake):
    with serving(ingest(lake, job(1))) as site:
        shutil.rmtree(lake)
        status, text = site.ask("/api/usage")
        assert (status, "there is no lake" in text) == (503, True)
        ingest(lake, job(1, cpu=7))
        assert hours(site) == 7
