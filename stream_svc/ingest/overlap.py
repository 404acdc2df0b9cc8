"""Finds what the lake already has of an import, however old it is and however it got there."""

from collections import Counter

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from stream_svc.columnar.arrays import UNKNOWN, Ints, Keys, Mask, as_ints, concat
from stream_svc.columnar.segments import among, equal_pairs
from stream_svc.engine.engine import Engine
from stream_svc.engine.histories import Histories
from stream_svc.engine.identity import IDENTIFYING_COLUMNS, identify, job_keys
from stream_svc.engine.view import StateView, excerpt
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.lake.format import INGEST_STREAM
from stream_svc.lake.listing import newest_commits
from stream_svc.lake.store import Store
from stream_svc.lake.stream_reader import StreamReader
from stream_svc.lake.table_reader import read_rows
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.frame import Frame
from stream_svc.model.tables import EVENTS, JOBS, REJECTS

# Two formats of one scheduler can differ by a second about the same ending.
_SAME_ENDING = 5 * MICROS_PER_SECOND
# A requeue resets the submit time, so a stored job may have begun well before it says.
_REQUEUED_WITHIN = 30 * 86400 * MICROS_PER_SECOND
_TIMES = ("submitted_at", "started_at", "open_leased_at", "last_time")


async def events_in_the_lake(store: Store, histories: Histories, engine: Engine) -> Mask:
    """The events that equal a row, and all those of a job whose ending the lake has."""
    # What continues a job that is still open is not the earlier job of the same id.
    open_keys = [rows["key"] for rows in engine.state.open_jobs(["key"])]
    is_open = np.isin(histories.job_key, np.concatenate([np.empty(0, np.uint64), *open_keys]))
    continues = is_open & (histories.submitted_at == UNKNOWN)
    in_lake = histories.events_of(await _jobs_in_the_lake(store, histories) & ~continues)
    order = np.argsort(histories.event_key)
    keys = histories.event_key[order]
    dates = _dates(histories.time)
    matches = [np.empty(0, np.uint64)]
    async for rows in read_rows(store, EVENTS, IDENTIFYING_COLUMNS, dates.__contains__):
        stored = identify(rows).event_key
        matches.append(stored[among(stored, keys)])
    in_lake[order] |= among(keys, np.sort(np.concatenate(matches)))
    return in_lake


async def _jobs_in_the_lake(store: Store, histories: Histories) -> Mask:
    """Those that ended as a stored one did, and those cut off in the midst of a stored one."""
    ended_at, submitted_at = histories.ended_at, histories.submitted_at
    has_ended = ended_at != UNKNOWN
    is_cut_off = ~has_ended & (submitted_at != UNKNOWN)
    dates = _dates(ended_at[has_ended] - _SAME_ENDING) | _dates(ended_at[has_ended] + _SAME_ENDING)
    open_since = min(_dates(histories.last_time[is_cut_off] - _SAME_ENDING), default=None)

    def wants(date: str) -> bool:
        return date in dates or (open_since is not None and date >= open_since)

    in_lake = np.zeros(len(ended_at), np.bool_)
    columns = ["cluster", "job_id", "submitted_at", "ended_at"]
    async for rows in read_rows(store, JOBS, columns, wants):
        row, job = equal_pairs(job_keys(rows), histories.job_key)
        began, ended = as_ints(rows["submitted_at"])[row], as_ints(rows["ended_at"])[row]
        ends_alike = has_ended[job] & (np.abs(ended_at[job] - ended) <= _SAME_ENDING)
        is_within = (began != UNKNOWN) & (submitted_at[job] >= began - _REQUEUED_WITHIN)
        is_within &= (submitted_at[job] < ended) & (
            histories.last_time[job] <= ended + _SAME_ENDING
        )
        in_lake[job[ends_alike | (is_cut_off[job] & is_within)]] = True
    return in_lake


async def jobs_open_in_kafka(store: Store, histories: Histories) -> Mask:
    """The ended jobs that a Kafka stream has yet to end. It would give each a second row."""
    followed = np.zeros(len(histories.job_key), np.bool_)
    if not (histories.ended_at != UNKNOWN).any():
        return followed
    for stream, commit in (await newest_commits(store)).items():
        if stream != INGEST_STREAM:
            reader = StreamReader(store, stream, commit)
            keys, began = await _unfinished(reader, histories.job_key)
            row, job = equal_pairs(keys, histories.job_key)
            followed[job[histories.ended_at[job] >= began[row] - _SAME_ENDING]] = True
    followed[histories.ended_at == UNKNOWN] = False
    return followed


async def _unfinished(reader: StreamReader, wanted: Keys) -> tuple[Keys, Ints]:
    """Those of these jobs that are open or have events in the reorder buffer, and since when."""
    found, excerpts = [(np.empty(0, np.uint64), np.empty(0, np.int64))], []
    async for checkpoint in reader.checkpoints():
        excerpts.append(excerpt(checkpoint.jobs, wanted, _TIMES))
        found += checkpoint.buffered_lifecycle_events()
    for jobs in StateView.of_files(excerpts).open_jobs(["key", *_TIMES]):
        found.append((jobs["key"], _began(jobs)))
    return np.concatenate([keys for keys, _ in found]), np.concatenate([at for _, at in found])


def _began(jobs: Frame | pa.RecordBatch) -> Ints:
    known = np.array([as_ints(jobs[name]) for name in _TIMES])
    earliest: Ints = np.where(known == UNKNOWN, known[-1], known).min(axis=0)
    return earliest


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
    batches = [rows.as_batch() for rows in engine.state.open_jobs(["key", *_TIMES]) if len(rows)]
    if not batches:
        return np.empty(0, np.uint64)
    jobs = concat(batches).sort_by("key")
    keys, began = jobs["key"].to_numpy(), _began(jobs) - _SAME_ENDING
    first_date = date_text(int(days_of(began).min()))
    in_kafka = np.zeros(len(keys), np.bool_)
    columns = ["cluster", "job_id", "time", "source_partition"]
    async for rows in read_rows(store, EVENTS, columns, lambda date: date >= first_date):
        of_kafka = rows.filter(rows["source_partition"].is_valid())
        stored = job_keys(of_kafka)
        job = np.searchsorted(keys[:-1], stored)
        in_kafka[job[(keys[job] == stored) & (as_ints(of_kafka["time"]) >= began[job])]] = True
    found: Keys = keys[in_kafka]
    return found


def _dates(micros: Ints) -> set[str]:
    return set(map(date_text, np.unique(days_of(micros)).tolist()))


def _fingerprints(rejects: pa.RecordBatch) -> list[int]:
    columns = (rejects[name].to_pylist() for name in ("source", "reason", "payload"))
    return [
        xxh3_64_intdigest(f"{source} {reason}".encode() if payload is None else payload)
        for source, reason, payload in zip(*columns, strict=True)
    ]
