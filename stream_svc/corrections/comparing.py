"""Tells in what a table's stored rows differ from the replayed ones."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import Keys
from stream_svc.columnar.hashing import digests, mix
from stream_svc.columnar.segments import Segments, among, distinct
from stream_svc.engine.identity import job_keys
from stream_svc.lake.encoding import days_of
from stream_svc.model.tables import EVENTS, JOBS, RUNS, TASKS, Table

_NOT_IN_EVERY_RELEASE = ("sent_fields", "sent_labels", "eligible_wait_seconds")
_BY_SETTINGS = tuple(f"{kind}_{share}" for kind in ("flops", "mem") for share in (25, 50, 75))
_BILLED_AMOUNTS = ("run_seconds", "cpu_hours", "gpu_hours")
_DECIMALS = 6


class _Side:
    def __init__(self, table: Table, rows: pa.RecordBatch) -> None:
        self.table, self.rows, self.jobs = table, rows, job_keys(rows)
        ignored = (*_NOT_IN_EVERY_RELEASE, *_BY_SETTINGS)
        compared = digests(rows, (name for name in table.schema.names if name not in ignored))
        self.compared = mix(compared, self.jobs)

    @cached_property
    def folders(self) -> Keys:
        """A hash of each row's job and date."""
        return mix(self.jobs, days_of(self.table.micros(self.rows)).astype(np.uint64))

    def whole(self) -> Keys:
        ignored = () if self.table is EVENTS else (*_NOT_IN_EVERY_RELEASE, *_BY_SETTINGS)
        return mix(self.compared, digests(self.rows, ignored))

    def billed(self) -> Keys:
        """0 for a run that costs nothing."""
        amounts = [pc.round(self.rows[n].fill_null(0), _DECIMALS) for n in _BILLED_AMOUNTS]
        billed = digests(pa.record_batch(amounts, list(_BILLED_AMOUNTS)))
        billed = mix(billed, digests(self.rows, ("task_id", "state", "ended_at")))
        return billed * (amounts[0].to_numpy() > 0) if self.table is RUNS else billed


class Pair:
    """One table's rows of the same jobs."""

    def __init__(self, table: Table, stored: pa.RecordBatch, right: pa.RecordBatch) -> None:
        self.table, self._stored, self._right = table, _Side(table, stored), _Side(table, right)

    def jobs(self) -> Keys:
        return np.append(self._stored.jobs, self._right.jobs)

    def differing(self) -> Keys:
        return _unequal(self.jobs(), self._stored.compared, self._right.compared)

    def differing_in_the_bill(self) -> Keys:
        return _unequal(self.jobs(), self._stored.billed(), self._right.billed())

    def revised(self) -> Keys:
        """The jobs that have a stored row which is not right."""
        return self._stored.jobs[~among(self._stored.compared, np.sort(self._right.compared))]

    def of_jobs(self, sorted_keys: Keys) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        stored, right = (s.rows.filter(among(s.jobs, sorted_keys)) for s in self._sides)
        return stored, right

    def to_replace(self, sorted_keys: Keys) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """All of a job's rows on a date where any differs: their order breaks ties in a replay."""
        folders = np.append(self._stored.folders, self._right.folders)
        unequal = _unequal(folders, self._stored.whole(), self._right.whole())
        stored, right = (
            side.rows.filter(among(side.jobs, sorted_keys) & among(side.folders, unequal))
            for side in self._sides
        )
        return stored, right

    @property
    def _sides(self) -> tuple[_Side, _Side]:
        return self._stored, self._right


def _unequal(groups: Keys, stored: Keys, right: Keys) -> Keys:
    """The groups in which the two do not have the same digests. `groups` is for both, in turn."""
    if not len(groups):
        return groups
    order = np.argsort(groups)
    firsts = Segments.of_equal(groups[order]).first
    sums = np.add.reduceat(np.append(stored, np.uint64(0) - right)[order], firsts)
    return distinct(groups[order][firsts][sums != 0])


def in_words(sorted_keys: Keys, pairs: list[Pair]) -> list[str]:
    """What each of these jobs has, and what its events give."""
    names: dict[int, str] = {}
    sides: dict[tuple[int, int], dict[str, list[dict[str, object]]]] = {}
    for pair in pairs if len(sorted_keys) else ():
        for side, rows in enumerate(pair.of_jobs(sorted_keys)):
            shown = [
                n for n in ("cluster", "job_id", "state", "cpu_hours") if n in rows.schema.names
            ]
            for key, row in zip(
                job_keys(rows).tolist(), rows.select(shown).to_pylist(), strict=True
            ):
                names[key] = f"job {row['job_id']} of cluster {row['cluster']}"
                sides.setdefault((key, side), {}).setdefault(pair.table.name, []).append(row)
    texts = []
    for key, name in sorted(names.items(), key=lambda item: item[1]):
        stored, right = (_described(sides.get((key, side), {})) for side in (0, 1))
        if stored == right:
            texts.append(f"{name} has {stored}, and differs from its events in other ways")
        else:
            texts.append(f"{name} has {stored}, and its events give {right}")
    return texts


def _described(rows: dict[str, list[dict[str, object]]]) -> str:
    endings = " and ".join(str(row["state"]) for row in rows.get(JOBS.name, ())[:3])
    hours = sum(h for row in rows.get(RUNS.name, ()) if isinstance(h := row["cpu_hours"], float))
    tasks = f", {len(rows[TASKS.name]):,} ended tasks" if TASKS.name in rows else ""
    return (
        f"{hours:,.6g} CPU hours{tasks} and {f'the ending {endings}' if endings else 'no ending'}"
    )
