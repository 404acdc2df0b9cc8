"""Merges each folder's small files. It may run beside anything, and be killed at any point."""

import asyncio
import heapq
import math
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.downloads import Downloaded, Downloads, in_portions, weight_of
from stream_svc.lake.folder_audit import (
    FolderAudit,
    FolderAuditor,
    ProgressBar,
    is_stream,
    present_folders,
)
from stream_svc.lake.format import Intent, Merged, Published
from stream_svc.lake.id_filters import FilterUpkeep, stored_filters
from stream_svc.lake.listing import newest_commits
from stream_svc.lake.merging import FolderDraft, by_incarnation, remove_sources, rows_in, whole
from stream_svc.lake.rewrite_log import commit_merges, finish_interrupted
from stream_svc.lake.store import MANY, Store, in_parallel
from stream_svc.lake.survey import DateSurvey, surveys
from stream_svc.model.tables import TABLES

_LARGEST_MERGE_BYTES = 2**30  # a column of text must stay under 2 GiB


@dataclass
class Compacted:
    removed: Counter[str] = field(default_factory=Counter)
    written: Counter[str] = field(default_factory=Counter)
    """Like `removed`, files by table. One that was written and merged again is in neither."""
    removed_again: int = 0
    """Files that had come back after they were merged."""
    too_young: int = 0
    """Files that are newer than the age asked for."""
    finished: list[str] = field(default_factory=list)
    """The folders of interrupted merges."""
    left_alone: dict[str, str] = field(default_factory=dict)
    """Folders, each with what is wrong there."""


class _Merge(NamedTuple):
    """It is staged, and not yet committed."""

    folder: str
    intent: Intent
    inputs: list[str]


