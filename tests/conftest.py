import os

import pytest
from hypothesis import HealthCheck, settings

from tests.testbed import install
from tests.testbed.azurite import Azurite
from tests.testbed.fake_gcs import FakeGcs
from tests.testbed.fake_s3 import FakeS3
from tests.testbed.install import installed
from tests.testbed.registry import Registry
from tests.testbed.seaweedfs import SeaweedFs
from tests.testbed.servers import Kafka, Minio, Prometheus

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("HYPOTHESIS_EXAMPLES", "100")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    """No test may pick up the developer's own bucket, credentials or settings."""
    for name in list(os.environ):
        if name.startswith(
            ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_EMULATOR_", "OTEL_", "STREAM_SVC_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    # With no credentials these fail at once, where the default would ask for the machine's own.
    monkeypatch.setenv("AZURE_CREDENTIAL_TYPE", "access_key")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", os.devnull)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}-state")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with installed(lambda: Kafka(tmp_path_factory.mktemp("kafka"))) as server:
        yield server


@pytest.fixture
def own_kafka(tmp_path_factory):
    """A broker that the test may stop."""
    with installed(lambda: Kafka(tmp_path_factory.mktemp("kafka"))) as server:
        yield server


@pytest.fixture
def minio(tmp_path_factory, monkeypatch, no_outside_settings):
    with installed(lambda: Minio(tmp_path_factory.mktemp("minio"))) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def seaweedfs(tmp_path_factory, monkeypatch, no_outside_settings):
    with installed(lambda: SeaweedFs(tmp_path_factory.mktemp("seaweedfs"))) as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def fake_s3(monkeypatch, no_outside_settings):
    with FakeS3() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def fake_gcs(monkeypatch, no_outside_settings):
    with FakeGcs() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def azurite_server(tmp_path_factory):
    with installed(lambda: Azurite(tmp_path_factory.mktemp("azurite"))) as server:
        yield server


@pytest.fixture
def azurite(azurite_server, monkeypatch, no_outside_settings):
    for name, value in azurite_server.variables.items():
        monkeypatch.setenv(name, value)
    return azurite_server


@pytest.fixture
def prometheus_for(tmp_path_factory):
    installed(install.prometheus)
    return lambda *targets: Prometheus(tmp_path_factory.mktemp("prometheus"), list(targets))


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"
