"""The client of an S3 bucket: its endpoint, region and credentials, and the words for a failure."""

import os
import re
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store as Bucket

from stream_svc.errors import SettingsError

_CREDENTIAL_SOURCES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_S3_ERROR = re.compile(r"<Code>(.*?)</Code>.*?<Message>(.*?)</Message>", re.DOTALL)


def bucket_at(url: str) -> Bucket:
    """Takes its endpoint, region and credentials from the usual AWS_* variables."""
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    prefix, environment = prefix.strip("/"), os.environ
    no_metadata = environment.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    if no_metadata and not any(map(environment.get, _CREDENTIAL_SOURCES)):
        raise SettingsError("no S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    endpoint = environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")
    if endpoint and not re.fullmatch(r"https?://[^\s/]+(/\S*)?", endpoint):
        raise SettingsError("AWS_ENDPOINT_URL must be a URL that starts with http:// or https://")
    client: Any = {"connect_timeout": timedelta(seconds=3), "timeout": timedelta(seconds=120)}
    if endpoint and endpoint.startswith("http://"):
        client["allow_http"] = True
    config: Any = {"endpoint": endpoint} if endpoint else {}
    try:
        return Bucket(
            bucket,
            prefix=prefix or None,
            config=config,
            client_options=client,
            # The caller retries: it reports while it does, and must know of each request.
            retry_config={"max_retries": 0},
        )
    except (BaseError, ValueError) as error:
        raise SettingsError(f"the S3 settings are unusable: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    """The gist of obstore's message, which runs to many lines."""
    text = str(error)
    if answer := _S3_ERROR.search(text):
        return f"{answer[1]}: {answer[2]}"
    deepest = re.findall(r'message: "([^"]+)"', text)
    return text.partition("\n")[0] + (f" ({deepest[-1]})" if deepest else "")
