"""Finds what the lake already has of an import, however old it is and however it got there."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, as_ints, as_mask, with_column
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.cut import Cut, batches_of
from stream_svc.corrections.job_index import JobIndex, union
from stream_svc.corrections.retellings.slurm import FORMATS, WITH_USAGE
from stream_svc.engine.identity import IDENTIFYING_COLUMNS, identify
from stream_svc.ingest.spool import Spool, has_usage
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.store import Store
from stream_svc.lake.table_reader import read_rows
from stream_svc.model.tables import EVENTS, REJECTS


class Overlap(NamedTuple):
    known_jobs: Keys
    """The lake has events of these ids."""
    is_stored: Mask
    """For each event."""
    imports: list[int]
    """Those that stored them."""
    adding_usage: Keys
    """Events that count as new, as when sacct repeats jobcomp's ending and adds what it used."""


async def overlap_with(
    cut: Cut, index: JobIndex, spool: Spool, replaced_import: int | None
) -> Overlap:
    histories, complete = spool.histories, []
    places = await index.places_of(cut, distinct(histories.job_key))
    is_stored, imports = np.zeros(len(histories.time), np.bool_), set()
    if places:
        keys, matches = np.sort(histories.event_key), []
        for date in map(date_text, np.unique(days_of(histories.time)).tolist()):
            found = (
                await (await cut.on(date)).read(EVENTS, partial(_among, keys))
                if date in places
                else []
            )
            for stored, by_import, is_complete in found:
                matches.append(stored[by_import != replaced_import])
                complete.append(stored[(by_import != replaced_import) & is_complete])
                imports.update(np.unique(by_import).tolist())
        is_stored = among(histories.event_key, union(matches))
    adds_usage = is_stored & spool.has_usage
    adds_usage[adds_usage] = ~among(histories.event_key[adds_usage], union(complete))
    return Overlap(
        union(places.values()),
        is_stored & ~adds_usage,
        sorted(imports - {UNKNOWN, replaced_import}),
        distinct(histories.event_key[adds_usage]),
    )


def _among(sorted_keys: Keys, data: bytes) -> list[tuple[Keys, Ints, Mask]]:
    """The keys, their imports, and whether each lacks nothing that a repeat could add."""
    found, usage = [], ("cpu_seconds_used", "memory_used_bytes")
    for rows in batches_of(
        data, EVENTS, (*IDENTIFYING_COLUMNS, "import_id", "source_format", *usage)
    ):
        is_slurms = as_mask(pc.is_in(rows["source_format"], pa.array(FORMATS)))
        ids = pc.if_else(
            is_slurms & as_mask(pc.equal(rows["event_id"], WITH_USAGE)), None, rows["event_id"]
        )
        stored = identify(with_column(rows, "event_id", ids)).event_key
        is_ours, is_complete = among(stored, sorted_keys), has_usage(rows) | ~is_slurms
        found.append((stored[is_ours], as_ints(rows["import_id"])[is_ours], is_complete[is_ours]))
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
