"""Keeps an HTCondor job apart from the one that another schedd has in the lake under its id."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.chunks import Chunk
from stream_svc.adapters.htcondor.schedds import SEVERAL_SCHEDDS, Life, qualified
from stream_svc.adapters.kit.base import ENDINGS, Remarks
from stream_svc.columnar.arrays import Keys, as_ints, with_column
from stream_svc.columnar.segments import among, distinct
from stream_svc.corrections.anonymity import are_anonymised
from stream_svc.corrections.cut import Cut, batches_of
from stream_svc.corrections.job_index import JobIndex, union
from stream_svc.engine.identity import job_keys
from stream_svc.ingest.spool import Spool
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.tables import EVENTS

_Id = tuple[str, str]
_Lives = dict[_Id, dict[str, Life]]
"""By cluster and job id, and then by GlobalJobId."""
_COLUMNS = ("cluster", "job_id", "time", "event", "labels", "import_id", "owner", "sent_fields")
_ANONYMISED = "?"
"""Stands for a GlobalJobId that was erased. Such a job is known by the time of its submission."""
_STAMPED_WITHIN = 2 * MICROS_PER_SECOND
_ROWS_AT_ONCE = 20_000


async def set_apart(spool: Spool, cut: Cut, replaced: int | None, remarks: Remarks) -> Spool:
    """The schedd whose job the lake had first keeps the plain id."""
    if not cut.dates(EVENTS):
        return spool
    ours = [
        (cluster, given, given.partition("@")[0], name, life)
        for (cluster, given), lives in _lives(map(_summed_up, _batches(spool))).items()
        for name, life in lives.items()
    ]
    plain = _keys([(cluster, job_id) for cluster, _, job_id, _, _ in ours])
    apart = _keys([(c, qualified(job_id, life.schedd)) for c, _, job_id, _, life in ours])
    places = await JobIndex(may_write=False).places_of(cut, union([plain, apart]))
    read = partial(_stored_lives, distinct(plain), replaced)
    stored = _lives(await cut.read_log(places, read))

    renamed: dict[_Id, str] = {}
    is_apart = among(apart, union(places.values())).tolist()
    for (cluster, given, job_id, name, life), was_apart in zip(ours, is_apart, strict=True):
        theirs = stored.get((cluster, job_id), {})
        if name in theirs or (not was_apart and _is_anonymised(life, theirs)):
            renamed[cluster, given] = job_id
        elif was_apart or any(map(life.collides_with, theirs.values())):
            renamed[cluster, given] = qualified(job_id, life.schedd)
            if given == job_id:
                remarks.warnings[SEVERAL_SCHEDDS] += 1
    if all(given == job_id for (_, given), job_id in renamed.items()):
        return spool
    return Spool(_renamed(spool, renamed))


def _is_anonymised(life: Life, stored: dict[str, Life]) -> bool:
    firsts = (one.first for one in stored.values() if one.schedd == _ANONYMISED)
    return any(abs(first - life.first) <= _STAMPED_WITHIN for first in firsts)


def _batches(spool: Spool) -> Iterator[pa.RecordBatch]:
    return (rows for _, rows in spool.in_slices(np.arange(len(spool)) // _ROWS_AT_ONCE))


def _keys(ids: list[_Id]) -> Keys:
    columns = [pa.array([one[part] for one in ids], pa.string()) for part in (0, 1)]
    return job_keys(pa.record_batch(columns, names=["cluster", "job_id"]))


def _stored_lives(keys: Keys, replaced: int | None, data: bytes) -> list[pa.Table]:
    found = []
    for batch in batches_of(data, EVENTS, _COLUMNS):
        rows = batch.filter(
            among(job_keys(batch), keys) & (as_ints(batch["import_id"]) != replaced)
        )
        erased = rows.filter(are_anonymised(rows))
        submissions = erased.filter(pc.equal(erased["event"], "submitted"))
        # One life for each submission, and one that spans them all, with which others collide.
        each = [f"{_ANONYMISED}#{time}" for time in as_ints(submissions["time"]).tolist()]
        found += [
            _summed_up(rows),
            _summed_up(erased, [_ANONYMISED] * len(erased)),
            _summed_up(submissions, each),
        ]
    return found


def _summed_up(events: pa.RecordBatch, names: list[str] | None = None) -> pa.Table:
    """By GlobalJobId, unless each event is given another name."""
    own = pc.map_lookup(events["labels"], "GlobalJobId", "last")
    columns = {
        "cluster": events["cluster"],
        "job_id": events["job_id"],
        "name": own if names is None else pa.array(names, own.type),
        "time": as_ints(events["time"]),
        "ends": pc.is_in(events["event"], pa.array(ENDINGS)),
    }
    groups = (
        pa.table(columns).drop_null().group_by(["cluster", "job_id", "name"], use_threads=False)
    )
    return groups.aggregate([("time", "min"), ("time", "max"), ("ends", "any")])


def _lives(parts: Iterable[pa.Table]) -> _Lives:
    lives: _Lives = defaultdict(dict)
    for row in (row for part in parts for row in part.to_pylist()):
        own, name = lives[row["cluster"], row["job_id"]], row["name"]
        life = own.get(name) or Life(name.partition("#")[0][:256], math.inf, math.inf)
        last = (
            row["time_max"] if row["ends_any"] or name.startswith(f"{_ANONYMISED}#") else life.last
        )
        own[name] = Life(life.schedd, min(life.first, row["time_min"]), last)
    return lives


def _renamed(spool: Spool, job_ids: dict[_Id, str]) -> Iterator[Chunk]:
    yield Chunk(spool.no_events, spool.rejects, spool.auxiliary)
    for events in _batches(spool):
        ids = zip(events["cluster"].to_pylist(), events["job_id"].to_pylist(), strict=True)
        column = pa.array([job_ids.get(one, one[1]) for one in ids], pa.string())
        yield Chunk(with_column(events, "job_id", column), spool.rejects[:0], [])
