"""`verify` and `compact` in this process, on any store."""

from stream_svc.upkeep.compact import Compaction
from stream_svc.upkeep.verify import Verification


def _no_progress(_):
    return lambda _: None


async def verify(store, wait_seconds=0, first_date=""):
    return await Verification(store, wait_seconds, first_date).run(_no_progress)


async def findings(store, **options):
    return [f"{kind}: {text}" for kind, text in (await verify(store, **options)).findings]


async def compact(store, older_than=0, memory=2**30):
    return await Compaction(store, older_than, memory).run(_no_progress)
