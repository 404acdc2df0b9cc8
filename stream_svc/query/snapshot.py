"""The lake as of one commit of each stream, so that no job is both open and ended."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from stream_svc.columnar.arrays import as_floats, as_ints, batch_of
from stream_svc.columnar.segments import is_last
from stream_svc.engine.rules import EVENT_NAMES, STATE_NAMES
from stream_svc.engine.view import StateView, keys_with_id
from stream_svc.engine.waits import Waits
from stream_svc.errors import FencedError, ServiceError, UnavailableError
from stream_svc.lake import format as fmt
from stream_svc.lake.amendments import Amendments
from stream_svc.lake.id_filters import dates_that_may_have
from stream_svc.lake.listing import TableFile, newest_commits, table_files
from stream_svc.lake.opening import open_existing_lake
from stream_svc.lake.rewrite_log import newest_correction
from stream_svc.lake.store import MANY, Store, in_parallel
from stream_svc.lake.stream_reader import StreamReader
from stream_svc.model.event import CARRIED, MICROS_PER_SECOND, OF_THE_RUN
from stream_svc.model.frame import small_joined
from stream_svc.model.tables import added_last
from stream_svc.query.array_elements import with_each_element

T = TypeVar("T")
_PATIENCE_SECONDS = 10
_STORED = StateView.SCHEMA
_AS_STORED = (
    *("cluster", "job_id", *CARRIED, *OF_THE_RUN, "submitted_at", "started_at", "num_runs"),
    *("cpu_hours", "gpu_hours", "cpu_seconds_used", "peak_memory_bytes"),
)
_RENAMED = {
    "last_event_at": "last_time",
    "current_leased_at": "open_leased_at",
    "current_started_at": "open_started_at",
    "current_cpu_seconds_used": "open_cpu_seconds_used",
    "current_peak_memory_bytes": "open_peak_memory_bytes",
}
_FROM_MICROS = {
    **{f"{state}_seconds": f"{state}_micros" for state in ("queued", "held", "suspended", "run")},
    "current_run_seconds": "open_run_micros",
    "current_suspended_seconds": "open_suspended_micros",
}
_ZERO_IF_NONE = ("queued_seconds", "held_seconds", "suspended_seconds")

_COLUMNS = pa.schema(
    [
        *(_STORED.field(name) for name in _AS_STORED[:2]),
        ("state", pa.string()),
        ("last_event", pa.string()),
        *(_STORED.field(name) for name in _AS_STORED[2:]),
        *((name, _STORED.field(stored).type) for name, stored in _RENAMED.items()),
        *((name, pa.float64()) for name in _FROM_MICROS),
        ("stream", pa.string()),
        ("eligible_wait_seconds", pa.float64()),
    ]
)
OPEN_JOBS = pa.schema(added_last(_COLUMNS))


class _JobState(NamedTuple):
    files: list[bytes]
    """Oldest first."""
    amendments: pa.RecordBatch
    """Those that the stream has yet to take in."""


class MovedError(ServiceError):
    """A writer removed a file that the snapshot names: take a new one."""

    def __init__(self) -> None:
        super().__init__("the lake's files were replaced while they were read: run this again")


class Snapshot:
    """Tables are listed, and state is read, only when they are asked for."""

    def __init__(self, url: str) -> None:
        self.url = url
        store = self._wait(open_existing_lake(url)).backend
        self._store = Store(store, lambda _: None, _PATIENCE_SECONDS)
        # The correction first, so that it has no rows of a later commit.
        self._correction = self._wait(newest_correction(self._store))
        self.commits = self._wait(newest_commits(self._store))
        self._listed: dict[str, list[TableFile]] = {}

    def files(self, table: str) -> list[TableFile]:
        if table not in self._listed:
            self._listed[table] = self._list(table)
        return self._listed[table]

    def dates(self, table: str) -> list[str]:
        return sorted({file.date for file in self.files(table)})

    def rows_by_date(self, table: str) -> Counter[str]:
        """As they were committed, before any correction."""
        rows: Counter[str] = Counter()
        for commit in self.commits.values():
            rows.update(commit.rows.get(table, {}))
        return rows

    def dates_that_may_have(self, job_id: str) -> set[str]:
        """No other date of `jobs` has it as an id or a display id."""
        files = self.files("jobs")
        return self._wait(dates_that_may_have(self._store, job_id, files, self.commits))

    def horizon(self, table: str) -> date:
        """The first date that `expire` has kept."""
        return date.fromisoformat(self._correction.horizons.get(table, "1970-01-01"))

    def is_of_the_same_rows_as(self, other: "Snapshot") -> bool:
        return (self.commits, self._correction.seq) == (other.commits, other._correction.seq)

    def read(self, reader: Callable[[Store], Coroutine[Any, Any, T]]) -> T:
        return self._wait(reader(self._store))

    def has_moved(self) -> bool:
        """Whether a file that was listed has since been merged or published."""
        return any(set(files) - set(self._list(table)) for table, files in self._listed.items())

    def open_jobs(self, job_id: str | None) -> pa.Table:
        try:
            return _open_jobs_of(self._wait(self._job_states()), job_id)
        except FencedError:
            raise MovedError from None

    def overtaken_streams(self) -> list[str]:
        """Those whose open jobs may have gone on, and ended, in another stream."""
        by_age = sorted(self.commits, key=lambda stream: self.commits[stream].committed_at or 0)
        newest = {fmt.kafka_partition(stream): stream for stream in by_age}
        live = {stream for partition, stream in newest.items() if partition}
        return [stream for stream in self.commits if stream not in live] if live else []

    def _list(self, table: str) -> list[TableFile]:
        def is_in_time(file: TableFile) -> bool:
            stream, seq = fmt.origin_of(file.key)
            return stream not in self.commits or seq <= self.commits[stream].seq

        correction, store = self._correction, self._store
        listed = self._wait(
            table_files(store, table, commits=self.commits, pending=correction.intents)
        )
        if self._wait(newest_correction(store, correction)).seq != correction.seq:
            raise MovedError
        return list(filter(is_in_time, listed))

    async def _job_states(self) -> dict[str, _JobState]:
        amendments = await Amendments.of(self._store, self._correction)

        async def read(stream: str) -> _JobState:
            reader = StreamReader(self._store, stream, commit := self.commits[stream])
            files = await in_parallel(reader.read, reader.files("jobs"), 4)
            return _JobState(files, amendments.waiting_for(stream, commit.corrections))

        return dict(
            zip(self.commits, await in_parallel(read, self.commits, MANY // 4), strict=True)
        )

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        """On another thread, since a notebook's own has an event loop already."""
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(asyncio.run, work).result()
            except UnavailableError as error:
                if self.url in str(error):
                    raise
                raise UnavailableError(f"cannot read the lake {self.url}: {error}") from None


