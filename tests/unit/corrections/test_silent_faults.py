"""Cases in which hours could be doubled or lost in silence, or others' records erased."""

import gzip
import json

import pyarrow as pa
import pytest

from stream_svc.errors import ServiceError
from stream_svc.maintenance.names import mentions
from tests.support import corrections as lake
from tests.support import lsf, pbs
from tests.support.corrections import DAY
from tests.support.events import event
from tests.support.memory_store import MemoryStore
from tests.support.scheduler_files import import_files, lake_jobs

JOB = [event("submitted", 0, cpu=1.0), event("running", 60), event("succeeded", 3 * DAY)]


async def test_a_replacement_s_file_is_refused_with_yet_other_settings():
    store = MemoryStore()
    await lake.ingest(store, JOB, cluster="a")
    await lake.ingest(store, JOB, cluster="b", replaces=1)
    with pytest.raises(ServiceError, match="add --replace 2"):
        await lake.ingest(store, JOB, cluster="c")


async def test_an_import_whose_events_have_begun_to_expire_is_not_replaced():
    store = MemoryStore()
    await lake.ingest(store, JOB)
    await lake.expire(store, 3 * DAY, events=1)
    with pytest.raises(ServiceError, match="import 1 stays"):
        await lake.ingest(store, [one | {"cluster": "right"} for one in JOB], replaces=1)
    assert len(store.rows("jobs")) == 1


async def test_a_log_that_has_grown_and_been_compressed_is_noticed(tmp_path):
    async def warnings(name, data, cluster):
        (tmp_path / name).write_bytes(data)
        report, _ = await import_files(tmp_path / "lake", tmp_path / name, cluster=cluster)
        return list(report.remarks.warnings)

    assert not await warnings("lsb.acct", lsf.finish(), "wrong")
    assert not await warnings("lsb.acct", lsf.finish(job=9), "another")
    grown = gzip.compress(lsf.finish() + lsf.finish(job=8))
    (warning,) = await warnings("lsb.acct.1.gz", grown, "right")
    assert "import 1 read with --cluster wrong" in warning


@pytest.mark.parametrize("in_one_call", [True, False])
async def test_a_torque_job_that_moves_after_a_rerun_stays_one_job(tmp_path, in_one_call):
    end = f"end={pbs.T + 2 * DAY + 3600} Exit_status=0 resources_used.walltime=01:00:00"
    days = [
        pbs.torque(DAY, "S", DAY) + pbs.line(DAY + 3600, "R"),
        pbs.line(DAY + 7200, "Q", "queue=long") + pbs.torque(2 * DAY + 3600, "E", 2 * DAY, end),
    ]
    for number, data in enumerate([b"".join(days)] if in_one_call else days):
        (file := tmp_path / str(number)).write_bytes(data)
        await import_files(tmp_path / "lake", file)
    found = [(job["state"], job["cpu_hours"]) for job in lake_jobs(tmp_path / "lake")]
    assert found == [("succeeded", 12)]


@pytest.mark.parametrize("calls", [[(0, 1)], [(0,), (1,)], [(1,), (0,)]])
@pytest.mark.parametrize("how", [{"info": 10}, {"exit": 256}])
async def test_a_requeue_that_resets_the_submit_time_loses_no_run(tmp_path, calls, how):
    records = [lsf.finish(10, 3610, status=32, **how), lsf.finish(7200, 10800, submit=3610)]
    for number, places in enumerate(calls):
        (file := tmp_path / str(number)).write_bytes(b"".join(records[at] for at in places))
        await import_files(tmp_path / "lake", file)
    found = [(job["state"], job["cpu_hours"]) for job in lake_jobs(tmp_path / "lake")]
    assert found == [("succeeded", 4)]


def test_a_longer_name_is_another_owner():
    records = [
        {"owner": "alice.smith", "name": "/home/alice.smith/run"},
        {"owner": "alice-b"},
        {"owner": "alice"},
        {"owner": "alice-b", "name": "for alice"},
    ]
    rows = pa.record_batch({"payload": [json.dumps(record).encode() for record in records]})
    assert mentions(rows, ("payload",), "alice").tolist() == [False, False, True, True]
