"""A lake in a bucket that is versioned, encrypted or open only to what the manual lists."""

import base64
import json

import pytest

from tests.support.commands import cli
from tests.support.events import json_lines, simulated
from tests.testbed.aws import ConfiguredMinio
from tests.testbed.install import installed

EVENTS = simulated(200)
KEY = base64.b64encode(bytes(32)).decode()
LIFECYCLE_RULE = {
    "ID": "stream-svc",
    "Status": "Enabled",
    "Filter": {"Prefix": "lake/"},
    "NoncurrentVersionExpiration": {"NoncurrentDays": 7},
    "Expiration": {"ExpiredObjectDeleteMarker": True},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    with installed(lambda: ConfiguredMinio(folder, True, MINIO_KMS_SECRET_KEY=f"own:{KEY}")) as one:
        yield one


@pytest.fixture
def s3(server, monkeypatch, no_outside_settings):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    return server.client()


def assert_is_readable(lake):
    cli("verify", "--lake", lake)
    count = cli("query", "SELECT count(job_id) n FROM events", "--lake", lake, "--output", "json")
    assert json.loads(count) == [{"n": len(EVENTS)}]


def write_and_compact(lake):
    for events in (EVENTS[:100], EVENTS[100:]):
        cli("ingest", "-", "--lake", lake, stdin=json_lines(events))
    cli("compact", "--lake", lake, "--older-than", "0s")
    assert_is_readable(lake)


def test_a_versioned_bucket_keeps_old_files_that_the_lake_does_not_need(s3):
    bucket = {"Bucket": "versioned"}
    s3.create_bucket(**bucket)
    s3.put_bucket_versioning(**bucket, VersioningConfiguration={"Status": "Enabled"})
    s3.put_bucket_lifecycle_configuration(
        **bucket, LifecycleConfiguration={"Rules": [LIFECYCLE_RULE]}
    )
    write_and_compact("s3://versioned/lake")
    listed = s3.list_object_versions(**bucket)
    old = [version for version in listed["Versions"] if not version["IsLatest"]]
    assert any("/staged/" in version["Key"] for version in old)
    assert any(version["Key"].endswith(".parquet") for version in old)
    for version in (*old, *listed["DeleteMarkers"]):  # as the rule will, in a week
        s3.delete_object(**bucket, Key=version["Key"], VersionId=version["VersionId"])
    assert_is_readable("s3://versioned/lake")


@pytest.mark.parametrize("set_by", ["variables", "bucket"])
def test_published_copies_have_the_same_kms_key_as_puts(s3, set_by, monkeypatch):
    s3.create_bucket(Bucket=set_by)
    if set_by == "variables":
        monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "aws:kms")
        monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", "own")
    else:
        default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "own"}
        rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": default}]}
        s3.put_bucket_encryption(Bucket=set_by, ServerSideEncryptionConfiguration=rules)
    write_and_compact(f"s3://{set_by}/lake")
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket=set_by)["Contents"]]
    assert any("compacted" in key for key in keys)
    used = {s3.head_object(Bucket=set_by, Key=key).get("SSEKMSKeyId") for key in keys}
    assert used == {"arn:aws:kms:own"}


def test_the_customers_own_key_serves_readers_too(s3, server, monkeypatch):
    lake = server.new_lake()
    monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "sse-c")
    monkeypatch.setenv("AWS_SSE_CUSTOMER_KEY_BASE64", KEY)
    write_and_compact(lake)
    monkeypatch.delenv("AWS_SERVER_SIDE_ENCRYPTION")
    assert "cannot read the lake" in cli("verify", "--lake", lake, status=1)


def test_the_listed_permissions_are_enough(s3, server, monkeypatch):
    sts = server.client("sts")

    def allow(*actions):
        statements = [
            {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": "arn:aws:s3:::lakes"},
            {"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::lakes/own/*"},
        ]
        keys = sts.assume_role(
            RoleArn="arn:aws:iam::123456789012:role/lake",
            RoleSessionName="test",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
        )["Credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])

    allow("s3:GetObject", "s3:PutObject", "s3:DeleteObject")
    write_and_compact("s3://lakes/own")
    allow("s3:GetObject")
    assert_is_readable("s3://lakes/own")
    assert "AccessDenied" in cli("ingest", "-", "--lake", "s3://lakes/own", status=1)
