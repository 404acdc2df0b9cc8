"""Bloom filters that say on which dates `jobs` cannot have an id or a display id.

They are a cache. A filter is named after the files that it was made from, so it is passed over
once its date changes, and a date with no sound filter is simply read. Parquet's own filters would
cost each file's footer, which alone is about a hundredth of a day's file.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from stream_svc.columnar.arrays import Ints, Keys
from stream_svc.columnar.hashing import mix, text_hashes
from stream_svc.errors import HaltError, UnavailableError
from stream_svc.lake import format as fmt
from stream_svc.lake.downloads import downloaded
from stream_svc.lake.encoding import from_parquet
from stream_svc.lake.folder_audit import FolderAudit
from stream_svc.lake.format import Commit, Published
from stream_svc.lake.listing import TableFile
from stream_svc.lake.merging import whole
from stream_svc.lake.store import MANY, Store, in_parallel
from stream_svc.model.tables import JOBS

FOLDER = f"{fmt.COMPACTION_FOLDER}/job-ids"
LEAST_JOBS = 500
"""A smaller date costs little more to read than its filter."""
# An id's bits are all in one block, which has its own checksum. About 1 look in 1,500 is misled.
_BLOCK_BYTES, _CHECKSUM_BYTES, _IDS_PER_BLOCK, _BITS_PER_ID = 256, 8, 120, 8


async def dates_that_may_have(
    store: Store, job_id: str, files: Iterable[TableFile], commits: dict[str, Commit]
) -> set[str]:
    """Of the dates of these files of `jobs`."""
    stored, hashes = await stored_filters(store), text_hashes(pa.array([job_id]))
    keys = defaultdict(list)
    for file in files:
        keys[file.date].append(file.key)

    async def may_have(date: str) -> bool:
        if not (key := stored.get(_name(date, keys[date], commits))):
            return True
        number, block = int(hashes[0]) % int(key.rpartition(".")[2]), None
        size = _BLOCK_BYTES + _CHECKSUM_BYTES
        with suppress(UnavailableError):  # how a bucket answers for a file that was cut short
            block = await store.get_part(key, number * size, size)
        if not block or block != _sealed(key, number, block[:_BLOCK_BYTES]):
            return True
        bits = np.unpackbits(np.frombuffer(block, np.uint8))
        return all(bits[places].all() for places in _places(hashes))

    answers = await in_parallel(may_have, keys, MANY)
    return {date for date, answer in zip(keys, answers, strict=True) if answer}


async def stored_filters(store: Store) -> dict[str, str]:
    """Their keys, by name. A key ends in the number of blocks."""
    parts = (key.rpartition(".") for key in await store.list(FOLDER))
    return {name: f"{name}.{end}" for name, _, end in parts if end.isdecimal() and int(end)}


class FilterUpkeep:
    """Gives each date that it is shown a filter, and then removes all others."""

    def __init__(self, store: Store, commits: dict[str, Commit], stored: dict[str, str]) -> None:
        self._store, self._commits, self._unused = store, commits, stored

    async def cover(self, audit: FolderAudit) -> None:
        rows = sum(file.rows for file in audit.files.values())
        if not audit.folder.startswith(f"{JOBS.name}/") or rows < LEAST_JOBS:
            return
        name = _name(fmt.date_of(audit.folder), audit.files, self._commits)
        if self._unused.pop(name, None):
            return
        with suppress(HaltError):  # a file was merged meanwhile, or is for `verify` to report
            hashes = [
                await asyncio.to_thread(_hashes_in, file, data)
                async for _, file, data in downloaded(self._store, audit.files.items())
            ]
            await self._store.create(*await asyncio.to_thread(_filter, name, hashes))

    async def remove_others(self) -> None:
        if self._unused:
            await self._store.delete(sorted(self._unused.values()))


def _name(date: str, keys: Iterable[str], commits: dict[str, Commit]) -> str:
    """The count tells apart files that were written again, under their names, after a restore."""
    rows = sum(commit.rows.get(JOBS.name, {}).get(date, 0) for commit in commits.values())
    return f"{FOLDER}/{date}-{rows}-{xxh3_64_hexdigest(' '.join(sorted(keys)).encode())}"


def _hashes_in(file: Published, data: bytes | None) -> Keys:
    jobs = from_parquet(file.visible, whole(file, data), ["job_id", "labels"])
    shown = pc.map_lookup(jobs["labels"], "display_id", "first").drop_null()
    return np.concatenate([text_hashes(ids.combine_chunks()) for ids in (jobs["job_id"], shown)])


def _filter(name: str, parts: list[Keys]) -> tuple[str, bytes]:
    hashes = np.concatenate(parts)
    count = len(hashes) // _IDS_PER_BLOCK + 1
    bits, key = np.zeros((count, 8 * _BLOCK_BYTES), np.bool_), f"{name}.{count}"
    for places in _places(hashes):
        bits[hashes % np.uint64(count), places] = True
    blocks = enumerate(np.packbits(bits, axis=1))
    return key, b"".join(_sealed(key, number, block.tobytes()) for number, block in blocks)


def _places(hashes: Keys) -> Iterable[Ints]:
    for salt in range(_BITS_PER_ID):
        mixed = mix(hashes, np.full(len(hashes), salt, np.uint64))
        yield (mixed % np.uint64(8 * _BLOCK_BYTES)).astype(np.int64)


def _sealed(key: str, number: int, block: bytes) -> bytes:
    return block + xxh3_64_digest(key.encode() + block, seed=number)
