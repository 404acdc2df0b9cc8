"""Expiry and erasure, and what repairs and imports do afterwards."""

from contextlib import nullcontext

import pytest

from stream_svc.cli.correction_summary import repair_lines
from stream_svc.corrections.changes import Changes
from stream_svc.corrections.cut import Cut
from stream_svc.corrections.recomputing import no_progress
from stream_svc.errors import FencedError
from stream_svc.maintenance.command import Corrected
from stream_svc.maintenance.erase import Erasure
from stream_svc.maintenance.idle_streams import amend_idle_streams
from tests.support import corrections as lake
from tests.support.corrections import DAY
from tests.support.events import event
from tests.support.maintenance import compact, findings, verify
from tests.support.memory_store import MemoryStore
from tests.support.oracle import Oracle


@pytest.fixture
def store():
    return MemoryStore()


def job(job_id, day, days=0, **fields):
    """An hour of one CPU, after a wait of `days`."""
    start = (day + days) * DAY + 60
    return [
        event("submitted", day * DAY, job_id, cpu=1.0, **fields),
        event("running", start, job_id),
        event("succeeded", start + 3600, job_id),
    ]


def ids(store, table):
    return sorted({row["job_id"] for row in store.rows(table)})


async def test_expired_events_leave_their_jobs_as_they_are(store):
    events = job("old", 0) + job("across", 0, days=5, owner="ana") + job("new", 5)
    await lake.ingest(store, events)
    jobs = store.rows("jobs")
    [expired] = await lake.expire(store, 6 * DAY, events=3)
    assert (expired.dates, expired.rows) == (["2026-09-21"], 4)
    done = await lake.repair(store, "2000-01-01")
    assert (done.checked, done.changed, done.left_alone) == (2, 0, 0)
    again = await lake.ingest(store, events)
    assert (again.records["expired"], again.records["duplicate"]) == (3, 6)
    await compact(store)
    assert (store.rows("jobs"), await findings(store)) == (jobs, [])


async def test_an_open_job_goes_on_although_its_events_have_expired(store):
    events = job("1", 0, days=9, owner="ana")
    await lake.ingest(store, events[:1])
    await lake.expire(store, 6 * DAY, events=3)
    await lake.repair(store, "2000-01-01")
    await lake.ingest(store, events)
    assert [(row["owner"], row["cpu_hours"]) for row in store.rows("jobs")] == [("ana", 1)]


async def test_a_new_job_that_began_behind_the_horizon_is_imported_whole(store):
    await lake.ingest(store, job("old", 0))
    await lake.expire(store, 6 * DAY, events=3)
    await lake.ingest(store, job("1", 0, days=9, owner="ana"))
    await lake.repair(store)
    assert (store.rows("jobs")[-1]["owner"], lake.hours(store)) == ("ana", 2)
    assert not (await verify(store)).warnings


async def test_a_backfill_behind_the_horizon_is_warned_of_until_it_expires(store):
    await lake.ingest(store, job("old", 0) + job("older", -2) + job("new", 5))
    await lake.expire(store, 6 * DAY, events=3)
    assert not (await lake.repair(store)).consumed_behind
    for partition, one in enumerate(job("backfilled", 0)):
        await lake.consume(store, partition, [one])
    for first_date in (None, None, "2026-09-21"):
        assert (await lake.repair(store, first_date)).consumed_behind == {"2026-09-21": 3}
    [warning] = (await verify(store)).warnings
    assert "had expired: 3, from 2026-09-21 to 2026-09-21" in warning
    lines = repair_lines(Corrected(await lake.repair(store), {}), dry_run=False)
    assert lines[-1] == f"Warning: {warning}"
    assert not (await verify(store, first_date="2026-09-22")).warnings

    [expired] = await lake.expire(store, 6 * DAY, events=3)
    assert (expired.rows, expired.unrepaired) == (3, 1)
    assert not (await lake.repair(store)).consumed_behind


LONG_RUN = [
    event("submitted", 0, cpu=1.0),
    event("running", 3 * DAY),
    event("running", 3 * DAY, task_id="t"),
    event("succeeded", 40 * DAY, task_id="t"),
    event("succeeded", 40 * DAY),
]


