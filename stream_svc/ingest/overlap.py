"""Finds what the lake already has of an import, however old it is and however it got there."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from stream_svc.columnar.arrays import (
    UNKNOWN,
    Ints,
    Keys,
    Mask,
    as_ints,
    as_mask,
    is_set,
    only,
    with_column,
)
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.cut import Cut, batches_of
from stream_svc.corrections.job_index import JobIndex, union
from stream_svc.corrections.retellings.slurm import DETAILS, FORMATS, WITH_USAGE
from stream_svc.engine.identity import IDENTIFYING_COLUMNS, identify
from stream_svc.engine.rules import IS_ENDING
from stream_svc.ingest.spool import Spool
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import read_rows
from stream_svc.model.lifecycle import EventType
from stream_svc.model.tables import EVENTS, REJECTS

_EVERY_DETAIL, _ROWS_AT_ONCE = 2 ** len(DETAILS) - 1, 20_000


class Overlap(NamedTuple):
    known_jobs: Keys
    """The lake has events of these ids."""
    is_stored: Mask
    """For each event."""
    imports: list[int]
    """Those that stored them."""
    adding_usage: Keys
    """Events that count as new, as when sacct repeats jobcomp's ending and adds its DETAILS."""


async def overlap_with(
    cut: Cut, index: JobIndex, spool: Spool, replaced_import: int | None
) -> Overlap:
    histories, known = spool.histories, list[tuple[Keys, Ints]]()
    places = await index.places_of(cut, distinct(histories.job_key))
    is_stored, imports = np.zeros(len(histories.time), np.bool_), set()
    if places:
        keys = np.sort(histories.event_key)
        for date in map(date_text, np.unique(days_of(histories.time)).tolist()):
            found = (
                await (await cut.on(date)).read(EVENTS, partial(_among, keys))
                if date in places
                else []
            )
            for stored, by_import, details in found:
                stays = by_import != replaced_import
                known.append((stored[stays], details[stays]))
                imports.update(np.unique(by_import).tolist())
        is_stored = among(histories.event_key, union(stored for stored, _ in known))
    adds_usage = _adding_details(spool, known)
    return Overlap(
        union(places.values()),
        is_stored & ~adds_usage,
        sorted(imports - {UNKNOWN, replaced_import}),
        distinct(histories.event_key[adds_usage]),
    )


def named_by_details(events: pa.RecordBatch) -> pa.RecordBatch:
    """So that an end which adds some details is no duplicate of one that has added others."""
    if not (adds := as_mask(pc.equal(events["event_id"], WITH_USAGE))).any():
        return events
    ids = pc.binary_join_element_wise(WITH_USAGE, pa.array(_details(events)).cast(pa.string()), " ")
    return with_column(events, "event_id", pc.if_else(adds, ids, events["event_id"]))


def _details(events: pa.RecordBatch) -> Ints:
    """A bit for each that is set."""
    bits: Ints = np.sum([is_set(events[name]) << bit for bit, name in enumerate(DETAILS)], axis=0)
    return bits


def _adding_details(spool: Spool, stored: list[tuple[Keys, Ints]]) -> Mask:
    """The ends of runs that have a detail which none of their stored duplicates has."""
    keys = spool.histories.event_key
    lacking = union(some[details != _EVERY_DETAIL] for some, details in stored)
    adds = among(keys, lacking)
    if adds.any():
        rows = np.flatnonzero(adds)
        missing = np.zeros(len(rows), np.int64)
        for bit in (1 << place for place in range(len(DETAILS))):
            having = union(some[details & bit != 0] for some, details in stored)
            missing += bit * ~among(keys[rows], having)
        slices = spool.in_slices(only(adds, np.arange(len(keys)) // _ROWS_AT_ONCE))
        adds[rows] = np.concatenate([_details(events) for _, events in slices]) & missing != 0
    return adds


def _among(sorted_keys: Keys, data: bytes) -> list[tuple[Keys, Ints, Ints]]:
    """The keys, their imports, and their details. A repeat can add only to the end of Slurm's."""
    found = []
    for rows in batches_of(
        data, EVENTS, (*IDENTIFYING_COLUMNS, "import_id", "source_format", *DETAILS)
    ):
        is_slurms = as_mask(pc.is_in(rows["source_format"], pa.array(FORMATS)))
        ids = pc.if_else(
            is_slurms & as_mask(pc.starts_with(rows["event_id"], WITH_USAGE)),
            None,
            rows["event_id"],
        )
        identity = identify(with_column(rows, "event_id", ids))
        stored, kinds = identity.event_key, identity.event_type
        is_end = IS_ENDING[kinds] | np.isin(kinds, (EventType.REQUEUED, EventType.PREEMPTED))
        details = np.where(is_slurms & is_end & ~is_set(ids), _details(rows), _EVERY_DETAIL)
        is_ours = among(stored, sorted_keys)
        found.append((stored[is_ours], as_ints(rows["import_id"])[is_ours], details[is_ours]))
    return found


async def new_rejects(store: Store, rejects: pa.RecordBatch) -> pa.RecordBatch:
    """Those that no earlier import stored. Lines move between overlapping files; bytes do not."""
    if not len(rejects):
        return rejects
    stored: Counter[int] = Counter()
    async for rows in read_rows(store, REJECTS, ["source", "reason", "payload"], lambda _: True):
        stored.update(_fingerprints(rows))
    new = []
    for fingerprint in _fingerprints(rejects):
        stored[fingerprint] -= 1
        new.append(stored[fingerprint] < 0)
    return rejects.filter(new)


def _fingerprints(rejects: pa.RecordBatch) -> list[int]:
    columns = (rejects[name].to_pylist() for name in ("source", "reason", "payload"))
    return [
        xxh3_64_intdigest(f"{source} {reason}".encode() if payload is None else payload)
        for source, reason, payload in zip(*columns, strict=True)
    ]
