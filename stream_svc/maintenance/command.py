"""The commands that check, merge and correct a lake."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

from stream_svc.corrections.attempts import correct, thresholds_for
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.job_index import JobIndex
from stream_svc.corrections.recomputing import Recomputation, Recomputed
from stream_svc.corrections.undoing import undo
from stream_svc.lake.findings import ACKNOWLEDGED_KEY
from stream_svc.lake.folder_audit import ProgressBar
from stream_svc.lake.format import table_folder
from stream_svc.lake.import_log import Import, import_with_id, read_imports, relying_on
from stream_svc.lake.opening import (
    open_existing_lake,
    open_lake,
    patient_store,
    reporting_an_outage,
)
from stream_svc.lake.rewrite_log import finish_interrupted, newest_correction
from stream_svc.lake.store import Store
from stream_svc.lake.stores.clouds import cloud_of
from stream_svc.logs import log
from stream_svc.maintenance.compact import Compacted, Compaction
from stream_svc.maintenance.erase import Erased, Erasure
from stream_svc.maintenance.expire import Expired, first_dates_kept, plan_expiry
from stream_svc.maintenance.idle_streams import amend_idle_streams
from stream_svc.maintenance.repair import Repair
from stream_svc.maintenance.verify import Verification, VerifyReport
from stream_svc.model.tables import EVENTS, RETAINED_EVENTS
from stream_svc.settings.commands import DecodingSettings
from stream_svc.settings.maintenance import (
    CompactSettings,
    ExpireSettings,
    LakeSettings,
    ReplaySettings,
    VerifySettings,
)

T = TypeVar("T")
Confirm = Callable[[T], None]
"""Is shown what is about to be removed, and raises to refuse it."""


class Corrected(NamedTuple):
    jobs: Recomputed
    rows: dict[str, int]
    """By table, how many more there are."""
    rejects: Counter[str] | None = None


class Undone(NamedTuple):
    corrected: Corrected
    overlapping: list[Import]
    """Other imports that had some of its events too, and stored none of those."""
    has_expired_part: bool


@asynccontextmanager
async def _opened(settings: LakeSettings, *, to_write: bool) -> AsyncIterator[Store]:
    lake = await open_existing_lake(settings.lake)  # a mistyped --lake must not become a new lake
    lake = await open_lake(settings.lake) if to_write else lake
    with reporting_an_outage():
        yield patient_store(lake.backend, settings.give_up_after)


async def verify(
    settings: VerifySettings, progress: ProgressBar, *, with_jobs: bool = True
) -> VerifyReport:
    async with _opened(settings, to_write=False) as store:
        verification = Verification(store, settings.publish_wait, settings.first_date or "")
        report = await verification.run(progress, with_jobs=with_jobs)
    if report.acknowledged:
        log.warning("jobs ended twice", count=report.acknowledged, known_from=ACKNOWLEDGED_KEY)
    return report


async def compact(settings: CompactSettings, progress: ProgressBar) -> Compacted:
    async with _opened(settings, to_write=True) as store:
        done = await Compaction(store, settings.older_than, settings.merge_memory).run(progress)
    if done.removed_again:
        log.warning("removed files that had already been merged", count=done.removed_again)
    if done.too_young and not done.removed:
        log.info("files are newer than --older-than; 0s takes them too", count=done.too_young)
    return done


async def repair(
    settings: ReplaySettings,
    progress: ProgressBar,
    first_date: str | None = None,
    *,
    dry_run: bool = False,
    rereading: DecodingSettings | None = None,
) -> Corrected:
    """With `rereading`, the rejects are read again by those settings."""
    index, repairing = JobIndex(may_write=not dry_run), Repair(first_date)
    rejects: list[Counter[str]] = []

    async def plan(changes: Changes) -> Corrected:
        recomputation = Recomputation(changes, index, thresholds_for(changes.cut, settings))
        readmission = None
        if rereading and repairing.sweep.is_first_pass:
            from stream_svc.maintenance.rejects import Readmission  # it loads Kafka's clients

            await (readmission := Readmission(recomputation, rereading)).read()
            rejects[:] = [readmission.counts]
        jobs = await repairing.plan(recomputation, progress)
        if readmission:
            readmission.remove_admitted()
        return Corrected(jobs, changes.growth(), *rejects)

    async with _opened(settings, to_write=not dry_run) as store:
        corrected = await repairing.sweep.run(store, plan, dry_run=dry_run)
        if not dry_run:
            await index.remove_outdated(await Cut.take(store))
    return corrected


async def imports(settings: LakeSettings) -> tuple[list[Import], tuple[int, ...]]:
    """All of them, and the ids of those that have been undone."""
    async with _opened(settings, to_write=False) as store:
        return await read_imports(store), (await newest_correction(store)).undone


async def undo_import(
    settings: ReplaySettings, import_id: int, progress: ProgressBar, confirm: Confirm[Undone]
) -> Undone | None:
    """None if it had been undone before."""
    index = JobIndex(may_write=False)

    async def plan(changes: Changes) -> Undone | None:
        cut, every = changes.cut, await read_imports(changes.cut.store)
        one = import_with_id(every, import_id)
        if import_id in cut.correction.undone:
            return None
        thresholds = thresholds_for(cut, settings)
        recomputation = Recomputation(changes, index, thresholds, undone_import=import_id)
        jobs = await recomputation.run(await undo(changes, one), progress)
        others = relying_on(every, one, cut.correction.undone)
        has_expired = any(date < cut.horizon(EVENTS) for date in one.dates)
        return Undone(Corrected(jobs, changes.growth()), others, has_expired)

    async with _opened(settings, to_write=True) as store:
        return await correct(
            store, plan, confirm=lambda undone: confirm(undone) if undone else None
        )


async def expire(
    settings: ExpireSettings, now: datetime, confirm: Confirm[list[Expired]] | None = None
) -> list[Expired]:
    first_kept = first_dates_kept(settings.keep, now)
    async with _opened(settings, to_write=True) as store:
        expired = await correct(
            store, lambda changes: plan_expiry(changes, first_kept), confirm=confirm
        )
    if not cloud_of(settings.lake):
        root = Path(settings.lake).expanduser()
        folders = (root / table_folder(one.table, date) for one in expired for date in one.dates)
        for folder in (*folders, *root.glob(f"{RETAINED_EVENTS.name}/*")):
            with suppress(OSError):  # it is not empty, as when a replica has just written to it
                folder.rmdir()
    return expired


async def erase(
    settings: LakeSettings,
    owner: str | None,
    cluster: str | None,
    progress: ProgressBar,
    confirm: Confirm[Erased],
    *,
    anonymise: bool,
) -> Erased:
    async def plan(changes: Changes) -> Erased:
        return await Erasure(changes, owner, cluster, anonymise=anonymise).plan(progress)

    async with _opened(settings, to_write=True) as store:
        erased = await correct(store, plan, confirm=confirm)
        await finish_interrupted(store)  # what killed commands had staged may have the names
        await amend_idle_streams(store)
    return erased
