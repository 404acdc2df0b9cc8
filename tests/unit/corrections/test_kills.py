"""A few of the kills. `python -m tests.simulation.kills` has them all."""

import pytest

from stream_svc.lake import rewrite_log
from stream_svc.lake.opening import open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from tests.simulation.kills import COMMANDS, kill_everywhere
from tests.support.commands import cli
from tests.support.corrections import consume
from tests.support.events import event
from tests.support.maintenance import compact


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_killed_correction_is_whole_or_not_begun_and_a_second_call_finishes_it(command):
    assert await kill_everywhere(command, every=14) >= 2


async def test_erasure_deletes_what_a_killed_compaction_had_staged(lake, monkeypatch):
    await open_lake(str(lake))
    store = Store(LocalDirectory(lake), lambda _: None)
    for job_id in "12":
        await consume(store, 0, [event("submitted", job_id=job_id, owner="ana")])

    async def killed(*_):
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(rewrite_log, "_commit", killed)
        await compact(store)
    assert list(lake.glob("_meta/compaction/staged/*"))
    cli("erase", "--owner", "ana", "--yes", "--lake", lake)
    assert not list(lake.glob("_meta/compaction/staged/*"))
