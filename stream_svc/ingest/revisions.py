"""Repeats of Slurm's events that say more than the lake's copies, and so are no duplicates.

A run's end may add DETAILS, as when sacct repeats jobcomp's. The start of a job that still runs may
have a time limit that has since been extended.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.columnar.arrays import (
    Floats,
    Ints,
    Keys,
    Mask,
    as_floats,
    as_mask,
    is_set,
    with_column,
)
from stream_svc.columnar.segments import Segments
from stream_svc.corrections.retellings.slurm import DETAILS, FORMATS, WITH_LIMIT, WITH_USAGE
from stream_svc.engine.identity import identify
from stream_svc.engine.rules import IS_ENDING
from stream_svc.model.lifecycle import EventType

COLUMNS = ("source_format", "time_limit_seconds", *DETAILS)
"""What `Said.of_stored` needs, beside an event's identity."""
_EVERY_DETAIL = 2 ** len(DETAILS) - 1


class Said(NamedTuple):
    """What stored events say. One that no repeat can revise says everything."""

    keys: Keys
    details: Ints
    time_limits: Floats

    @classmethod
    def of_stored(cls, rows: pa.RecordBatch) -> "Said":
        """A revision has the key of the event that it revises."""
        is_slurms = as_mask(pc.is_in(rows["source_format"], pa.array(FORMATS)))
        revises = pc.match_substring_regex(rows["event_id"], f"^({WITH_USAGE}|{WITH_LIMIT})")
        ids = pc.if_else(is_slurms & as_mask(revises), None, rows["event_id"])
        identity = identify(with_column(rows, "event_id", ids))
        kinds, is_plain = identity.event_type, is_slurms & ~is_set(ids)
        is_end = IS_ENDING[kinds] | np.isin(kinds, (EventType.REQUEUED, EventType.PREEMPTED))
        limits = np.nan_to_num(as_floats(rows["time_limit_seconds"]), nan=np.inf)
        return cls(
            identity.event_key,
            np.where(is_plain & is_end, _details(rows), _EVERY_DETAIL),
            np.where(is_plain & (kinds == EventType.RUNNING), limits, np.inf),
        )

    @classmethod
    def revisable(cls, parts: list["Said"]) -> "Said":
        """Sorted, with each key once and all that its events say, unless that is everything."""
        every = cls._make(map(np.concatenate, zip(*parts, strict=True)))
        every = every.take(np.argsort(every.keys))
        firsts = Segments.of_equal(every.keys).first
        details = np.bitwise_or.reduceat(every.details, firsts)
        said = cls(every.keys[firsts], details, np.maximum.reduceat(every.time_limits, firsts))
        return said.take((said.details != _EVERY_DETAIL) | (said.time_limits != np.inf))

    def take(self, rows: Ints | Mask) -> "Said":
        return Said._make(column[rows] for column in self)

    def are_revised_by(self, repeats: pa.RecordBatch) -> Mask:
        """Each repeat is of the event at its own place."""
        still_runs = is_set(repeats["labels"])  # only a record's last event has them
        is_extended = still_runs & (as_floats(repeats["time_limit_seconds"]) > self.time_limits)
        revises: Mask = is_extended | (_details(repeats) & ~self.details != 0)
        return revises


def as_revisions(events: pa.RecordBatch, revises: Mask) -> pa.RecordBatch:
    """The id says what each adds, so that it is no duplicate of another revision."""
    is_start = as_mask(pc.equal(events["event"], "running"))
    what = np.where(is_start, as_floats(events["time_limit_seconds"]), _details(events))
    ids = pc.binary_join_element_wise(
        pc.if_else(is_start, WITH_LIMIT, WITH_USAGE), pa.array(what).cast(pa.string()), " "
    )
    return with_column(events, "event_id", pc.if_else(revises, ids, events["event_id"]))


def _details(events: pa.RecordBatch) -> Ints:
    """A bit for each that is set."""
    bits: Ints = np.sum([is_set(events[name]) << bit for bit, name in enumerate(DETAILS)], axis=0)
    return bits
