"""Each takes one safeguard out of the product, to show that the simulation then fails."""

from unittest.mock import patch

from msgspec.structs import replace

from stream_svc.corrections import changes
from stream_svc.lake import rewrite_log
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.store import Store
from stream_svc.maintenance import compact
from tests.simulation import schedule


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


async def _folder_by_folder(store, intents, carry_out=rewrite_log._carry_out):
    for folder, intent in intents.items():
        await carry_out(store, {folder: intent})


async def _after_any_correction(store, draft):
    last = (await rewrite_log.newest_rewrite(store)).last_correction
    await rewrite_log.commit_correction(store, replace(draft, last_correction=last))


async def _without_its_intents(store, known=None):
    return replace(await rewrite_log.newest_correction(store, known), intents={})


async def _none_overtaken(*_):
    return []


WITHOUT = {
    "removal-first": lambda: patch.object(rewrite_log, "_carry_out", _folder_by_folder),
    "newer-correction-check": lambda: patch.object(
        changes, "commit_correction", _after_any_correction
    ),
    "newer-intent-check": lambda: patch.object(rewrite_log, "overtaken_folders", _none_overtaken),
    "pending-intents": lambda: patch.object(schedule, "newest_correction", _without_its_intents),
    "source-removal-in-corrections": lambda: patch.object(
        changes, "remove_sources", _publish_and_keep_the_sources
    ),
    "upload-check": lambda: patch.object(Store, "stage", _stage_unchecked),
    "copy-check": lambda: patch.object(Store, "publish", _publish_unchecked),
    "newer-commit-check": lambda: patch.object(CommitLog, "check_is_newest", _nothing),
    "source-removal": lambda: patch.object(
        compact, "remove_sources", _publish_and_keep_the_sources
    ),
}
