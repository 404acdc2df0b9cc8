"""Rows to remove and to add, and the one correction that commits them all."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from stream_svc.columnar.arrays import Keys
from stream_svc.columnar.hashing import digests
from stream_svc.columnar.segments import among_once
from stream_svc.corrections.cut import Cut, Day, in_stored_order
from stream_svc.corrections.job_index import NO_KEYS
from stream_svc.errors import FencedError, HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.amendments import stage_amendments
from stream_svc.lake.downloads import downloaded
from stream_svc.lake.encoding import date_text, days_of, rows_by_day
from stream_svc.lake.format import Intent, Merged, Published
from stream_svc.lake.merging import FolderDraft, by_incarnation, remove_sources, rows_in
from stream_svc.lake.rewrite_log import (
    Rewrite,
    commit_correction,
    finish_interrupted,
    overtaken_folders,
)
from stream_svc.lake.spill import Packed, Spill
from stream_svc.model.tables import EVENTS, LOG_TABLES, RETAINED_EVENTS, STORED_TABLES, Table

_FILE_BYTES = 32 * 2**20
"""Of a rewritten file's rows, in memory."""
_LOG_FOLDERS = tuple(f"{table.name}/" for table in LOG_TABLES)


def counted_as(table: Table) -> str:
    return EVENTS.name if table is RETAINED_EVENTS else table.name


@dataclass
class _Edit:
    """Of one folder."""

    removed: list[Keys] = field(default_factory=list)
    """The rows' digests. A row that is there twice and listed once stays once."""
    added: list[Packed] = field(default_factory=list)
    partitions: set[tuple[str, int]] = field(default_factory=set)
    """Those from which added rows came."""
    removes_all: bool = False


class Changes:
    def __init__(self, cut: Cut, *, only_counts: bool = False) -> None:
        self.cut, self._only_counts, self._spill = cut, only_counts, Spill()
        self._edits: dict[str, _Edit] = defaultdict(_Edit)
        self.removed: Counter[str] = Counter()
        self.added: Counter[str] = Counter()
        """Like `removed`, rows by table. A row that is changed counts in both."""
        self.amendments: list[pa.RecordBatch] | None = None
        """All that are to wait for their streams, unless they stay as they are."""
        self.summary: Rewrite = cut.correction
        """Replace its horizons, repaired dates and undone imports to commit those too."""

    def __bool__(self) -> bool:
        has_rows = self.removed.total() or self.added.total()
        return bool(has_rows) or self.amendments is not None or self.summary != self.cut.correction

    def growth(self) -> dict[str, int]:
        """By table, how many more rows there will be."""
        return {
            name: self.added[name] - self.removed[name] for name in {*self.added, *self.removed}
        }

    def remove(self, table: Table, rows: pa.RecordBatch) -> None:
        self.removed[counted_as(table)] += len(rows)
        for edit, some in self._by_folder(table, rows):
            edit.removed.append(digests(some, table.schema.names))

    def add(self, table: Table, rows: pa.RecordBatch) -> None:
        self.added[counted_as(table)] += len(rows)
        for edit, some in self._by_folder(table, rows):
            edit.added.append(self._spill.pack(some))
            if "source_partition" in table.schema.names:
                sources = pa.table(some).group_by(["source", "source_partition"], use_threads=False)
                places = zip(*sources.aggregate([]).to_pydict().values(), strict=True)
                edit.partitions.update(place for place in places if place[1] is not None)

    def remove_date(self, table: Table, date: str, rows: int) -> None:
        self.removed[table.name] += rows
        self._edits[fmt.table_folder(table.name, date)].removes_all = True

    async def commit(self) -> None:
        """Raises FencedError, and changes nothing, if another correction has come since the cut."""
        assert not self._only_counts
        if not self:
            return
        store, after = self.cut.store, self.cut.correction.seq
        events = (folder for folder in self._edits if folder.startswith(_LOG_FOLDERS))
        revised = self.summary.revised | dict.fromkeys(map(fmt.date_of, events), 0)
        draft = replace(self.summary, last_correction=after, revised=revised)
        if self.amendments is not None:
            draft = replace(draft, amendments=await stage_amendments(store, after, self.amendments))
        intents: dict[str, Intent] = {}
        folders = list(self._edits)
        while True:
            try:
                intents |= await self._staged(folders)
                await commit_correction(store, replace(draft, intents=intents))
                return
            except FencedError:  # a compaction changes no row, so only its folders need redoing
                unstaged = [folder for folder in self._edits if folder not in intents]
                if not (folders := unstaged + await overtaken_folders(store, intents)):
                    raise
                if (await Cut.take(store)).correction.seq != after:
                    raise

    def _by_folder(
        self, table: Table, rows: pa.RecordBatch
    ) -> Iterator[tuple[_Edit, pa.RecordBatch]]:
        if len(rows) and not self._only_counts:
            for day, at in rows_by_day(days_of(table.micros(rows))):
                folder = fmt.table_folder(table.name, date_text(day))
                yield self._edits[folder], rows if at is None else rows.take(at)

    async def _staged(self, folders: list[str]) -> dict[str, Intent]:
        if not folders:
            return {}
        await finish_interrupted(self.cut.store)
        now = await Cut.take(self.cut.store)
        if now.correction.seq != self.cut.correction.seq:
            raise FencedError("another command has corrected the lake meanwhile")
        await remove_sources(now.store, now.commits)
        intents, day = {}, None
        for folder in sorted(folders, key=fmt.date_of):
            if day is None or day.date != fmt.date_of(folder):
                day = await now.on(fmt.date_of(folder))
            intents[folder] = await self._rewritten(now, day, folder)
        return intents

    async def _rewritten(self, now: Cut, day: Day, folder: str) -> Intent:
        """Streams' files are all merged, since an intent covers each stream's up to a number."""
        table, edit = STORED_TABLES[folder.partition("/")[0]], self._edits[folder]
        audit = await day.audit(table)
        draft = FolderDraft(now.store, folder, audit.intent, self.cut.correction.seq)
        files = [file for _, file in in_stored_order(audit)]
        if edit.removes_all:
            for file in files:
                draft.replace(file, None)
            return await draft.intent()
        removal = _Removal(np.concatenate([NO_KEYS, *edit.removed]))
        streams = _streams_of(edit.partitions, now)
        additions = Merged("", 0, 0, "", streams=streams, memory_bytes=0)
        wanted = [file for file in files if removal or not isinstance(file, Merged)]
        keys = {file.visible: key for key, file in audit.files.items()}  # some may yet be staged
        try:
            for group in by_incarnation([*wanted, additions]):
                located = [(keys[file.visible], file) for file in group if file is not additions]
                await _rewrite_files(now, draft, located, removal)
                for part in edit.added if additions in group else ():
                    draft.add(pa.table(self._spill.unpack(part)), streams)
                    await _write_if_full(draft)
                await draft.write_file()
        except HaltError as error:
            if audit.agrees_with(await day.audit(table)):
                raise HaltError(f"{error}. Run `stream-svc verify`.") from None
            raise FencedError(f"another command has rewritten {folder} meanwhile") from None
        if removal:
            raise HaltError(f"{folder} lacks rows that it just had. Run `stream-svc verify`.")
        return await draft.intent()


