"""Fields that hold beyond their own event: the job's, the run's, and labels, which merge."""

from dataclasses import dataclass
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa

from stream_svc.jobs.plan import Verdict
from stream_svc.jobs.timeline import Timeline
from stream_svc.model.columns import (
    UNKNOWN,
    Ints,
    is_set,
    never_null,
    offsets,
    pick,
    take,
    unnest,
)
from stream_svc.model.event import CARRIED, MAX_MAP_ENTRIES, OF_THE_RUN
from stream_svc.model.lifecycle import Step


@dataclass(frozen=True)
class Carried:
    """A field along a timeline, as places in `values`."""

    values: pa.Array
    holding: Ints
    """The job's or run's value after each row."""
    showing: Ints
    """The value for the row in `events`. A late event shows its own, though it changes nothing."""

    def held_at(self, rows: Ints) -> pa.Array:
        return self._take(self.holding[rows])

    def shown_at(self, rows: Ints) -> pa.Array:
        return self._take(self.showing[rows])

    def _take(self, places: Ints) -> pa.Array:
        taken = take(self.values, places)
        return never_null(taken) if pa.types.is_map(taken.type) else taken


def carry_fields(line: Timeline) -> dict[str, Carried]:
    fields = {name: _of_the_job(line, name) for name in CARRIED if name != "labels"}
    fields |= {name: _of_the_run(line, name) for name in OF_THE_RUN}
    return fields | {"labels": _labels(line)}


def _of_the_job(line: Timeline, name: str) -> Carried:
    values = line.values(name)
    if values.null_count == len(values):
        nowhere = np.full(len(line.origin), UNKNOWN)
        return Carried(values, nowhere, nowhere)
    has = pick(is_set(values), line.origin, False)
    source = line.lives.latest(has & (line.counts | line.is_kept))
    if (fills := has & (line.plan.verdict == Verdict.FILLS)).any():
        source = np.where(source == UNKNOWN, line.lives.latest(fills), source)
    holding = pick(line.origin, source)
    return Carried(values, holding, np.where(has, line.origin, holding))


def _of_the_run(line: Timeline, name: str) -> Carried:
    values = line.values(name)
    has = pick(is_set(values), line.origin, False)
    # A sample's node is the host that was sampled, and part of the event's identity.
    own_only = (line.plan.step == Step.USAGE) & (name == "node")
    sets = has & (line.is_kept | (line.counts & line.of_a_run & ~own_only))
    holding = pick(line.origin, line.runs.latest(sets))
    inherited = np.where(line.of_a_run & ~own_only, holding, UNKNOWN)
    return Carried(values, holding, np.where(has, line.origin, inherited))


def _labels(line: Timeline) -> Carried:
    values = line.values("labels")
    has = pick(is_set(values), line.origin, False)
    fills = line.plan.verdict == Verdict.FILLS
    source = line.lives.latest(has & (line.counts | line.is_kept | fills))
    base = line.lives.previous(source)
    holding, showing = line.origin.copy(), line.origin.copy()

    rows = np.flatnonzero(has & (base != UNKNOWN))
    if len(rows):
        involved = np.union1d(rows, base[rows])
        as_dicts = _dicts(values.take(line.origin[involved]))
        labels = dict(zip(involved.tolist(), as_dicts, strict=True))
        merged: list[dict[str, str]] = []
        for row, earlier in zip(rows.tolist(), base[rows].tolist(), strict=True):
            own, before = labels[row], labels[earlier]
            labels[row] = shown = before | own
            holding[row] = showing[row] = len(values) + len(merged)
            merged.append(shown)
            if fills[row] or len(shown) > MAX_MAP_ENTRIES:
                # A late `submitted` supplies only the keys that the job lacks.
                kept = shown | before if fills[row] else shown
                labels[row] = dict(islice(kept.items(), MAX_MAP_ENTRIES))
                holding[row] += 1
                merged.append(labels[row])
        values = pa.concat_arrays([values, _maps(merged)])
    holding = pick(holding, source)
    return Carried(values, holding, np.where(has, showing, holding))


def _dicts(maps: pa.Array) -> list[dict[str, str]]:
    _, keys, items = unnest(maps)
    entries = list(zip(keys.to_pylist(), items.to_pylist(), strict=True))
    return [dict(entries[start:end]) for start, end in pairwise(offsets(maps).tolist())]


def _maps(dicts: list[dict[str, str]]) -> pa.Array:
    return pa.MapArray.from_arrays(
        np.cumsum([0, *map(len, dicts)], dtype=np.int32),
        pa.array(list(chain.from_iterable(dicts)), pa.string()),
        pa.array(list(chain.from_iterable(map(dict.values, dicts))), pa.string()),
    )
