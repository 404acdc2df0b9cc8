"""Catalogs over S3. They run only when named: pytest tests/publish/prove_catalogs.py"""

import os

import boto3
import pytest
from pyiceberg.catalog import load_catalog

from stream_svc.model.tables import JOBS
from tests.publish.copies import Iceberg
from tests.publish.prove_engines import engines
from tests.publish.test_levelling import assert_level, job
from tests.support import corrections as lake
from tests.support.memory_store import MemoryStore
from tests.testbed.install import installed
from tests.testbed.process import Process, free_port, http_get
from tests.testbed.seaweedfs import SeaweedFs


def client_settings(server):
    return {
        "s3.endpoint": server.variables["AWS_ENDPOINT_URL"],
        "client.access-key-id": server.variables["AWS_ACCESS_KEY_ID"],
        "client.secret-access-key": server.variables["AWS_SECRET_ACCESS_KEY"],
        "client.region": "us-east-1",
    }


@pytest.fixture
def glue(minio, tmp_path):
    port = free_port()
    command = [installed(engines) / "bin" / "moto_server", "-H", "127.0.0.1", "-p", port]
    with Process(command, tmp_path / "moto.log", dict(os.environ)) as server:
        url = f"http://127.0.0.1:{port}"
        server.wait_for(lambda: http_get(f"{url}/moto-api/")[0], "it to listen")
        own = {"type": "glue", "glue.endpoint": url, "warehouse": minio.new_lake()}
        yield client_settings(minio) | own


@pytest.fixture
def rest(tmp_path_factory, monkeypatch):
    """SeaweedFS has one, for its table buckets."""
    server, port = installed(lambda: SeaweedFs(tmp_path_factory.mktemp("weed"))), free_port()
    server.command.append(f"-s3.port.iceberg={port}")
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    with server:
        endpoint = server.variables["AWS_ENDPOINT_URL"]
        boto3.client("s3tables", "us-east-1", endpoint_url=endpoint).create_table_bucket(
            name="copies"
        )
        yield client_settings(server) | {
            "uri": f"http://127.0.0.1:{port}",
            "warehouse": "s3://copies/",
            "prefix": "copies",
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "rest.signing-region": "us-east-1",
        }


@pytest.mark.parametrize("catalog", ["glue", "rest"])
async def test_rows_are_added_erased_and_expired(catalog, request, tmp_path):
    store, copies = MemoryStore(), Iceberg(tmp_path)
    copies.catalog = load_catalog("test", **request.getfixturevalue(catalog))
    await lake.ingest(store, job("1", owner="ana") + job("2", day=1))
    await assert_level(store, copies, JOBS)
    await lake.ingest(store, job("3"))
    assert (await assert_level(store, copies)).rows_written == 1
    await lake.erase(store, "ana")
    assert (await assert_level(store, copies, keep=0)).files_deleted == 2
    assert len(copies.table("jobs").snapshots()) == 1
