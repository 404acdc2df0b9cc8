"""Backups and restores of a lake that has been corrected."""

import shutil

import pytest

from stream_svc.errors import HaltError
from stream_svc.lake.opening import open_lake
from tests.support import corrections
from tests.support.commands import cli
from tests.support.events import event
from tests.support.maintenance import compact, findings, verify
from tests.support.rows import lake_rows
from tests.system.test_backup import store_at, trimmed

FOLDER = "events/date=2026-09-21"
INTENTS = f"_meta/compaction/{FOLDER}"


def job(job_id):
    begun = event("submitted", 0, job_id, cpu=1.0, owner="ana")
    return [begun, event("running", 60, job_id), event("succeeded", 3660, job_id)]


def billed(lake):
    return sorted((row["job_id"], row["cpu_hours"]) for row in lake_rows(lake, "jobs"))


@pytest.fixture
async def store(lake):
    """Job 1 is imported. Job 2 is running, as only a waiting amendment says in full."""
    await open_lake(str(lake))
    await corrections.ingest(store := store_at(lake), job("1"))
    for partition in (0, 1):
        await corrections.consume(store, partition, [job("2")[partition]])
    await corrections.repair(store)
    return store


async def test_a_backup_keeps_amendments_and_imports(store, lake, tmp_path):
    shutil.copytree(lake / "_meta", (copy := tmp_path / "copy") / "_meta")
    await corrections.consume(store, 1, job("2")[2:])
    shutil.copytree(lake, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("_meta"))
    assert trimmed(copy).returncode == 0
    assert list(lake.glob("_meta/index/*")) and not list(copy.glob("_meta/index/*"))
    restored = store_at(copy)
    assert not await findings(restored)

    await corrections.consume(restored, 1, job("2")[2:])
    assert billed(copy) == [("1", 1), ("2", 1)]
    await corrections.undo_import(restored, 1)
    assert (billed(copy), await findings(restored)) == ([("2", 1)], [])


async def test_verify_fails_on_a_backup_that_a_correction_has_run_into(store, lake, tmp_path):
    shutil.copytree(lake / "_meta", (copy := tmp_path / "copy") / "_meta")
    await corrections.undo_import(store, 1)
    shutil.copytree(lake, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("_meta"))
    trimmed(copy)
    assert any(finding.startswith("missing") for finding in await findings(store_at(copy)))


@pytest.mark.parametrize("lost", ["_meta/rewrites", "_meta/amendments"])
async def test_a_restore_without_the_corrections_is_refused(lost, store, lake, tmp_path):
    shutil.move(lake / lost, tmp_path / "lost")
    for command in (["query", "FROM open_jobs"], ["verify"], ["repair", "--from", "2026-01-01"]):
        assert lost in cli(*command, "--lake", lake, status=1)
    with pytest.raises(HaltError, match=lost):
        await corrections.consume(store, 1, job("2")[2:])
    shutil.move(tmp_path / "lost", lake / lost)
    await corrections.consume(store, 1, job("2")[2:])
    assert (billed(lake), await findings(store)) == ([("1", 1), ("2", 1)], [])


async def test_a_merged_file_is_rebuilt_from_a_backup_made_after_the_correction(
    store, lake, tmp_path
):
    await corrections.consume(store, 0, job("3"))
    shutil.copytree(lake, backup := tmp_path / "backup")
    await compact(store)
    await corrections.consume(store, 0, job("4"))
    rows = (await verify(store)).rows

    for merged in (lake / FOLDER).glob("compacted-*"):
        merged.unlink()
    shutil.rmtree(lake / INTENTS)
    for folder in (FOLDER, INTENTS):
        shutil.copytree(backup / folder, lake / folder, dirs_exist_ok=True)
    assert not await findings(store)
    await compact(store)
    report = await verify(store)
    assert (report.rows, report.findings, report.files["events"]) == (rows, [], 1)
