"""Keeps `armada_events` in step with `events`. Its rows do not name their cluster."""

from functools import partial

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import Keys
from stream_svc.columnar.hashing import digests
from stream_svc.columnar.segments import among, among_once
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.cut import batches_of
from stream_svc.corrections.horizons import from_horizon
from stream_svc.corrections.job_index import union
from stream_svc.engine.identity import job_keys
from stream_svc.lake.encoding import date_text, days_of
from stream_svc.model.tables import ARMADA_EVENTS
from stream_svc.stream.compat.armada import armada_rows, with_armada_rows


class ArmadaRows:
    def __init__(self, changes: Changes, for_every_job: bool) -> None:
        self._changes, self._for_every_job = changes, for_every_job
        self._dates = set(changes.cut.dates(ARMADA_EVENTS))

    async def follow(self, before: pa.RecordBatch, after: pa.RecordBatch) -> None:
        """Takes some jobs' events. A job that had no rows was read without --compat armada."""
        if not (self._dates or self._for_every_job):
            return
        before, after = with_armada_rows(before), with_armada_rows(after)
        old = armada_rows(before)
        wanted, stored = digests(old), []
        dates = map(date_text, np.unique(days_of(ARMADA_EVENTS.micros(old))).tolist())
        for date in sorted(self._dates.intersection(dates)):
            day = await self._changes.cut.on(date)
            stored += await day.read(ARMADA_EVENTS, partial(_digests_among, np.sort(wanted)))
        is_stored = among_once(wanted, np.sort(np.concatenate([wanted[:0], *stored])))
        if not self._for_every_job:
            after = after.filter(among(job_keys(after), union([job_keys(before)[is_stored]])))
        old = old.filter(is_stored)
        new = from_horizon(self._changes.cut, ARMADA_EVENTS, armada_rows(after))
        had, has = digests(old), digests(new)
        self._changes.remove(ARMADA_EVENTS, old.filter(~among_once(had, np.sort(has))))
        self._changes.add(ARMADA_EVENTS, new.filter(~among_once(has, np.sort(had))))


def _digests_among(wanted: Keys, data: bytes) -> list[Keys]:
    found = map(digests, batches_of(data, ARMADA_EVENTS, ARMADA_EVENTS.schema.names))
    return [some[among(some, wanted)] for some in found]
