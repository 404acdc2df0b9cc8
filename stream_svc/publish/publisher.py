"""Brings copies level with the lake, each in one commit.

A copy is opened before the lake is cut, and committed only on top of the version that was opened.
So of two publishers neither doubles a row, nor takes a copy back to an older state.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stream_svc.backoff import Backoff
from stream_svc.corrections.cut import Cut
from stream_svc.errors import FencedError
from stream_svc.lake import format as fmt
from stream_svc.lake.format import Intent
from stream_svc.lake.intent_log import newest_seqs, read_intents
from stream_svc.lake.store import Store, in_parallel
from stream_svc.logs import ThrottledWarning
from stream_svc.model.tables import Table
from stream_svc.publish.copies import Copy, CopyUnavailableError, Destination, Part
from stream_svc.publish.days import Change, Level, change_of

_ATTEMPTS, _DAYS_AT_ONCE, _LONGEST_PAUSE_SECONDS = 10, 4, 10


class Published(NamedTuple):
    copy: str
    days: int
    """Those that changed."""
    rows_written: int
    rows: int
    files_deleted: int = 0


class Publisher:
    def __init__(self, store: Store, patience_seconds: float) -> None:
        self._store, self._patience_seconds = store, patience_seconds
        self._warn = ThrottledWarning("publishing failed; retrying")
        self._intents: dict[str, Intent] = {}
        # What was written for a commit that has not been made, so that starting over is cheap.
        self._written: dict[tuple[str, int, str, str], Change] = {}

    async def publish(
        self, destination: Destination, tables: Iterable[Table], *, expire: bool = True
    ) -> list[Published]:
        """Unless one has to start over, all the tables are of one cut."""
        waiting, attempts = list(tables), 0
        backoff: Backoff | None = None
        done: list[Published] = []
        while waiting:
            try:
                copies = [await asyncio.to_thread(destination.open, table) for table in waiting]
                cut = await Cut.take(self._store)
                for copy in copies:
                    published = await self._bring_level(cut, waiting[0], copy)
                    deleted = await asyncio.to_thread(copy.expire) if expire else 0
                    done.append(published._replace(files_deleted=deleted))
                    waiting, attempts, backoff = waiting[1:], 0, None
                    self._written.clear()
            except FencedError as error:
                if (attempts := attempts + 1) == _ATTEMPTS:
                    raise FencedError(f"{error}, {attempts} times over. Run this again.") from None
            except CopyUnavailableError as error:
                # Also how a publisher fails that another overtakes in creating or expiring.
                backoff = backoff or Backoff(_LONGEST_PAUSE_SECONDS, self._patience_seconds)
                if backoff.is_exhausted:
                    raise
                if backoff.is_outage:
                    self._warn(cause=str(error))
                await backoff.pause()
        return done

    async def _bring_level(self, cut: Cut, table: Table, copy: Copy) -> Published:
        levels = await self._levels(cut, table)
        parts: dict[str, list[Part]] = defaultdict(list)
        for part in sorted(await asyncio.to_thread(copy.parts)):
            parts[part.date].append(part)

        async def change(date: str) -> Change:
            if date not in levels:
                return Change([], parts[date])
            key = (copy.name, copy.version, date, levels[date].mark)
            if key not in self._written:
                self._written[key] = await change_of(
                    self._store, await cut.on(date), table, levels[date], copy, parts[date]
                )
            return self._written[key]

        dates = sorted({*levels, *parts})
        behind = [d for d in dates if not levels.get(d, Level()).is_reached_by(parts[d])]
        # The newest days go first: it is their files that compaction may take from under the cut.
        changes = await in_parallel(change, behind[::-1], _DAYS_AT_ONCE)
        added = [new for one in changes for new in one.added]
        if changes:
            removed = [part for one in changes for part in one.removed]
            await asyncio.to_thread(copy.commit, added, removed)
        rows = sum(level.rows for level in levels.values())
        return Published(copy.name, len(behind), sum(new.part.rows for new in added), rows)

    async def _levels(self, cut: Cut, table: Table) -> dict[str, Level]:
        committed: dict[str, dict[str, int]] = defaultdict(dict)
        for stream, commit in cut.commits.items():
            for date, rows in commit.rows.get(table.name, {}).items():
                committed[date][stream] = rows
        await self._read_new_intents(cut, table)
        levels = {}
        for date in cut.dates(table):
            folder = fmt.table_folder(table.name, date)
            intent = cut.correction.intents.get(folder) or self._intents.get(folder, Intent())
            rows = sum(committed[date].values()) + intent.added - intent.removed
            levels[date] = Level(intent.correction, committed[date], rows)
        return levels

    async def _read_new_intents(self, cut: Cut, table: Table) -> None:
        if not cut.correction.seq:
            return
        seqs = await newest_seqs(self._store, table.name)
        new = {f: seq for f, seq in seqs.items() if self._intents.get(f, Intent()).seq != seq}
        self._intents |= await read_intents(self._store, new)
        if any(self._intents[folder].correction > cut.correction.seq for folder in seqs):
            raise FencedError("another command has corrected the lake meanwhile")
