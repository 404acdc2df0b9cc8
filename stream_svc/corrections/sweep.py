"""Checks more jobs than one correction should take, in several. Starting over then costs little."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import TypeVar

from stream_svc.columnar.arrays import Keys
from stream_svc.corrections.attempts import correct
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.recomputing import Recomputation, Recomputed
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.store import Store

T = TypeVar("T")
_JOBS_PER_PASS = 500_000


class Sweep:
    def __init__(self) -> None:
        self._settled: Recomputed | None = None
        self._planned = Recomputed()

    @property
    def is_first_pass(self) -> bool:
        return self._settled is None

    async def plan(
        self,
        recomputation: Recomputation,
        every_job: Callable[[], Awaitable[Keys]],
        progress: ProgressBar,
    ) -> Recomputed:
        """One pass. Its figures include those of the earlier passes."""
        recomputation.done = deepcopy(self._settled or Recomputed())
        keys = await every_job() if self._settled is None else self._settled.unchecked
        # New events are gone with their pass, so that must take them all.
        most_jobs = None if recomputation.new.count else _JOBS_PER_PASS
        self._planned = await recomputation.run(keys, progress, most_jobs)
        return self._planned

    async def run(
        self, store: Store, plan: Callable[[Changes], Awaitable[T]], *, dry_run: bool
    ) -> T:
        """That function must call `plan`. Return what it gives for the last pass."""
        while True:
            result = await correct(store, plan, dry_run=dry_run)
            self._settled = self._planned
            if not len(self._settled.unchecked):
                return result
