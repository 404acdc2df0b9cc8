"""Who issues the tokens for Kafka's OAUTHBEARER: an OAuth server, or AWS's signer for MSK."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Self
from urllib.parse import urlsplit

from stream_svc.errors import SettingsError
from stream_svc.settings.credentials import Options, Tls

_EXTENSION = re.compile(r"(?!auth=)([A-Za-z]+)=([\x20-\x7e]+)")  # as RFC 7628 allows
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


@dataclass(frozen=True)
class OAuthServer:
    token_url: str
    form: dict[str, str]
    """The token request's parameters."""
    extensions: dict[str, str]
    """What the broker is sent beside the token."""
    tls: Tls

    @classmethod
    def of(cls, options: Options) -> Self:
        name, url = options.spell("sasl_oauth_token_url"), options.get("sasl_oauth_token_url")
        if not url:
            raise SettingsError(f"OAUTHBEARER needs {name}")
        if not re.match(r"https?://[^\s/@]+(/\S*)?$", url):
            raise SettingsError(f"{name} must be a URL such as https://HOST/token, with no login")
        if urlsplit(url).scheme != "https":
            for stray in options.given("sasl_oauth_ca_file"):
                raise SettingsError(f"{stray} is not used with http://: give {name} as https://")
        asked = {key: options.get(f"sasl_oauth_{key}") for key in ("scope", "audience")}
        form = {"grant_type": "client_credentials"} | {k: v for k, v in asked.items() if v}
        return cls(url, form, _extensions(options), options.tls("sasl_oauth_"))


@dataclass(frozen=True)
class MskSigner:
    region: str

    @classmethod
    def of(cls, options: Options) -> Self:
        if not find_spec("aws_msk_iam_sasl_signer"):
            raise SettingsError("AWS_MSK_IAM needs the extra msk: pip install '.[msk]' in a clone")
        of_the_brokers = _MSK_REGION.search(str(options.get("brokers")))
        region = (
            options.get("sasl_aws_region")
            or (of_the_brokers and of_the_brokers[1])
            or os.environ.get("AWS_REGION")
            or os.environ.get("AWS_DEFAULT_REGION")
        )
        if not region:
            raise SettingsError(f"AWS_MSK_IAM needs {options.spell('sasl_aws_region')}")
        return cls(region)


def _extensions(options: Options) -> dict[str, str]:
    given = options.get("sasl_oauth_extension") or ()
    if isinstance(given, Mapping):
        given = [f"{key}={value}" for key, value in given.items()]
    pairs = given.split(",") if isinstance(given, str) else given
    matches = [_EXTENSION.fullmatch(pair.strip()) for pair in pairs]
    if not all(matches):
        name = options.spell("sasl_oauth_extension")
        raise SettingsError(f"{name} must be KEY=VALUE, with only letters in the key")
    return {match[1]: match[2] for match in matches if match}
