"""Records that do not say which job they are of, imported in calls of their own."""

from itertools import permutations
from pathlib import Path

import pytest

from tests.support.gridengine import T, accounting
from tests.support.scheduler_files import import_files, lake_jobs

SCHEDDS = Path(__file__).parents[1] / "data" / "faults" / "condor-two-schedds"


@pytest.mark.parametrize("order", [("1", "2", "12", "2"), ("2", "12", "1"), ("12", "2", "1")])
async def test_two_schedds_jobs_of_one_id_stay_two(lake, order):
    for call in order:
        await import_files(lake, *(SCHEDDS / f"ap{n}.long" for n in call), cluster="pool")
    billed = sorted((job["owner"], job["state"], job["cpu_hours"]) for job in lake_jobs(lake))
    assert billed == [("user01", "succeeded", 8), ("user02", "succeeded", 3)]


@pytest.mark.parametrize(("cluster", "task"), [(None, 0), ("hpc", 0), ("hpc", 3)])
async def test_samples_count_before_or_after_their_job(tmp_path, cluster, task):
    samples = (f"{T + at} 7\nmem 0 {at * 10**5}\n\n" for at in (15, 40, 75))
    raw, jobs = tmp_path / "raw", tmp_path / "accounting"
    raw.write_text(f"$tacc_stats 1\n$hostname n1\n!mem MemUsed,U=KB\n\n{''.join(samples)}")
    jobs.write_bytes(accounting(task=task, maxvmem=2**40))
    settings = {"cluster": cluster} if cluster else {}
    await import_files(tmp_path / "at once", raw, jobs, **settings)
    [wanted] = lake_jobs(tmp_path / "at once")
    assert wanted["peak_memory_bytes"] == 75 * 10**5 * 1024
    for first, second in permutations([raw, jobs]):
        lake = tmp_path / f"{first.name} first"
        await import_files(lake, first, **settings)
        report, _ = await import_files(lake, second, **settings)
        assert (lake_jobs(lake), report.remarks.warnings) == ([wanted], {})
        await import_files(lake, first, second, **settings)
        assert lake_jobs(lake) == [wanted]