class Compaction:
    def __init__(self, store: Store, older_than_seconds: float, memory_budget: int) -> None:
        self._store = store
        # With no age asked for, a writer's clock that is ahead of this one does not matter.
        self._written_by = time.time() - older_than_seconds if older_than_seconds else math.inf
        # Sorting makes a second copy of the rows, and encoding a smaller third.
        self._most_bytes = min(memory_budget // 4, _LARGEST_MERGE_BYTES)
        self._done = Compacted()
        self._ours: set[str] = set()
        self._memory, self._downloads = asyncio.Lock(), Downloads(store, kept_bytes=0)

    async def run(self, progress: ProgressBar) -> Compacted:
        with suppress(HaltError):  # it is met again, and reported, in its folder
            self._done.finished = await finish_interrupted(self._store)
        commits = {s: c for s, c in (await newest_commits(self._store)).items() if is_stream(s)}
        await remove_sources(self._store, commits)
        auditor = FolderAuditor(self._store, commits)
        await auditor.load()
        present, _ = await present_folders(self._store, set(TABLES))
        committed = await auditor.committed_folders()
        folders = sorted(one for one in committed | present if one[1] in TABLES)
        advance = progress(len(folders))
        filters = FilterUpkeep(self._store, commits, await stored_filters(self._store))
        async for some in surveys(auditor, folders):
            await self._merge_together([one for one in some if not one.damages])
            spent, settled = [], []
            for survey in some:
                intents = {}
                for folder in survey.folders:
                    try:
                        audit = await self._compact(survey, folder)
                        intents[folder] = audit.intent
                        settled += [] if self._too_young(audit) else [audit]
                    except HaltError as error:
                        self._done.left_alone[folder] = str(error)
                    advance(1)
                spent.append(_spent_manifests(survey.auditor, intents))
            await in_parallel(self._store.delete, filter(None, spent), MANY)
            await in_portions(filters.cover, settled, lambda one: weight_of(one.files.values()))
        await filters.remove_others()
        with suppress(HaltError):  # to remove what killed compactions staged and never committed
            self._done.finished += await finish_interrupted(self._store)
        return self._done

    async def _merge_together(self, dates: list[DateSurvey]) -> None:
        """One merge in each sound folder, under one commit. The rest is left to `_compact`."""
        plans = [
            (survey, audit, inputs)
            for survey in dates
            for audit in survey.audits.values()
            if not (audit.findings or audit.unpublished or audit.replaced)
            and (inputs := _next_inputs(audit.files.values(), self._written_by, self._most_bytes))
        ]

        async def stage(audit: FolderAudit, inputs: list[Published]) -> _Merge | None:
            with suppress(HaltError):
                return await self._staged(audit, inputs)
            return None

        async def audit_again(survey: DateSurvey, folder: str) -> None:
            del survey.audits[folder]
            with suppress(HaltError):
                survey.audits[folder] = await survey.audit(folder)

        staged = await in_portions(
            lambda plan: stage(*plan[1:]), plans, lambda plan: sum(f.size_bytes for f in plan[2])
        )
        if merges := list(filter(None, staged)):
            with suppress(FencedError, HaltError):
                await self._commit(merges)
        await in_parallel(lambda plan: audit_again(plan[0], plan[1].folder), plans, MANY)

    async def _compact(self, survey: DateSurvey, folder: str) -> FolderAudit:
        if survey.damages:  # without the checksums, a damaged file would be merged unnoticed
            raise HaltError(survey.damages[0].text)
        auditor, audit = survey.auditor, await survey.audit(folder)
        while True:
            try:
                if not await self._step(audit):
                    self._done.too_young += self._too_young(audit)
                    return audit
            except FencedError:
                pass
            except HaltError:
                if audit.agrees_with(await auditor.audit(folder)):
                    raise
            audit = await auditor.audit(folder)

    def _too_young(self, audit: FolderAudit) -> int:
        return sum(
            not isinstance(file, Merged) and (file.written_at or 0) > self._written_by
            for file in audit.files.values()
        )

    async def _step(self, audit: FolderAudit) -> bool:
        """Do one thing to the folder. False if there is nothing to do."""
        if audit.findings:
            raise HaltError(audit.findings[0].text)
        if audit.unpublished:
            if await finish_interrupted(self._store):
                return True
            raise HaltError(f"{audit.unpublished[0].visible} is not published")
        if audit.replaced:
            if await finish_interrupted(self._store):
                return True
            for file in audit.intent.files:
                await asyncio.to_thread(whole, file, await self._store.get(file.visible))
            await self._store.delete(audit.replaced)
            self._done.removed_again += len(audit.replaced)
            return True
        if inputs := _next_inputs(audit.files.values(), self._written_by, self._most_bytes):
            await self._commit([await self._staged(audit, inputs)])
        return bool(inputs)

    async def _staged(self, audit: FolderAudit, inputs: list[Published]) -> _Merge:
        """As many of them as the memory allows, and at least two."""
        draft, taken = FolderDraft(self._store, audit.folder, audit.intent), list[str]()

        def take(portion: list[Downloaded]) -> bool:
            for key, file, data in portion:
                draft.replace(file, rows_in(file, data))
                taken.append(key)
                if draft.held_bytes >= self._most_bytes and len(taken) > 1:
                    return False
            return True

        async with AsyncExitStack() as stack:
            async for portion in self._downloads.portions_of((f.visible, f) for f in inputs):
                if not taken:  # merges wait for the store together, but hold their rows in turn
                    await stack.enter_async_context(self._memory)
                if not await asyncio.to_thread(take, portion):
                    break
            await draft.encode_file()
        return _Merge(audit.folder, await draft.intent(), taken)

    async def _commit(self, merges: list[_Merge]) -> None:
        await commit_merges(self._store, {merge.folder: merge.intent for merge in merges})
        for folder, intent, inputs in merges:
            table, again = folder.partition("/")[0], len(self._ours.intersection(inputs))
            self._ours.update(intent.sources)
            self._done.removed[table] += len(inputs) - again
            self._done.written[table] += 1 - again


def _spent_manifests(auditor: FolderAuditor, intents: dict[str, Intent]) -> list[str]:
    def is_merged(file: Published) -> bool:
        return intents.get(fmt.folder_of(file.visible), Intent()).replaces(file.visible)

    return [key for key, one in auditor.manifests.items() if all(map(is_merged, one.files))]


def _next_inputs(files: Iterable[Published], written_by: float, most_bytes: int) -> list[Published]:
    """Files of which any first few may be merged, oldest first; none if that gains nothing.

    An intent covers a stream's files up to a number, so each stream's are taken in order.
    """
    small: list[Published] = []
    by_stream: dict[str, list[Published]] = {}
    too_young = set()
    for file in sorted(files, key=lambda file: fmt.origin_of(file.visible)):
        stream = fmt.origin_of(file.visible).stream
        if isinstance(file, Merged):
            small += [file] if file.memory_bytes < most_bytes // 2 else []
        elif stream in too_young or (file.written_at or 0) > written_by:
            too_young.add(stream)
        else:
            by_stream.setdefault(stream, []).append(file)
    in_order = heapq.merge(*by_stream.values(), key=lambda file: file.written_at or 0)
    return next((group for group in by_incarnation([*small, *in_order]) if len(group) > 1), [])
