"""Checks each job's rows against its events, for `verify`. It writes nothing."""

import numpy as np

from stream_svc.columnar.arrays import Keys
from stream_svc.corrections.attempts import thresholds_for
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.horizons import consumed_behind
from stream_svc.corrections.job_index import JobIndex
from stream_svc.corrections.recomputing import Recomputation, Recomputed
from stream_svc.corrections.sweep import Sweep
from stream_svc.lake.downloads import Downloads
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.store import Store
from stream_svc.model.tables import LOG_TABLES
from stream_svc.settings.commands import ThresholdSettings


async def audit_jobs(
    store: Store, downloads: Downloads, first_date: str, acknowledged: Keys, progress: ProgressBar
) -> Recomputed:
    """The jobs that are acknowledged to have ended twice are left out."""
    index, sweep = JobIndex(may_write=False), Sweep()

    async def plan(changes: Changes) -> Recomputed:
        cut = changes.cut
        cut.downloads = downloads

        async def every_job() -> Keys:
            dates = [date for date in cut.dates(*LOG_TABLES) if date >= first_date]
            recomputation.done.consumed_behind = await consumed_behind(cut, dates)
            return np.setdiff1d(await index.jobs_on(cut, dates), acknowledged, assume_unique=True)

        recomputation = Recomputation(changes, index, thresholds_for(cut, ThresholdSettings()))
        return await sweep.plan(recomputation, every_job, progress)

    return await sweep.run(store, plan, dry_run=True)
