"""Corrections of the toy stream's rows, and the rows that a lake must have after them."""

import io
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from stream_svc.corrections.cut import batches_of
from stream_svc.lake import format as fmt
from stream_svc.lake.rewrite_log import Rewrite
from stream_svc.maintenance.expire import plan_expiry
from stream_svc.model.tables import REJECTS
from tests.support.toy_stream import expected_rows

RECORDS = (12, 4)
"""By partition. The second is soon quiet, so its newest commit's files get merged."""
_DAY_MICROS = 86400 * 10**6
_ODDS_OF_A_CHANGE = 0.3


class Row(NamedTuple):
    partition: int
    offset: int
    reason: str
    day: int


WRITTEN = frozenset(
    Row(*row, day=int(row[1] % 5 == 4))
    for partition, count in enumerate(RECORDS)
    for row in expected_rows(partition, count)
)


def rows_of(table):
    names = ("source_partition", "source_offset", "reason")
    days = [micros // _DAY_MICROS for micros in table["received_at"].cast(pa.int64()).to_pylist()]
    return list(map(Row, *(table[name].to_pylist() for name in names), days))


@lru_cache(1000)
def rows_in(data):
    return rows_of(pq.ParquetFile(io.BytesIO(data)).read(use_threads=False))


def globbed(objects):
    return [row for key in objects if key.endswith(".parquet") for row in rows_in(objects[key])]


class Plan(NamedTuple):
    removed: frozenset = frozenset()
    added: frozenset = frozenset()
    expires: bool = False
    """Then it also takes the first date's rows that are committed while it is staged."""


class Plans:
    """Each signs its correction, as an undone import, so the lake says which were committed."""

    def __init__(self, rng, objects):
        self._rng, self._objects, self._plans = rng, objects, []

    def committed(self):
        """Their numbers, in order."""
        logged = (key for key in self._objects if key.startswith(fmt.REWRITES_FOLDER))
        for key in sorted(key for key in logged if key.endswith(".json")):
            rewrite = fmt.decode(key, self._objects[key], Rewrite)
            if rewrite.last_correction == rewrite.seq:
                return rewrite.undone
        return ()

    def outcome(self, numbers):
        """The rows that may be there after those plans, and those of them that must be."""
        allowed, required = set(WRITTEN), set(WRITTEN)
        for plan in (self._plans[number] for number in numbers):
            assert plan.removed <= allowed, "a correction was worked out from outdated rows"
            allowed = allowed - plan.removed | plan.added
            required = {
                row for row in required - plan.removed if row.day or not plan.expires
            } | plan.added
        return allowed, required

    async def remove_and_move(self, changes):
        """A moved row goes to another of three dates, and says so in its reason."""
        removed, added = {}, []
        for row, stored in (await _stored_rows(changes.cut)).items():
            if self._rng.random() < _ODDS_OF_A_CHANGE:
                removed[row] = stored
                if days := self._rng.choice([0, 1, 2]):
                    at = stored["received_at"] + days * _DAY_MICROS
                    reason = f"moved by {self._rng.getrandbits(32)}"
                    added.append(stored | {"received_at": at % (3 * _DAY_MICROS), "reason": reason})
        changes.remove(REJECTS, pa.RecordBatch.from_pylist([*removed.values()], REJECTS.schema))
        changes.add(REJECTS, moved := pa.RecordBatch.from_pylist(added, REJECTS.schema))
        return self.sign(changes, Plan(frozenset(removed), frozenset(rows_of(moved))))

    async def expire(self, changes):
        rows = await _stored_rows(changes.cut)
        [expired] = await plan_expiry(changes, {REJECTS: "1970-01-02"})
        removed = frozenset(row for row in rows if not row.day)
        assert expired.rows == len(removed), "expire miscounts"
        return self.sign(changes, Plan(removed, expires=bool(removed)))

    def sign(self, changes, plan):
        self._plans.append(plan)
        number = len(self._plans) - 1
        changes.summary = replace(changes.summary, undone=(*changes.summary.undone, number))
        return number


async def _stored_rows(cut):
    found = {}
    for date in cut.dates(REJECTS):
        found.update(await (await cut.on(date)).read(REJECTS, _whole_rows))
    return found


@lru_cache(1000)
def _whole_rows(data):
    return [
        (row, whole | {"received_at": int(micros)})
        for rows in batches_of(data, REJECTS, REJECTS.schema.names)
        for row, whole, micros in zip(
            rows_of(rows), rows.to_pylist(), REJECTS.micros(rows), strict=True
        )
    ]
