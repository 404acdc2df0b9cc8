"""Opens a lake by its URL, and makes sure that it can keep the service's promises."""

import asyncio
import os
import secrets
from pathlib import Path
from typing import NamedTuple

from stream_svc.errors import HaltError, UnavailableError
from stream_svc.lake.format import LAKE_KEY, LakeInfo, decode, encode
from stream_svc.lake.local import LocalStore
from stream_svc.lake.retrying import RetryingStore
from stream_svc.ports import Store

_OPEN_TIMEOUT_SECONDS = 15


class Lake(NamedTuple):
    store: Store
    lake_id: str


async def open_lake(url: str) -> Lake:
    """Create it if it is new."""
    store: Store
    if url.startswith("s3://"):
        from stream_svc.lake.s3 import S3Store  # its threads are not started for a directory

        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        store = S3Store(bucket, prefix.strip("/"), os.environ)
        remedy = "Check that the bucket exists, AWS_ENDPOINT_URL, and the AWS_* credentials."
    else:
        store = LocalStore(Path(url).expanduser().absolute())
        remedy = "Give --lake a directory that this user can write to."
    try:
        async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
            briefly = RetryingStore(store, lambda _: None, patience_seconds=1)
            return Lake(store, await checked_lake_id(briefly))
    except (UnavailableError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_OPEN_TIMEOUT_SECONDS} s"
        raise UnavailableError(f"cannot write to the lake {url}: {cause}. {remedy}") from None


async def checked_lake_id(store: Store) -> str:
    await store.create(LAKE_KEY, encode(LakeInfo(lake_id=secrets.token_hex(6))))
    info = decode(LAKE_KEY, await store.get(LAKE_KEY) or b"", LakeInfo)
    probe = f"_meta/tmp/probe-{secrets.token_hex(8)}"
    await store.create(probe, b"first")
    overwrites = await store.create(probe, b"second")
    await store.delete([probe])
    if overwrites:
        raise HaltError(
            "the store ignores put-if-absent (If-None-Match), so rows could be written twice: "
            "use Amazon S3, MinIO, SeaweedFS 4.18 or later, or a directory"
        )
    return info.lake_id
