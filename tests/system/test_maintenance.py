"""`verify` and `compact` as commands, on real stores."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq

from stream_svc.files.progress import Display
from stream_svc.ingest import command
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from stream_svc.model.tables import TABLES
from stream_svc.settings.commands import IngestSettings
from tests.support.commands import cli
from tests.support.events import event, json_lines, simulated
from tests.support.maintenance import write
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals

EVENTS = simulated(600)


async def ingest(lake, folder, events, **settings):
    (path := folder / "events.jsonl").write_bytes(json_lines(events))
    await command.ingest(IngestSettings(lake=str(lake), **settings), [str(path)], Display())


async def test_a_bucket_is_compacted_verified_and_imported_into_again(minio, tmp_path):
    lake = minio.new_lake()
    await ingest(lake, tmp_path, EVENTS[:300], flush_rows=100)
    assert "files merged into 1" in cli("compact", "--lake", lake, "--older-than", "0s")
    await ingest(lake, tmp_path, EVENTS[300:500])
    await ingest(lake, tmp_path, EVENTS)
    output = cli("verify", "--lake", lake)
    assert ["ingest", "600", "600", "0", "0", "0", "0"] in map(str.split, output.splitlines())
    assert output.splitlines()[-1].startswith("OK")
    copy = minio.download(lake, tmp_path / "copy")
    assert_lake_equals(copy, Oracle.of_one_arrival(EVENTS))
    merged = list(copy.glob("*/*/compacted-*"))
    assert merged
    for file in merged:
        assert pq.read_schema(file) == TABLES[file.parts[-3]].schema


async def test_verify_exits_1_and_says_what_to_do(lake, tmp_path):
    await ingest(lake, tmp_path, [event("running"), event("failed", 5)])
    [events], [jobs] = lake.glob("events/*/*"), lake.glob("jobs/*/*")
    shutil.copy(jobs, jobs.with_name("\x1b[2Jcopy.parquet"))
    events.write_bytes(events.read_bytes()[:-10])
    newest = max(lake.glob("_meta/ingest/commits/*"))
    newest.write_text(json.dumps(json.loads(newest.read_text()) | {"progress": {"gaps": [[3, 9]]}}))
    output = cli("verify", "--lake", lake, status=1)
    assert f"damaged: {events.relative_to(lake)}" in output
    assert "\\x1b[2Jcopy.parquet was published by no commit\n  Move the file" in output
    assert "gap: offsets 3 to 8" in output
    assert "2 problems" in output


async def test_jobs_that_ended_twice_are_listed_and_acknowledged_as_the_docs_say(lake, tmp_path):
    await ingest(lake, tmp_path, [event("failed")])
    [job] = pq.read_table(next(lake.glob("jobs/*/*.parquet"))).to_pylist()
    await write(Store(LocalDirectory(lake), print), "kafka-t-p0-i1", jobs=[job])
    page = (Path(__file__).parents[2] / "docs" / "guides" / "operate.md").read_text()
    [sql] = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert len(cli("query", sql, "--lake", lake, "--output", "csv").splitlines()) == 2
    (lake / "_meta" / "ended-twice.txt").write_text(cli("verify", "--lake", lake, status=1))
    assert "jobs ended twice count=1" in cli("verify", "--lake", lake)


def test_a_mistyped_lake_is_not_created(lake):
    assert "there is no lake at" in cli("compact", "--lake", lake, status=1)
    assert not lake.exists()
