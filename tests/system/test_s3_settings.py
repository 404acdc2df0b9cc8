"""What `aws s3 ls` works with works here, for writers and readers. The rest gets a remedy."""

import asyncio
import hashlib
import json
import os
import re
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest

from stream_svc.errors import UnavailableError
from stream_svc.lake.store import Store
from stream_svc.lake.stores import aws_credentials
from stream_svc.lake.stores.bucket import Bucket
from tests.support.commands import COMMAND, cli
from tests.support.events import json_lines, simulated
from tests.testbed.aws import ConfiguredMinio, Mock
from tests.testbed.install import installed
from tests.testbed.process import free_port

EVENTS = json_lines(simulated(20))
COUNT = "SELECT count(job_id) AS n FROM events"
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
PROFILE_KEYS = "aws_access_key_id = dummy-key\naws_secret_access_key = dummy-secret\n"
ROLE = "arn:aws:iam::123456789012:role/lake"
NO_SUCH_KEY = 404, "<Error><Code>NoSuchKey</Code><Message>No</Message></Error>"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """It has a private CA, and refuses what is signed for another region."""
    folder = tmp_path_factory.mktemp("minio")
    with installed(lambda: ConfiguredMinio(folder, True, MINIO_SITE_REGION="eu-west-3")) as server:
        yield server


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


@pytest.fixture
def aws(store, mock, tmp_path, monkeypatch, no_outside_settings):
    """Sets the config file and variables. At first there is all but credentials."""

    def configure(config=None, **variables):
        if config is not None:
            (tmp_path / "config").write_text(config)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
            if value is None:
                monkeypatch.delenv(name)

    configure(
        HOME=tmp_path,
        AWS_CONFIG_FILE=tmp_path / "config",
        AWS_SHARED_CREDENTIALS_FILE=tmp_path / "credentials",
        AWS_ENDPOINT_URL=store.endpoint,
        AWS_CA_BUNDLE=store.ca_file,
        AWS_REGION="eu-west-3",
        **{f"AWS_ENDPOINT_URL_{service}": mock.url for service in ("STS", "SSO", "SSO_OIDC")},
        # Should an endpoint be ignored, the request still stays on this machine.
        HTTPS_PROXY=f"http://127.0.0.1:{free_port()}",
        NO_PROXY="127.0.0.1",
        REQUESTS_CA_BUNDLE=None,
    )
    return configure


def temporary_keys(store, seconds=3600):
    keys = store.client("sts").assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
    expiry = datetime.now(UTC) + timedelta(seconds=seconds)
    return keys | {"Expiration": expiry.isoformat(), "Token": keys["SessionToken"]}


def assert_writes_and_reads(store):
    lake = store.new_lake()
    cli("ingest", "-", "--lake", lake, stdin=EVENTS)
    assert json.loads(cli("query", COUNT, "--lake", lake, "--output", "json")) == [{"n": 20}]


def assert_refused(status, *words):
    [line] = cli("query", COUNT, "--lake", "s3://lakes/x", status=status).splitlines()
    for word in words:
        assert word in line


def test_a_profile_gives_the_keys_region_endpoint_and_ca(aws, store, tmp_path):
    (tmp_path / "credentials").write_text(f"[site]\n{PROFILE_KEYS}")
    aws(
        f"[profile site]\nregion = eu-west-3\nca_bundle = {store.ca_file}\nservices = own\n"
        f"endpoint_url = http://127.0.0.1:{free_port()}\n"
        f"[services own]\ns3 =\n  endpoint_url = {store.endpoint}\n",
        AWS_PROFILE="site",
        **dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", "AWS_REGION"]),
    )
    assert_writes_and_reads(store)


def test_empty_variables_count_as_unset(aws, store):
    empty = dict.fromkeys(["AWS_PROFILE", "AWS_CA_BUNDLE", "AWS_REGION", "AWS_ENDPOINT_URL"], "")
    aws(
        f"[default]\n{PROFILE_KEYS}endpoint_url = {store.endpoint}\nca_bundle = {store.ca_file}",
        **empty,
    )
    assert_writes_and_reads(store)


