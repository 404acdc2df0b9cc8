"""Opens a lake by its URL, and makes sure that it can keep the service's promises."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from stream_svc.errors import HaltError, ServiceError, UnavailableError
from stream_svc.lake.format import LAKE_KEY, LakeInfo, decode, encode
from stream_svc.lake.store import Store
from stream_svc.lake.stores.backend import Backend
from stream_svc.lake.stores.clouds import cloud_of
from stream_svc.lake.stores.local import LocalDirectory

_OPEN_TIMEOUT_SECONDS = 15
# SeaweedFS 4.09 has two winners in nine races of ten. From 4.18 it keeps each loser for seconds.
_RACES, _RACE_SECONDS = 8, 2
_REMEDY = (
    "so rows could be written twice: use Amazon S3, MinIO, SeaweedFS 4.18 or later, or a directory"
)


class Lake(NamedTuple):
    backend: Backend
    lake_id: str


async def open_lake(url: str) -> Lake:
    """Create it if it is new."""
    backend = await asyncio.to_thread(_backend_at, url)
    remedy = _remedy(url, "write to")
    async with _first_contact(backend, f"cannot write to the lake {url}", remedy) as briefly:
        await _check_put_if_absent(backend, briefly)
        return Lake(backend, await _lake_id(briefly))


async def look_for_lake(url: str) -> tuple[Backend, bytes | None]:
    """The place, and its `lake.json` if there is a lake. Writes nothing."""
    backend = await asyncio.to_thread(_backend_at, url)
    remedy = _remedy(url, "read")
    async with _first_contact(backend, f"cannot read the lake {url}", remedy) as briefly:
        return backend, await briefly.get(LAKE_KEY)


async def open_existing_lake(url: str) -> Lake:
    """Writes nothing, so it needs only the right to read."""
    backend, data = await look_for_lake(url)
    if data is None:
        raise ServiceError(
            f"there is no lake at {url}: it has no {LAKE_KEY}. Check --lake, or make a lake "
            "there with `stream-svc ingest` or `stream-svc run`."
        )
    return Lake(backend, decode(LAKE_KEY, data, LakeInfo).lake_id)


def patient_store(
    backend: Backend, patience_seconds: float, on_retry: Callable[[], None] = lambda: None
) -> Store:
    """One that waits out an outage for this long, and warns of it meanwhile."""
    from stream_svc.logs import ThrottledWarning  # slow to import, and queries log nothing

    warn = ThrottledWarning("the lake is unavailable; retrying")

    def on_failure(cause: str) -> None:
        on_retry()
        warn(cause=cause)

    return Store(backend, on_failure, patience_seconds)


@contextmanager
def reporting_an_outage() -> Iterator[None]:
    """For a command that ends, once its store has run out of patience."""
    try:
        yield
    except UnavailableError as error:
        raise UnavailableError(f"the lake stayed unavailable: {error}. Run this again.") from None


def _remedy(url: str, use: str) -> str:
    cloud = cloud_of(url)
    return cloud.remedy if cloud else f"Give --lake a directory that this user can {use}."


def _backend_at(url: str) -> Backend:
    if not cloud_of(url):
        return LocalDirectory(Path(url).expanduser().absolute())
    from stream_svc.lake.stores.bucket import Bucket

    return Bucket(url)


@asynccontextmanager
async def _first_contact(backend: Backend, failure: str, remedy: str) -> AsyncIterator[Store]:
    try:
        async with asyncio.timeout(_OPEN_TIMEOUT_SECONDS):
            yield Store(backend, lambda _: None, patience_seconds=1)
    except (UnavailableError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_OPEN_TIMEOUT_SECONDS} s"
        raise UnavailableError(f"{failure}: {cause.rstrip('.')}. {remedy}") from None


async def _lake_id(store: Store) -> str:
    while (data := await store.get(LAKE_KEY)) is None:
        await store.create(LAKE_KEY, encode(LakeInfo(lake_id=secrets.token_hex(6))))
    return decode(LAKE_KEY, data, LakeInfo).lake_id


async def _check_put_if_absent(backend: Backend, store: Store) -> None:
    """Every fence rests on it. `store` is the same place as `backend`, with retries."""
    keys = [f"_meta/tmp/probe-{secrets.token_hex(8)}" for _ in range(1 + _RACES)]
    await store.create(keys[0], b"first")
    overwrites = await store.create(keys[0], b"second")
    races = [asyncio.gather(_wins(backend, key), _wins(backend, key)) for key in keys[1:]]
    both_won = any(map(all, await asyncio.gather(*races)))
    await store.delete(keys[:1])
    with suppress(UnavailableError):  # a loser that was given up on can land after its deletion
        await store.delete(keys[1:])
    if overwrites:
        raise HaltError(f"the store ignores put-if-absent (If-None-Match), {_REMEDY}")
    if both_won:
        raise HaltError(
            "the store's put-if-absent (If-None-Match) is not atomic: two writers created one "
            f"object at once, {_REMEDY}"
        )


async def _wins(backend: Backend, key: str) -> bool:
    try:
        return await asyncio.wait_for(backend.put_if_absent(key, b"racer"), _RACE_SECONDS)
    except (UnavailableError, TimeoutError):  # how some stores answer a loser
        return False
