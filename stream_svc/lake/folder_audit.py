"""Compares the files in one folder of a table with those that were committed to it."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from stream_svc.errors import HaltError
from stream_svc.lake import format as fmt
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.encoding import from_parquet
from stream_svc.lake.findings import Finding, FindingKind, unreadable
from stream_svc.lake.format import Commit, Covered, Intent, Manifest, Published
from stream_svc.lake.intent_log import newest_intent, newest_seqs
from stream_svc.lake.store import MANY, Store, in_parallel

ProgressBar = Callable[[int], Callable[[int], None]]
"""Takes the number of folders, and gives what to call with each count done."""
_MANIFESTS_AT_ONCE = MANY // 10  # of one date, and several dates are loaded at a time


@dataclass
class FolderAudit:
    folder: str
    intent: Intent
    files: dict[str, Published] = field(default_factory=dict)
    """Those that have the folder's rows, by the key at which each can be read."""
    replaced: list[str] = field(default_factory=list)
    """Files that are there although they have been merged."""
    without_checksum: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def unpublished(self) -> list[Published]:
        return [file for key, file in self.files.items() if key != file.visible]

    @property
    def lacks_files(self) -> bool:
        return any(finding.kind == FindingKind.MISSING for finding in self.findings)

    def agrees_with(self, later: "FolderAudit") -> bool:
        """Whether its findings stand, or may come of a writer's work between two of its calls."""
        ours = (self.intent.seq, self.files.keys(), self.replaced, self.findings)
        return ours == (later.intent.seq, later.files.keys(), later.replaced, later.findings)


