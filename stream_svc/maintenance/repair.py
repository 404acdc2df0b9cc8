"""Recomputes the jobs that have had new rows since the last repair."""

from msgspec.structs import replace

from stream_svc import __version__
from stream_svc.columnar.arrays import Keys
from stream_svc.corrections.bundles import OF_A_JOB
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.horizons import consumed_behind
from stream_svc.corrections.recomputing import Recomputation, Recomputed
from stream_svc.corrections.sweep import Sweep
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.model.tables import LOG_TABLES


def unrepaired_dates(cut: Cut, dates: list[str]) -> list[str]:
    """Those with new rows. A new release checks them all, since its rules may be better."""
    return [date for date in dates if cut.correction.repaired.get(date) != _mark(cut, date)]


class Repair:
    def __init__(self, first_date: str | None) -> None:
        """With `first_date`, it checks that date and all later ones, new or not."""
        self._first_date, self._marks = first_date, dict[str, str]()
        self.sweep = Sweep()

    async def plan(self, recomputation: Recomputation, progress: ProgressBar) -> Recomputed:
        changes, index = recomputation.changes, recomputation.index

        async def every_job() -> Keys:
            cut, first = changes.cut, self._first_date
            every = cut.dates(*LOG_TABLES)
            dates = [d for d in every if d >= first] if first else unrepaired_dates(cut, every)
            behind = recomputation.done.consumed_behind = await consumed_behind(cut, dates)
            self._marks = {date: _mark(cut, date) for date in dates if date not in behind}
            return await index.jobs_on(cut, dates)

        done = await self.sweep.plan(recomputation, every_job, progress)
        if not len(done.unchecked):
            repaired = changes.summary.repaired | self._marks
            changes.summary = replace(changes.summary, repaired=repaired)
        return done


def _mark(cut: Cut, date: str) -> str:
    return f"{__version__} {cut.mark(date, OF_A_JOB)}"
