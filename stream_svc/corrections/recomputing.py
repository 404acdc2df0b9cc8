"""Replays jobs, and works out the changes that make their stored rows and state right."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Keys, Mask, as_ints, concat
from stream_svc.columnar.segments import among
from stream_svc.corrections import comparing
from stream_svc.corrections.anonymity import named_again
from stream_svc.corrections.armada_rows import ArmadaRows
from stream_svc.corrections.bundles import OF_A_JOB, Bundle, Gathering, NewEvents
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.horizons import Reach, from_horizon, micros_of, reaching_behind
from stream_svc.corrections.job_index import NO_KEYS, JobIndex, union
from stream_svc.corrections.job_state import JobState, rows_in
from stream_svc.corrections.losses import to_lose
from stream_svc.corrections.replay import Replay
from stream_svc.engine.identity import job_keys
from stream_svc.engine.rules import IS_ON_A_NODE, IS_OPEN
from stream_svc.engine.sent import as_sent
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.format import Thresholds
from stream_svc.model.tables import EVENTS, JOBS, RETAINED_EVENTS, RUNS, TASKS, Table

_EXAMPLES = 100
HOURS = ("cpu_hours", "gpu_hours")


def no_progress(_: int) -> Callable[[int], None]:
    return lambda _: None


@dataclass
class Recomputed:
    """Its figures count job ids, unless they say otherwise."""

    checked: int = 0
    changed: int = 0
    """Any of their rows, or where they are open."""
    revised: int = 0
    """Those of them that had a row which no longer stands."""
    misbilled: int = 0
    """Those of them that have ended, and had wrong hours or a wrong ending."""
    left_alone: int = 0
    """Their first events have expired, and were not retained."""
    consumed_behind: dict[str, int] = field(default_factory=dict)
    """By date, the events from Kafka that lie behind the horizon, which nothing has checked."""
    closed: int = 0
    """Jobs and tasks that a stream had open, although they have ended or are gone."""
    named_again: int = 0
    """They were anonymised, and a new event names their owner."""
    before: Counter[str] = field(default_factory=Counter)
    after: Counter[str] = field(default_factory=Counter)
    """Like `before`, the changed jobs' ended jobs and tasks, and the hours of their runs."""
    records: Counter[str] = field(default_factory=Counter)
    """The new events, by result."""
    examples: list[tuple[bool, str]] = field(default_factory=list)
    """The first changed jobs in words, each with whether it was misbilled."""
    unchecked: Keys = field(default_factory=NO_KEYS.copy)
    """The jobs that are left for another pass."""

    def warnings(self) -> list[str]:
        """What could not be checked."""
        texts = []
        if counts := self.consumed_behind:
            texts.append(
                f"events that came from Kafka after their date had expired: "
                f"{sum(counts.values()):,}, from {min(counts)} to {max(counts)}. Their jobs cannot "
                "be checked or repaired, and may have wrong hours if the events were repeated, out "
                "of order or without a key."
            )
        if self.left_alone:
            texts.append(
                "jobs that are left as stored and unchecked, since their first events have "
                f"expired: {self.left_alone:,}."
            )
        return texts


