"""Checks that a stream's newest commit adds up, and that its state is whole."""

import asyncio
from dataclasses import dataclass, field

from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.encoding import decode_state
from stream_svc.lake.format import Commit
from stream_svc.lake.store import Store
from stream_svc.maintenance.findings import Finding, Kind, flaw_of
from stream_svc.model.tables import EVENTS, REJECTS

RESULTS = ("accepted", "late", "duplicate", "rejected")


@dataclass
class StreamAudit:
    stream: str
    commit: Commit
    held: int | None = 0
    """Records that wait in the state for their turn. None if that state is unreadable."""
    findings: list[Finding] = field(default_factory=list)

    def records(self, result: str) -> int:
        return self.commit.records.get(result, 0)

    def rows(self, table: str) -> int:
        return sum(self.commit.rows.get(table, {}).values())


async def audit_stream(store: Store, stream: str) -> StreamAudit:
    """Raises HaltError if the newest commit is unreadable."""
    log = CommitLog(store, stream)
    audit = StreamAudit(stream, await log.peek())
    whole: set[str] = set()
    while True:
        await _check_state(store, audit, whole)
        # A running writer deletes state that its newer commits no longer name.
        if not audit.findings or (newer := await log.peek()).seq == audit.commit.seq:
            break
        audit = StreamAudit(stream, newer)
    audit.findings += [Finding(Kind.UNBALANCED, f"{stream} {x}") for x in _imbalances(audit)]
    return audit


async def _check_state(store: Store, audit: StreamAudit, whole: set[str]) -> None:
    for file in sorted(audit.commit.state, key=lambda file: file.part != "held"):
        if file.key in whole and file.part != "held":
            continue
        data = await store.get(file.key)
        if flaw := await asyncio.to_thread(flaw_of, file.key, data, file):
            audit.findings.append(flaw)
            audit.held = None if file.part == "held" else audit.held
        elif file.part == "held" and data:
            audit.held = sum(map(len, decode_state([data])))
        else:
            whole.add(file.key)


def _imbalances(audit: StreamAudit) -> list[str]:
    read, found = audit.records("read"), []
    if audit.held is not None:
        explained = sum(map(audit.records, RESULTS)) + audit.held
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
