"""Compares what the streams hold of some jobs with what a replay leaves, and amends it."""

import asyncio

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.clock import wall_micros
from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Keys,
    as_arrow,
    as_ints,
    as_mask,
    concat,
    empty_batch,
    is_set,
    only,
    pick,
    take,
    with_column,
)
from stream_svc.columnar.hashing import digests
from stream_svc.columnar.segments import equal_pairs, is_last, places_in
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.reuses import are_beginnings
from stream_svc.engine.amendments import cancelling
from stream_svc.engine.identity import entity_keys
from stream_svc.engine.rules import IS_ENDED, IS_OPEN
from stream_svc.engine.view import StateView
from stream_svc.lake import format as fmt
from stream_svc.lake.amendments import ADDRESSED
from stream_svc.lake.downloads import one_ahead, portions, weight_of
from stream_svc.lake.store import MANY, in_parallel
from stream_svc.model.frame import small_joined
from stream_svc.model.tables import LONG

HELD = np.dtype(
    [
        *(("job_key", "u8"), ("key", "u8"), ("digest", "u8")),
        *(("first_time", "i8"), ("last_time", "i8"), ("stream", "i4"), ("state", "i1")),
    ]
)
"""What is needed of a row in a stream's state. `stream` is a place in `JobState.streams`."""
_COMPARED = [
    name
    for name in StateView.SCHEMA.names
    # These depend on arrival or on settings, or an earlier release's state lacks them.
    if name not in ("heard_at", "last_usage_key", "start_eligible_at") and "_below_" not in name
]


def rows_in(state: StateView) -> pa.RecordBatch:
    """In the order of their keys."""
    batches = [rows.as_batch().cast(state.SCHEMA) for rows in state.rows_of(None)]
    return concat(batches or [empty_batch(state.SCHEMA)]).sort_by("key")


