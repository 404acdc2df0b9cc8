"""Records that do not stand by themselves, imported in calls of their own."""

from itertools import permutations
from pathlib import Path

import pytest

from stream_svc.corrections.anonymity import NAMED_AGAIN
from stream_svc.ingest.sample_gaps import GAP
from stream_svc.lake.opening import open_lake, patient_store
from tests.support.corrections import erase
from tests.support.gridengine import T, accounting
from tests.support.rows import lake_rows
from tests.support.scheduler_files import CAPTURES, import_files, lake_jobs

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


@pytest.mark.parametrize(
    ("repeats", "calls", "warned"),
    [
        (True, "j a b c", ""),
        (True, "c b a j", ""),
        (True, "jac b", ""),
        (False, "jac b", ""),
        (False, "b jac", ""),
        (False, "j ab bc", ""),
        (False, "bc ab j", ""),
        (False, "ja bc abc", "bc"),
        (False, "jc b a ab bc", "b a ab"),
    ],
)
async def test_counters_across_files_are_whole_or_there_is_a_warning(
    tmp_path, repeats, calls, warned
):
    """The monitor may repeat a file's last sample in the next."""
    (tmp_path / "j").write_bytes(accounting(ended=T + 200))
    for name, first in zip("abc", (20, 50, 80), strict=True):
        times = range(first, first + 30 + repeats, 10)
        samples = "".join(f"{T + at} 7\ncpu 0 {at * at}\n\n" for at in times)
        (tmp_path / name).write_text(f"$tacc_stats 1\n$hostname n1\n!cpu user,E\n\n{samples}")
    await import_files(tmp_path / "at once", *(tmp_path / name for name in "jabc"))
    [wanted], loud = lake_jobs(tmp_path / "at once"), []
    assert wanted["counters"] == {"cpu_user": (100 + 10 * repeats) ** 2 - 20**2}
    for call in calls.split():
        report, _ = await import_files(tmp_path / "lake", *(tmp_path / name for name in call))
        loud += [call] * (GAP in report.remarks.warnings)
    assert (lake_jobs(tmp_path / "lake"), loud) == ([wanted], warned.split())


async def anonymise(lake, owner):
    await erase(
        patient_store((await open_lake(str(lake)))[0], 10, lambda: None), owner, anonymise=True
    )


@pytest.mark.parametrize("owner", ["user01", "user02"])
@pytest.mark.parametrize(("before", "after"), [("2 12", "12 1 2"), ("12", "2 1"), ("1 2", "21")])
async def test_an_anonymised_job_is_known_without_its_schedd_s_name(lake, owner, before, after):
    for call in before.split():
        await import_files(lake, *(SCHEDDS / f"ap{n}.long" for n in call), cluster="pool")
    await anonymise(lake, owner)
    wanted = lake_jobs(lake)
    for call in after.split():
        await import_files(lake, *(SCHEDDS / f"ap{n}.long" for n in call), cluster="pool")
    assert lake_jobs(lake) == wanted and owner not in str(lake_rows(lake, "events"))


async def test_another_schedd_s_job_is_not_taken_for_an_anonymised_one(lake):
    await import_files(lake, SCHEDDS / "ap1.long", cluster="pool")
    await anonymise(lake, "user01")
    await import_files(lake, SCHEDDS / "ap2.long", cluster="pool")
    assert {job.get("owner"): job["cpu_hours"] for job in lake_jobs(lake)} == {None: 8, "user02": 3}


@pytest.mark.parametrize("apart", [False, True])
async def test_a_name_that_comes_back_to_an_anonymised_job_is_warned_of(lake, apart):
    ads, log = (CAPTURES / "htcondor" / name for name in ("condor_history.long", "job_events.log"))
    for call in [[log], [ads]] if apart else [[ads, log]]:
        report, _ = await import_files(lake, *call)
        assert NAMED_AGAIN not in report.remarks.warnings
    await anonymise(lake, owner := lake_jobs(lake)[0]["owner"])
    await import_files(lake, log)  # it names nobody, but has the jobs replayed
    report, _ = await import_files(lake, *([ads, log] if apart else [ads]))
    named = {row["job_id"] for row in lake_rows(lake, "events") if row.get("owner") == owner}
    assert report.remarks.warnings[NAMED_AGAIN] == len(named) > 0
    await anonymise(lake, owner)
    for call in ([ads], [log], [ads, log]):
        report, _ = await import_files(lake, *call)
        assert NAMED_AGAIN not in report.remarks.warnings
    assert owner not in str(lake_rows(lake, "events"))
