"""An id that is used again with no `submitted`, or at the instant of its last job's ending."""

from itertools import permutations

import pytest

from tests.support import corrections as lake
from tests.support.events import event
from tests.support.maintenance import verify
from tests.support.memory_store import MemoryStore
from tests.support.scheduler_files import import_files, lake_jobs
from tests.support.slurm import run, sacct

FIRST = [event("submitted", 0, owner="ann", cpu=1.0), event("running", 100), event("failed", 3700)]


def summary(jobs):
    return [
        (job["state"], job.get("owner"), round(job["cpu_hours"], 6), "wait_seconds" in job)
        for job in sorted(jobs, key=lambda job: job["ended_at"])
    ]


def second(start, *, submitted=None, owner="ann"):
    events = [event("running", start, owner=owner, cpu=2.0), event("succeeded", start + 3600)]
    return [event("submitted", submitted, owner=owner), *events] if submitted else events


@pytest.mark.parametrize(
    "later",
    [
        second(9000),
        [event("leased", 9000), *second(9000)],
        second(7301, owner="bob"),
        second(3800, submitted=3700),
        second(3700, submitted=3700),
        second(3700, submitted=3700, owner="bob"),
    ],
)
async def test_both_jobs_are_billed_however_they_come(later):
    owner, has_wait = later[-2]["owner"], later[0]["event"] == "submitted"
    for calls in ([FIRST + later], [FIRST, later], [later, FIRST], [[e] for e in later + FIRST]):
        for is_live in (False, True):
            store = MemoryStore()
            for number, events in enumerate(calls):
                if is_live:
                    await lake.consume(store, 0, events, at=number * 7200)
                else:
                    await lake.ingest(store, events)
            assert is_live | (not (await lake.repair(store)).changed)
            assert summary(store.rows("jobs")) == [
                ("failed", "ann", 1, True),
                ("succeeded", owner, 2, has_wait),
            ]
            report = await verify(store)
            assert (report.findings, report.warnings, await lake.open_rows(store)) == ([], [], [])


@pytest.mark.parametrize(
    ("later", "task_starts_at"),
    [
        (second(9000, submitted=8000), 9000),
        (second(3800, submitted=3800), 3800),
        (second(9000), 9100),
        (second(3700, submitted=3700, owner="bob"), 3700),
    ],
)
@pytest.mark.parametrize("first_task", ["t", "other"])
async def test_each_job_of_an_id_has_its_own_tasks(later, task_starts_at, first_task):
    def task(task_id, start):
        return [
            event("running", start, task_id=task_id),
            event("succeeded", start + 60, task_id=task_id),
        ]

    await lake.ingest(store := MemoryStore(), [*FIRST, *task(first_task, 200)])
    await lake.ingest(store, [*later, *task("t", task_starts_at)])
    tasks = [(row["state"], round(row["run_seconds"])) for row in store.rows("tasks")]
    assert tasks == [("succeeded", 60)] * 2
    report = await verify(store)
    assert (report.findings, report.warnings, await lake.open_rows(store)) == ([], [], [])


async def test_a_start_soon_after_an_ending_is_still_late():
    await lake.ingest(store := MemoryStore(), [*FIRST, event("running", 3702)])
    assert summary(store.rows("jobs")) == [("failed", "ann", 1, True)]
    assert not await lake.open_rows(store)


@pytest.mark.parametrize(
    "later",
    [
        run(submit=None, start=4800, end=6600),
        run(submit=None, start=90000, end=91800),
        run(submit=3610, start=3700, end=5500, User="bob"),
        run(submit=3610, start=3610, end=5410, User="bob"),
    ],
)
async def test_slurm(tmp_path, later):
    rows = {"first": [run(end=3610)], "later": [later], "both": [run(end=3610), later]}
    for name, some in rows.items():
        (tmp_path / name).write_bytes(sacct(*some))
    for order in (["both"], *permutations(["first", "later"]), ["later", "both"]):
        for name in order:
            await import_files(path := tmp_path / "-".join(["lake", *order]), tmp_path / name)
        assert summary(lake_jobs(path)) == [
            ("succeeded", "alice", 2, True),
            ("succeeded", later["User"], 1, later["Submit"] != "Unknown"),
        ]