class JobState:
    def __init__(self, cut: Cut) -> None:
        self._cut, self._made_at = cut, wall_micros()
        self.streams = sorted({*cut.commits, fmt.INGEST_STREAM})
        self._held = np.empty(0, HELD)
        self._new: list[pa.RecordBatch] = []
        by_age = sorted(filter(fmt.kafka_partition, self.streams), key=fmt.kafka_incarnation)
        self._reader_of = {fmt.kafka_partition(one): self.streams.index(one) for one in by_age}

    async def load(self, sorted_job_keys: Keys) -> None:
        def files(stream: str) -> list[fmt.StateFile]:
            return [file for file in self._cut.commits[stream].state if file.part == "jobs"]

        async def download(streams: list[str]) -> dict[str, StateView]:
            views = await in_parallel(self._cut.job_state, streams, MANY)
            return dict(zip(streams, views, strict=True))

        parts = [self._held]
        planned = portions(self._cut.commits, lambda stream: weight_of(files(stream)))
        async for states in one_ahead(download, planned, files):
            parts += await asyncio.to_thread(self._held_in, states, sorted_job_keys)
        held = np.concatenate(parts)
        self._held = held[np.argsort(held["job_key"], kind="stable")]

    def _held_in(self, states: dict[str, StateView], sorted_job_keys: Keys) -> list[np.ndarray]:
        parts = (
            part.with_columns(stream=np.full(len(part), self.streams.index(stream)))
            for stream, state in states.items()
            for part in state.rows_of(sorted_job_keys)
        )
        return [
            _summed_up(
                rows["stream"],
                rows.select(StateView.SCHEMA.names).as_batch().cast(StateView.SCHEMA),
            )
            for rows in small_joined(parts)
        ]

    def summed_up(self, stream: str, rows: pa.RecordBatch) -> np.ndarray:
        return _summed_up(self.streams.index(stream), rows)

    def held(self, sorted_job_keys: Keys) -> np.ndarray:
        found: np.ndarray = self._held[equal_pairs(sorted_job_keys, self._held["job_key"])[1]]
        return found

    def settle(self, held: np.ndarray, right: pa.RecordBatch, events: pa.RecordBatch) -> np.ndarray:
        """Make each job or task open in one stream if it is open in `right`, and else in none.

        Return the rows that were wrongly open or wrongly not, as they were held.
        """
        keys, state = right["key"].to_numpy(), as_ints(right["state"])
        owner = np.where(IS_OPEN[state], self._owners(right, events), UNKNOWN)
        at = places_in(held["key"], keys)
        is_owners = pick(owner, at) == held["stream"]
        has_ended = pick(IS_ENDED[state], at, False)
        is_stale = np.where(
            is_owners,
            held["digest"] != pick(_digests(right), at, 0),
            IS_OPEN[held["state"]] | ~has_ended,
        )
        lacking = np.setdiff1d(np.flatnonzero(owner != UNKNOWN), at[is_owners])
        absent = np.zeros(len(lacking), HELD)
        absent["key"], absent["job_key"] = keys[lacking], right["job_key"].to_numpy()[lacking]
        absent["stream"], absent["last_time"] = owner[lacking], UNKNOWN
        is_replaced = is_stale & (is_owners | has_ended)
        self.replace(
            np.append(held[is_replaced], absent), right.take(np.append(at[is_replaced], lacking))
        )
        self.cancel(held[is_stale & ~is_replaced])
        return np.append(held[is_stale & (is_owners | IS_OPEN[held["state"]])], absent)

    def cancel(self, held: np.ndarray) -> None:
        self.replace(held, cancelling(held["key"].copy(), held["job_key"].copy()))

    def replace(self, held: np.ndarray, rows: pa.RecordBatch) -> None:
        if not len(held):
            return
        rows = with_column(rows, "heard_at", pa.repeat(pa.scalar(self._made_at, LONG), len(rows)))
        # Labels can be large. Of an ended job, only a late event's row would show them.
        has_labels = only(~IS_ENDED[as_ints(rows["state"])], np.arange(len(rows)))
        rows = with_column(rows, "labels", take(rows["labels"], has_labels))
        address = [
            pa.array(held["state"].copy()),
            as_arrow(held["last_time"].copy(), ADDRESSED.field("was_time").type),
            pa.array(self.streams).take(held["stream"].copy()),
            pa.repeat(pa.scalar(self._cut.correction.seq, LONG), len(rows)),
        ]
        self._new.append(pa.RecordBatch.from_arrays([*rows.columns, *address], schema=ADDRESSED))

    async def amendments(self) -> list[pa.RecordBatch] | None:
        """The new ones and those that still wait; None if there are no new ones."""
        if not self._new:
            return None
        new, earlier, waiting = concat(self._new), await self._cut.amendments(), []
        for stream in self.streams:
            taken_in = self._cut.commits.get(stream, fmt.Commit()).corrections
            if len(rows := earlier.waiting_for(stream, taken_in)):
                waiting += _leading_to(rows, new.filter(pc.equal(new["stream"], stream)))
        return [*waiting, new]

    def _owners(self, right: pa.RecordBatch, events: pa.RecordBatch) -> Ints:
        """The stream that read each one's last lifecycle event from Kafka, or else `ingest`."""
        owners = np.full(len(right), self.streams.index(fmt.INGEST_STREAM))
        is_a_move = as_mask(pc.not_equal(events["event"], "usage"))
        begins = are_beginnings(events)[is_a_move]
        events = events.select(
            ["cluster", "job_id", "task_id", "time", "source", "source_partition"]
        ).filter(is_a_move)
        at, time = places_in(entity_keys(events), right["key"].to_numpy()), as_ints(events["time"])
        # An earlier job of the same id says nothing about this one.
        began_at, begins = as_ints(right["submitted_at"]).copy(), begins & (at != UNKNOWN)
        np.maximum.at(began_at, at[begins], time[begins])
        is_current = (time >= pick(began_at, at)) & is_set(events["source_partition"])
        is_open = pick(IS_OPEN[as_ints(right["state"])], at, False)
        rows = np.flatnonzero(is_current & is_open)
        rows = rows[is_last(at[rows].astype(np.uint64))]
        sources = (events[name].take(rows).to_pylist() for name in ("source", "source_partition"))
        for place, partition in zip(at[rows].tolist(), zip(*sources, strict=True), strict=True):
            owners[place] = self._reader_of.get(partition, owners[place])
        return owners


def _summed_up(stream: int | Ints, rows: pa.RecordBatch) -> np.ndarray:
    held = np.empty(len(rows), HELD)
    held["job_key"], held["key"] = rows["job_key"].to_numpy(), rows["key"].to_numpy()
    held["last_time"], held["state"] = as_ints(rows["last_time"]), as_ints(rows["state"])
    times = (rows[name].cast(LONG) for name in ("submitted_at", "started_at", "last_time"))
    held["first_time"] = as_ints(pc.min_element_wise(*times))
    held["digest"], held["stream"] = _digests(rows), stream
    return held


def _digests(rows: pa.RecordBatch) -> Keys:
    return digests(rows, _COMPARED)


def _leading_to(waiting: pa.RecordBatch, new: pa.RecordBatch) -> list[pa.RecordBatch]:
    """Whether or not the stream has taken in an earlier amendment, it ends up with the new row."""
    new = new.sort_by("key")
    at = places_in(waiting["key"].to_numpy(), new["key"].to_numpy())
    outdated, replaced = waiting.filter(at != UNKNOWN), new.take(at[at != UNKNOWN])
    for name in ("was_state", "was_time", "after_correction"):
        replaced = with_column(replaced, name, outdated[name])
    return [waiting.filter(at == UNKNOWN), replaced]
