"""A few of the kills. `python -m tests.simulation.kills` has them all."""

from unittest.mock import patch

import pytest

from stream_svc.corrections import changes
from stream_svc.errors import ServiceError
from stream_svc.lake import rewrite_log
from stream_svc.lake.opening import open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores.local import LocalDirectory
from tests.simulation.kills import COMMANDS, kill_everywhere
from tests.support.commands import cli
from tests.support.corrections import consume, hours, ingest, repair
from tests.support.events import event
from tests.support.maintenance import compact, findings
from tests.support.memory_store import MemoryStore


async def killed_at(step, work):
    killed = patch.object(rewrite_log, step, side_effect=InterruptedError)
    with killed, pytest.raises(InterruptedError):
        await work


async def spread_job():
    store = MemoryStore()
    for partition, name in enumerate(("submitted", "running", "succeeded")):
        await consume(store, partition, [event(name, 3600 * partition, cpu=1.0)])
    return store


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_killed_correction_is_whole_or_not_begun_and_a_second_call_finishes_it(command):
    assert await kill_everywhere(command, every=20) >= 1


async def test_erasure_deletes_what_a_killed_compaction_had_staged(lake):
    await open_lake(str(lake))
    store = Store(LocalDirectory(lake), lambda _: None)
    for job_id in "12":
        await consume(store, 0, [event("submitted", job_id=job_id, owner="ana")])

    await killed_at("_commit", compact(store))
    assert list(lake.glob("_meta/compaction/staged/*"))
    cli("erase", "--owner", "ana", "--yes", "--lake", lake)
    assert not list(lake.glob("_meta/compaction/staged/*"))


async def test_a_killed_replacement_is_refused_once_another_has_taken_its_place():
    def job(cluster):
        steps = enumerate(("running", "succeeded"))
        return [event(name, n * 3600, cpu=1.0) | {"cluster": cluster} for n, name in steps]

    await ingest(store := MemoryStore(), job("a"))
    await killed_at("_commit", ingest(store, job("b"), replaces=1))
    for _ in range(2):
        await ingest(store, job("c"), replaces=1)
    with pytest.raises(ServiceError, match="give --replace 3"):
        await ingest(store, job("b"), replaces=1)
    assert hours(store) == 1


async def test_verify_reports_a_correction_that_has_removed_nothing_yet():
    await killed_at("_carry_out", repair(store := await spread_job()))
    assert {finding.partition(":")[0] for finding in await findings(store)} == {"unfinished"}


async def test_a_correction_goes_on_from_a_merge_that_is_not_yet_published():
    async def merge_meanwhile(store, _):
        patched.stop()
        await killed_at("_carry_out", compact(store))

    store = await spread_job()
    (patched := patch.object(changes, "remove_sources", merge_meanwhile)).start()
    await repair(store)
    assert (hours(store), await findings(store)) == (1, [])