def test_obstores_names_for_the_endpoint_and_the_token(aws, store):
    keys = temporary_keys(store)
    aws(
        AWS_ENDPOINT_URL=None,
        AWS_ENDPOINT=store.endpoint,
        AWS_ACCESS_KEY_ID=keys["AccessKeyId"],
        AWS_SECRET_ACCESS_KEY=keys["SecretAccessKey"],
        AWS_TOKEN=keys["Token"],
    )
    assert_writes_and_reads(store)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_other_ways_to_trust_a_ca_and_a_wrong_region(aws, store, variable):
    aws(**KEYS, AWS_CA_BUNDLE=None, AWS_REGION="us-west-1", **{variable: store.ca_file})
    assert_writes_and_reads(store)


def test_a_credential_process_runs_once_for_a_query(aws, store, tmp_path):
    (tmp_path / "keys").write_text(json.dumps(temporary_keys(store) | {"Version": 1}))
    aws(f"[default]\ncredential_process = sh -c 'cd {tmp_path}; cat keys; echo >> runs'")
    assert_writes_and_reads(store)
    assert (tmp_path / "runs").read_text() == "\n\n"


@pytest.mark.parametrize("action", ["AssumeRole", "AssumeRoleWithWebIdentity"])
def test_a_role(aws, store, mock, tmp_path, action):
    keys = "".join(f"<{name}>{value}</{name}>" for name, value in temporary_keys(store).items())
    result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
    mock.answer = lambda _: (200, f"<{action}Response>{result}</{action}Response>")
    if action == "AssumeRole":
        aws(
            f"[default]\nrole_arn = {ROLE}\nsource_profile = own\n"
            "[profile own]\naws_access_key_id = not-the-stores\naws_secret_access_key = x"
        )
    else:
        (tmp_path / "token").write_text("a-token")
        aws(AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE=tmp_path / "token")
    assert_writes_and_reads(store)
    assert f"Action={action}&" in mock.requests[0].body
    mock.answer = lambda _: (403, "<R><Error><Code>AccessDenied</Code></Error></R>")
    assert_refused(1, "cannot get AWS credentials", "AccessDenied")


def test_single_sign_on_until_the_login_expires(aws, store, mock, tmp_path):
    keys = {name[0].lower() + name[1:]: value for name, value in temporary_keys(store).items()}
    mock.answer = lambda _: (200, json.dumps({"roleCredentials": keys | {"expiration": 4e12}}))
    aws(
        "[default]\nsso_session = site\nsso_account_id = 123456789012\nsso_role_name = lake\n"
        f"[sso-session site]\nsso_region = eu-west-3\nsso_start_url = {mock.url}"
    )
    assert_refused(1, "aws sso login")
    login = tmp_path / ".aws/sso/cache" / f"{hashlib.sha1(b'site').hexdigest()}.json"
    login.parent.mkdir(parents=True)
    login.write_text(json.dumps({"accessToken": "t", "expiresAt": "2099-01-01T00:00:00Z"}))
    assert_writes_and_reads(store)
    login.write_text(json.dumps({"accessToken": "t", "expiresAt": "2020-01-01T00:00:00Z"}))
    assert_refused(1, "expired", "aws sso login")


async def until_unavailable(lake):
    async with asyncio.timeout(60):
        while True:
            try:
                await lake.get("a")
            except UnavailableError as error:
                return str(error)
            await asyncio.sleep(0.05)


async def test_keys_that_cannot_be_refreshed_are_an_outage_that_ends(aws, store, mock):
    aws(AWS_CONTAINER_CREDENTIALS_FULL_URI=mock.url)
    mock.answer = lambda _: (200, json.dumps(temporary_keys(store, seconds=2)))
    lake = Bucket(store.new_lake())
    assert await lake.put_if_absent("a", b"1")
    mock.answer = lambda _: (200, "the agent is away")
    assert (await until_unavailable(lake)).startswith("cannot get AWS credentials: ")
    mock.answer = lambda _: (200, json.dumps(temporary_keys(store)))
    assert await Store(lake, print, 30).get("a") == b"1"


async def test_a_refresh_that_hangs_is_an_outage(aws, store, mock, monkeypatch):
    monkeypatch.setattr(aws_credentials, "_PATIENCE_SECONDS", 0.2)
    aws(AWS_CONTAINER_CREDENTIALS_FULL_URI=mock.url)
    mock.answer = lambda _: (200, json.dumps(temporary_keys(store, seconds=30)))
    lake, released = Bucket(store.new_lake()), threading.Event()
    mock.answer = lambda _: released.wait(60) and (200, json.dumps(temporary_keys(store)))
    try:
        assert "no answer from container-role" in await until_unavailable(lake)
    finally:
        released.set()
    assert await Store(lake, print, 30).get("a") is None


