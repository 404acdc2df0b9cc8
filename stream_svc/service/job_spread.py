"""Notices jobs whose events are in more than one partition, whichever replicas own those."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress

from stream_svc.errors import FencedError, HaltError
from stream_svc.lake.commit_log import CommitLog
from stream_svc.lake.encoding import decode_side_state
from stream_svc.lake.format import kafka_incarnation, kafka_partition
from stream_svc.lake.listing import stream_names
from stream_svc.lake.store import Store, in_parallel
from stream_svc.lake.stream_reader import StreamReader
from stream_svc.logs import ThrottledWarning
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.service.job_sample import JobSample, Sightings, stored_sightings

_PROBLEM = "jobs are spread over partitions, so their rows and hours are wrong"
_REMEDY = (
    "key every event, a task's too, by cluster and job id (cluster/job_id), send them all to one "
    "topic, and run `stream-svc repair`"
)
_NOTICE_SECONDS = 86400  # as long as the alert fires
_MOST_REMEMBERED = 100_000


class JobSpread:
    def __init__(self, store: Store, recorder: Recorder) -> None:
        self._store, self._recorder = store, recorder
        self._warn = ThrottledWarning(f"{_PROBLEM}: {_REMEDY}", period_seconds=600)
        self._reported: set[int] = set()
        self._notice, self._notice_ends_at = "", 0.0

    def notices(self) -> list[str]:
        """For the live page, which names no job."""
        return [self._notice] if time.monotonic() < self._notice_ends_at else []

    async def check(self, own: Mapping[str, JobSample]) -> None:
        """Compare this replica's samples, by stream, with each other and with those in the lake."""
        if not any(one.is_recent for sample in own.values() for one in sample.jobs.values()):
            return
        others = [stream for stream in await self._current_streams() if stream not in own]
        stored = dict(zip(others, await in_parallel(self._stored, others), strict=True))
        if found := await asyncio.to_thread(_shared, own, stored):
            self._report({key: one for key, one in found.items() if key not in self._reported})

    def _report(self, new: dict[int, tuple[str, list[str]]]) -> None:
        if not new:
            return
        if len(self._reported) > _MOST_REMEMBERED:
            self._reported.clear()
        self._reported |= new.keys()
        job, streams = new[min(new)]
        places = " and ".join("{}/{}".format(*kafka_partition(s) or ()) for s in sorted(streams))
        self._recorder.count(catalog.JOBS_SPREAD, by=len(new))
        self._warn(len(new), example=job, partitions=places)
        self._notice = f"Some {_PROBLEM}. One is in both {places}. To correct that, {_REMEDY}."
        self._notice_ends_at = time.monotonic() + _NOTICE_SECONDS

    async def _current_streams(self) -> list[str]:
        streams = sorted(
            filter(kafka_partition, await stream_names(self._store)), key=kafka_incarnation
        )
        return list({kafka_partition(stream): stream for stream in streams}.values())

    async def _stored(self, stream: str) -> Sightings:
        # Its owner may replace the file meanwhile, and is the one to report any damage.
        with suppress(FencedError, HaltError):
            commit = await CommitLog(self._store, stream).peek()
            reader = StreamReader(self._store, stream, commit)
            for file in reader.files("note"):
                if file.name == JobSample.side_state_name and not commit.progress.closed:
                    return stored_sightings(decode_side_state(await reader.read(file)))
        return {}


def _shared(
    own: Mapping[str, JobSample], stored: dict[str, Sightings]
) -> dict[int, tuple[str, list[str]]]:
    """The name and two streams of each recent job of ours that another stream has too."""
    ours = {stream: sample.jobs for stream, sample in own.items()}
    everyone = stored | {s: {k: one.sighting for k, one in js.items()} for s, js in ours.items()}
    return {
        key: (jobs[key].job, [stream, other])
        for stream, jobs in ours.items()
        for other, theirs in everyone.items()
        if other != stream
        for key in jobs.keys() & theirs.keys()
        if jobs[key].is_recent and jobs[key].sighting.is_same_job(theirs[key])
    }
