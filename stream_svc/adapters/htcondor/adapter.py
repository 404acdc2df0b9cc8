"""Gathers logs, ads and the answers to polls, and emits their jobs' events at each flush."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator
from typing import Any

from stream_svc.adapters.htcondor import attributes, framing, job_ads, pool, schedds
from stream_svc.adapters.htcondor.classads import Ad
from stream_svc.adapters.htcondor.job_ads import JobAd, job_ad
from stream_svc.adapters.htcondor.log_builder import EXPLAINED_WITHIN
from stream_svc.adapters.htcondor.log_reader import LogReader
from stream_svc.adapters.htcondor.log_records import LogEvent
from stream_svc.adapters.htcondor.merger import FlushContext, JobMerger
from stream_svc.adapters.htcondor.pool import Pool, is_slot
from stream_svc.adapters.htcondor.state import AdapterState
from stream_svc.adapters.kit.base import (
    Adapter,
    Command,
    Item,
    Options,
    Piece,
    Poll,
    Remarks,
    Translated,
)
from stream_svc.errors import BadRecordError
from stream_svc.model.event import MICROS_PER_SECOND, Reject

_LOG_GOES_FIRST_SECONDS = 5
_FULL_POLL_SECONDS = 30
_EVENTS_AT_ONCE = 20_000
MAX_NAMED_JOBS = 200
_LEAVING_SECONDS = 600
"""The history is in the order in which jobs left the queue, which is a little after their end."""


class HTCondor(Adapter):
    name = "htcondor"
    formats = ("htcondor-log", "htcondor-ads")

    def __init__(self, options: Options, remarks: Remarks, saved: Any = None) -> None:
        super().__init__(options, remarks)
        self._kept = attributes.checked_names(options.keep_attributes)
        self._state = AdapterState.restore(saved)
        self._logs = LogReader(options, remarks, self._state)
        self._pool = Pool(self.cluster)
        self._queries = _Queries(self._kept)
        self._ads: dict[str, list[JobAd]] = defaultdict(list)
        self._is_live = self._was_asked = False
        self._polled_at: int | None = None
        self._history: list[JobAd] = []

    @classmethod
    def detect(cls, head: bytes) -> str | None:
        return framing.format_of(head)

    def whole_records(self, format: str, data: bytes) -> int:
        return framing.whole_records(format, data)

    def read(self, piece: Piece) -> Iterator[Item]:
        self._is_live |= piece.first_line > 1
        if piece.format == "htcondor-log":
            yield from self._logs.read(piece)
        else:
            self._keep((yield from self._read_ads(piece, framing.ads(piece), self._pool)))

    @property
    def wants_poll(self) -> bool:
        return not self._was_asked and bool(self._logs.undescribed())

    def poll(self, now: int) -> Poll:
        """The queue is asked before the history, so that a job on its way there is not missed."""
        named = self._logs.undescribed()
        self._is_live = self._was_asked = True
        since_full = now // MICROS_PER_SECOND - (self._state.polled_at or 0)
        if named and 0 <= since_full < _FULL_POLL_SECONDS:
            ads = yield from self._ask(self._queries.queue(named), now)
            self._keep(ad for ad in ads if ad.job_id in named)
            yield from self._look_up(named, now)
            return
        if self._state.history_mark is None:  # the jobs that ended before are for `ingest`
            newest = yield from self._ask(self._queries.newest_history(), now)
            self._state.history_mark = _mark_of(newest[0]) if newest else ()
        pool = Pool(self.cluster)
        self._keep((yield from self._ask(self._queries.queue(), now, pool)))
        self._polled_at = now // MICROS_PER_SECOND
        history = yield from self._ask(self._queries.history_after(self._state.history_mark), now)
        self._keep(history)
        self._history = history[::-1]
        yield from self._look_up(named, now)
        yield from self._ask(self._queries.slots(), now, pool)
        yield Translated("condor_status", 1, pool.as_polled(now))

    def flush(self) -> Iterator[Item]:
        state = self._state
        logged, log_clock = self._logs.take(self._instants_of)
        for job, entry in state.waiting.items():
            logged[job].insert(0, entry)
        state.waiting = {}
        context = self._flush_context(log_clock)
        merger = JobMerger(state, context, self.remarks, marks_ads=not self._is_live)
        ads, self._ads = schedds.set_apart(self._ads, logged, self.remarks), defaultdict(list)
        yield from self._by_source(
            (job, merger.merge(job, logged.pop(job, []), ads.pop(job, [])))
            for job in list(logged | ads)
        )
        for ad in self._history:
            if ad.changed_at > context.ads_until:  # it is asked for again, with those after it
                break
            state.history_mark = _mark_of(ad)
        state.polled_at = self._polled_at or state.polled_at
        self._polled_at, self._history, self._was_asked = None, [], False
        yield from self._pool.take()

    def save(self) -> Any:
        return self._state.save()

    def _flush_context(self, log_clock: int) -> FlushContext:
        ads_until = math.inf
        if self._was_asked and self._state.logs:
            # The ads that were only looked up for their attributes emit nothing by themselves.
            settled = self._polled_at - _LOG_GOES_FIRST_SECONDS if self._polled_at else 0
            ads_until = min(settled, log_clock or math.inf)
        waits_from = log_clock - EXPLAINED_WITHIN if self._is_live and log_clock else math.inf
        return FlushContext(self._is_live, ads_until, waits_from, self._state.polled_at)

    def _look_up(self, named: set[str], now: int) -> Poll:
        if gone := named - self._ads.keys():
            query = self._queries.history_of(gone, self._logs.earliest_time())
            self._keep(ad for ad in (yield from self._ask(query, now)) if ad.job_id in gone)

    def _ask(
        self, command: Command, now: int, pool: Pool | None = None
    ) -> Generator[Command | Item, bytes, list[JobAd]]:
        output = yield command
        piece = Piece.of_bytes("htcondor-ads", command.arguments[0], output, now)
        records = framing.ads(piece, self._queries.fetched)
        return (yield from self._read_ads(piece, records, pool or Pool(self.cluster)))

    def _read_ads(
        self, piece: Piece, records: Iterable[tuple[int, Ad | Reject]], pool: Pool
    ) -> Generator[Item, Any, list[JobAd]]:
        """Yield the rejects, and return the ads of jobs."""
        jobs = []
        for line, ad in records:
            if isinstance(ad, Reject):
                yield Translated(piece.source, line, ad)
                continue
            try:
                if is_slot(ad):
                    pool.add_slot(ad, piece.source, line, piece.written_at)
                elif _is_of_something_else(ad):
                    self.remarks.passed_over["HTCondor ads of neither a job nor a slot"] += 1
                else:
                    jobs.append(job_ad(ad, self._kept, piece.source, line))
                    pool.add_job(jobs[-1], ad)
                self.remarks.understood.add(piece.source)
            except BadRecordError as error:
                yield piece.reject(line, str(error), _ids_of(ad))
        return jobs

    def _keep(self, ads: Iterable[JobAd]) -> None:
        for ad in ads:
            self._ads[ad.job_id].append(ad)

    def _instants_of(self, job: str) -> list[int]:
        of_ads = [time for ad in self._ads.get(job, ()) for time in ad.instants]
        return of_ads + self._state.instants_of(job)

    def _by_source(self, jobs: Iterable[tuple[str, Iterable[LogEvent]]]) -> Iterator[Translated]:
        """Group by source, which batches well, and keep each job's events in order."""
        stretches: dict[tuple[int, str], list[Translated]] = defaultdict(list)
        count = 0
        for job, entries in jobs:
            changes, source = 0, None
            for entry in entries:
                changes, source, count = changes + (entry.source != source), entry.source, count + 1
                stretches[changes, source].append(self._translated(job, entry))
            if count >= _EVENTS_AT_ONCE:
                yield from (item for key in sorted(stretches) for item in stretches.pop(key))
                count = 0
        yield from (item for key in sorted(stretches) for item in stretches[key])

    def _translated(self, job: str, entry: LogEvent) -> Translated:
        event = entry.fields | {
            "time": entry.time * MICROS_PER_SECOND,
            "cluster": self.cluster,
            "job_id": job,
            "event": entry.event,
            "job_set": job.partition(".")[0],
        }
        if entry.repeat:
            event.setdefault("event_id", str(entry.repeat + 1))
        return Translated(entry.source, entry.line, event)


