"""Gathers all the rows of some jobs, a bundle of whole jobs at a time, reading each date once."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Keys, Mask, as_ints, concat, empty_batch, stable_order
from stream_svc.columnar.segments import among, distinct, grouped
from stream_svc.columnar.sizes import USUAL_BYTES, coalesced
from stream_svc.corrections.cut import Cut, joined_batches, rows_where
from stream_svc.corrections.job_index import ID_COLUMNS, NO_KEYS, JobIndex, union
from stream_svc.engine.identity import job_keys
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.spill import Packed, Spill
from stream_svc.model.tables import EVENTS, JOBS, RETAINED_EVENTS, RUNS, TASKS, Table, conformed

OF_A_JOB = (EVENTS, RUNS, JOBS, TASKS)
"""The tables that a replay gives."""
WITH_A_JOBS_ROWS = (*OF_A_JOB, RETAINED_EVENTS)
_BUNDLE_EVENTS, _BUNDLE_BYTES = 100_000, 96 * 2**20
_USUAL_EVENTS_PER_JOB, _COPIES_OF_LARGE_VALUES = 5, 12
_SMALL_FILE_BYTES = 32 * 2**10
_NEW = "new"


class Bundle(NamedTuple):
    keys: Keys
    stored: dict[str, pa.RecordBatch]
    """By table. Only rows on the dates of a job's events are its."""
    new: pa.RecordBatch


class NewEvents:
    """Events that are to be added. They are kept with the columns of `events`."""

    def __init__(self) -> None:
        self._spill = Spill()
        self._parts: list[Packed] = []
        self.places: dict[str, list[Keys]] = defaultdict(list)
        self.count = 0

    def add(self, events: pa.RecordBatch) -> None:
        if not len(events):
            return
        self._parts.append(self._spill.pack(conformed(events, EVENTS.schema)))
        self.count += len(events)
        keys = job_keys(events)
        for day, rows in grouped(days_of(as_ints(events["time"]))):
            self.places[date_text(day)].append(distinct(keys[rows]))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self._spill.unpack, self._parts)

    def jobs(self) -> Keys:
        return union(keys for parts in self.places.values() for keys in parts)


class _Part(NamedTuple):
    bundle: int
    packed: Packed
    weight: int
    """Its bytes. Large values count several times, since every stage of a replay copies them."""


class Gathering:
    def __init__(self, cut: Cut, sorted_keys: Keys, new: NewEvents) -> None:
        """The keys must include those of the new events."""
        self._cut, self._keys, self._new, self._spill = cut, sorted_keys, new, Spill()
        self._bundle_of_key = np.empty(0, np.int64)
        self._parts: dict[int, dict[str, list[_Part]]] = defaultdict(lambda: defaultdict(list))

    async def bundles(self, index: JobIndex, progress: ProgressBar) -> AsyncIterator[Bundle]:
        places = await index.places_of(self._cut, self._keys)
        for date, parts in self._new.places.items():
            places[date] = union([places.get(date, NO_KEYS), *parts])
        dates = sorted(places)
        complete_on, advance = self._divide(dates, places), progress(len(dates))
        for events in self._new:
            self._keep(_NEW, self._packed(events))
        numbers = {date: number for number, date in enumerate(dates)}
        async for day in self._cut.days(dates, WITH_A_JOBS_ROWS):
            number, wanted = numbers[day.date], places.pop(day.date)
            for table in OF_A_JOB:

                def is_wanted(rows: pa.RecordBatch, wanted: Keys = wanted) -> Mask:
                    return among(job_keys(rows), wanted)

                parts_of = partial(self._parts_of, table, is_wanted)
                source = self._cut.log_on(day.date) if table is EVENTS else table
                self._keep(table.name, await day.read_together(source, parts_of))
            for bundle, keys in complete_on.pop(number, ()):
                for whole in self._assembled(bundle, keys):
                    yield whole
            advance(1)

    def _divide(
        self, dates: list[str], places: dict[str, Keys]
    ) -> dict[int, list[tuple[int, Keys]]]:
        """Jobs whose events end on the same few dates share a bundle, so few bundles wait."""
        last, weight = np.zeros(len(self._keys), np.int32), np.zeros(len(self._keys), np.float32)
        for number, date in enumerate(dates):
            at = np.searchsorted(self._keys, places[date])
            last[at] = number
            weight[at] += _USUAL_EVENTS_PER_JOB
        order = stable_order(last)
        self._bundle_of_key = np.empty(len(order), np.int32)
        self._bundle_of_key[order] = np.cumsum(weight[order], dtype=np.float64) // _BUNDLE_EVENTS
        complete_on = defaultdict(list)
        for bundle, at in grouped(self._bundle_of_key):
            complete_on[int(last[at].max())].append((bundle, self._keys[at]))
        return complete_on

    def _parts_of(
        self, table: Table, is_wanted: Callable[[pa.RecordBatch], Mask], files: Iterator[bytes]
    ) -> list[_Part]:
        """Choosing rows has a cost for each call, so small files are joined first."""

        def candidates() -> Iterator[pa.RecordBatch]:
            for are_small, some in groupby(files, lambda data: len(data) < _SMALL_FILE_BYTES):
                if are_small:
                    yield from joined_batches(some, table, table.schema.names)
                else:
                    for data in some:
                        yield from rows_where(data, table, ID_COLUMNS, is_wanted)

        parts: list[_Part] = []
        for rows in coalesced(candidates()):
            wanted = is_wanted(rows)
            parts += self._packed(rows if wanted.all() else rows.filter(wanted))
        return parts

    def _packed(self, rows: pa.RecordBatch) -> list[_Part]:
        numbers = self._bundle_of_key[np.searchsorted(self._keys, job_keys(rows))]
        pieces = (
            (n, rows if len(at) == len(rows) else rows.take(at)) for n, at in grouped(numbers)
        )
        return [_Part(n, self._spill.pack(piece), _weight(piece)) for n, piece in pieces]

    def _keep(self, name: str, parts: list[_Part]) -> None:
        for part in parts:
            self._parts[part.bundle][name].append(part)

    def _assembled(self, bundle: int, keys: Keys) -> Iterator[Bundle]:
        """As several, if its jobs have many events or large ones."""
        parts = self._parts.pop(bundle, {})
        count = sum(part.weight for some in parts.values() for part in some) // _BUNDLE_BYTES + 1
        pieces: dict[tuple[int, str], list[Packed]] = defaultdict(list)
        for name, some in parts.items():
            for part in some:
                if count == 1:
                    pieces[0, name].append(part.packed)
                    continue
                rows = self._taken(part.packed)
                for number, at in grouped((job_keys(rows) % count).astype(np.int64)):
                    pieces[number, name].append(self._spill.pack(rows.take(at)))

        def rows_of(number: int, name: str, schema: pa.Schema) -> pa.RecordBatch:
            return concat([*map(self._taken, pieces[number, name])] or [empty_batch(schema)])

        for number, at in grouped((keys % count).astype(np.int64)):
            stored = {table.name: rows_of(number, table.name, table.schema) for table in OF_A_JOB}
            yield Bundle(keys[at], stored, rows_of(number, _NEW, EVENTS.schema))

    def _taken(self, packed: Packed) -> pa.RecordBatch:
        rows = self._spill.unpack(packed)
        self._spill.release(packed)
        return rows


def _weight(rows: pa.RecordBatch) -> int:
    size: int = rows.nbytes
    return size + _COPIES_OF_LARGE_VALUES * max(size - 2 * USUAL_BYTES * len(rows), 0)
