"""`verify` and `compact`."""

from stream_svc.lake.findings import ACKNOWLEDGED_KEY
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.opening import (
    open_existing_lake,
    open_lake,
    patient_store,
    reporting_an_outage,
)
from stream_svc.logs import log
from stream_svc.maintenance.compact import Compacted, Compaction
from stream_svc.maintenance.verify import Verification, VerifyReport
from stream_svc.settings.commands import CompactSettings, VerifySettings


async def verify(settings: VerifySettings, progress: ProgressBar) -> VerifyReport:
    store = patient_store((await open_existing_lake(settings.lake)).backend, settings.give_up_after)
    with reporting_an_outage():
        verification = Verification(store, settings.publish_wait, settings.first_date or "")
        report = await verification.run(progress)
    if report.acknowledged:
        log.warning("jobs ended twice", count=report.acknowledged, known_from=ACKNOWLEDGED_KEY)
    return report


async def compact(settings: CompactSettings, progress: ProgressBar) -> Compacted:
    await open_existing_lake(settings.lake)  # a mistyped --lake must not become a new lake
    store = patient_store((await open_lake(settings.lake)).backend, settings.give_up_after)
    with reporting_an_outage():
        done = await Compaction(store, settings.older_than, settings.merge_memory).run(progress)
    if done.removed_again:
        log.warning("removed files that had already been merged", count=done.removed_again)
    if done.too_young and not done.removed:
        log.info("files are newer than --older-than; 0s takes them too", count=done.too_young)
    return done
