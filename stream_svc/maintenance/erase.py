"""Removes an owner's or a cluster's jobs from every table and every stream, or anonymises them."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from stream_svc.columnar.arrays import Keys, Mask, as_ints, as_mask, is_set
from stream_svc.columnar.hashing import digests, text_hashes
from stream_svc.columnar.segments import among, equal_pairs
from stream_svc.corrections.anonymity import sent_with_an_owner
from stream_svc.corrections.armada_rows import ArmadaRows
from stream_svc.corrections.attempts import thresholds_for
from stream_svc.corrections.bundles import WITH_A_JOBS_ROWS
from stream_svc.corrections.changes import Changes, counted_as
from stream_svc.corrections.cut import Cut, Day, batches_of, rows_where
from stream_svc.corrections.horizons import micros_of
from stream_svc.corrections.job_index import ID_COLUMNS, NO_KEYS, JobIndex, union
from stream_svc.corrections.job_state import JobState
from stream_svc.corrections.recomputing import HOURS, Recomputation
from stream_svc.engine.identity import job_keys
from stream_svc.engine.rules import IS_OPEN
from stream_svc.errors import FencedError
from stream_svc.lake.bill_log import closed_bills
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.spill import Packed, Spill
from stream_svc.maintenance.names import anonymous, mentions
from stream_svc.maintenance.owners import OwnersJobs
from stream_svc.model.tables import (
    ARMADA_EVENTS,
    EVENTS,
    JOB_SETS,
    JOBS,
    LOG_TABLES,
    REJECTS,
    RUNS,
    SLOTS,
    STORED_TABLES,
    Table,
)
from stream_svc.settings.commands import ThresholdSettings

_TEXTS = {
    REJECTS: ("source", "reason", "payload", "record_key", "record_headers"),
    JOB_SETS: ("job_set", "service_name"),
}
_NAMING = (*ID_COLUMNS, "owner")
_SPAN = np.dtype([("job_id", "u8"), ("first", "i8"), ("last", "i8")])


@dataclass
class Erased:
    removed: Counter[str] = field(default_factory=Counter)
    anonymised: Counter[str] = field(default_factory=Counter)
    """Like `removed`, rows by table. `open_jobs` stands for the streams' state."""
    hours: Counter[str] = field(default_factory=Counter)
    """Of the runs that are removed."""
    has_closed_bills: bool = False


