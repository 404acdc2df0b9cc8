"""The client of an S3 bucket: its endpoint, region and credentials."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ProfileNotFound
from botocore.session import Session
from obstore.store import S3Store

from stream_svc.errors import SettingsError
from stream_svc.lake.stores.aws_credentials import SYSTEM_CA_FILE, Credentials, is_on, new_session


class _Address(NamedTuple):
    url: str
    """Has the bucket's name, in its host or its path."""
    region: str


def connect(bucket: str, options: dict[str, Any]) -> S3Store:
    """Set up as the AWS CLI would be."""
    session = new_session()
    try:
        return _connect(session, bucket, options)
    except ProfileNotFound as error:
        known = ", ".join(session.available_profiles) or "none"
        raise SettingsError(
            f"there is no AWS profile {error.kwargs['profile']!r} (there are: {known}): "
            "correct AWS_PROFILE, or make it with `aws configure`"
        ) from None
    except BotoCoreError as error:
        raise ValueError(error) from None


def _connect(session: Session, name: str, options: dict[str, Any]) -> S3Store:
    prefix, client = options["prefix"] or "", options["client_options"]
    session.get_scoped_config()  # an unknown profile or a broken file is not the keys' fault
    credentials = None if is_on("AWS_SKIP_SIGNATURE") else Credentials(session)
    address = _address_of(session, name, prefix, is_signed=credentials is not None)
    if address.url.startswith("http://"):
        client["allow_http"] = True
    elif (ca_file := session.get_config_variable("ca_bundle")) != SYSTEM_CA_FILE:
        client["root_certificate"] = _certificates_in(ca_file)
    config: Any = {
        "aws_endpoint_url_s3": address.url,
        "virtual_hosted_style_request": True,  # to obstore: the endpoint names the bucket
        "region": address.region,
    }
    return S3Store(name, config=config, credential_provider=credentials, **options)


def _address_of(session: Session, bucket: str, prefix: str, is_signed: bool) -> _Address:
    """Where `aws s3 ls` ends up, once it has followed the store to the bucket's own region."""
    variable = os.environ.get
    standard = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    endpoint = (standard or variable("AWS_ENDPOINT") or "").rstrip("/")
    if endpoint and not re.fullmatch(r"https?://[^\s/]+(/\S*)?", endpoint):
        raise SettingsError("AWS_ENDPOINT_URL must be a URL that starts with http:// or https://")
    region = session.get_config_variable("region")
    if endpoint and is_on("AWS_VIRTUAL_HOSTED_STYLE_REQUEST"):
        return _Address(endpoint, region)
    config = Config(
        retries={"total_max_attempts": 1}, signature_version=None if is_signed else UNSIGNED
    )
    try:
        s3 = session.create_client(
            "s3", endpoint_url=None if standard else endpoint or None, config=config
        )
    except ValueError:
        if not endpoint:
            raise
        return _Address(f"{endpoint}/{bucket}", region)  # botocore refuses a name with a `_`
    tried: list[_Address] = []

    def note(request: Any, region_name: str, **_: object) -> None:
        signed_for = request.context.get("signing", {}).get("region", region_name)
        tried.append(_Address(request.url.partition("?")[0].rstrip("/"), signed_for))

    s3.meta.events.register("before-sign.s3.ListObjectsV2", note)
    try:
        s3.list_objects_v2(Bucket=bucket, Prefix=prefix and f"{prefix}/", MaxKeys=1)
    except Exception:  # once there is an address, the store's own calls report what is wrong
        if not tried:
            raise
    finally:
        s3.close()
    return tried[-1]


def _certificates_in(path: str) -> bytes:
    problem = "it holds no certificate"
    try:
        if b"-----BEGIN CERTIFICATE-----" in (pem := Path(path).expanduser().read_bytes()):
            return pem
    except OSError as error:
        problem = str(error.strerror)
    raise SettingsError(
        f"cannot use the CA bundle {path}: {problem}. "
        "Set AWS_CA_BUNDLE, or the profile's ca_bundle, to a PEM file."
    )
