"""Recomputes the jobs that have had new rows since the last repair."""

from msgspec.structs import replace

from stream_svc import __version__
from stream_svc.corrections.bundles import OF_A_JOB
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.recomputing import Recomputation, Recomputed
from stream_svc.lake.folder_audit import ProgressBar


def unrepaired_dates(cut: Cut, dates: list[str]) -> list[str]:
    """Those with new rows. A new release checks them all, since its rules may be better."""
    return [date for date in dates if cut.correction.repaired.get(date) != _mark(cut, date)]


async def plan_repair(
    recomputation: Recomputation, first_date: str | None, progress: ProgressBar
) -> Recomputed:
    """With `first_date`, it checks that date and all later ones, new or not."""
    changes, index = recomputation.changes, recomputation.index
    cut = changes.cut
    every = index.dates(cut)
    dates = [d for d in every if d >= first_date] if first_date else unrepaired_dates(cut, every)
    marks = {date: _mark(cut, date) for date in dates}
    changes.summary = replace(changes.summary, repaired=cut.correction.repaired | marks)
    return await recomputation.run(await index.jobs_on(cut, dates), progress)


def _mark(cut: Cut, date: str) -> str:
    return f"{__version__} {cut.mark(date, OF_A_JOB)}"
