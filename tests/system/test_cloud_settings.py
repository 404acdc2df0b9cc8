"""The usual credentials of Azure and Google Cloud, and what is said when they are wrong."""

import base64
import json

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from stream_svc.errors import SettingsError, UnavailableError
from stream_svc.lake.opening import open_existing_lake, open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores.bucket import Bucket
from stream_svc.lake.stores.clients import client_at
from tests.testbed.azurite import ACCOUNT, KEY
from tests.testbed.process import free_port


@pytest.fixture
def azure(azurite_server, monkeypatch):
    def with_variables(**values):
        monkeypatch.setenv("AZURE_CREDENTIAL_TYPE", "auto")  # each caller gives a key or a SAS
        for name, value in values.items():
            text = value.format(
                endpoint=azurite_server.endpoint, sas=azurite_server.container_sas()
            )
            monkeypatch.setenv(f"AZURE_STORAGE_{name}", text)
        return azurite_server.new_lake()

    return with_variables


@pytest.mark.parametrize(
    "variables",
    [
        {"ACCOUNT": ACCOUNT, "KEY": KEY, "SERVICE_ENDPOINT": "{endpoint}"},
        {"ACCOUNT_NAME": ACCOUNT, "ACCOUNT_KEY": KEY, "ENDPOINT": "{endpoint}"},
        {"ACCOUNT": ACCOUNT, "SAS_TOKEN": "?{sas}", "ENDPOINT": "{endpoint}"},
        {"CONNECTION_STRING": "BlobEndpoint={endpoint}/;SharedAccessSignature={sas}\n"},
    ],
    ids=["the CLI's", "obstore's", "a SAS", "a connection string"],
)
async def test_azure_s_credentials(azure, variables):
    store = Store((await open_lake(azure(**variables))).backend, print, patience_seconds=1)
    assert await store.create("a/1", b"first")
    assert await store.publish("a/1", "a/2", 5)
    await store.delete(["a/1"])
    assert await store.list("a") == ["a/2"]


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        ("DefaultEndpointsProtocol=https", "https://a.blob.core.windows.net"),
        ("EndpointSuffix=core.chinacloudapi.cn", "https://a.blob.core.chinacloudapi.cn"),
    ],
)
def test_a_connection_string_names_its_cloud(azure, text, endpoint):
    config = client_at(azure(CONNECTION_STRING=f"AccountName=a;AccountKey={KEY};{text}")).config
    assert (config["endpoint"], config["account_key"]) == (endpoint, KEY)


async def test_a_wrong_key_and_a_missing_container_are_named(azure):
    url = azure(ACCOUNT=ACCOUNT, KEY=KEY, ENDPOINT="{endpoint}")
    with pytest.raises(UnavailableError, match=r"ContainerNotFound.*az storage blob list"):
        await open_existing_lake("az://absent/lake")
    azure(KEY="d3Jvbmc=")
    with pytest.raises(UnavailableError, match="AuthorizationFailure"):
        await open_lake(url)


async def test_an_outage_s_cause_does_not_quote_the_signature(azure):
    away = f"http://127.0.0.1:{free_port()}"
    url = azure(ACCOUNT=ACCOUNT, SAS_TOKEN="sv=1&sig=hunter2", ENDPOINT=away)
    with pytest.raises(UnavailableError, match="refused") as raised:
        await Bucket(url).get("a")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"KEY": KEY}, "needs AZURE_STORAGE_ACCOUNT"),
        ({"CONNECTION_STRING": f"AccountKey={KEY}"}, "neither an AccountName nor a BlobEndpoint"),
        ({"ACCOUNT": "a", "KEY": "not base 64"}, "the Azure settings are unusable.*[Kk]ey"),
    ],
)
def test_unusable_settings_of_azure(azure, variables, complaint):
    with pytest.raises(SettingsError, match=complaint):
        client_at(azure(**variables))


async def test_google_s_service_account_signs_the_requests(fake_gcs, monkeypatch, tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "lake@example.com", "private_key_id": "1"}
    (file := tmp_path / "key.json").write_text(json.dumps(account | {"private_key": pem.decode()}))
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_BASE_URL", fake_gcs.endpoint)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    await open_lake(fake_gcs.new_lake())
    [token] = fake_gcs.tokens
    signed, _, signature = token.encode().rpartition(b".")
    key.public_key().verify(
        base64.urlsafe_b64decode(signature + b"=="), signed, padding.PKCS1v15(), hashes.SHA256()
    )


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "key.json"), ('{"type": "external_account"}', "Use a service account's key")],
)
def test_unusable_credentials_of_google(monkeypatch, tmp_path, content, complaint):
    if content:
        (tmp_path / "key.json").write_text(content)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    with pytest.raises(SettingsError, match=f"the GCS settings are unusable.*{complaint}"):
        client_at("gs://lakes/x")
