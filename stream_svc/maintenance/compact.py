"""Merges each folder's small files. It may run beside anything, and be killed at any point."""

import asyncio
import heapq
import math
import secrets
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

import pyarrow as pa

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.compaction_log import (
    carry_out,
    commit_intent,
    finish_interrupted,
    finish_merge,
)
from stream_svc.lake.encoding import as_parquet, from_parquet
from stream_svc.lake.format import Commit, Covered, Intent, Merged, Published, streams_of
from stream_svc.lake.listing import newest_commits
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import downloaded
from stream_svc.maintenance.findings import damage_of
from stream_svc.maintenance.folder_audit import (
    FolderAudit,
    FolderAuditor,
    ProgressBar,
    is_stream,
    present_folders,
)
from stream_svc.model.tables import TABLES, Table

_BYTES_PER_PIECE = 2**15  # what a table of no rows costs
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
        for stream, commit in commits.items():
            await self._remove_sources(stream, commit)
        auditor = FolderAuditor(self._store, commits, damaged=set())
        await auditor.load()
        present, _ = await present_folders(self._store, set(TABLES))
        folders = sorted(one for one in auditor.committed_folders() | present if one[1] in TABLES)
        advance = progress(len(folders))
        for date, of_the_date in groupby(folders, key=lambda one: one[0]):
            damages = await auditor.load_date(date)
            intents = {}
            for _, table in of_the_date:
                folder = fmt.table_folder(table, date)
                try:
                    if damages:  # without the checksums, a damaged file would be merged unnoticed
                        raise HaltError(damages[0].text)
                    intents[folder] = await self._compact(auditor, TABLES[table], folder)
                except HaltError as error:
                    self._done.left_alone[folder] = str(error)
                advance(1)
            await self._remove_manifests(auditor, intents)
        with suppress(HaltError):  # to remove what killed compactions staged and never committed
            self._done.finished += await finish_interrupted(self._store)
        return self._done

    async def _remove_sources(self, stream: str, commit: Commit) -> None:
        """Publish what is left, and see to it that no writer that slept can publish it again."""
        staged = await self._store.list(fmt.staged_folder(stream))
        log, unremoved = CommitLog(self._store, stream), set(staged)
        kept = {file.key for file in commit.state}
        for file in commit.files:
            with suppress(HaltError):  # it is met again, and reported, in its folder
                if file.staged not in unremoved or await log.publish(file):
                    continue
            kept.add(file.staged)
        await self._store.delete(
            [key for key in staged if 0 < (fmt.seq_of(key) or 0) <= commit.seq and key not in kept]
        )

    async def _compact(self, auditor: FolderAuditor, table: Table, folder: str) -> Intent:
        audit = await auditor.audit(folder)
        while True:
            try:
                if not await self._step(table, audit):
                    self._done.too_young += sum(
                        not isinstance(file, Merged) and (file.written_at or 0) > self._written_by
                        for file in audit.files.values()
                    )
                    return audit.intent
            except FencedError:
                if (await auditor.audit(folder)).intent.seq == audit.intent.seq:
                    raise HaltError("the store's listing lacks the newest intent") from None
            except HaltError:
                if audit.agrees_with(await auditor.audit(folder)):
                    raise
            audit = await auditor.audit(folder)

    async def _step(self, table: Table, audit: FolderAudit) -> bool:
        """Do one thing to the folder. False if there is nothing to do."""
        folder, intent = audit.folder, audit.intent
        if audit.findings:
            raise HaltError(audit.findings[0].text)
        # While a merged file has its source it could be published again, so it cannot be an input.
        if intent.seq and await finish_merge(self._store, folder, intent):
            return True
        if audit.unpublished:
            raise HaltError(f"{audit.unpublished[0].visible} is not published")
        if audit.replaced:
            for file in intent.files:
                await self._whole(file, await self._store.get(file.visible))
            await self._store.delete(audit.replaced)
            self._done.removed_again += len(audit.replaced)
            return True
        if inputs := _next_inputs(audit.files.values(), self._written_by, self._most_bytes):
            await self._merge(table, audit, inputs)
        return bool(inputs)

    async def _merge(self, table: Table, audit: FolderAudit, inputs: list[Published]) -> None:
        folder, seq = audit.folder, audit.intent.seq + 1
        pieces = await self._first_few(inputs)
        inputs = inputs[: len(pieces)]
        visible = fmt.visible_key(table.name, fmt.date_of(folder), fmt.COMPACTED, seq)
        output, data = await asyncio.to_thread(merged, table, visible, inputs, pieces)
        key = fmt.staged_merge_key(folder, seq, secrets.token_hex(8))
        intent = _intent_after(audit.intent, inputs, output, await self._store.stage(key, data))
        await commit_intent(self._store, folder, intent)
        await carry_out(self._store, folder, intent)
        again = sum(file.visible in self._ours for file in inputs)
        self._ours.add(visible)
        self._done.removed[table.name] += len(inputs) - again
        self._done.written[table.name] += 1 - again

    async def _first_few(self, files: list[Published]) -> list[pa.Table]:
        """The rows of as many as the memory allows, and of at least two."""
        pieces, size_bytes = [], 0
        async for key, file, data in downloaded(self._store, ((f.visible, f) for f in files)):
            pieces.append(await asyncio.to_thread(from_parquet, key, await self._whole(file, data)))
            size_bytes += pieces[-1].get_total_buffer_size() + _BYTES_PER_PIECE
            if size_bytes >= self._most_bytes and len(pieces) > 1:
                break
        return pieces

    async def _whole(self, file: Published, data: bytes | None) -> bytes:
        """Merging a damaged file would give its rows a checksum that fits."""
        if damage := await asyncio.to_thread(damage_of, file.visible, data, file):
            raise HaltError(damage.text)
        return data or b""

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
    return next((group for group in _by_incarnation([*small, *in_order]) if len(group) > 1), [])


def _by_incarnation(files: list[Published]) -> list[list[Published]]:
    """Groups in each of which a topic and a partition name one stream."""
    groups: list[tuple[dict[object, str], list[Published]]] = []
    for file in files:
        places = {fmt.kafka_partition(stream) or stream: stream for stream in streams_of(file)}
        for streams, group in groups:
            if all(streams.get(place, stream) == stream for place, stream in places.items()):
                streams.update(places.items())
                group.append(file)
                break
        else:
            groups.append((dict(places.items()), [file]))
    return [group for _, group in groups]


def merged(
    table: Table, visible: str, inputs: list[Published], pieces: list[pa.Table]
) -> tuple[Merged, bytes]:
    """Empties `pieces`, to free their memory. Rows of equal time keep their order."""
    # A column that only some releases wrote is kept, and is null in the others' rows.
    rows = pa.concat_tables(pieces, promote_options="default")
    pieces.clear()
    rows = rows.sort_by(table.date_column)
    data = as_parquet(rows, rows.schema)
    return Merged(
        visible,
        len(rows),
        len(data),
        fmt.checksum(data),
        round(time.time(), 3),
        streams=tuple(sorted({stream for file in inputs for stream in streams_of(file)})),
        memory_bytes=rows.nbytes,
    ), data


def _intent_after(last: Intent, inputs: list[Published], output: Merged, staged: str) -> Intent:
    covered = dict(last.covered)
    for file in inputs:
        if not isinstance(file, Merged):
            stream, seq = fmt.origin_of(file.visible)
            covered[stream] = Covered(seq, covered.get(stream, Covered()).rows + file.rows)
    kept = (file for file in last.files if file not in inputs)
    return Intent(seq=last.seq + 1, staged=staged, files=(*kept, output), covered=covered)
