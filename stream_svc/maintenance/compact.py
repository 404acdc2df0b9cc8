"""Merges each folder's small files. It may run beside anything, and be killed at any point."""

import asyncio
import heapq
import math
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.encoding import from_parquet
from stream_svc.lake.folder_audit import (
    FolderAudit,
    FolderAuditor,
    ProgressBar,
    is_stream,
    present_folders,
)
from stream_svc.lake.format import Intent, Merged, Published
from stream_svc.lake.listing import newest_commits
from stream_svc.lake.merging import FolderDraft, by_incarnation, remove_sources, whole
from stream_svc.lake.rewrite_log import commit_merge, finish_interrupted
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import downloaded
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


class Compaction:
    def __init__(self, store: Store, older_than_seconds: float, memory_budget: int) -> None:
        self._store = store
        # With no age asked for, a writer's clock that is ahead of this one does not matter.
        self._written_by = time.time() - older_than_seconds if older_than_seconds else math.inf
        # Sorting makes a second copy of the rows, and encoding a smaller third.
        self._most_bytes = min(memory_budget // 4, _LARGEST_MERGE_BYTES)
        self._done = Compacted()
        self._ours: set[str] = set()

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
        for date, of_the_date in groupby(folders, key=lambda one: one[0]):
            damages = await auditor.load_date(date)
            intents = {}
            for _, table in of_the_date:
                folder = fmt.table_folder(table, date)
                try:
                    if damages:  # without the checksums, a damaged file would be merged unnoticed
                        raise HaltError(damages[0].text)
                    intents[folder] = await self._compact(auditor, folder)
                except HaltError as error:
                    self._done.left_alone[folder] = str(error)
                advance(1)
            await self._remove_manifests(auditor, intents)
        with suppress(HaltError):  # to remove what killed compactions staged and never committed
            self._done.finished += await finish_interrupted(self._store)
        return self._done

    async def _compact(self, auditor: FolderAuditor, folder: str) -> Intent:
        audit = await auditor.audit(folder)
        while True:
            try:
                if not await self._step(audit):
                    self._done.too_young += sum(
                        not isinstance(file, Merged) and (file.written_at or 0) > self._written_by
                        for file in audit.files.values()
                    )
                    return audit.intent
            except FencedError:
                pass
            except HaltError:
                if audit.agrees_with(await auditor.audit(folder)):
                    raise
            audit = await auditor.audit(folder)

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
                await whole(file, await self._store.get(file.visible))
            await self._store.delete(audit.replaced)
            self._done.removed_again += len(audit.replaced)
            return True
        if inputs := _next_inputs(audit.files.values(), self._written_by, self._most_bytes):
            await self._merge(audit, inputs)
        return bool(inputs)

    async def _merge(self, audit: FolderAudit, inputs: list[Published]) -> None:
        """As many of them as the memory allows, and at least two."""
        draft, taken = FolderDraft(self._store, audit.folder, audit.intent), []
        async for key, file, data in downloaded(self._store, ((f.visible, f) for f in inputs)):
            draft.replace(file, await asyncio.to_thread(from_parquet, key, await whole(file, data)))
            taken.append(file.visible)
            if draft.held_bytes >= self._most_bytes and len(taken) > 1:
                break
        await commit_merge(self._store, audit.folder, intent := await draft.intent())
        table, again = audit.folder.partition("/")[0], len(self._ours.intersection(taken))
        self._ours.update(intent.sources)
        self._done.removed[table] += len(taken) - again
        self._done.written[table] += 1 - again

    async def _remove_manifests(self, auditor: FolderAuditor, intents: dict[str, Intent]) -> None:
        def is_merged(file: Published) -> bool:
            return intents.get(fmt.folder_of(file.visible), Intent()).replaces(file.visible)

        manifests = auditor.manifests.items()
        if spent := [key for key, manifest in manifests if all(map(is_merged, manifest.files))]:
            await self._store.delete(spent)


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