@pytest.mark.parametrize("days_kept", [10, 39])
@pytest.mark.parametrize("began", ["file", "feed"])
@pytest.mark.parametrize("ends", ["file", "whole file", "feed"])
async def test_a_job_that_ends_elsewhere_is_replayed_whole(store, days_kept, began, ends):
    await (
        lake.ingest(store, LONG_RUN[:3])
        if began == "file"
        else lake.consume(store, 0, LONG_RUN[:3])
    )
    await lake.expire(store, 40 * DAY, events=days_kept)
    if ends == "feed":
        await lake.consume(store, 1, LONG_RUN[3:])
        assert await findings(store)
        assert (await lake.repair(store)).misbilled == 1
    else:
        await lake.ingest(store, LONG_RUN if ends == "whole file" else LONG_RUN[3:])
    assert not (await lake.repair(store, "2000-01-01")).changed
    [ended], [task] = store.rows("jobs"), store.rows("tasks")
    assert (ended["cpu_hours"], ended["wait_seconds"], lake.hours(store)) == (888, 3 * DAY, 888)
    assert (task["state"], task["run_seconds"]) == ("succeeded", 37 * DAY)
    assert (await lake.open_rows(store), await findings(store)) == ([], [])


@pytest.mark.parametrize("began", ["file", "feed"])
async def test_an_old_job_takes_one_import_after_another(store, began):
    first = [*LONG_RUN[:2], event("running", 31 * DAY, task_id="t")]
    await (lake.ingest(store, first) if began == "file" else lake.consume(store, 0, first))
    await lake.expire(store, 40 * DAY, events=10)
    for one in (
        event("usage", 32 * DAY, cpu_seconds_used=7.0),
        event("succeeded", 33 * DAY, task_id="t"),
        event("requeued", 40 * DAY),
        event("running", 40 * DAY),
        event("failed", 40 * DAY),
    ):
        assert not store.rows("jobs")
        assert (await lake.ingest(store, [one])).records["accepted"] == 1
        assert not (await lake.repair(store, "2000-01-01")).changed
    [ended], [task] = store.rows("jobs"), store.rows("tasks")
    assert (ended["state"], ended["cpu_hours"], ended["cpu_seconds_used"]) == ("failed", 888, 7)
    assert (task["state"], task["run_seconds"]) == ("succeeded", 2 * DAY)


async def test_an_old_job_stays_with_its_feed_when_a_file_adds_to_it(store):
    await lake.consume(store, 0, LONG_RUN[:2])
    await lake.expire(store, 40 * DAY, events=10)
    await lake.ingest(store, [event("usage", 32 * DAY, cpu_seconds_used=7.0)])
    await lake.consume(store, 0, LONG_RUN[-1:])
    assert [(row["cpu_hours"], row["cpu_seconds_used"]) for row in store.rows("jobs")] == [(888, 7)]


async def test_erasure_leaves_another_s_job_its_last_sample(store):
    await lake.ingest(store, [*tied("bob", "ann"), event("usage", 3600, cpu_seconds_used=7.0)])
    await lake.erase(store, "ann")
    await lake.repair(store)
    assert [(row["owner"], row["cpu_seconds_used"]) for row in store.rows("jobs")] == [("bob", 7)]


@pytest.mark.parametrize("is_lost", [False, True])
async def test_a_file_does_not_bill_a_feed_s_expired_run_again(store, is_lost):
    first = [event("submitted", 0, cpu=1.0), event("running", 0), event("preempted", 36000)]
    await lake.consume(store, 0, first)
    if is_lost:
        await lake.consume(store, 0, [], at=35 * DAY)
    await lake.expire(store, 40 * DAY, events=10)
    rest = [event("running", 40 * DAY), event("succeeded", 40 * DAY + 3600)]
    records = (await lake.ingest(store, first + rest)).records
    assert (records["duplicate"], records["expired"], lake.hours(store)) == (3, 0, 11)
    assert (len(store.rows("jobs")), await lake.open_rows(store)) == (1, [])