class _Removal:
    """Digests that are each used up by one row. It is true while any are left."""

    def __init__(self, wanted: Keys) -> None:
        self._left = np.sort(wanted)

    def __bool__(self) -> bool:
        return bool(len(self._left))

    def applied_to(self, rows: pa.Table) -> pa.Table:
        if not (self and len(rows)):
            return rows
        found = np.concatenate([digests(batch) for batch in rows.to_batches()])
        is_hit = among_once(found, self._left)
        self._left = self._left[~among_once(self._left, np.sort(found[is_hit]))]
        return rows.filter(~is_hit) if is_hit.any() else rows


async def _rewrite_files(
    now: Cut, draft: FolderDraft, files: list[tuple[str, Published]], removal: _Removal
) -> None:
    async for _, file, data in downloaded(now.store, files):
        if removal or not isinstance(file, Merged):
            rows = await asyncio.to_thread(rows_in, file, data)
            kept = await asyncio.to_thread(removal.applied_to, rows)
            if kept is not rows or not isinstance(file, Merged):
                draft.replace(file, kept)
                await _write_if_full(draft)


async def _write_if_full(draft: FolderDraft) -> None:
    if draft.held_bytes >= _FILE_BYTES:
        await draft.write_file()


def _streams_of(partitions: set[tuple[str, int]], cut: Cut) -> tuple[str, ...]:
    """No column tells a topic's incarnations apart, so where there are several it names none."""
    streams = defaultdict(list)
    for stream in cut.commits:
        streams[fmt.kafka_partition(stream)].append(stream)
    return tuple(
        streams[place][0] if len(streams[place]) == 1 else fmt.kafka_stream(*place, fmt.MIXED)
        for place in sorted(partitions)
    )
