"""Each takes one safeguard out of the product, to show that the simulation then fails."""

from unittest.mock import patch

from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.store import Store
from stream_svc.maintenance import compact


async def _nothing(*_):
    pass


async def _publish_and_keep_the_sources(store, commits):
    for stream, commit in commits.items():
        for file in commit.files:
            await CommitLog(store, stream).publish(file)


async def _stage_unchecked(self, key, data):
    await self._retry(lambda: self._backend.put_if_absent(key, data))
    return key


async def _publish_unchecked(self, source, target, size_bytes):
    async def attempt():
        if await self._backend.size(source) is None:
            return await self._backend.size(target) is not None
        await self._backend.copy(source, target)
        return True

    return await self._retry(attempt)


WITHOUT = {
    "upload-check": lambda: patch.object(Store, "stage", _stage_unchecked),
    "copy-check": lambda: patch.object(Store, "publish", _publish_unchecked),
    "newer-commit-check": lambda: patch.object(CommitLog, "check_is_newest", _nothing),
    "source-removal": lambda: patch.object(
        compact, "remove_sources", _publish_and_keep_the_sources
    ),
}
