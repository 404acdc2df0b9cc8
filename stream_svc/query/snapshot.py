"""The lake as of one commit of each stream, so that no job is both open and ended."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa

from stream_svc.errors import FencedError, ServiceError, UnavailableError
from stream_svc.lake import format as fmt
from stream_svc.lake.listing import TableFile, newest_commits, table_files
from stream_svc.lake.opening import open_existing_lake
from stream_svc.lake.parallel import in_parallel
from stream_svc.lake.store import Store
from stream_svc.lake.stream_reader import StreamReader
from stream_svc.query.open_jobs import open_jobs_of

T = TypeVar("T")
_PATIENCE_SECONDS = 10


class MovedError(ServiceError):
    """A writer removed a file that the snapshot names: take a new one."""

    def __init__(self) -> None:
        super().__init__("the lake's files were replaced while they were read: run this again")


class Snapshot:
    """Tables are listed, and state is read, only when they are asked for."""

    def __init__(self, url: str) -> None:
        self.url = url
        store = self._wait(open_existing_lake(url)).store
        self._store = Store(store, lambda _: None, _PATIENCE_SECONDS)
        self.commits = self._wait(newest_commits(self._store))
        self._listed: dict[str, list[TableFile]] = {}

    def files(self, table: str) -> list[TableFile]:
        if table not in self._listed:
            self._listed[table] = self._list(table)
        return self._listed[table]

    def dates(self, table: str) -> list[str]:
        return sorted({file.date for file in self.files(table)})

    def has_moved(self) -> bool:
        """Whether a file that was listed has since been merged or published."""
        return any(set(files) - set(self._list(table)) for table, files in self._listed.items())

    def open_jobs(self, job_id: str | None) -> pa.Table:
        return open_jobs_of({stream: self._job_state(stream) for stream in self.commits}, job_id)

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

        listed = self._wait(table_files(self._store, table, commits=self.commits))
        return list(filter(is_in_time, listed))

    def _job_state(self, stream: str) -> list[bytes]:
        reader = StreamReader(self._store, stream, self.commits[stream])
        try:
            return self._wait(in_parallel(reader.read, reader.files("jobs")))
        except FencedError:
            raise MovedError from None

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        """On another thread, since a notebook's own has an event loop already."""
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(asyncio.run, work).result()
            except UnavailableError as error:
                if self.url in str(error):
                    raise
                raise UnavailableError(f"cannot read the lake {self.url}: {error}") from None
