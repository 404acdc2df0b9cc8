"""Which jobs have events on which date. It is a cache: any of its files may be deleted."""

from collections.abc import Iterable

import numpy as np

from stream_svc.columnar.arrays import Keys
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.cut import Cut, joined_batches
from stream_svc.engine.identity import job_keys
from stream_svc.lake import format as fmt
from stream_svc.lake.store import in_parallel
from stream_svc.model.tables import EVENTS, LOG_TABLES

NO_KEYS: Keys = np.empty(0, np.uint64)
ID_COLUMNS = ("cluster", "job_id")
_CHECKSUM_BYTES = 64


def union(parts: Iterable[Keys]) -> Keys:
    return distinct(np.concatenate([NO_KEYS, *parts]))


class JobIndex:
    """One serves any number of cuts. Behind the horizon, it has only the retained events."""

    def __init__(self, *, may_write: bool) -> None:
        self._may_write = may_write
        self._unstored: dict[str, Keys] = {}

    def dates(self, cut: Cut) -> list[str]:
        return sorted(d for t in LOG_TABLES for d in cut.dates(t) if cut.log_on(d) is t)

    async def jobs_on(self, cut: Cut, dates: Iterable[str]) -> Keys:
        logged = sorted(set(dates).intersection(self.dates(cut)))
        return union(await in_parallel(lambda date: self._keys(cut, date), logged))

    async def places_of(self, cut: Cut, sorted_keys: Keys) -> dict[str, Keys]:
        """By date, those of these jobs that have events then."""

        async def look_up(date: str) -> Keys:
            keys = await self._keys(cut, date)
            if len(sorted_keys) < len(keys):
                return sorted_keys[among(sorted_keys, keys)]
            return keys[among(keys, sorted_keys)]

        dates = self.dates(cut) if len(sorted_keys) else []
        found = zip(dates, await in_parallel(look_up, dates), strict=True)
        return {date: keys for date, keys in found if len(keys)}

    async def remove_outdated(self, cut: Cut) -> None:
        current = {_key(cut, date) for date in self.dates(cut)}
        if outdated := sorted(set(await cut.store.list(fmt.INDEX_FOLDER)) - current):
            await cut.store.delete(outdated)

    async def _keys(self, cut: Cut, date: str) -> Keys:
        if (key := _key(cut, date)) in self._unstored:
            return self._unstored[key]
        if (stored := await cut.store.get(key)) is not None:
            checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if fmt.checksum(data).encode() == checksum:
                return np.frombuffer(data, "<u8")
        keys = union(await (await cut.on(date)).read_together(cut.log_on(date), _keys_in))
        if not self._may_write:
            self._unstored[key] = keys
            return keys
        if stored is not None:
            await cut.store.delete([key])
        data = keys.astype("<u8").tobytes()
        await cut.store.create(key, fmt.checksum(data).encode() + data)
        return keys


def _key(cut: Cut, date: str) -> str:
    revision = cut.correction.revised.get(date, 0)
    return f"{fmt.INDEX_FOLDER}/{date}-{cut.mark(date, [EVENTS])}-{revision}.bin"


def _keys_in(files: Iterable[bytes]) -> list[Keys]:
    return [distinct(job_keys(rows)) for rows in joined_batches(files, EVENTS, ID_COLUMNS)]
