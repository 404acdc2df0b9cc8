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
class Account:
    stream: str
    commit: Commit
    held: int | None = 0
    """Records that wait in the state for their turn. None if that state is unreadable."""
    findings: list[Finding] = field(default_factory=list)

    def records(self, result: str) -> int:
        return self.commit.records.get(result, 0)

    def rows(self, table: str) -> int:
        return sum(self.commit.rows.get(table, {}).values())


async def account_of(store: Store, stream: str) -> Account:
    """Raises HaltError if the newest commit is unreadable."""
    log = CommitLog(store, stream)
    account = Account(stream, await log.peek())
    whole: set[str] = set()
    while True:
        await _check_state(store, account, whole)
        # A running writer deletes state that its newer commits no longer name.
        if not account.findings or (newer := await log.peek()).seq == account.commit.seq:
            break
        account = Account(stream, newer)
    account.findings += [Finding(Kind.UNBALANCED, f"{stream} {x}") for x in _imbalances(account)]
    return account


async def _check_state(store: Store, account: Account, whole: set[str]) -> None:
    for file in sorted(account.commit.state, key=lambda file: file.part != "held"):
        if file.key in whole and file.part != "held":
            continue
        data = await store.get(file.key)
        if flaw := await asyncio.to_thread(flaw_of, file.key, data, file):
            account.findings.append(flaw)
            account.held = None if file.part == "held" else account.held
        elif file.part == "held" and data:
            account.held = sum(map(len, decode_state([data])))
        else:
            whole.add(file.key)


def _imbalances(account: Account) -> list[str]:
    read, found = account.records("read"), []
    if account.held is not None:
        explained = sum(map(account.records, RESULTS)) + account.held
        if explained != read:
            found.append(f"has read {read:,} records, and accounts for {explained:,}")
    events = account.records("accepted") + account.records("late") - account.records("other")
    for table, due in ((EVENTS.name, events), (REJECTS.name, account.records("rejected"))):
        if account.rows(table) != due:
            found.append(f"has {account.rows(table):,} rows in {table} for {due:,} records")
    progress = account.commit.progress
    if progress.next_offset is not None:
        skipped = sum(end - start for start, end in progress.gaps)
        # There may be fewer records: transactions and compacted topics leave offsets unused.
        if read > (offsets := progress.next_offset - (progress.first_offset or 0) - skipped):
            found.append(f"has read {read:,} records from {offsets:,} offsets")
    return found
