"""`publish` as users run it."""

import os
import signal

import pytest
from deltalake import DeltaTable

from stream_svc.model.tables import JOBS, TABLES
from stream_svc.publish.delta import DeltaFolder
from tests.publish.copies import Delta, Iceberg
from tests.publish.test_levelling import add, job, publish
from tests.support.commands import COMMAND, Command, cli
from tests.support.events import json_lines
from tests.support.memory_store import MemoryStore
from tests.support.rows import in_any_order, lake_rows


def ingest(lake, *jobs):
    cli("ingest", "-", "--lake", lake, stdin=json_lines(e for one in jobs for e in one))


def test_a_follower_keeps_both_formats_level_beside_another_publisher(lake, tmp_path):
    delta, iceberg = Delta(tmp_path), Iceberg(tmp_path)
    call = ["publish", "--lake", str(lake), *delta.flags, *iceberg.flags]
    environment = os.environ | iceberg.environment
    ingest(lake, job("1"), job("2", day=1))
    follow = [*COMMAND, *call, "--follow", "--publish-interval", "2s"]
    with Command(follow, tmp_path / "log", environment) as follower:
        assert f"{delta.folder}/jobs: 2 rows" in cli(*call, env=environment)
        ingest(lake, job("3", day=1))
        follower.wait_for(lambda: len(iceberg.rows("jobs")) == 3 == len(delta.rows("jobs")), "rows")
        follower.child.send_signal(signal.SIGTERM)
        assert follower.child.wait(60) == 0, follower.log
    assert {name for _, name in iceberg.catalog.list_tables("batch")} == TABLES.keys()
    assert delta.rows("jobs") == iceberg.rows("jobs") == in_any_order(lake_rows(lake, "jobs"))


@pytest.mark.parametrize("cloud", ["minio", "azurite"])
async def test_a_delta_table_in_a_bucket_takes_the_lake_s_credentials(cloud, request, monkeypatch):
    server = request.getfixturevalue(cloud)
    url, store = server.new_lake(), MemoryStore()
    if cloud == "azurite":  # which cannot list from a given name, unless the client knows it
        monkeypatch.setenv("AZURE_STORAGE_USE_EMULATOR", "true")
        monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", server.endpoint.rpartition("/")[0])
    folder = DeltaFolder(url, "/no/lake", "lake", 0)
    for number in range(2):
        await add(store, number)
        assert (await publish(store, None, JOBS, folder)).rows_written == 1
    table = DeltaTable(f"{url}/jobs", storage_options=folder.options())
    assert sorted(table.to_pyarrow_dataset().to_table()["job_id"].to_pylist()) == ["0", "1"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give --delta URL, --iceberg CATALOG.NAMESPACE or both"),
        (["--iceberg", "batch"], "is not CATALOG.NAMESPACE"),
        (["--delta", "{lake}"], "among the lake's own files"),
        (["--delta", "{lake}/jobs/../_meta/copies"], "among the lake's own files"),
    ],
)
def test_a_wrong_call_writes_nothing(lake, flags, message):
    ingest(lake, job("1"))
    before = set(lake.rglob("*"))
    flags = [flag.format(lake=lake) for flag in flags]
    assert message in cli("publish", "--lake", lake, *flags, status=2)
    assert set(lake.rglob("*")) == before
