"""Finds what the lake already holds of an import, however old it is and however it got there."""

from collections import Counter

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from stream_svc.jobs.engine import Engine
from stream_svc.jobs.histories import Histories
from stream_svc.jobs.identity import IDENTIFYING_COLUMNS, identify, job_keys
from stream_svc.jobs.segments import among
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.reader import read_rows
from stream_svc.model.columns import UNKNOWN, Ints, Keys, Mask, as_ints, concat
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import EVENTS, JOBS, REJECTS
from stream_svc.ports import Store

# Two formats of one scheduler can differ by a second about the same ending.
_SAME_ENDING = 5 * MICROS_PER_SECOND


async def events_held(store: Store, histories: Histories, engine: Engine) -> Mask:
    """The events that equal a row, and all those of a job whose ending the lake has."""
    # What continues a job that is still open is not the earlier job of the same id.
    open_keys = [rows["key"].to_numpy() for rows in engine.jobs.open_jobs(["key"])]
    is_open = np.isin(histories.job_key, np.concatenate([np.empty(0, np.uint64), *open_keys]))
    continues = is_open & ~histories.has_submitted
    held = histories.events_of(await _jobs_held(store, histories) & ~continues)
    order = np.argsort(histories.identity.event_key)
    keys = histories.identity.event_key[order]
    dates = _dates(histories.time)
    matches = [np.empty(0, np.uint64)]
    async for rows in read_rows(store, EVENTS, IDENTIFYING_COLUMNS, dates.__contains__):
        stored = identify(rows).event_key
        matches.append(stored[among(stored, keys)])
    held[order] |= among(keys, np.sort(np.concatenate(matches)))
    return held


async def _jobs_held(store: Store, histories: Histories) -> Mask:
    ended = histories.ended_at != UNKNOWN
    times = histories.ended_at[ended]
    dates = _dates(times - _SAME_ENDING) | _dates(times + _SAME_ENDING)
    endings: dict[int, list[int]] = {}
    async for rows in read_rows(store, JOBS, ["cluster", "job_id", "ended_at"], dates.__contains__):
        keys = job_keys(rows)
        ours = among(keys, histories.job_key)
        stored_times = as_ints(rows["ended_at"])[ours]
        for key, at in zip(keys[ours].tolist(), stored_times.tolist(), strict=True):
            endings.setdefault(key, []).append(at)
    held = np.zeros(len(ended), np.bool_)
    id_has_ended = np.isin(histories.job_key, np.array(list(endings), np.uint64))
    for job in np.flatnonzero(ended & id_has_ended):
        at = int(histories.ended_at[job])
        held[job] = any(abs(at - t) <= _SAME_ENDING for t in endings[int(histories.job_key[job])])
    return held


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


async def jobs_seen_by_kafka(store: Store, engine: Engine) -> Keys:
    """The engine's open jobs of which a Kafka stream has an event that is not from before them."""
    times = ["submitted_at", "started_at", "open_leased_at", "last_time"]
    batches = [rows for rows in engine.jobs.open_jobs(["key", *times]) if len(rows)]
    if not batches:
        return np.empty(0, np.uint64)
    jobs = concat(batches).sort_by("key")
    keys, known = jobs["key"].to_numpy(), np.array([as_ints(jobs[name]) for name in times])
    began = np.where(known == UNKNOWN, known[-1], known).min(axis=0) - _SAME_ENDING
    first_date = date_text(int(days_of(began).min()))
    seen = np.zeros(len(keys), np.bool_)
    columns = ["cluster", "job_id", "time", "source_partition"]
    async for rows in read_rows(store, EVENTS, columns, lambda date: date >= first_date):
        of_kafka = rows.filter(rows["source_partition"].is_valid())
        stored = job_keys(of_kafka)
        job = np.searchsorted(keys[:-1], stored)
        seen[job[(keys[job] == stored) & (as_ints(of_kafka["time"]) >= began[job])]] = True
    found: Keys = keys[seen]
    return found


def _dates(micros: Ints) -> set[str]:
    return set(map(date_text, np.unique(days_of(micros)).tolist()))


def _fingerprints(rejects: pa.RecordBatch) -> list[int]:
    columns = (rejects[name].to_pylist() for name in ("source", "reason", "payload"))
    return [
        xxh3_64_intdigest(f"{source} {reason}".encode() if payload is None else payload)
        for source, reason, payload in zip(*columns, strict=True)
    ]