def _mark_of(ad: JobAd) -> tuple[int, ...]:
    return (*map(int, ad.job_id.split(".")), ad.submitted_at)


def _is_of_something_else(ad: Ad) -> bool:
    """Such as a daemon, or a cluster whose jobs have yet to be made."""
    if "ClusterId" in ad:
        return bool(ad.value("ProcId") == -1)
    return (ad.text("MyType") or "job").lower() != "job"


def _ids_of(ad: Ad) -> bytes:
    ids = {name: ad.whole(name) for name in ("ClusterId", "ProcId", "QDate", "JobStatus")}
    return json.dumps(ids).encode()


class _Queries:
    """The commands of a poll. Each names the attributes that it wants, so no secret is fetched."""

    def __init__(self, kept: tuple[str, ...]) -> None:
        names = {name.lower(): name for name in (*job_ads.READ, *attributes.READ, *kept)}
        self.fetched = frozenset(names) | {name.lower() for name in pool.READ}
        self._of_jobs = ("-json", "-attributes", ",".join(names.values()))

    def queue(self, jobs: Collection[str] = ()) -> Command:
        """These jobs, or all of them."""
        named = sorted(jobs) if len(jobs) <= MAX_NAMED_JOBS else []
        return Command(("condor_q", "-allusers", *named, *self._of_jobs))

    def newest_history(self) -> Command:
        return Command(("condor_history", "-match", "1", *self._of_jobs))

    def history_after(self, mark: tuple[int, ...]) -> Command:
        """Newest first. No time would do as the mark: a job can stay long after its end."""
        since = "ClusterId == {} && ProcId == {} && QDate == {}".format(*mark or (0,) * 3)
        return Command(("condor_history", "-since", since, *self._of_jobs))

    def history_of(self, jobs: Collection[str], ended_after: int) -> Command:
        ids = sorted(tuple(map(int, job.split("."))) for job in jobs)
        if len(ids) <= MAX_NAMED_JOBS:
            wanted = " || ".join(f"(ClusterId == {c} && ProcId == {p})" for c, p in ids)
            limit: tuple[str, ...] = ("-match", str(len(ids)))
        else:
            wanted, limit = f"ClusterId >= {ids[0][0]} && ClusterId <= {ids[-1][0]}", ()
        oldest = ended_after - _LEAVING_SECONDS
        since = f"(JobFinishedHookDone ?: EnteredCurrentStatus) < {oldest}"
        return Command(
            ("condor_history", "-constraint", wanted, "-since", since, *limit, *self._of_jobs)
        )

    def slots(self) -> Command:
        return Command(("condor_status", "-json", "-attributes", ",".join(pool.READ)))