@dataclass
class Recomputation:
    changes: Changes
    index: JobIndex
    thresholds: tuple[Thresholds, Thresholds]
    new: NewEvents = field(default_factory=NewEvents)
    undone_import: int | None = None
    adds_armada_rows: bool = False
    """Whether jobs that have no rows in `armada_events` get them."""
    observe: Callable[[Replay, Bundle, int], None] | None = None
    """Is shown each replay, and the number of stored events with which it begins."""
    on_left_alone: Callable[[pa.RecordBatch], None] | None = None
    """Is given the new events that are refused, since their jobs cannot be replayed."""
    done: Recomputed = field(default_factory=Recomputed)

    async def run(
        self, keys: Keys, progress: ProgressBar = no_progress, most_jobs: int | None = None
    ) -> Recomputed:
        """Those jobs, and the jobs of the new events. It stops soon after `most_jobs`."""
        cut, keys = self.changes.cut, union([keys, self.new.jobs()])
        if not len(keys):
            return self.done
        state, armada = JobState(cut), ArmadaRows(self.changes, self.adds_armada_rows)
        await state.load(keys)
        taken, self.done.unchecked = list[Keys](), NO_KEYS
        async for bundle in Gathering(cut, keys, self.new).bundles(self.index, progress):
            before, after = await asyncio.to_thread(self._recompute, bundle, state)
            await armada.follow(before, after)
            taken.append(bundle.keys)
            if most_jobs and sum(map(len, taken)) >= most_jobs:
                self.done.unchecked = keys[~among(keys, union(taken))]
                break
        self.changes.amendments = await state.amendments()
        return self.done

    def _recompute(self, bundle: Bundle, state: JobState) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """Return the changed jobs' events, as they are stored and as they will be."""
        cut, done = self.changes.cut, self.done
        reach = Reach(cut, bundle)
        bundle = self._within_reach(bundle, reach, state)
        held, log = state.held(bundle.keys), bundle.stored[EVENTS.name]
        if self.undone_import is not None:
            log = log.filter(as_ints(log["import_id"]) != self.undone_import)
        sent = concat([as_sent(log).cast(EVENTS.schema), bundle.new])
        replay = Replay(sent, self.thresholds, after_expiry=bool(cut.horizon(EVENTS)))
        replay.lose(to_lose(replay.state, bundle, held, cut))
        right = {table.name: replay.rows(table) for table in OF_A_JOB}
        is_new = replay.kept >= len(log)
        self._count_new(right[EVENTS.name].filter(is_new), len(bundle.new))
        done.named_again += len(named_again(right[EVENTS.name], is_new))
        if self.observe:
            self.observe(replay, bundle, len(log))
        right_state = rows_in(replay.state)
        stale = state.settle(held, right_state, right[EVENTS.name])
        open_keys = right_state["key"].to_numpy()[IS_OPEN[as_ints(right_state["state"])]]
        left_open = stale[IS_OPEN[stale["state"]] & ~among(stale["key"], open_keys)]
        for table in OF_A_JOB[1:]:
            rows = reach.rows_of(table, right[table.name])
            right[table.name] = from_horizon(cut, table, rows, bundle.stored[table.name])

        pairs = [comparing.Pair(t, bundle.stored[t.name], right[t.name]) for t in OF_A_JOB]
        changed = union([stale["job_key"], *(pair.differing() for pair in pairs)])
        done.checked += len(bundle.keys)
        if len(changed):
            for pair in pairs:
                stored, replayed = pair.to_replace(changed)
                for change, rows in ((self.changes.remove, stored), (self.changes.add, replayed)):
                    for table, some in self._placed(pair.table, rows):
                        change(table, some)
            self._tally(changed, pairs, left_open)
        return pairs[0].of_jobs(changed)

    def _placed(self, table: Table, rows: pa.RecordBatch) -> list[tuple[Table, pa.RecordBatch]]:
        if table is not EVENTS or not (horizon := self.changes.cut.horizon(EVENTS)):
            return [(table, rows)]
        is_old = table.micros(rows) < micros_of(horizon)
        return [(RETAINED_EVENTS, rows.filter(is_old)), (table, rows.filter(~is_old))]

    def _within_reach(self, bundle: Bundle, reach: Reach, state: JobState) -> Bundle:
        """Without the jobs that have lost events to `expire`, or that never had any."""
        new, new_jobs, behind = bundle.new, job_keys(bundle.new), NO_KEYS
        whole = union([reach.known, new_jobs])
        if self.changes.cut.horizon(EVENTS):
            stored = {t.name: reach.rows_of(t, bundle.stored[t.name]) for t in OF_A_JOB}
            bundle = bundle._replace(stored=stored)
            behind = reaching_behind(reach, bundle, state.held(bundle.keys))
        elif len(whole) == len(bundle.keys):
            return bundle
        whole = np.setdiff1d(whole, behind, assume_unique=True)
        self.done.left_alone += len(behind)
        # Whether the lake has had an older event can no longer be told.
        is_taken: Mask = among(new_jobs, whole) & reach.has(EVENTS, new)
        self.done.records["expired"] += int(np.count_nonzero(~is_taken))
        if self.on_left_alone and not is_taken.all():
            self.on_left_alone(new.filter(~is_taken))
        stored = {n: rows.filter(among(job_keys(rows), whole)) for n, rows in bundle.stored.items()}
        return Bundle(whole, stored, new.filter(is_taken))

    def _count_new(self, rows: pa.RecordBatch, given: int) -> None:
        late = rows["late"].true_count
        self.done.records.update(accepted=len(rows) - late, late=late, duplicate=given - len(rows))

    def _tally(self, changed: Keys, pairs: list[comparing.Pair], left_open: np.ndarray) -> None:
        done, by_name = self.done, {pair.table.name: pair for pair in pairs}
        endings = [by_name[JOBS.name], by_name[TASKS.name]]
        misbilled = union(pair.differing_in_the_bill() for pair in pairs[1:])
        misbilled = misbilled[among(misbilled, union(pair.jobs() for pair in endings))]
        misbilled = union([misbilled, left_open["job_key"][IS_ON_A_NODE[left_open["state"]]]])
        done.changed, done.closed = done.changed + len(changed), done.closed + len(left_open)
        done.misbilled += len(misbilled)
        done.revised += len(union(pair.revised() for pair in pairs[1:]))
        for figures, side in ((done.before, 0), (done.after, 1)):
            figures.update({pair.table.name: len(pair.of_jobs(changed)[side]) for pair in endings})
            runs = by_name[RUNS.name].of_jobs(changed)[side]
            figures.update({name: pc.sum(runs[name]).as_py() or 0 for name in HOURS})
        for is_misbilled, keys in ((True, misbilled), (False, np.setdiff1d(changed, misbilled))):
            room = _EXAMPLES - sum(kind == is_misbilled for kind, _ in done.examples)
            done.examples += [
                (is_misbilled, text) for text in comparing.in_words(keys[:room], pairs)
            ]
