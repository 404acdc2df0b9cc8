"""Finds what the lake already has of an import, however old it is and however it got there."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, as_ints, only
from stream_svc.columnar.segments import among, distinct, places_in
from stream_svc.corrections.cut import Cut, batches_of
from stream_svc.corrections.job_index import JobIndex, union
from stream_svc.engine.identity import IDENTIFYING_COLUMNS
from stream_svc.ingest import revisions
from stream_svc.ingest.revisions import Said
from stream_svc.ingest.spool import Spool
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import read_rows
from stream_svc.model.tables import EVENTS, REJECTS

_ROWS_AT_ONCE = 20_000


class Overlap(NamedTuple):
    known_jobs: Keys
    """The lake has events of these ids."""
    is_stored: Mask
    """For each event."""
    imports: list[int]
    """Those that stored them."""
    revisions: Keys
    """Events that count as new, although the lake has their like."""


async def overlap_with(
    cut: Cut, index: JobIndex, spool: Spool, replaced_import: int | None
) -> Overlap:
    histories, known = spool.histories, list[Said]()
    places = await index.places_of(cut, distinct(histories.job_key))
    is_stored, imports = np.zeros(len(histories.time), np.bool_), set()
    if places:
        keys = np.sort(histories.event_key)
        dates = map(date_text, np.unique(days_of(histories.time)).tolist())
        found = await cut.read_log((d for d in dates if d in places), partial(_among, keys))
        for said, by_import in found:
            known.append(said.take(by_import != replaced_import))
            imports.update(np.unique(by_import).tolist())
        is_stored = among(histories.event_key, union(said.keys for said in known))
    revises = _revising(spool, Said.revisable(known)) if is_stored.any() else is_stored
    return Overlap(
        union(places.values()),
        is_stored & ~revises,
        sorted(imports - {UNKNOWN, replaced_import}),
        distinct(histories.event_key[revises]),
    )


def _revising(spool: Spool, stored: Said) -> Mask:
    places = places_in(spool.histories.event_key, stored.keys)
    revises: Mask = places != UNKNOWN
    rows, start = np.flatnonzero(revises), 0
    for _, repeats in spool.in_slices(only(revises, np.arange(len(places)) // _ROWS_AT_ONCE)):
        some = rows[start : (start := start + len(repeats))]
        revises[some] = stored.take(places[some]).are_revised_by(repeats)
    return revises


def _among(sorted_keys: Keys, data: bytes) -> list[tuple[Said, Ints]]:
    """What the events of those keys say, and their imports."""
    found = []
    for rows in batches_of(data, EVENTS, (*IDENTIFYING_COLUMNS, "import_id", *revisions.COLUMNS)):
        said = Said.of_stored(rows)
        is_ours = among(said.keys, sorted_keys)
        found.append((said.take(is_ours), as_ints(rows["import_id"])[is_ours]))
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
