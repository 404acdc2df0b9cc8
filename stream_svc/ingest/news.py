"""The part of a replay that an import's new events add, which alone counts for the metrics."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_svc.columnar.arrays import Ints, Keys, as_ints
from stream_svc.columnar.hashing import mix
from stream_svc.columnar.segments import among
from stream_svc.corrections.bundles import OF_A_JOB, Bundle
from stream_svc.corrections.replay import Replay
from stream_svc.engine.identity import entity_keys
from stream_svc.engine.outputs import BatchResult
from stream_svc.engine.waits import Waits
from stream_svc.model.tables import EVENTS


def news_in(replay: Replay, bundle: Bundle, stored_events: int) -> Iterator[BatchResult]:
    known = {
        table.name: np.sort(_moments(entity_keys(rows), table.micros(rows)))
        for table in OF_A_JOB
        for rows in [bundle.stored[table.name]]
    }
    for result in replay.results:
        new = np.flatnonzero(replay.sent_rows(result) >= stored_events)
        rows = {EVENTS.name: result.rows[EVENTS.name].take(new)}
        for table in OF_A_JOB[1:]:
            ended = result.rows[table.name]
            moments = _moments(entity_keys(ended), table.micros(ended))
            rows[table.name] = ended.take(np.flatnonzero(~among(moments, known[table.name])))
        starts = _moments(result.started["key"], as_ints(result.started["started_at"]))
        started = np.flatnonzero(~among(starts, known[EVENTS.name]))
        yield replace(
            result,
            rows=rows,
            state_left=result.state_left.take(new),
            stay_seconds=result.stay_seconds[new],
            started=result.started.take(started),
            waits=Waits(*(seconds[started] for seconds in result.waits)),
        )


def _moments(keys: Keys, micros: Ints) -> Keys:
    return mix(keys, micros.astype(np.uint64))
