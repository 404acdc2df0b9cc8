"""`verify` and `compact`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stream_svc.errors import UnavailableError
from stream_svc.lake.opening import open_existing_lake, open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores.backend import Backend
from stream_svc.logs import ThrottledWarning, log
from stream_svc.maintenance import findings
from stream_svc.maintenance.compact import Compacted, Compaction
from stream_svc.maintenance.verify import Verification, VerifyReport
from stream_svc.settings.base import OutageSettings
from stream_svc.settings.maintenance import CompactSettings, VerifySettings

Progress = Callable[[int], Callable[[int], None]]


async def verify(settings: VerifySettings, progress: Progress) -> VerifyReport:
    with _patient((await open_existing_lake(settings.lake)).store, settings) as store:
        verification = Verification(store, settings.publish_wait, settings.first_date or "")
        report = await verification.run(progress)
    if report.acknowledged:
        log.warning("jobs ended twice", count=report.acknowledged, known_from=findings.KEY)
    return report


async def compact(settings: CompactSettings, progress: Progress) -> Compacted:
    await open_existing_lake(settings.lake)  # a mistyped --lake must not become a new lake
    with _patient((await open_lake(settings.lake)).store, settings) as store:
        done = await Compaction(store, settings.older_than, settings.merge_memory).run(progress)
    if done.removed_again:
        log.warning("removed files that had already been merged", count=done.removed_again)
    if done.too_young and not done.removed:
        log.info("files are newer than --older-than; 0s takes them too", count=done.too_young)
    return done


@contextmanager
def _patient(store: Backend, settings: OutageSettings) -> Iterator[Store]:
    warn = ThrottledWarning("the lake is unavailable; retrying")
    try:
        yield Store(store, lambda cause: warn(cause=cause), settings.give_up_after)
    except UnavailableError as error:
        raise UnavailableError(f"the lake stayed unavailable: {error}. Run this again.") from None
