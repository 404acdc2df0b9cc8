"""A job that outlives `--keep events` gets the rows that it would have had with no expiry."""

import itertools
import random

import pytest

from tests.support import corrections as lake
from tests.support.corrections import DAY
from tests.support.events import T0, event
from tests.support.maintenance import compact, verify
from tests.support.memory_store import MemoryStore
from tests.support.oracle import SECOND
from tests.support.rows import SOURCE, in_any_order
from tests.unit.corrections.test_any_order import SEEDS, deliveries

RETAINED = "_retained_events"
MIDNIGHT = -T0 % DAY
STARTED = [event("submitted", 0, cpu=1.0, owner="ana"), event("running", 0)]


@pytest.fixture
def store():
    return MemoryStore()


async def send(store, way, events):
    """By a file, or by the partition of that number."""
    if way == "file":
        assert not (await lake.ingest(store, events)).records["expired"]
    else:
        await lake.consume(store, way, events)


async def assert_is_settled(store):
    report = await verify(store)
    assert (report.findings, report.warnings) == ([], [])


def lives(rng, job_id):
    """One job after another. Some have no submission, and all use the same task id."""
    times = itertools.accumulate(
        iter(lambda: rng.choice([1, 2, 7]) * DAY // 2, 0), initial=MIDNIGHT
    )
    for _ in range(rng.randint(1, 3)):
        steps = ["submitted"] * (rng.random() < 0.7) + ["running"]
        steps += rng.choice([[], ["usage"], ["preempted", "running"], ["suspended", "resumed"]])
        steps += rng.choice([[], ["t running"], ["t submitted", "t running", "t failed"]])
        for step in [*steps, "succeeded"]:
            fields = {"task_id": "t"} if " " in step else {}
            fields |= {"cpu_seconds_used": 7.0} if step == "usage" else {}
            fields |= {"cpu": rng.choice([1.0, 8.0])} if step == steps[0] else {}
            yield event(step.split()[-1], next(times), job_id, **fields)


async def outcome(store):
    # Where an id's earlier job is known, the next one's lease is taken to be a microsecond longer.
    vague = (*SOURCE, "leased_at")
    tables = {name: in_any_order(store.rows(name, vague)) for name in ("runs", "jobs", "tasks")}
    return tables, sorted((row["key"], row["state"]) for row in await lake.open_rows(store))


@pytest.mark.parametrize("seed", sorted({*SEEDS, 31, 119, 132}))
async def test_expiry_between_deliveries_changes_no_job(seed):
    rng, whole, expiring = random.Random(seed), MemoryStore(), MemoryStore()
    events = sorted((one for job in "123" for one in lives(rng, job)), key=lambda one: one["time"])
    for start, end in itertools.pairwise([0, *sorted(rng.sample(range(2, len(events)), 3))]):
        for part in deliveries(rng, events[start:end]):
            await send(expiring, rng.choice(["file", 0, 1]), part)
        await lake.repair(expiring)
        now = events[end - 1]["time"] // SECOND - T0
        await lake.expire(expiring, now, events=rng.choice([0, 2]))
        if rng.random() < 0.3:
            await compact(expiring)
        await assert_is_settled(expiring)
    await lake.ingest(whole, events[:end])
    assert await outcome(expiring) == await outcome(whole)


@pytest.mark.parametrize("ways", [("file",) * 4, (0, 1, 2, 3), (0, "file", 0, "file")])
async def test_an_old_job_takes_its_later_events_in_any_order(store, ways):
    await send(store, ways[0], STARTED)
    await lake.expire(store, 35 * DAY, events=10)
    later = [event("running", 38 * DAY), event("preempted", 36 * DAY), event("failed", 39 * DAY)]
    for way, one in zip(ways[1:], later, strict=True):
        await send(store, way, [one])
    await lake.repair(store)
    assert [(row["owner"], row["cpu_hours"]) for row in store.rows("jobs")] == [("ana", 37 * 24)]
    await assert_is_settled(store)


async def test_events_are_retained_only_while_their_job_goes_on(store):
    short = [event("running", 0, "short"), event("failed", 60, "short")]
    await lake.ingest(store, STARTED + short)
    [expired] = await lake.expire(store, 35 * DAY, events=10)
    assert (expired.rows, expired.retained, store.rows("events")) == (4, 2, [])
    assert [row["event"] for row in store.rows(RETAINED)] == ["submitted", "running"]
    await lake.ingest(store, [event("succeeded", 36 * DAY)])
    await lake.expire(store, 40 * DAY, events=10)
    assert len(store.rows(RETAINED)) == 2
    [expired] = await lake.expire(store, 50 * DAY, events=10)
    assert (expired.rows, expired.released) == (1, 2)
    assert (store.rows("events"), store.rows(RETAINED), lake.hours(store)) == ([], [], 36 * 24)
    await assert_is_settled(store)


@pytest.mark.parametrize("first", ["submitted", "leased"])
async def test_an_id_that_is_used_every_night_retains_one_job(store, first):
    def night(n):
        steps = enumerate((first, "running", "succeeded"))
        return [event(name, MIDNIGHT + n * DAY + i * 3600, cpu=1.0) for i, name in steps]

    for n in range(6):
        await send(store, "file", night(n))
        await lake.expire(store, MIDNIGHT + n * DAY, events=1)
    assert (len(store.rows(RETAINED)), len(store.rows("jobs")), lake.hours(store)) == (3, 6, 6)
    await assert_is_settled(store)


@pytest.mark.parametrize("anonymise", [False, True])
async def test_erasure_reaches_retained_events(store, anonymise):
    await lake.consume(store, 0, STARTED, armada=True)
    await lake.expire(store, 20 * DAY, events=10)
    await lake.erase(store, "ana", anonymise=anonymise)
    assert [row.get("owner") for row in store.rows(RETAINED)] == [None] * 2 * anonymise
    assert len(store.rows("armada_events")) == 2 * anonymise
    await lake.ingest(store, [event("succeeded", 21 * DAY)])
    assert (store.rows("jobs")[0].get("owner"), lake.hours(store)) == (None, 21 * 24 * anonymise)
    await assert_is_settled(store)


async def test_an_import_of_an_old_job_can_be_replaced_and_undone(store):
    first = await lake.ingest(store, STARTED)
    await lake.expire(store, 40 * DAY, events=10)
    wrong = await lake.ingest(store, [event("preempted", 35 * DAY)])
    right = await lake.ingest(store, [event("preempted", 36 * DAY)], replaces=wrong.id)
    assert lake.hours(store) == 36 * 24
    for one in (right, first):
        await lake.undo_import(store, one.id)
    assert (store.rows(RETAINED), store.rows("runs"), await lake.open_rows(store)) == ([], [], [])
    await assert_is_settled(store)


async def test_a_job_that_was_first_seen_late_takes_its_earlier_events(store):
    rest = [event("preempted", 8 * DAY), event("running", 8 * DAY + 1), event("failed", 9 * DAY)]
    await lake.ingest(store, [event("failed", DAY, "other"), *rest[:2]])
    await lake.expire(store, 9 * DAY, events=5)
    await send(store, "file", STARTED + rest)
    assert (store.rows("jobs")[-1]["owner"], round(lake.hours(store))) == ("ana", 9 * 24)
    await assert_is_settled(store)


async def test_an_import_that_overlapped_an_undone_one_restores_an_old_job(store):
    first, whole = await lake.ingest(store, STARTED), [*STARTED, event("succeeded", 10 * DAY)]
    await lake.expire(store, 9 * DAY, events=5)
    await lake.ingest(store, whole)
    await lake.undo_import(store, first.id)
    await send(store, "file", whole)
    assert lake.hours(store) == 240
    await assert_is_settled(store)


@pytest.mark.parametrize("next_job", [["running", "failed"], ["submitted", "running", "failed"]])
async def test_an_expired_job_is_not_imported_again_because_its_id_goes_on(store, next_job):
    old = [*STARTED, event("succeeded", 3600)]
    await lake.ingest(store, old)
    await lake.expire(store, 9 * DAY, events=5)
    await send(store, "file", [event(name, 9 * DAY + n) for n, name in enumerate(next_job)])
    assert (await lake.ingest(store, old)).records["expired"] == 3
    assert (len(store.rows("jobs")), lake.hours(store)) == (2, 1)
    await assert_is_settled(store)


@pytest.mark.parametrize("way", ["file", 0, 1])
async def test_a_lost_job_takes_its_real_ending_after_its_events_have_expired(store, way):
    await lake.consume(store, 0, STARTED)
    await lake.expire(store, 20 * DAY, events=10)
    await lake.consume(store, 0, [], at=35 * DAY)
    await lake.expire(store, 35 * DAY, events=10)
    assert (await lake.repair(store, "2000-01-01")).changed == 0
    assert [row["state"] for row in store.rows("jobs")] == ["lost"]
    await send(store, way, [event("succeeded", 36 * DAY)])
    await lake.repair(store)
    assert [(row["state"], row["cpu_hours"]) for row in store.rows("jobs")] == [("succeeded", 864)]
    await assert_is_settled(store)


async def test_a_lost_job_s_events_go_90_days_after_the_others(store):
    await lake.consume(store, 0, STARTED)
    await lake.consume(store, 0, [], at=35 * DAY)
    for day, retained in ((89, 2), (91, 0)):
        await lake.ingest(store, [event("failed", day * DAY, f"of day {day}")])
        await lake.expire(store, (day + 11) * DAY, events=10)
        assert len(store.rows(RETAINED)) == retained
    await assert_is_settled(store)


async def test_a_late_event_of_a_job_that_has_ended_and_expired_is_warned_of(store):
    await lake.consume(store, 0, [*STARTED, event("succeeded", 3600)])
    await lake.expire(store, 9 * DAY, events=5)
    await lake.consume(store, 0, [event("failed", 9 * DAY)])
    assert (await lake.repair(store)).left_alone == 1
    [warning] = (await verify(store)).warnings
    assert "first events have expired: 1" in warning
    assert ([row["state"] for row in store.rows("jobs")], lake.hours(store)) == (["succeeded"], 1)
