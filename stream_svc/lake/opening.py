"""Opens a lake by its URL, and makes sure that it can keep the service's promises."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from stream_svc.errors import HaltError, ServiceError, UnavailableError
from stream_svc.lake.format import LAKE_KEY, LakeInfo, decode, encode
from stream_svc.lake.local import LocalStore
from stream_svc.lake.retrying import RetryingStore
from stream_svc.ports import Store

_OPEN_TIMEOUT_SECONDS = 15
_S3_REMEDY = "Check that the bucket exists, AWS_ENDPOINT_URL, and the AWS_* credentials."


class Lake(NamedTuple):
    store: Store
    lake_id: str


async def open_lake(url: str) -> Lake:
    """Create it if it is new."""
    store = _store_at(url)
    remedy = _S3_REMEDY if _is_s3(url) else "Give --lake a directory that this user can write to."
    async with _first_contact(store, f"cannot write to the lake {url}", remedy) as briefly:
        return Lake(store, await checked_lake_id(briefly))


async def open_existing_lake(url: str) -> Lake:
    """Writes nothing, so it needs only the right to read."""
    store = _store_at(url)
    remedy = _S3_REMEDY if _is_s3(url) else "Give --lake a directory that this user can read."
    async with _first_contact(store, f"cannot read the lake {url}", remedy) as briefly:
        data = await briefly.get(LAKE_KEY)
    if data is None:
        raise ServiceError(
            f"there is no lake at {url}: it has no {LAKE_KEY}. Check --lake, or make a lake "
            "there with `stream-svc ingest` or `stream-svc run`."
        )
    return Lake(store, decode(LAKE_KEY, data, LakeInfo).lake_id)


def _is_s3(url: str) -> bool:
    return url.startswith("s3://")


def _store_at(url: str) -> Store:
    if not _is_s3(url):
        return LocalStore(Path(url).expanduser().absolute())
    from stream_svc.lake.s3 import S3Store  # its threads are not started for a directory

    return S3Store(url)


@asynccontextmanager
async def _first_contact(store: Store, failure: str, remedy: str) -> AsyncIterator[Store]:
    try:
        async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
            yield RetryingStore(store, lambda _: None, patience_seconds=1)
    except (UnavailableError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_OPEN_TIMEOUT_SECONDS} s"
        raise UnavailableError(f"{failure}: {cause}. {remedy}") from None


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
