"""Lakes of every stored format can be corrected."""

import json
import shutil
from pathlib import Path

import pytest

from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from tests.support import corrections
from tests.support.corrections import DAY, open_rows
from tests.support.maintenance import compact, findings
from tests.support.rows import JOB_TABLES, in_any_order, lake_rows

DATA = Path(__file__).parents[1] / "data"
FIXTURES = sorted(DATA.glob("format-*"))


def opened(fixture, lake):
    shutil.copytree(fixture / "lake", lake)
    return Store(LocalDirectory(lake), lambda _: None, patience_seconds=0)


def _job_of(row):
    return row["cluster"], row["job_id"]


def tables(lake):
    return {table: in_any_order(lake_rows(lake, table)) for table in JOB_TABLES}


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda folder: folder.name)
async def test_it_can_be_repaired_erased_and_expired(fixture, lake):
    store = opened(fixture, lake)
    before, were_open = tables(lake), await open_rows(store)
    done = await corrections.repair(store, "2000-01-01")
    assert done.checked and (done.misbilled, done.before) == (0, done.after)

    # Another partition has the ending of a job that the old stream has open.
    job = next(r for r in were_open if (r["cluster"], r["state"]) == ("live", "running"))
    ending = {"cluster": "live", "job_id": job["job_id"], "event": "succeeded"}
    await corrections.consume(store, 1, [ending | {"time": job["last_time"] + 10**9}])
    assert (await corrections.repair(store)).misbilled == 1
    [row] = [row for row in lake_rows(lake, "jobs") if row not in before["jobs"]]
    assert (row["job_id"], row["owner"]) == (job["job_id"], job["owner"]) and row["cpu_hours"] > 0
    assert len(await open_rows(store)) == len(were_open) - 1
    assert (await corrections.repair(store, "2000-01-01")).changed == 0

    repaired, owner = tables(lake), job["owner"]
    await corrections.erase(store, owner)
    theirs = {_job_of(row) for row in repaired["events"] if row.get("owner") == owner}
    kept = {t: [row for row in rows if _job_of(row) not in theirs] for t, rows in repaired.items()}
    assert tables(lake) == kept
    assert owner not in json.dumps(await open_rows(store))
    assert not await findings(store)

    await corrections.expire(store, 30 * DAY, events=1)
    await compact(store)
    assert tables(lake) == kept | {"events": []}
    assert not await findings(store)


@pytest.mark.parametrize("finish", [compact, corrections.repair])
async def test_a_merge_that_the_release_left_halfway_is_finished(finish, lake):
    """That release's `compact` was killed on format 2's lake, before it published a merged file."""
    store = opened(DATA / "format-2", lake)
    before = tables(lake)
    shutil.copytree(DATA / "release-498bd54" / "interrupted-merge", lake, dirs_exist_ok=True)
    shutil.rmtree(lake / "events" / "date=2026-09-21")
    await finish(store)
    assert tables(lake) == before
    assert not await findings(store)
    assert not list(lake.glob("_meta/compaction/staged/*"))
