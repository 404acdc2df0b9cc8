"""Checks that a stream's newest commit adds up, and that its state is whole."""

import asyncio
from dataclasses import dataclass, field

from stream_svc.errors import HaltError
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.downloads import in_portions
from stream_svc.lake.encoding import decode_state
from stream_svc.lake.findings import Finding, FindingKind, damage_of
from stream_svc.lake.format import Commit, StateFile
from stream_svc.lake.store import MANY, Store, in_parallel
from stream_svc.lake.stream_reader import StreamReader
from stream_svc.model.tables import EVENTS, REJECTS

RESULTS = ("accepted", "late", "duplicate", "rejected")


@dataclass
class StreamAudit:
    stream: str
    commit: Commit
    buffered: int | None = 0
    """Events in the stored reorder buffer. None if that state is unreadable."""
    findings: list[Finding] = field(default_factory=list)

    def records(self, result: str) -> int:
        return self.commit.records.get(result, 0)

    def rows(self, table: str) -> int:
        return sum(self.commit.rows.get(table, {}).values())


async def audit_streams(store: Store, streams: list[str]) -> dict[str, StreamAudit | HaltError]:
    """A stream whose newest commit is unreadable has the error."""
    audits: dict[str, StreamAudit | HaltError] = {}
    commits: dict[str, Commit] = {}

    async def peek(stream: str) -> None:
        try:
            commits[stream] = await CommitLog(store, stream).peek()
        except HaltError as error:
            audits[stream] = error

    async def audit(stream: str) -> None:
        try:
            audits[stream] = await _audit_stream(store, stream, commits[stream])
        except HaltError as error:
            audits[stream] = error

    def largest_file(stream: str) -> int:
        return max((file.size_bytes for file in commits[stream].state), default=0)

    await in_parallel(peek, streams, MANY)
    await in_portions(audit, sorted(commits), largest_file)
    return {stream: audits[stream] for stream in streams}


async def _audit_stream(store: Store, stream: str, commit: Commit) -> StreamAudit:
    log, audit = CommitLog(store, stream), StreamAudit(stream, commit)
    whole: set[StateFile] = set()
    while True:
        await _check_state(store, audit, whole)
        # A running writer deletes state that its newer commits no longer name.
        if not audit.findings or (newer := await log.peek()).seq == audit.commit.seq:
            break
        audit = StreamAudit(stream, newer)
    audit.findings += [Finding(FindingKind.UNBALANCED, f"{stream} {x}") for x in _imbalances(audit)]
    return audit


async def _check_state(store: Store, audit: StreamAudit, whole: set[StateFile]) -> None:
    reader = StreamReader(store, audit.stream, audit.commit)
    for file in sorted(audit.commit.state, key=lambda file: file.part != "held"):
        if file in whole and file.part != "held":
            continue
        data = await reader.download(file)
        if damage := await asyncio.to_thread(damage_of, file.key, data, file):
            if damage not in audit.findings:  # the files of a bundle share theirs
                audit.findings.append(damage)
            audit.buffered = None if file.part == "held" else audit.buffered
        elif file.part == "held" and data:
            audit.buffered = sum(map(len, decode_state([data])))
        else:
            whole.add(file)


def _imbalances(audit: StreamAudit) -> list[str]:
    read, found = audit.records("read"), []
    if audit.buffered is not None:
        # A mapping makes no row of a skipped record, and extra rows of others.
        explained = sum(map(audit.records, (*RESULTS, "skipped"))) + audit.buffered
        explained -= audit.records("extra")
        if explained != read:
            found.append(f"has read {read:,} records, and accounts for {explained:,}")
    events = audit.records("accepted") + audit.records("late") - audit.records("other")
    for table, due in ((EVENTS.name, events), (REJECTS.name, audit.records("rejected"))):
        if audit.rows(table) != due:
            found.append(f"has {audit.rows(table):,} rows in {table} for {due:,} records")
    progress = audit.commit.progress
    if progress.next_offset is not None:
        skipped = sum(end - start for start, end in progress.gaps)
        # There may be fewer records: transactions and compacted topics leave offsets unused.
        if read > (offsets := progress.next_offset - (progress.first_offset or 0) - skipped):
            found.append(f"has read {read:,} records from {offsets:,} offsets")
    return found
