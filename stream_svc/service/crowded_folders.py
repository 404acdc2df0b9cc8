"""Merges the files of a replica's own streams, in the folders that have gathered many."""

import asyncio
import heapq
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.downloads import downloaded
from stream_svc.lake.folder_audit import FolderAudit, FolderAuditor
from stream_svc.lake.format import Commit, Merged, Published
from stream_svc.lake.intent_log import newest_intent
from stream_svc.lake.listing import stream_names
from stream_svc.lake.merging import FolderDraft, by_incarnation, rows_in
from stream_svc.lake.rewrite_log import commit_merges
from stream_svc.lake.store import Store, in_parallel
from stream_svc.lake.writer import StreamWriter
from stream_svc.logs import ThrottledWarning, log
from stream_svc.service.partition import Partition
from stream_svc.settings.commands import RunSettings

LEAST_AGE_SECONDS = 180
"""A repair or an import starts over if rows that are newer than its start are merged."""
_FOLDERS_WATCHED, _MANY_MERGED = 8, 50
_LARGEST_MERGE_BYTES, _LAST_COMMIT_SECONDS = 2**28, 10
_TICK_SECONDS, _CHECK_EVERY_FILES, _BACKLOG_RECORDS = 10, 100, 50_000


async def keep_merging(
    store: Store, settings: RunSettings, partitions: Callable[[], list[Partition]]
) -> None:
    """Look whenever the topics may have added some files to a folder, but not in a backlog."""
    folders = CrowdedFolders(store, settings.merge_above, settings.memory_budget)
    warn, new_files = ThrottledWarning("cannot merge small files", period_seconds=600), 0.0
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        processors = [one.processor for one in partitions() if one.processor]
        streams = {one.feed.topic: one.feed.partition_count() or 1 for one in partitions()}
        new_files += sum(streams.values()) * _TICK_SECONDS / max(settings.flush_interval, 1)
        lag = sum(p.fetch_buffer.end_offset - p.fetch_buffer.next_offset for p in processors)
        if settings.merge_above and new_files >= _CHECK_EVERY_FILES and lag < _BACKLOG_RECORDS:
            try:
                await folders.thin_out([processor.writer for processor in processors])
            except FencedError:
                continue
            except HaltError as error:
                warn(cause=f"{error}. Run `stream-svc verify`.")
            new_files = 0


class CrowdedFolders:
    def __init__(self, store: Store, most_files: int, memory_budget: int) -> None:
        self._store, self._most_files = store, most_files
        self._most_bytes = min(memory_budget // 16, _LARGEST_MERGE_BYTES)

    async def thin_out(self, writers: Sequence[StreamWriter]) -> None:
        """Raises HaltError if a folder is harmed, and FencedError if another rewrite came first."""
        busiest = Counter(fmt.folder_of(f.visible) for one in writers for f in one.last.files)
        folders = [folder for folder, _ in busiest.most_common(_FOLDERS_WATCHED)]
        counts = list(map(len, await in_parallel(self._store.list, folders)))
        if max(counts, default=0) <= self._most_files:
            return
        commits = {writer.stream: writer.last for writer in writers}
        # With its source gone, no writer that slept can publish a merged file again.
        await in_parallel(StreamWriter.clean_behind_readers, writers)
        # Other replicas answer for their streams, whose commits would cost three requests each.
        others = set(await stream_names(self._store)) - commits.keys()
        await (auditor := FolderAuditor(self._store, commits, others)).load()
        harms = []
        for folder, count in zip(folders, counts, strict=True):
            try:
                if 2 * count > self._most_files:  # or it would soon need all of the above again
                    await self._merge_older_half(auditor, folder, commits)
            except HaltError as error:
                harms.append(error)
        if harms:
            raise harms[0]

    async def _merge_older_half(
        self, auditor: FolderAuditor, folder: str, commits: dict[str, Commit]
    ) -> None:
        if damages := await auditor.load_date(fmt.date_of(folder)):
            raise HaltError(damages[0].text)
        audit = await auditor.audit(folder)
        with_sources = {file.visible for commit in commits.values() for file in commit.files}
        times = [f.written_at or 0 for f in audit.files.values() if not isinstance(f, Merged)]
        written_by = min(statistics.median(times or [0]), time.time() - LEAST_AGE_SECONDS)
        while not (audit.unpublished or audit.replaced):  # as during another's rewrite
            if audit.findings:
                if audit.agrees_with(await auditor.audit(folder)):
                    raise HaltError(audit.findings[0].text)
                return
            if not (inputs := self._inputs(audit, written_by, with_sources)):
                break
            await self._merge(audit, inputs)
            audit = await auditor.audit(folder)
        await self._remove_manifests(auditor)

    def _inputs(self, audit: FolderAudit, written_by: float, spared: set[str]) -> list[Published]:
        """Any first few may be merged: an intent covers each stream's files up to a number."""
        small: list[Published] = []
        by_stream: dict[str, list[Published]] = {}
        stopped = set()
        for file in sorted(audit.files.values(), key=lambda file: fmt.origin_of(file.visible)):
            stream = fmt.origin_of(file.visible).stream
            if isinstance(file, Merged):
                small += [file] if file.memory_bytes < self._most_bytes // 2 else []
            elif stream in stopped or file.visible in spared or (file.written_at or 0) > written_by:
                stopped.add(stream)
            else:
                by_stream.setdefault(stream, []).append(file)
        in_order = heapq.merge(*by_stream.values(), key=lambda file: file.written_at or 0)
        # Taking the merged files each time would write the day's rows again and again.
        files = [*(small if len(small) >= _MANY_MERGED else ()), *in_order]
        return next((group for group in by_incarnation(files) if len(group) > 1), [])

    async def _merge(self, audit: FolderAudit, inputs: list[Published]) -> None:
        draft, taken = FolderDraft(self._store, audit.folder, audit.intent), 0
        async for _, file, data in downloaded(self._store, ((f.visible, f) for f in inputs)):
            draft.replace(file, await asyncio.to_thread(rows_in, file, data))
            if (taken := taken + 1) > 1 and draft.held_bytes >= self._most_bytes:
                break
        intents = {audit.folder: await draft.intent()}
        committing = asyncio.create_task(commit_merges(self._store, intents))
        try:
            await asyncio.shield(committing)
        except asyncio.CancelledError:
            with suppress(Exception):  # stopping halfway would leave a glob short of rows
                await asyncio.wait_for(committing, _LAST_COMMIT_SECONDS)
            raise
        log.info("merged small files", folder=audit.folder, files=taken)

    async def _remove_manifests(self, auditor: FolderAuditor) -> None:
        listed = {key: manifest.files for key, manifest in auditor.manifests.items()}
        folders = {fmt.folder_of(file.visible) for files in listed.values() for file in files}
        intents = {one: await newest_intent(self._store, one) for one in folders}
        if spent := [
            key
            for key, files in listed.items()
            if all(intents[fmt.folder_of(file.visible)].replaces(file.visible) for file in files)
        ]:
            await self._store.delete(spent)