async def test_a_job_that_is_imported_behind_the_horizon_of_runs_is_no_finding(store):
    await lake.ingest(store, job("new", 10))
    await lake.expire(store, 50 * DAY, runs=30)
    await lake.ingest(store, job("older", 0))
    assert (await findings(store), (await lake.repair(store)).changed) == ([], 0)
    assert lake.hours(store) == 1


def tied(first, second):
    return [
        *(event(name, 0, owner=first, cpu=1.0) for name in ("submitted", "running")),
        event("succeeded", 3600),
        event("submitted", 3600, owner=second, cpu=1.0),
        event("running", 3600),
        event("succeeded", 7200),
    ]


@pytest.mark.parametrize(
    "events",
    [
        tied("ann", "bob"),
        tied("bob", "ann"),
        [
            event("submitted", 0, owner="ann", cpu=1.0),
            event("running", 60, owner="bob"),
            event("succeeded", 3660),
        ],
    ],
)
async def test_erasure_leaves_another_s_job_all_its_events(store, events):
    await lake.ingest(store, events)
    await lake.repair(store)
    await lake.erase(store, "ann")
    await lake.repair(store)
    assert [(row["owner"], row["cpu_hours"]) for row in store.rows("jobs")] == [("bob", 1)]
    assert {row.get("owner") for row in store.rows("events")} <= {"bob", None}
    assert (await lake.open_rows(store), await findings(store)) == ([], [])


@pytest.mark.parametrize("owners", [("ann", "bob"), ("bob", "ann")])
async def test_erasure_tells_tied_jobs_tasks_apart_after_expiry(store, owners):
    shift = 2 * DAY
    first, second = tied(*owners)[:3], tied(*owners)[3:]
    first[0]["time"] = first[1]["time"] = first[0]["time"] - shift * 10**6
    tasks = [
        event(name, at, task_id=owner)
        for owner, at in zip(owners, (60 - shift, 3700), strict=True)
        for name in ("running", "succeeded")
    ]
    await lake.ingest(store, first + second + tasks)
    await lake.expire(store, 0, events=0)
    await lake.erase(store, "ann")
    assert [row["task_id"] for row in store.rows("tasks")] == ["bob"]


async def test_erasure_takes_a_whole_tied_job_whose_owner_only_its_ending_names(store):
    events = tied("ann", "bob")
    for one in events[:2]:
        events[2]["owner"] = one.pop("owner")
    task = [event(name, 60, task_id="t") for name in ("running", "succeeded")]
    await lake.ingest(store, events + task)
    await lake.erase(store, "ann")
    assert (store.rows("tasks"), len(store.rows("events"))) == ([], 3)
    assert [row["owner"] for row in store.rows("jobs")] == ["bob"]


async def test_an_id_that_is_shared_and_spread_is_repaired_before_it_is_erased(store):
    ann, bob = job("1", 0, owner="ann"), job("1", 2, owner="bob")
    await lake.consume(store, 0, [ann[0], *bob[1:]])
    await lake.consume(store, 1, [*ann[1:], bob[0]])
    await lake.erase(store, "ann")
    assert [(row["owner"], row["cpu_hours"]) for row in store.rows("jobs")] == [("bob", 1)]
    assert (len(store.rows("events")), await findings(store)) == (len(bob), [])


async def test_a_repair_does_not_bring_expired_jobs_back(store):
    await lake.consume(store, 0, job("ended", 0) + job("lost", 0)[:2])
    await lake.consume(store, 0, [], at=40 * DAY)
    await lake.expire(store, 40 * DAY, jobs=3, runs=3)
    assert (await lake.repair(store)).changed == 0
    assert (store.rows("jobs"), await lake.open_rows(store), await findings(store)) == ([], [], [])


async def test_erasing_an_owner_spares_others_jobs_of_the_same_id(store):
    late_owner = [event("running", 0, "2"), event("succeeded", 60, "2", owner="ana")]
    task = [event(name, 70, "1", task_id="t") for name in ("running", "succeeded")]
    hers = job("1", 0, owner="ana") + task + late_owner + job("open", 0, owner="ana")[:2]
    others = job("1", 1, owner="bo") + job("1", 2) + job("3", 0, owner="anabel")
    await lake.consume(store, 0, hers + others, armada=True)
    erased = await lake.erase(store, "ana")
    assert (erased.removed["jobs"], erased.removed["open_jobs"]) == (2, 1)
    await lake.consume(store, 0, [], at=40 * DAY)
    await lake.assert_store_equals(store, Oracle.of_one_arrival(others))
    assert len(store.rows("armada_events")) == len(others)
    assert not await findings(store)