class FolderAuditor:
    """Works date by date, as of the given commits: what streams publish later is passed over.

    A compaction deletes only after storing its intent. So it reads the commits, the manifests,
    the folder and the intent in that order, and whatever has gone is explained by the last.
    """

    def __init__(
        self,
        store: Store,
        commits: dict[str, Commit],
        damaged: Collection[str] = (),
        pending: dict[str, Intent] | None = None,
    ) -> None:
        """`pending` are the intents of an unfinished correction, which count as stored."""
        self._store, self._commits, self._damaged = store, commits, damaged
        self._pending = pending or {}
        self._known_seqs = {stream: commit.seq for stream, commit in commits.items()}
        self._sources = {f.visible: f.staged for commit in commits.values() for f in commit.files}
        self._recent: dict[str, list[Published]] = defaultdict(list)
        self._listed: dict[str, list[Published]] = {}
        self.manifests: dict[str, Manifest] = {}
        """Those of the current date, by key."""

    async def load(self) -> None:
        for stream, commit in self._commits.items():
            for file in await CommitLog(self._store, stream).recent_files(commit):
                self._recent[fmt.folder_of(file.visible)].append(file)

    def rows_on(self, date: str) -> int:
        tables = (dates for commit in self._commits.values() for dates in commit.rows.values())
        return sum(dates.get(date, 0) for dates in tables)

    async def committed_folders(self) -> set[tuple[str, str]]:
        """The date and the table of each."""
        tables = (item for commit in self._commits.values() for item in commit.rows.items())
        rewritten = {*await newest_seqs(self._store), *self._pending}
        return {(date, table) for table, dates in tables for date in dates} | {
            (fmt.date_of(folder), folder.partition("/")[0]) for folder in rewritten
        }

    async def load_date(self, date: str) -> list[Finding]:
        keys = await self._store.list(fmt.manifests_folder(date))
        self.manifests, self._listed, findings = {}, {}, []
        for key, data in zip(
            keys, await in_parallel(self._store.get, keys, _MANIFESTS_AT_ONCE), strict=True
        ):
            try:
                if data is not None and fmt.seq_of(key):
                    self.manifests[key] = fmt.decode(key, data, Manifest)
            except HaltError as error:
                findings.append(unreadable(error))
        for file in (file for manifest in self.manifests.values() for file in manifest.files):
            self._listed.setdefault(fmt.folder_of(file.visible), []).append(file)
        return findings

    async def audit(self, folder: str) -> FolderAudit:
        """Raises HaltError if the folder's intent, or a file with no checksum, is unreadable."""
        present = set(filter(_is_data, await self._store.list(folder)))
        stored = await newest_intent(self._store, folder)
        intent = max(stored, self._pending.get(folder, stored), key=lambda one: one.seq)
        audit = FolderAudit(folder, intent)
        committed = {
            file.visible: file
            for file in (*self._listed.get(folder, ()), *self._recent[folder])
            if self._is_in_commits(file.visible) and not intent.replaces(file.visible)
        }
        shortfalls = await self._shortfalls(audit, committed)
        committed |= {file.visible: file for file in intent.files}
        for key, file in committed.items():
            if readable := key if key in present else await self._source_of(key, intent):
                audit.files[readable] = file
            else:
                audit.findings.append(
                    Finding(FindingKind.MISSING, f"{key} was committed, and is not there")
                )
        for key in sorted(present - committed.keys()):
            await self._explain(key, audit, shortfalls)
        audit.findings += [
            Finding(FindingKind.UNBALANCED, f"{folder} has {_too(rows)} of {stream}")
            for stream, rows in shortfalls.items()
            if rows
        ]
        due = sum(one.rows for one in intent.covered.values()) + intent.added - intent.removed
        if rows := due - sum(file.rows for file in intent.files):
            text = f"{folder} has {_too(rows)} in its rewritten files"
            audit.findings.append(Finding(FindingKind.UNBALANCED, text))
        return audit

    def _is_in_commits(self, visible: str) -> bool:
        stream, seq = fmt.origin_of(visible)
        return stream in self._commits and seq <= self._commits[stream].seq

    async def _source_of(self, visible: str, intent: Intent) -> str | None:
        staged = (source for source, file in intent.outputs() if file.visible == visible)
        source = next(staged, self._sources.get(visible))
        return (
            source if source and source in await self._store.list(fmt.folder_of(source)) else None
        )

    async def _shortfalls(
        self, audit: FolderAudit, committed: dict[str, Published]
    ) -> dict[str, int]:
        """The rows that a stream's commit counts here beyond those of its files on record."""
        table, date = audit.folder.partition("/")[0], fmt.date_of(audit.folder)
        rows = Counter({s: c.rows.get(table, {}).get(date, 0) for s, c in self._commits.items()})
        for key, file in committed.items():
            rows[fmt.origin_of(key).stream] -= file.rows
        for stream in {*rows, *audit.intent.covered}:
            covered = audit.intent.covered.get(stream, Covered())
            if covered.seq <= self._commits.get(stream, Commit()).seq:
                rows[stream] -= covered.rows
                continue
            del rows[stream]  # merged since those commits, so the counts are of different moments
            if not await self._has_reached(stream, covered.seq):
                commit = fmt.commit_key(stream, covered.seq)
                text = f"{audit.folder} has rows of {commit}, which is newer than any commit"
                audit.findings.append(Finding(FindingKind.UNBALANCED, text))
        return {stream: count for stream, count in sorted(rows.items()) if count}

    async def _explain(self, key: str, audit: FolderAudit, shortfalls: dict[str, int]) -> None:
        """Account for a file that is not on record."""
        stream, seq = fmt.origin_of(key)
        if audit.intent.replaces(key):
            audit.replaced.append(key)
        elif self._is_in_commits(key) and stream in shortfalls:
            # Its manifest is lost, or it is older than manifests: the row counts vouch for it.
            if (data := await self._store.get(key)) is not None:
                rows = len(await asyncio.to_thread(from_parquet, key, data))
                audit.files[key] = Published(key, rows, len(data), fmt.checksum(data))
                audit.without_checksum += 1
                shortfalls[stream] -= rows
        elif stream == fmt.COMPACTED and (shortfalls or audit.lacks_files):
            # It may be the only copy of those rows, and its intent explains what else is missing.
            text = f"{fmt.intent_key(audit.folder, seq)} is not there, and {key} comes of it"
            audit.findings.insert(0, Finding(FindingKind.MISSING, text))
        elif self._is_in_commits(key) or not await self._has_reached(stream, seq):
            audit.findings.append(stray(key))

    async def _has_reached(self, stream: str, seq: int) -> bool:
        if stream in self._damaged:
            return True  # which has been reported once, and not for each of its files
        if stream and self._known_seqs.get(stream, 0) < seq:
            self._known_seqs[stream] = (await CommitLog(self._store, stream).peek()).seq
        return 0 < seq <= self._known_seqs.get(stream, 0)


def stray(key: str) -> Finding:
    return Finding(FindingKind.STRAY, f"{key} was published by no commit")


def _too(shortfall: int) -> str:
    return f"{abs(shortfall):,} rows too {'few' if shortfall > 0 else 'many'}"


def is_stream(name: str) -> bool:
    """Not so a copy of a stream's folder, such as an administrator makes before a repair."""
    return name == fmt.INGEST_STREAM or fmt.kafka_partition(name) is not None


def _is_data(key: str) -> bool:
    """Engines pass over hidden files, such as those that NFS and file managers leave."""
    name = key.rstrip("/").rpartition("/")[2]
    return not name.startswith(".") or name.endswith(".parquet")


async def present_folders(store: Store, tables: set[str]) -> tuple[set[tuple[str, str]], list[str]]:
    """The date and the table of each folder, and the keys of the tables' files that are in none."""
    folders: set[tuple[str, str]] = set()
    others: list[str] = []
    names = await in_parallel(store.children, sorted(tables))
    for table, children in zip(sorted(tables), names, strict=True):
        for name in filter(_is_data, children):
            if match := re.fullmatch(r"date=([0-9]{4}-[0-9]{2}-[0-9]{2})/", name):
                folders.add((match[1], table))
            elif name.endswith("/"):
                others += filter(_is_data, await store.list(f"{table}/{name[:-1]}"))
            else:
                others.append(f"{table}/{name}")
    return folders, others