class Erasure:
    def __init__(
        self, changes: Changes, owner: str | None, cluster: str | None, *, anonymise: bool
    ) -> None:
        self._changes, self._cut, self._owner, self._cluster = changes, changes.cut, owner, cluster
        self._anonymise, self._erased = anonymise, Erased()
        self._owners_jobs = OwnersJobs(owner) if owner else None
        self._keys = NO_KEYS
        self._armada = ArmadaRows(changes, for_every_job=False)
        self._spans = [np.empty(0, _SPAN)]

    async def plan(self, progress: ProgressBar) -> Erased:
        cut, spill, found = self._cut, Spill(), list[tuple[Table, Packed]]()
        cut.allows_newer_rows = True  # or replicas' merges would keep a long search from ending
        dates = cut.dates(*STORED_TABLES.values())
        advance = progress(len(dates) * (2 if self._owner else 1))
        # The state is read first, since its writers soon delete it.
        state = {stream: await cut.job_state(stream) for stream in cut.commits}
        if self._owners_jobs:
            held = (r.as_batch() for v in state.values() for r in v.rows_of(None, _NAMING))
            self._keys = union(map(self._named_ids, held))
            async for day in self._days(dates, advance):
                for table in WITH_A_JOBS_ROWS:
                    self._keys = union(
                        [self._keys, *await day.read(table, partial(self._ids, table))]
                    )
        async for day in self._days(dates, advance):
            for table in WITH_A_JOBS_ROWS:
                for rows in await day.read(table, partial(self._candidates, table)):
                    found.append((table, spill.pack(rows)))
                    if self._owners_jobs:
                        self._owners_jobs.see(rows, table.micros(rows))
            for table in (REJECTS, JOB_SETS, SLOTS):
                for rows in await day.read(table, partial(self._other_rows, table)):
                    self._erase(table, rows, anonymise=False)
        in_state = [
            (stream, rows.filter(self._is_candidate(rows)))
            for stream, view in state.items()
            for part in view.rows_of(self._keys if self._owner else None)
            for rows in [part.as_batch().cast(view.SCHEMA)]
        ]
        if self._owners_jobs:
            for _, rows in in_state:
                self._owners_jobs.see(rows, as_ints(rows["last_time"]))
            self._owners_jobs.decide()
            await self._repair_first(self._owners_jobs.shared_ids)
        await self._amend_state(in_state)
        for table, packed in found:
            await self._erase_jobs_rows(table, spill.unpack(packed))
        await self._erase_armada_rows_behind_the_horizon()
        self._erased.has_closed_bills = bool(await closed_bills(cut.store))
        return self._erased

    async def _repair_first(self, keys: Keys) -> None:
        """Rows that are wrong can have the owner's name on somebody else's events."""
        if not len(keys):
            return
        repair = Changes(await Cut.take(self._cut.store))
        thresholds = thresholds_for(repair.cut, ThresholdSettings())
        await Recomputation(repair, JobIndex(may_write=False), thresholds).run(keys)
        if repair.removed.total():
            await repair.commit()
            raise FencedError("jobs of the owner's ids had to be repaired first")

    async def _days(self, dates: list[str], advance: Callable[[int], None]) -> AsyncIterator[Day]:
        for date in dates:
            yield await self._cut.on(date)
            advance(1)

    def _ids(self, table: Table, data: bytes) -> list[Keys]:
        return list(map(self._named_ids, batches_of(data, table, _NAMING)))

    def _named_ids(self, rows: pa.RecordBatch) -> Keys:
        assert self._owners_jobs
        return job_keys(
            rows.filter(self._owners_jobs.is_named_in(rows) & self._is_in_cluster(rows))
        )

    def _is_in_cluster(self, rows: pa.RecordBatch) -> Mask:
        if self._cluster is None:
            return np.ones(len(rows), np.bool_)
        return as_mask(pc.equal(rows["cluster"], self._cluster))

    def _is_candidate(self, rows: pa.RecordBatch) -> Mask:
        return among(job_keys(rows), self._keys) if self._owner else self._is_in_cluster(rows)

    def _candidates(self, table: Table, data: bytes) -> list[pa.RecordBatch]:
        return list(rows_where(data, table, ID_COLUMNS, self._is_candidate))

    def _other_rows(self, table: Table, data: bytes) -> list[pa.RecordBatch]:
        """Those that name the owner. Without an owner, the cluster's, unless it is to stay."""

        def is_wanted(rows: pa.RecordBatch) -> Mask:
            in_cluster: Mask = (
                np.ones(len(rows), np.bool_) if table is REJECTS else self._is_in_cluster(rows)
            )
            if self._owner:
                return mentions(rows, _TEXTS.get(table, ()), self._owner) & in_cluster
            return in_cluster & (not self._anonymise and table is not REJECTS)

        columns = (*_TEXTS.get(table, ()), *("cluster",) * (table is not REJECTS))
        return list(rows_where(data, table, columns, is_wanted))

    async def _erase_jobs_rows(self, table: Table, rows: pa.RecordBatch) -> None:
        if not self._owners_jobs:
            await self._erase_of_jobs(table, rows, anonymise=self._anonymise)
            return
        time = table.micros(rows)
        are_theirs = self._owners_jobs.are_theirs(rows, time)
        await self._erase_of_jobs(table, rows.filter(are_theirs), anonymise=self._anonymise)
        if (name_them := self._owners_jobs.only_name_them(rows, time)).any():
            await self._erase_of_jobs(table, rows.filter(name_them), anonymise=True)
        # What stays of these ids may replay otherwise now.
        dates = set(map(date_text, np.unique(days_of(time[~are_theirs])).tolist()))
        summary = self._changes.summary
        if dates & summary.repaired.keys():
            repaired = {day: mark for day, mark in summary.repaired.items() if day not in dates}
            self._changes.summary = replace(summary, repaired=repaired)

    async def _erase_of_jobs(self, table: Table, rows: pa.RecordBatch, *, anonymise: bool) -> None:
        kept = self._erase(table, rows, anonymise=anonymise)
        if table in LOG_TABLES:
            horizon = micros_of(self._cut.horizon(EVENTS))
            await self._armada.follow(*(r.filter(table.micros(r) >= horizon) for r in (rows, kept)))
            old = rows.filter(table.micros(rows) < horizon)
            self._add_spans(old, old["time"], old["time"])
        elif table is RUNS and not anonymise:
            self._erased.hours.update({name: pc.sum(rows[name]).as_py() or 0 for name in HOURS})
        elif table is JOBS:
            began = pc.coalesce(rows["submitted_at"], rows["started_at"], rows["ended_at"])
            self._add_spans(rows, began, rows["ended_at"])

    def _add_spans(self, rows: pa.RecordBatch, first: pa.Array, last: pa.Array) -> None:
        spans = np.empty(len(rows), _SPAN)
        spans["job_id"] = text_hashes(rows["job_id"])
        spans["first"], spans["last"] = as_ints(first) // 1000, as_ints(last) // 1000
        self._spans.append(spans)

    def _erase(self, table: Table, rows: pa.RecordBatch, *, anonymise: bool) -> pa.RecordBatch:
        """Return what becomes of them."""
        kept = anonymous(rows, self._owner) if anonymise else rows[:0]
        if anonymise and table in LOG_TABLES:  # so that a later import can tell
            kept = sent_with_an_owner(kept, is_set(rows["owner"]))
        # All of them or none, since their order counts.
        if not anonymise or (digests(kept) != digests(rows)).any():
            self._changes.remove(table, rows)
            self._changes.add(table, kept)
            counts = self._erased.anonymised if anonymise else self._erased.removed
            counts[counted_as(table)] += len(rows)
        return kept

    async def _amend_state(self, in_state: list[tuple[str, pa.RecordBatch]]) -> None:
        state = JobState(self._cut)
        for stream, candidates in in_state:
            rows = candidates
            if self._owners_jobs:
                jobs, time = self._owners_jobs, as_ints(rows["last_time"])
                rows = rows.filter(jobs.are_theirs(rows, time) | jobs.only_name_them(rows, time))
            if self._anonymise:
                rows = rows.filter(digests(anonymous(rows, self._owner)) != digests(rows))
                state.replace(held := state.summed_up(stream, rows), anonymous(rows, self._owner))
            else:
                state.cancel(held := state.summed_up(stream, rows))
            counts = self._erased.anonymised if self._anonymise else self._erased.removed
            counts["open_jobs"] += int(
                np.sum(IS_OPEN[held["state"]] & (held["key"] == held["job_key"]))
            )
        self._changes.amendments = await state.amendments()

    async def _erase_armada_rows_behind_the_horizon(self) -> None:
        """With their events gone, they are known only by their job's id and time."""
        spans = np.sort(np.concatenate(self._spans))

        def is_within(rows: pa.RecordBatch) -> Mask:
            row, span = equal_pairs(text_hashes(rows["job_id"]), spans["job_id"].copy())
            time = as_ints(rows["elapsed_time"])[row]
            within = np.zeros(len(rows), np.bool_)
            within[row[(spans["first"][span] <= time) & (time <= spans["last"][span])]] = True
            return within

        def rows_in(data: bytes) -> list[pa.RecordBatch]:
            return list(rows_where(data, ARMADA_EVENTS, ["job_id", "elapsed_time"], is_within))

        for date in self._cut.dates(ARMADA_EVENTS):
            if date < self._cut.horizon(EVENTS):
                for rows in await (await self._cut.on(date)).read(ARMADA_EVENTS, rows_in):
                    self._erase(ARMADA_EVENTS, rows, anonymise=self._anonymise)
