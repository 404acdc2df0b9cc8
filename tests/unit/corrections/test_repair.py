"""What `repair` and `verify` make of the ways in which a live feed goes wrong."""

import pytest

from stream_svc.corrections import bundles, changes, sweep
from stream_svc.errors import HaltError
from tests.support import corrections as lake
from tests.support.corrections import DAY
from tests.support.events import event, simulated
from tests.support.maintenance import compact, findings, verify
from tests.support.memory_store import MemoryStore
from tests.support.oracle import Oracle

JOB = [event("submitted", cpu=8.0, owner="ana"), event("running", 60), event("succeeded", 3660)]


@pytest.fixture
def store():
    return MemoryStore()


async def spread(store, events, **options):
    for partition in range(3):
        await lake.consume(store, partition, events[partition::3], **options)


async def test_verify_fails_on_wrong_hours_and_repair_says_what_it_changes(store):
    await spread(store, JOB)
    assert await findings(store) == [
        "wrong: job 1 of cluster c has 0 CPU hours and the ending succeeded, and its events give "
        "8 CPU hours and the ending succeeded"
    ]
    done = await lake.repair(store)
    assert (done.changed, done.misbilled, done.closed) == (1, 1, 2)
    assert (done.before["cpu_hours"], done.after["cpu_hours"]) == (0, 8)
    assert not await findings(store)


async def test_verify_only_warns_where_the_hours_are_right(store):
    await lake.consume(store, 0, [event("running", 60, cpu=8.0), JOB[2]])
    await lake.consume(store, 0, JOB[:1])
    report = await verify(store)
    assert not report.findings
    assert "stream-svc repair" in report.warnings[0]


async def test_a_value_that_was_filled_in_does_not_count_as_sent(store):
    await lake.consume(store, 0, [event("submitted", cpu=1.0), *JOB[1:]])
    await lake.consume(store, 0, [event("leased", 30, cpu=8.0)])
    await lake.repair(store)
    assert lake.hours(store) == 8


async def test_what_was_left_open_of_an_ended_job_is_never_lost(store):
    await spread(store, JOB)
    await lake.repair(store)
    assert not await lake.open_rows(store)
    await spread(store, [], at=40 * DAY)
    await lake.assert_store_equals(store, Oracle.of_one_arrival(JOB))


async def test_a_fragment_that_was_lost_before_the_repair_does_not_stand(store):
    await spread(store, JOB)
    await spread(store, [], at=40 * DAY)
    assert len(store.rows("jobs")) == 3
    await lake.repair(store)
    await lake.assert_store_equals(store, Oracle.of_one_arrival(JOB))


async def test_a_lost_job_stays_lost_until_it_is_heard_of(store):
    await lake.consume(store, 0, JOB[:2])
    await lake.consume(store, 0, [], at=31 * DAY)
    assert (await lake.repair(store)).changed == 0
    assert [row["state"] for row in store.rows("jobs")] == ["lost"]
    rest = [event("suspended", 32 * DAY), event("resumed", 33 * DAY), event("failed", 34 * DAY)]
    await lake.consume(store, 0, rest[:1], at=32 * DAY)
    await lake.repair(store)
    await lake.assert_store_equals(store, Oracle.of_one_arrival(JOB[:2] + rest[:1]))
    await lake.consume(store, 0, rest[1:], at=34 * DAY)
    await lake.assert_store_equals(store, Oracle.of_one_arrival(JOB[:2] + rest))


async def test_an_import_ends_a_job_that_kafka_has_open(store):
    await lake.consume(store, 0, JOB[:2])
    await lake.ingest(store, JOB)
    await lake.assert_store_equals(store, Oracle.of_one_arrival(JOB))
    await lake.consume(store, 0, JOB[2:], at=DAY)
    assert (len(store.rows("jobs")), lake.hours(store)) == (1, 8)


async def test_ingest_loses_jobs_only_if_asked_to_and_never_one_that_is_still_listed(store):
    other = [one | {"job_id": "2"} for one in JOB[:2]]
    await lake.ingest(store, JOB[:2] + other)
    await lake.ingest(store, [], at=90 * DAY)
    assert not store.rows("jobs")
    await lake.ingest(store, JOB[:2], at=91 * DAY, lost_after="30d")
    assert [(row["job_id"], row["state"]) for row in store.rows("jobs")] == [("2", "lost")]
    await lake.ingest(store, [JOB[2] | {"job_id": "2"}], at=92 * DAY, lost_after="30d")
    assert [(row["job_id"], row["state"]) for row in store.rows("jobs")] == [("2", "succeeded")]


async def test_two_incarnations_that_share_offsets_still_verify(store):
    await lake.consume(store, 0, JOB[:2])
    await lake.consume(store, 0, [event("usage", 99), JOB[2]], incarnation=2)
    await lake.repair(store)
    await compact(store)
    assert (await findings(store), lake.hours(store)) == ([], 8)


async def test_armadas_table_follows(store):
    await spread(store, JOB, armada=True)
    await lake.consume(store, 0, [one | {"job_id": "2"} for one in JOB[:1]])
    await lake.consume(store, 1, [one | {"job_id": "2"} for one in JOB[1:]])
    await lake.repair(store)
    await lake.consume(right := MemoryStore(), 0, JOB, armada=True)
    assert store.rows("armada_events") == right.rows("armada_events")


async def test_small_bundles_and_files_give_the_same_rows(store, monkeypatch):
    monkeypatch.setattr(bundles, "_BUNDLE_EVENTS", 100)
    monkeypatch.setattr(bundles, "_BUNDLE_BYTES", 30_000)
    monkeypatch.setattr(sweep, "_JOBS_PER_PASS", 20)
    monkeypatch.setattr(changes, "_FILE_BYTES", 70_000)
    events = [one | {"time": one["time"] + n} for n, one in enumerate(simulated(300))]
    await spread(store, events)
    wrong = (await verify(store)).counts["wrong"]
    done = await lake.repair(store)
    assert (done.checked, done.misbilled) == (len({one["job_id"] for one in events}), wrong)
    assert len(await store.list("_meta/rewrites")) > 2
    assert (await lake.repair(store)).checked == 0
    await lake.assert_store_equals(store, Oracle.of_one_arrival(events))
    assert len(await store.list("events")) > 1
    assert not await findings(store)


async def test_only_the_dates_with_new_rows_are_checked_again(store):
    for day in range(3):
        await lake.consume(
            store,
            0,
            [one | {"job_id": str(day), "time": one["time"] + day * DAY * 10**6} for one in JOB],
        )
        assert (await lake.repair(store)).checked == 1
    assert (await lake.repair(store, "2026-09-22")).checked == 2


async def test_a_damaged_file_stops_it_and_a_damaged_index_does_not(store):
    await lake.consume(store, 0, JOB[:1])
    await lake.repair(store)
    [index] = await store.list("_meta/index")
    store.objects[index] = store.objects[index][:-8]
    assert (await lake.repair(store, "2000-01-01")).checked == 1
    await lake.consume(store, 1, JOB[1:])
    key = (await store.list("runs"))[0]
    store.objects[key] = store.objects[key][:-1] + b"!"
    with pytest.raises(HaltError, match=key):
        await lake.repair(store)
