"""The manual's order of backing up a lake, while a writer goes on between any two files."""

import itertools
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from stream_svc.lake import commit_log, writer
from stream_svc.lake.opening import open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from tests.support.maintenance import compact, findings
from tests.support.toy_stream import expected_rows, follow, globbed

TRIM = Path(__file__).parents[2] / "deploy" / "trim_backup.py"


def store_at(folder):
    return Store(LocalDirectory(folder), lambda _: None, patience_seconds=0)


def trimmed(copy):
    return subprocess.run([sys.executable, TRIM, copy], capture_output=True, text=True)


async def back_up(lake, copy, folders, seed):
    """Return how many records each partition has by the end."""
    await open_lake(str(lake))
    store, rng, records = store_at(lake), random.Random(seed), [6, 6, 0]
    for partition in (0, 1):
        await follow(store, partition, 6)
    await compact(store)

    async def go_on(partition):
        records[partition] += 4
        await (await follow(store, partition, records[partition])).clean()

    for step, folder in enumerate(folders):
        files = sorted(path for path in (lake / folder).rglob("*") if path.is_file())
        for index, path in enumerate(files):
            # Partition 0 cleans its state away during the first step. Partition 2 begins late.
            if index == 0 and step != 1:
                await go_on(2 if step else 0)
            if step == 2 and rng.random() < 0.2:
                await go_on(rng.randrange(3))
            target = copy / path.relative_to(lake)
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(path, target)
        if step == 1:
            await go_on(1)
    return records


@pytest.fixture(autouse=True)
def eager_cleaning(monkeypatch):
    monkeypatch.setattr(commit_log, "FILES_PER_MANIFEST", 2)
    monkeypatch.setattr(writer, "_MOST_DELTAS", 1)


@pytest.mark.parametrize("seed", range(3))
async def test_a_backup_of_a_live_lake_resumes_to_exact_rows(lake, tmp_path, seed):
    copy = tmp_path / "copy"
    records = await back_up(lake, copy, ["_meta", "_meta", "rejects"], seed)
    restored = store_at(copy)
    assert await findings(restored)
    assert trimmed(copy).returncode == 0
    assert not await findings(restored)

    for partition, count in enumerate(records):
        await follow(restored, partition, count, batch_size=lambda: 3)
    rows = globbed({str(path): path.read_bytes() for path in copy.rglob("*.parquet")})
    assert rows == list(itertools.chain(*map(expected_rows, range(3), records)))
    assert not await findings(restored)


async def test_tables_first_is_the_wrong_order_and_verify_says_so(lake, tmp_path):
    await back_up(lake, copy := tmp_path / "copy", ["rejects", "_meta"], seed=0)
    assert trimmed(copy).returncode == 0
    assert any(finding.startswith("missing") for finding in await findings(store_at(copy)))


async def test_a_copy_with_no_whole_commit_or_no_meta_is_refused(lake, tmp_path):
    for name, folder, cause in (("a", "_meta", "take the backup again"), ("b", "rejects", "no _m")):
        await back_up(lake / name, tmp_path / name, [folder], seed=0)
        before = sorted((tmp_path / name).rglob("*"))
        assert cause in trimmed(tmp_path / name).stderr
        assert sorted((tmp_path / name).rglob("*")) == before
