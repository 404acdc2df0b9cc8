"""Made-up records of one job, dense in ties, give the same in any imports as in one.

For a longer proof, set RETELLING_JOBS to the number of jobs of each scheduler.
"""

import os
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from stream_svc.columnar.arrays import with_column
from tests.support import lsf
from tests.support.gridengine import T, accounting
from tests.unit.adapters.test_celery import DIED, line
from tests.unit.corrections.test_adapter_retellings import (
    assert_any_division_gives_the_same,
    jobs_of,
    sent_by,
)

SEEDS = range(int(os.environ.get("RETELLING_JOBS", "25")))


def runs(rng):
    """Each with its submit time, start, end and slots. Most take no time, and wait for none."""
    submitted, end = 0, 10
    for _ in range(rng.randint(2, 4)):
        start = end + rng.choice([0, 0, 0, 5])
        end = start + rng.choice([0, 0, 60])
        yield submitted, start, end, rng.randint(1, 3)
        submitted = rng.choice([submitted, end])


def assert_one_job_with_every_hour(records, planned):
    [job] = jobs_of([sent_by([b"".join(records)], 0)])["7"]
    hours = sum((end - start) * slots for _, start, end, slots in planned) / 3600
    assert (job["num_runs"], job["cpu_hours"]) == (len(planned), round(hours, 6))
    assert_any_division_gives_the_same(records)


@pytest.mark.parametrize("seed", SEEDS)
def test_grid_engine(seed):
    planned, records = list(runs(rng := random.Random(seed))), []
    for number, (*times, slots) in enumerate(planned, start=1):
        failed = 0 if number == len(planned) else rng.choice([25, 25, 24, 30, 19, 100])
        fields = {"host": rng.choice(["n1", "n2"]), "slots": slots, "cpu": number}
        status = rng.choice([0, 1])
        records.append(accounting(*(T + t for t in times), failed=failed, status=status, **fields))
    assert_one_job_with_every_hour(records, planned)


@pytest.mark.parametrize("seed", SEEDS)
def test_lsf(seed):
    planned, records = list(runs(rng := random.Random(seed))), []
    for number, (submit, start, end, slots) in enumerate(planned, start=1):
        how = {"status": 32, "info": rng.choice([0, 1, 10])} if number < len(planned) else {}
        hosts = [f"n{number}"] * slots
        records.append(lsf.finish(start, end, hosts=hosts, submit=submit, **how))
    assert_one_job_with_every_hour(records, planned)


@pytest.mark.parametrize("seed", SEEDS)
def test_celery(seed):
    """Clients and workers stamp and announce things in any order."""
    rng, lines, now, retries, is_sent = random.Random(seed), [], 0, 0, True

    def add(after, kind, **fields):
        lines.append(
            (now + after + rng.random() * 0.3, line(round(now + after, 3), kind, **fields))
        )

    for fate in [*rng.choices(["retried", "returned", "died", "lost"], k=seed % 3), "ended"]:
        if is_sent and seed % 4:
            add(rng.choice([0, 0.15, 0.25]), "sent", queue="q", retries=retries)
        add(0.1, "received", retries=retries)
        add(0.2, "started", hostname=rng.choice(["w@a", "w@b"]))
        now += rng.choice([0.5, 10])
        announced, is_sent = rng.choice([-0.01, 0.13, 0.23]), fate == "retried"
        retries += is_sent
        if fate == "retried":
            add(announced, "retried", exception="Retry(1)")
        if fate == "returned":
            add(-0.02, "rejected", requeue=True)
        if fate in ("returned", "died"):
            add(announced, "failed", **DIED)
    add(0, rng.choice(["succeeded", "failed", "revoked"]))
    assert_any_division_gives_the_same([text for _, text in sorted(lines)])


@pytest.mark.parametrize(
    ("records", "old_ids"),
    [
        ([accounting(T, T + 10, T + 10, status=1)], {}),
        ([accounting(T, T + 10, T + 10, failed=25), accounting(T, T + 20, T + 80)], {}),
        (
            [accounting(T, T + 10, T + 70, failed=25), accounting(T, T + 70, T + 70, status=1)],
            {},
        ),
        ([accounting(T, T + 10, T + 10, failed=25), accounting(T, T + 15, T + 15)], {}),
        (
            [lsf.finish(10, 70, status=32, info=10), lsf.finish(70, 70, status=32, exit=256)],
            {"running": "at once", "requeued": "lsf exit", "failed": "lsf exit"},
        ),
        ([lsf.finish(10, 10, status=32, exit=256)], {"running": "at once", "failed": "lsf exit"}),
        (
            [lsf.finish(10, 10, status=32, info=10), lsf.finish(10, 70)],
            {"running": "at once", "requeued": "lsf exit"},
        ),
    ],
)
def test_a_run_of_no_length_that_an_earlier_release_stored_counts_once(records, old_ids):
    first, again = (sent_by([b"".join(records)], number) for number in (1, 2))
    pairs = zip(first["event"].to_pylist(), first["event_id"].to_pylist(), strict=True)
    ids = pa.array([has_one and old_ids.get(name) for name, has_one in pairs], pa.string())
    assert pc.count(first["event_id"]).as_py() >= 2
    assert jobs_of([with_column(first, "event_id", ids), again]) == jobs_of([again])
