"""Tokens for OAUTHBEARER, with no broker."""

import asyncio
import base64
from urllib.parse import parse_qs, urlsplit

import pytest

from stream_svc.errors import SettingsError
from stream_svc.kafka.from_settings import brokers_of
from stream_svc.kafka.tokens import NoTokenError
from stream_svc.settings.kafka import KafkaSettings
from stream_svc.settings.loading import load_settings
from tests.testbed.aws import Mock

SASL = {"brokers": "b:1", "security_protocol": "SASL_SSL"}
MSK = SASL | {"sasl_mechanism": "AWS_MSK_IAM"}
LOGIN = {"sasl_username": "u", "sasl_password": "p"}
OAUTH = SASL | LOGIN | {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_url": "https://a/t"}


def tokens_of(flags):
    options = brokers_of(load_settings(KafkaSettings, flags, {})).client_options()
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    return options["sasl_oauth_token_provider"]


@pytest.mark.parametrize(
    ("flags", "region"),
    [
        ({"brokers": "b-1.jobs.abc123.c2.kafka.eu-west-1.amazonaws.com:9098"}, "eu-west-1"),
        ({"brokers": "boot-abc123.c1.kafka-serverless.us-east-2.amazonaws.com:9098"}, "us-east-2"),
        ({"sasl_aws_region": "eu-north-1"}, "eu-north-1"),
        ({}, "ap-south-1"),
    ],
)
async def test_msk_s_token_is_signed_for_the_cluster_s_region(monkeypatch, flags, region):
    keys = {"ACCESS_KEY_ID": "dummy-key", "SECRET_ACCESS_KEY": "dummy", "REGION": "ap-south-1"}
    for name, value in keys.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    url = base64.urlsafe_b64decode(await tokens_of(MSK | flags).token() + "==").decode()
    query = parse_qs(urlsplit(url).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    key, _, *scope = query["X-Amz-Credential"][0].split("/")
    assert (key, scope) == ("dummy-key", [region, "kafka-cluster", "aws4_request"])


async def test_msk_with_no_credentials():
    with pytest.raises(NoTokenError, match="cannot get AWS credentials: none were found"):
        await tokens_of(MSK | {"sasl_aws_region": "eu-north-1"}).token()


async def test_connections_share_one_token_and_its_extensions():
    with Mock() as server:
        server.answer = lambda _: (200, '{"access_token": "t", "expires_in": "3599"}')
        flags = {"sasl_oauth_token_url": server.url, "sasl_oauth_extension": ["a=1", "bB=x=2"]}
        tokens = tokens_of(OAUTH | flags)
        assert await asyncio.gather(tokens.token(), tokens.token()) == ["t", "t"]
        assert (await tokens.token(), len(server.requests)) == ("t", 1)
    assert tokens.extensions() == {"a": "1", "bB": "x=2"}


@pytest.mark.parametrize("body", ["<html>", "[]", "{}", '{"access_token": "two\\nlines"}'])
async def test_an_answer_with_no_usable_token(body):
    with Mock() as server:
        server.answer = lambda _: (200, body)
        with pytest.raises(NoTokenError, match="its answer has no access_token"):
            await tokens_of(OAUTH | {"sasl_oauth_token_url": server.url}).token()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (OAUTH | {"sasl_oauth_token_url": ""}, "OAUTHBEARER needs --sasl-oauth-token-url"),
        (OAUTH | {"sasl_oauth_token_url": "https://u:p@a/t"}, "must be a URL .* with no login"),
        (OAUTH | {"sasl_mechanism": "PLAIN"}, "token-url needs --sasl-mechanism OAUTHBEARER"),
        (OAUTH | {"sasl_oauth_extension": ["pool_id=1"]}, "only letters in the key"),
        (OAUTH | {"sasl_oauth_ca_file": "/dev/null"}, "--sasl-oauth-ca-file holds no certificate"),
        (MSK, "AWS_MSK_IAM needs --sasl-aws-region"),
        (MSK | LOGIN, "--sasl-username is not used with AWS_MSK_IAM"),
    ],
)
def test_settings_that_cannot_work_are_refused(flags, complaint):
    with pytest.raises(SettingsError, match=complaint):
        tokens_of(flags)
