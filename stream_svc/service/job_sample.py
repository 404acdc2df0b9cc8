"""A sample of one stream's jobs, which its commits carry for other replicas to compare.

It has the jobs with the lowest hashes, so streams that share jobs also sample the same ones.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import UNKNOWN
from stream_svc.engine.engine import Engine
from stream_svc.engine.identity import job_keys
from stream_svc.engine.outputs import BatchResult
from stream_svc.model.frame import Frame
from stream_svc.model.lifecycle import ENDED, State
from stream_svc.model.tables import EVENTS
from stream_svc.stream.trackers.tracker import Tracker

SAMPLED_JOBS, _SAMPLED_STRAYS = 256, 64
_REAL_ENDINGS = ENDED - {State.LOST}
_NUMBERS = ("key", "job_key", "state", "heard_at", "submitted_at", "last_time")


class Sighting(NamedTuple):
    """What one stream knows of a job's life, in microseconds."""

    submitted_at: int | None
    seen_at: int
    """Its submission or its ending, or else the time of any of its events."""
    ended_at: int | None

    def is_same_job(self, other: "Sighting") -> bool:
        """An id that is used again may rightly go elsewhere, under another job set's key."""
        return self._includes(other.seen_at) and other._includes(self.seen_at)

    def _includes(self, time: int) -> bool:
        return (self.submitted_at or time) <= time <= (self.ended_at or time)


Sightings = dict[int, Sighting]
"""By the job's hash."""


class Sampled(NamedTuple):
    sighting: Sighting
    job: str
    is_recent: bool
    """Whether it was heard from since the claim. Old damage is not reported at each restart."""


class JobSample(Tracker):
    side_state_name = "job_sample"

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        first_buffered = engine.reorder_buffer.first_arrival
        self._recent_from = engine.clock + 1 if first_buffered is None else first_buffered
        self._strays: dict[int, Sampled] = {}
        self.jobs: dict[int, Sampled] = {}
        """As of the last checkpoint. It is replaced whole, so any thread may read it."""

    def observe(self, result: BatchResult, wall: int) -> dict[str, pa.RecordBatch]:
        """Usage of a job that is not here leaves nothing in the state, so it is noted now."""
        events = result.rows[EVENTS.name]
        # One that sizes its job, as a Pod does its Job, is for a job that may never be sent.
        is_stray = ~events["state"].is_set & ~events["cpu"].is_set
        if len(rows := np.flatnonzero(is_stray)[-_SAMPLED_STRAYS:]):
            strays = events.select(("cluster", "job_id", "time")).take(rows)
            keys, times = job_keys(strays.as_batch()).tolist(), strays["time"].tolist()
            latest = {
                key: Sampled(Sighting(None, time, None), job, is_recent=True)
                for key, time, job in zip(keys, times, _names(strays), strict=True)
            }
            self._strays = dict(islice((latest | self._strays).items(), _SAMPLED_STRAYS))
        return {}

    def save(self, wall: int) -> bytes | None:
        self.jobs = self._strays | dict(self._from_the_state())
        return msgspec.json.encode({key: one.sighting for key, one in self.jobs.items()})

    def _from_the_state(self) -> Iterator[tuple[int, Sampled]]:
        rows = self._engine.state.lowest_hashed(SAMPLED_JOBS, (*_NUMBERS, "cluster", "job_id"))
        columns = (rows[name].tolist() for name in _NUMBERS)
        for job, key, job_key, state, heard, submitted, last in zip(
            _names(rows), *columns, strict=True
        ):
            sighting = Sighting(None, last, None)
            if key == job_key and state in _REAL_ENDINGS:
                sighting = Sighting(None, last, last)
            elif key == job_key and submitted != UNKNOWN:
                sighting = Sighting(submitted, submitted, None)
            yield job_key, Sampled(sighting, job, heard >= self._recent_from)


def stored_sightings(saved: bytes) -> Sightings:
    return msgspec.json.decode(saved, type=Sightings)


def _names(rows: Frame) -> Iterator[str]:
    return map("{}/{}".format, *(rows.array(name).to_pylist() for name in ("cluster", "job_id")))
