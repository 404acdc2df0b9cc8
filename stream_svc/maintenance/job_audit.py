"""Checks each job's rows against its events, for `verify`. It writes nothing."""

import numpy as np

from stream_svc.columnar.arrays import Keys
from stream_svc.corrections.attempts import correct, thresholds_for
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.job_index import JobIndex
from stream_svc.corrections.recomputing import Recomputation, Recomputed
from stream_svc.lake.downloads import Downloads
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.store import Store
from stream_svc.settings.commands import ThresholdSettings


async def audit_jobs(
    store: Store, downloads: Downloads, first_date: str, acknowledged: Keys, progress: ProgressBar
) -> Recomputed:
    """The jobs that are acknowledged to have ended twice are left out."""
    index = JobIndex(may_write=False)

    async def plan(changes: Changes) -> Recomputed:
        cut = changes.cut
        cut.downloads = downloads
        keys = await index.jobs_on(cut, (d for d in index.dates(cut) if d >= first_date))
        recomputation = Recomputation(changes, index, thresholds_for(cut, ThresholdSettings()))
        return await recomputation.run(np.setdiff1d(keys, acknowledged), progress)

    return await correct(store, plan, dry_run=True)