def _open_jobs_of(states: dict[str, _JobState], job_id: str | None = None) -> pa.Table:
    """The table `open_jobs`, from each stream's state. `job_id` spares the decoding of jobs that
    have never had it as their id or their display id.

    A job that several streams have open is taken from the one that saw it last.
    """
    only = None
    if job_id is not None:
        ids = {job_id, job_id.partition("_")[0]}  # a waiting element is stored as its array
        every_file = [file for state in states.values() for file in state.files]
        amended = (state.amendments["key"].to_numpy() for state in states.values())
        only = np.concatenate([*amended, *(keys_with_id(one, every_file) for one in ids)])
    if only is not None and not len(only):
        return OPEN_JOBS.empty_table()
    parts = (
        rows.with_columns(stream=np.full(len(rows), number))
        for number, (files, amendments) in enumerate(states.values())
        for rows in StateView.of_files(files, only).amended(amendments).open_jobs(_STORED.names)
    )
    streams, batches = pa.array(states, pa.string()), []
    keys, numbers = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
    for rows in small_joined(filter(len, parts)):
        keys.append(rows["key"])
        numbers.append(rows["stream"])
        batches.append(_public(rows.select(_STORED.names).as_batch(), streams.take(rows["stream"])))
    jobs = pa.Table.from_batches(batches, OPEN_JOBS)
    if len(states) > 1 and len(jobs):
        by_time = np.lexsort(
            (np.concatenate(numbers), as_ints(jobs["last_event_at"].combine_chunks()))
        )
        latest = np.empty(len(jobs), np.bool_)
        latest[by_time] = is_last(np.concatenate(keys)[by_time])
        jobs = jobs if latest.all() else jobs.filter(latest)
    return with_each_element(jobs)


def _public(stored: pa.RecordBatch, streams: pa.Array) -> pa.RecordBatch:
    columns = {name: stored[name] for name in _AS_STORED}
    columns |= {name: stored[source] for name, source in _RENAMED.items()}
    for name, source in _FROM_MICROS.items():
        seconds = as_floats(stored[source]) / MICROS_PER_SECOND
        columns[name] = np.nan_to_num(seconds) if name in _ZERO_IF_NONE else seconds
    waits = Waits.of(lambda name: as_ints(stored[name]))
    columns["eligible_wait_seconds"] = waits.eligible_wait_seconds
    columns["state"] = STATE_NAMES.take(stored["state"])
    columns["last_event"] = EVENT_NAMES.take(stored["last_step"])
    columns["stream"] = streams
    return batch_of(OPEN_JOBS, columns)
