"""Opens a lake by its URL, and makes sure that it can keep the service's promises."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from stream_svc.errors import ServiceError, UnavailableError
from stream_svc.lake.format import LAKE_KEY, LakeInfo, decode, encode
from stream_svc.lake.probe import check_put_if_absent
from stream_svc.lake.store import Store
from stream_svc.lake.stores.backend import Backend
from stream_svc.lake.stores.local import LocalDirectory

_OPEN_TIMEOUT_SECONDS = 15
_S3_REMEDY = "Check the bucket and the AWS settings with `aws s3 ls`."


class Lake(NamedTuple):
    store: Backend
    lake_id: str


async def open_lake(url: str) -> Lake:
    """Create it if it is new."""
    store = await asyncio.to_thread(_store_at, url)
    remedy = _S3_REMEDY if _is_s3(url) else "Give --lake a directory that this user can write to."
    async with _first_contact(store, f"cannot write to the lake {url}", remedy) as briefly:
        await check_put_if_absent(store, briefly)
        return Lake(store, await _lake_id(briefly))


async def open_existing_lake(url: str) -> Lake:
    """Writes nothing, so it needs only the right to read."""
    store = await asyncio.to_thread(_store_at, url)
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


def _store_at(url: str) -> Backend:
    if not _is_s3(url):
        return LocalDirectory(Path(url).expanduser().absolute())
    from stream_svc.lake.stores.s3 import S3Bucket

    return S3Bucket(url)


@asynccontextmanager
async def _first_contact(store: Backend, failure: str, remedy: str) -> AsyncIterator[Store]:
    try:
        async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
            yield Store(store, lambda _: None, patience_seconds=1)
    except (UnavailableError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_OPEN_TIMEOUT_SECONDS} s"
        raise UnavailableError(f"{failure}: {cause.rstrip('.')}. {remedy}") from None


async def _lake_id(store: Store) -> str:
    while (data := await store.get(LAKE_KEY)) is None:
        await store.create(LAKE_KEY, encode(LakeInfo(lake_id=secrets.token_hex(6))))
    return decode(LAKE_KEY, data, LakeInfo).lake_id
