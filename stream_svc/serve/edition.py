"""A snapshot that requests share, for as long as the lake stays the same."""

import threading
from collections.abc import Callable

import pyarrow as pa

from stream_svc.lake.format import LAKE_KEY
from stream_svc.lake.rewrite_log import newest_rewrite
from stream_svc.query.scope import Viewer
from stream_svc.query.snapshot import Snapshot


class Edition:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.has_moved = snapshot, False
        self.lineage = 0
        """It changes when a file's name may have come to stand for other rows."""
        self._lake = snapshot.read(lambda store: store.get(LAKE_KEY))
        self._rewrite = snapshot.read(newest_rewrite).seq
        self._open_jobs: pa.Table | None = None
        self._reading = threading.Lock()
        self.metrics: dict[Viewer | None, tuple[float, bytes]] = {}
        """When they were last read for each viewer, and their text."""

    def or_later(self, snapshot: Snapshot) -> "Edition":
        """Commits are cheap to read. While they stay the same, so do the listings and open jobs."""
        later = Edition(snapshot)
        later.lineage = self.lineage + (not self._leads_to(later))
        is_same = (self.lineage, self._rewrite) == (later.lineage, later._rewrite)
        if is_same and self.snapshot.is_of_the_same_rows_as(snapshot) and not self.has_moved:
            return self
        return later

    def open_jobs(self, read: Callable[[], pa.Table]) -> pa.Table:
        with self._reading:
            if self._open_jobs is None:
                self._open_jobs = read()
            return self._open_jobs

    def _leads_to(self, later: "Edition") -> bool:
        commits = later.snapshot.commits
        return (
            self._lake == later._lake
            and self._rewrite <= later._rewrite
            and all(
                stream in commits
                and (commit.seq < commits[stream].seq or commit == commits[stream])
                for stream, commit in self.snapshot.commits.items()
            )
        )
