"""Carries fields on to later events: the job's, the run's, and labels, which merge."""

from collections import defaultdict
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Mask,
    choose,
    is_set,
    offsets,
    only,
    pick,
    unnest,
)
from stream_svc.columnar.coded import Coded
from stream_svc.engine.plan import Disposition
from stream_svc.engine.rules import IS_OPEN
from stream_svc.engine.timeline import Timeline
from stream_svc.model.event import CARRIED, MAX_MAP_ENTRIES, OF_THE_RUN, RUN_END_LABEL
from stream_svc.model.lifecycle import EventType


class _Places(NamedTuple):
    """Where each row of a timeline finds a field's value."""

    in_force: Ints
    """The job's or run's value after the row."""
    showing: Ints
    """The value for the row in `events` or `runs`. A late event shows its own, to no effect."""


class Carried:
    """The fields along a timeline. Those that are set in the same rows share their places."""

    def __init__(self, line: Timeline) -> None:
        alike: dict[bytes, dict[str, Coded]] = defaultdict(dict)
        for name in CARRIED:
            if name != "labels":
                values = line.values(name)
                alike[np.packbits(values.is_set).tobytes()][name] = values
        self._groups = [
            (fields, _of_the_job(line, _rows_with(next(iter(fields.values())), line)))
            for fields in alike.values()
        ]
        for name in OF_THE_RUN:
            values = line.values(name)
            self._groups.append(({name: values}, _of_the_run(line, name, _rows_with(values, line))))
        labels, places = _labels(line)
        self._groups.append(({"labels": labels}, places))

    def in_force(self, name: str) -> Coded:
        """One field, after every row."""
        fields, places = next(group for group in self._groups if name in group[0])
        return fields[name].pick(places.in_force)

    def in_force_at(self, rows: Ints) -> dict[str, Coded]:
        return self._at([places.in_force.take(rows) for _, places in self._groups])

    def shown_at(self, rows: Ints) -> dict[str, Coded]:
        return self._at([places.showing.take(rows) for _, places in self._groups])

    def _at(self, places: list[Ints]) -> dict[str, Coded]:
        return {
            name: values.pick(at)
            for (fields, _), at in zip(self._groups, places, strict=True)
            for name, values in fields.items()
        }


def _rows_with(values: Coded, line: Timeline) -> Mask:
    return pick(values.is_set, line.origin, False)


def _of_the_job(line: Timeline, has: Mask) -> _Places:
    if not has.any():
        return _Places(line.origin, line.origin)
    source = line.lives.latest(has & (line.counts | line.is_kept))
    if (fills := has & (line.plan.disposition == Disposition.FILLS)).any():
        source = np.where(source == UNKNOWN, line.lives.latest(fills), source)
    in_force = pick(line.origin, source)
    return _Places(in_force, choose(has, line.origin, in_force))


def _of_the_run(line: Timeline, name: str, has: Mask) -> _Places:
    if not has.any():
        return _Places(line.origin, line.origin)
    # A sample's node is the host that was sampled, and part of the event's identity.
    inherits = (
        line.of_a_run & (line.plan.event_type != EventType.USAGE)
        if name == "node"
        else line.of_a_run
    )
    sets = has & (line.is_kept | (line.counts & inherits))
    in_force = pick(line.origin, line.runs.latest(sets))
    return _Places(in_force, choose(has, line.origin, only(inherits, in_force)))


def _labels(line: Timeline) -> tuple[Coded, _Places]:
    values = line.values("labels")
    has = _rows_with(values, line)
    fills = line.plan.disposition == Disposition.FILLS
    source = line.lives.latest(has & (line.counts | line.is_kept | fills))
    base = line.lives.previous(source)
    in_force, showing = line.origin.copy(), line.origin.copy()

    sheds = _shedding(line, values, has)
    rows = np.flatnonzero((has & (base != UNKNOWN)) | sheds)
    if len(rows):
        # A job that only repeats its labels has nothing to merge.
        codes, life = values.distinct().pick(line.origin).codes, line.lives.of_row[rows]
        rows = rows[np.isin(life, life[sheds[rows] | (codes[rows] != codes[base[rows]])])]
    if len(rows):
        involved = np.setdiff1d(np.append(rows, base[rows]), UNKNOWN)
        as_dicts = _dicts(values.take(line.origin[involved]).as_array())
        labels = dict(zip(involved.tolist(), as_dicts, strict=True))
        merged: list[dict[str, str]] = []
        for row, earlier in zip(rows.tolist(), base[rows].tolist(), strict=True):
            own, before = labels[row], labels.get(earlier, {})
            labels[row] = shown = before | own
            in_force[row] = showing[row] = len(values) + len(merged)
            merged.append(shown)
            if fills[row] or sheds[row] or len(shown) > MAX_MAP_ENTRIES:
                # A late `submitted` supplies only the keys that the job lacks.
                kept = shown | before if fills[row] else shown
                labels[row] = dict(islice(kept.items(), MAX_MAP_ENTRIES))
                if sheds[row]:
                    labels[row].pop(RUN_END_LABEL, None)
                in_force[row] += 1
                merged.append(labels[row])
        values = Coded.concat([values, Coded.of(_maps(merged))])
    in_force = pick(in_force, source)
    return values, _Places(in_force, choose(has, showing, in_force))


def _shedding(line: Timeline, labels: Coded, has: Mask) -> Mask:
    """The rows that end a run, but not its job, with the label that is that run's alone."""
    sheds: Mask = has & line.closes & IS_OPEN[line.state]
    if sheds.any():
        own = labels.take(line.origin[sheds]).as_array()
        sheds[sheds.copy()] = is_set(pc.map_lookup(own, RUN_END_LABEL, "first"))
    return sheds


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