async def test_the_credentials_file_is_read_again(aws, store, tmp_path, monkeypatch):
    monkeypatch.setattr(aws_credentials, "_CHECK_SECONDS", 0.1)
    (tmp_path / "credentials").write_text(f"[default]\n{PROFILE_KEYS.replace('dummy', 'old')}")
    lake = Bucket(store.new_lake())
    assert "InvalidAccessKeyId" in await until_unavailable(lake)
    (tmp_path / "credentials").write_text(f"[default]\n{PROFILE_KEYS}")
    assert await Store(lake, print, 30).get("a") is None


async def test_amazons_redirect_to_the_buckets_region(aws, mock):
    def answer(request):
        if "/ap-south-1/s3/" in request.headers["Authorization"]:
            return NO_SUCH_KEY
        moved = "<Error><Code>PermanentRedirect</Code><Message>Elsewhere</Message></Error>"
        return 301, moved, {"x-amz-bucket-region": "ap-south-1"}

    aws(**KEYS, AWS_ENDPOINT_URL=mock.url)
    mock.answer = answer
    lake = Bucket("s3://lakes/x")
    assert await lake.get("a") is None
    mock.answer = lambda _: (301, "")
    assert "Set AWS_REGION" in await until_unavailable(lake)


@pytest.mark.parametrize(
    ("endpoint", "config", "variables", "expected"),
    [
        ("localhost", "", {}, "localhost/lakes"),
        ("localhost/s3/", "", {}, "localhost/s3/lakes"),
        ("my_store.localhost", "", {}, "my_store.localhost/lakes"),
        ("localhost", "s3 =\n  addressing_style = virtual", {}, "lakes.localhost"),
        ("lakes.localhost", "", {"AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true"}, "lakes.localhost"),
    ],
)
async def test_addressing(aws, mock, endpoint, config, variables, expected):
    variables |= {"AWS_ENDPOINT_URL": f"http://{endpoint}", "HTTP_PROXY": mock.url}
    aws(f"[default]\n{PROFILE_KEYS}{config}", **variables)
    mock.answer = lambda _: NO_SUCH_KEY
    assert await Bucket("s3://lakes/x").get("a") is None
    assert mock.requests[-1].path == f"http://{expected}/x/a"


async def test_a_public_bucket_needs_no_keys(aws, mock):
    aws(AWS_ENDPOINT_URL=mock.url, AWS_SKIP_SIGNATURE="true")
    mock.answer = lambda _: NO_SUCH_KEY
    assert await Bucket("s3://lakes/x").get("a") is None
    assert {request.headers["Authorization"] for request in mock.requests} == {None}


@pytest.mark.parametrize(
    ("config", "variables", "status", "words"),
    [
        ("", {}, 2, ["no S3 credentials", "AWS_PROFILE"]),
        ("", {"AWS_ACCESS_KEY_ID": "k"}, 2, ["AWS_SECRET_ACCESS_KEY"]),
        ("[profile site]", {"AWS_PROFILE": "sight"}, 2, ["'sight'", "there are: site"]),
        ("[default", {}, 2, ["parse config file"]),
        ("[default]\ncredential_process = /absent", {}, 1, ["credentials", "/absent"]),
        ("[default]\nendpoint_url = localhost", KEYS | {"AWS_ENDPOINT_URL": None}, 2, ["endpoint"]),
        ("", KEYS | {"AWS_CA_BUNDLE": None}, 1, ["certificate", "Set AWS_CA_BUNDLE"]),
        ("", KEYS | {"AWS_CA_BUNDLE": "/absent"}, 2, ["CA bundle /absent", "No such file"]),
        ("", KEYS | {"AWS_CA_BUNDLE": os.devnull}, 2, ["holds no certificate"]),
    ],
)
def test_a_wrong_setting_gets_one_line(aws, config, variables, status, words):
    aws(config, **variables)
    assert_refused(status, *words)


def test_a_prompt_for_an_mfa_code_does_not_take_events_from_stdin(aws, mock):
    aws(f"[default]\nrole_arn = {ROLE}\nsource_profile = default\nmfa_serial = x\n{PROFILE_KEYS}")
    command = [*COMMAND, "ingest", "-", "--lake", "s3://lakes/x"]
    done = subprocess.run(command, input=EVENTS, capture_output=True, start_new_session=True)
    assert re.fullmatch(rb"Error: the AWS profile needs an MFA code.*\n", done.stderr)
    assert mock.requests == []
