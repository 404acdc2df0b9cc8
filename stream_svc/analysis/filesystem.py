"""The lake as a file system for pyarrow."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


def filesystem_at(url: str) -> tuple[Any, str]:
    from pyarrow import fs

    if not url.startswith("s3://"):
        return fs.LocalFileSystem(), Path(url).expanduser().absolute().as_posix()
    variable = os.environ.get
    # With no region, the AWS library would ask the instance's metadata service for one.
    options = {"region": variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or "us-east-1"}
    if endpoint := variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL"):
        parts = urlsplit(endpoint)
        options |= {"scheme": parts.scheme, "endpoint_override": parts.netloc + parts.path}
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    root = f"{bucket}/{prefix.strip('/')}".rstrip("/")
    return fs.S3FileSystem(connect_timeout=3, request_timeout=120, **options), root