async def test_erasure_reaches_jobs_that_are_spread_or_whose_events_have_expired(store):
    await lake.consume(store, 0, job("old", 0, owner="ana") + job("kept", 0), armada=True)
    await lake.expire(store, 6 * DAY, events=3)
    for partition, one in enumerate(job("spread", 5, owner="ana")):
        await lake.consume(store, partition, [one], at=5 * DAY)
    await lake.erase(store, "ana")
    assert [ids(store, t) for t in ("events", "runs", "jobs", "armada_events")] == [
        [],
        *[["kept"]] * 3,
    ]
    assert not await lake.open_rows(store)


async def test_anonymising_keeps_hours_and_accounts_and_leaves_no_name(store):
    fields = {"owner": "ana", "account": "physics", "name": "thesis", "job_set": "ana_sweep"}
    fields |= {"queue": "banana", "labels": {"mail": "a.lopez@example.org"}}
    events = job("1", 0, **fields) + job("2", 0, **fields)
    await lake.ingest(store, events[:-1])
    await lake.erase(store, "ana", anonymise=True)
    await amend_idle_streams(store)
    assert not (await lake.erase(store, "ana", anonymise=True)).anonymised.total()
    await lake.ingest(store, events)
    gone = ("owner", "name", "job_set", "labels")
    anonymous = [{k: v for k, v in one.items() if k not in gone} for one in events]
    await lake.assert_store_equals(store, Oracle.of_one_arrival(anonymous))
    assert (await lake.repair(store)).changed == 0


async def test_an_erasure_goes_on_when_newer_rows_are_merged_under_it(store):
    await lake.consume(store, 0, job("1", 0, owner="ana"))
    changes = Changes(await Cut.take(store))
    await lake.consume(store, 1, job("2", 0, owner="ana") + job("3", 0))
    await compact(store)
    await Erasure(changes, "ana", None, anonymise=False).plan(no_progress)
    await changes.commit()
    assert (ids(store, "events"), ids(store, "jobs")) == (["3"], ["3"])


async def test_an_erased_cluster_can_be_imported_again(store):
    theirs = [one | {"cluster": "d"} for one in job("1", 0) + job("2", 0)[:2]]
    await lake.ingest(store, job("1", 0) + theirs)
    await lake.erase(store, cluster="d")
    await lake.assert_store_equals(store, Oracle.of_one_arrival(job("1", 0)))
    await lake.ingest(store, theirs)
    await lake.assert_store_equals(store, Oracle.of_one_arrival(job("1", 0) + theirs))


@pytest.mark.parametrize("interruptions", [3, 99])
@pytest.mark.parametrize("command", ["undo", "erase"])
async def test_among_other_corrections_it_ends_or_says_why_not(
    store, monkeypatch, command, interruptions
):
    first = await lake.ingest(store, job("1", 0, owner="ann"))
    await lake.ingest(store, [one for n in range(20) for one in job(f"b{n}", 0, owner=f"u{n}")])
    others, commit = iter(range(interruptions)), Changes.commit

    async def commit_after_another(changes):
        if (n := next(others, None)) is not None:
            await Erasure(
                other := Changes(await Cut.take(store)), f"u{n}", None, anonymise=False
            ).plan(no_progress)
            await commit(other)
        await commit(changes)

    monkeypatch.setattr(Changes, "commit", commit_after_another)
    monkeypatch.setattr("stream_svc.backoff.FIRST_PAUSE_SECONDS", 1e-6)
    removal = lake.undo_import(store, first.id) if command == "undo" else lake.erase(store, "ann")
    is_starved = interruptions > 12
    with pytest.raises(FencedError, match="it is not done") if is_starved else nullcontext():
        await removal
    assert any(row["job_id"] == "1" for row in store.rows("jobs")) == is_starved
    assert not await findings(store)
