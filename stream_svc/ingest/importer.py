"""Adds the events of files to the lake, as if all that it has ever been sent had come at once.

A job that is new to the lake goes through the `ingest` stream. One that the lake knows is replayed
with its stored events, in a correction.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace

import numpy as np

from stream_svc.backoff import Backoff
from stream_svc.columnar.arrays import UNKNOWN, Keys, Mask
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.attempts import correct
from stream_svc.corrections.bundles import Bundle, NewEvents
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.horizons import micros_of
from stream_svc.corrections.job_index import NO_KEYS, JobIndex, union
from stream_svc.corrections.recomputing import Recomputation, Recomputed
from stream_svc.corrections.replay import FOR_EVER, Replay
from stream_svc.corrections.script import split_off_retold
from stream_svc.corrections.undoing import undo
from stream_svc.engine.identity import job_keys
from stream_svc.errors import FencedError
from stream_svc.ingest.feeder import SLICE_EVENTS, Feeder
from stream_svc.ingest.news import news_in
from stream_svc.ingest.overlap import new_rejects, overlap_with
from stream_svc.ingest.spool import Spool
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import INGEST_STREAM
from stream_svc.lake.import_log import Import
from stream_svc.lake.rewrite_log import finish_interrupted
from stream_svc.lake.store import Store
from stream_svc.lake.writer import StreamWriter
from stream_svc.metrics import catalog
from stream_svc.model.tables import EVENTS, REJECTS
from stream_svc.settings.commands import IngestSettings
from stream_svc.stream.auxiliary import not_in_the_lake, rows_of
from stream_svc.stream.flusher import Flusher
from stream_svc.stream.limits import evict_beyond, outsized_open_bytes
from stream_svc.stream.operator import StreamOperator, rules_of
from stream_svc.stream.operator_factory import OperatorFactory

_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 10, 30
_STORED_AS = ("accepted", "late", "rejected", "expired")


@dataclass
class Imported:
    """What an import did, for the summary that the user sees."""

    records: Counter[str] = field(default_factory=Counter)
    """By result. Duplicates include what the lake already had."""
    rows: Counter[str] = field(default_factory=Counter)
    """By table, how many more there are. A replaced import can make it negative."""
    corrected: Recomputed = field(default_factory=Recomputed)
    id: int = 0
    overlapping: list[Import] = field(default_factory=list)
    """Other imports that had events of the replaced one too."""
    overlaps: set[int] = field(default_factory=set)
    open_bytes: int = 0
    """What the jobs that stay open take, if that is beyond the budget."""


class Importer:
    """Runs one import, which may commit several times. To finish a killed one, run it again."""

    def __init__(
        self,
        store: Store,
        settings: IngestSettings,
        factory: OperatorFactory,
        spool: Spool,
        replaced: Import | None,
        on_progress: Callable[[int], None],
    ) -> None:
        self._store, self._settings, self._spool, self._replaced = store, settings, spool, replaced
        self._factory, self._recorder = factory, factory.recorder
        self._on_progress = on_progress
        self._index = JobIndex(may_write=True)
        self._expired = 0
        self.imported = Imported()

    async def run(self, now: int) -> StreamOperator:
        """Return the operator as it is left. Imports that overlap in time take turns."""
        backoff = Backoff(_LONGEST_PAUSE_SECONDS)
        for _ in range(_ATTEMPTS):
            flusher = Flusher(StreamWriter(self._store, INGEST_STREAM), self._recorder, self._tally)
            try:
                async with aclosing(flusher):
                    operator = await self._attempt(flusher, now)
            except FencedError:
                self._recorder.count(catalog.COMMIT_FAILURES, "fenced")
                await backoff.pause()
                continue
            self._recorder.count(catalog.RECORDS, "duplicate", by=self._count_duplicates())
            return operator
        raise FencedError("other commands keep taking over this lake: run them one at a time")

    async def rehearse(self) -> None:
        """Work out what it would do, and write nothing. Every job is replayed."""
        self._index = JobIndex(may_write=False)

        async def plan(changes: Changes) -> tuple[Changes, Recomputed]:
            new, (wanted, _) = NewEvents(), await self._new_and_known(changes.cut)
            for rows, _ in self._spool.slices(wanted, SLICE_EVENTS):
                new.add(rows)
            return changes, await self._recompute(changes, self._recomputation(changes, new))

        changes, done = await correct(self._store, plan, dry_run=True)
        self._add(changes, done)
        self.imported.records.update(accepted=done.records["accepted"], late=done.records["late"])
        rejects = await new_rejects(self._store, self._spool.rejects)
        sourced = await not_in_the_lake(self._store, self._spool.sourced())
        self.imported.records.update(rejected=len(rejects), accepted=len(sourced))
        self.imported.rows.update({name: len(rows) for name, rows in rows_of(sourced).items()})
        self.imported.rows[REJECTS.name] += len(rejects)
        self._count_duplicates()

    async def _attempt(self, flusher: Flusher, now: int) -> StreamOperator:
        store, spool, writer = self._store, self._spool, flusher.writer
        await finish_interrupted(store)
        await writer.claim()
        # Any window will do: all of a call's events share one stamp, so none is due before another.
        rules = rules_of(self._settings, reorder_seconds=1)
        engine = await writer.load_engine(replace(rules, lost_after=FOR_EVER), with_hashes=False)
        operator = self._factory.new_operator(engine, await writer.reader.side_state())
        operator.amend(await Amendments().newest(store), INGEST_STREAM, writer.last)
        operator.set_side_state(writer.without_adapters_state())
        feeder = Feeder(flusher, operator, self._settings, self._recorder)
        # A killed import left these events. They must be in the tables before comparing.
        await feeder.feed(spool.no_events)
        await feeder.flush()
        cut, to_replay = await Cut.take(store), NewEvents()
        (wanted, known), is_replacing = await self._new_and_known(cut), self._is_replacing(cut)
        del cut  # with the files that it has kept
        known = union(
            [known, *(rows["job_key"] for rows in engine.state.rows_of(None, ["job_key"]))]
        )
        engine.admit(spool.no_events, np.array([now]), np.empty(0, np.int64))  # sets its clock
        if is_replacing:  # in one correction, so that no reader sees the lake between
            known = distinct(spool.histories.job_key)
        else:
            await self._add_others(operator)
        self._on_progress(len(spool) - (to_come := int(np.count_nonzero(wanted))))
        for rows, goes_on in spool.slices(wanted, min(SLICE_EVENTS, self._settings.flush_rows)):
            to_come -= len(rows)
            is_known = among(job_keys(rows), known) if len(known) else None
            plain, retold = split_off_retold(rows if is_known is None else rows.filter(~is_known))
            to_replay.add(retold)
            to_replay.add(rows[:0] if is_known is None else rows.filter(is_known))
            await feeder.feed(plain, to_come, goes_on=goes_on)
            self._on_progress(len(rows))
        loses_jobs, silent = "lost_after" in self._settings.model_fields_set, NO_KEYS
        if loses_jobs:
            engine.hear_of(distinct(spool.histories.job_key))
            operator.mark_changed()
            silent = _silent_jobs(operator, engine.clock - rules.lost_after)
        if to_replay.count or len(silent) or is_replacing:
            await feeder.flush()
            await self._correct(feeder, writer, to_replay, silent)
        if is_replacing:
            await self._add_others(operator)
        if loses_jobs:
            operator.add(engine.evict(engine.state.open_count, engine.clock - rules.lost_after))
        evict_beyond(self._settings.max_open_jobs, [operator], self._recorder)
        self.imported.open_bytes = outsized_open_bytes(self._settings, [operator], self._recorder)
        await feeder.flush()
        await writer.clean()
        return operator

    async def _new_and_known(self, cut: Cut) -> tuple[Mask, Keys]:
        """Which events to add, and which of their jobs the lake has or may have had."""
        histories = self._spool.histories
        replaced_id = self._replaced.id if self._replaced else None
        overlap = await overlap_with(cut, self._index, self._spool, replaced_id)
        self._spool.revisions = overlap.revisions
        self.imported.overlaps.update(overlap.imports)
        # Whether the lake has had such a job can no longer be told.
        horizon = micros_of(cut.horizon(EVENTS))
        expired = histories.events_of(
            (histories.last_time < horizon) & ~among(histories.job_key, overlap.known_jobs)
        )
        self._expired = int(np.count_nonzero(expired))
        # Of one that may have begun then, a replay finds the signs in other tables or in state.
        may_be_older = (histories.first_time < horizon) | (histories.submitted_at == UNKNOWN)
        is_doubtful = may_be_older & (histories.last_time >= horizon) & (horizon != UNKNOWN)
        known = union([overlap.known_jobs, histories.job_key[is_doubtful]])
        return ~overlap.is_stored & ~expired, known

    async def _add_others(self, operator: StreamOperator) -> None:
        operator.reject(await new_rejects(self._store, self._spool.rejects))
        operator.admit_auxiliary(await not_in_the_lake(self._store, self._spool.sourced()))

    async def _correct(
        self, feeder: Feeder, writer: StreamWriter, new: NewEvents, silent: Keys
    ) -> None:
        """The silent jobs are replayed too, since another stream may have ended them."""
        operator = feeder.operator

        def observe(replay: Replay, bundle: Bundle, stored_events: int) -> None:
            for result in news_in(replay, bundle, stored_events):
                operator.observe(result)

        # If it is fenced the whole import starts over, because the trackers have seen the replay.
        recomputation = self._recomputation(changes := Changes(await Cut.take(self._store)), new)
        changes.cut.loaded_states[INGEST_STREAM] = operator.engine.state
        recomputation.observe = observe
        done = await self._recompute(changes, recomputation, silent)
        await writer.check_is_newest()
        await changes.commit()
        self._add(changes, done)
        operator.count_corrected(done.records["accepted"], done.records["late"])
        for table, rows in (changes.added - changes.removed).items():
            self._recorder.count(catalog.ROWS_COMMITTED, table, by=rows)
        operator.amend(await Amendments().newest(self._store), INGEST_STREAM, writer.last)

    def _recomputation(self, changes: Changes, new: NewEvents) -> Recomputation:
        thresholds = self._settings.flops_thresholds, self._settings.memory_thresholds
        has_armada = "armada" in self._settings.compat
        return Recomputation(changes, self._index, thresholds, new, adds_armada_rows=has_armada)

    async def _recompute(
        self, changes: Changes, recomputation: Recomputation, keys: Keys = NO_KEYS
    ) -> Recomputed:
        if self._replaced and self._is_replacing(changes.cut):
            recomputation.undone_import = self._replaced.id
            keys = union([keys, await undo(changes, self._replaced)])
        return await recomputation.run(keys)

    def _is_replacing(self, cut: Cut) -> bool:
        return self._replaced is not None and self._replaced.id not in cut.correction.undone

    def _add(self, changes: Changes, done: Recomputed) -> None:
        self.imported.corrected = done
        self.imported.records["expired"] += done.records["expired"]
        self.imported.rows.update(changes.growth())

    def _count_duplicates(self) -> int:
        """They are all that was not stored or refused. Return those that no engine has counted."""
        spool, records = self._spool, self.imported.records
        records["expired"] += self._expired
        counted, given = (
            records["duplicate"],
            len(spool) + len(spool.rejects) + len(spool.auxiliary),
        )
        records["duplicate"] = given - sum(records[result] for result in _STORED_AS)
        return records["duplicate"] - counted

    async def _tally(self, flush: Flush) -> None:
        self.imported.records.update({r: flush.records[r] for r in (*_STORED_AS, "duplicate")})
        self.imported.rows.update(flush.row_counts())


def _silent_jobs(operator: StreamOperator, heard_by: int) -> Keys:
    jobs = operator.engine.state.open_jobs(["key", "heard_at"])
    return union(rows["key"][rows["heard_at"] <= heard_by] for rows in jobs)
