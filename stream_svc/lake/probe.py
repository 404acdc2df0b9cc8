"""Tries a store's put-if-absent, on which every fence rests, before anything else is written."""

import asyncio
import secrets

from stream_svc.errors import HaltError, UnavailableError
from stream_svc.lake.store import Store
from stream_svc.lake.stores.backend import Backend

# SeaweedFS 4.09 has two winners in nine races of ten. From 4.18 it keeps each loser for seconds.
_RACES, _RACE_SECONDS = 8, 2
_REMEDY = (
    "so rows could be written twice: use Amazon S3, MinIO, SeaweedFS 4.18 or later, or a directory"
)


async def check_put_if_absent(backend: Backend, store: Store) -> None:
    """`store` is the same place, with retries."""
    keys = [f"_meta/tmp/probe-{secrets.token_hex(8)}" for _ in range(1 + _RACES)]
    await store.create(keys[0], b"first")
    overwrites = await store.create(keys[0], b"second")
    races = [asyncio.gather(_wins(backend, key), _wins(backend, key)) for key in keys[1:]]
    both_won = any(map(all, await asyncio.gather(*races)))
    await store.delete(keys)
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
