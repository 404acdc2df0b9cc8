"""Slurm's exports, in any order and any number of calls, against one call and against the truth.

For a longer proof, set SLURM_HISTORIES to the number of clusters to simulate.
"""

import os
import random
from collections import defaultdict
from itertools import permutations
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from stream_svc import open_lake
from stream_svc.adapters.chunks import joined
from stream_svc.adapters.kit.base import Options, Piece
from stream_svc.adapters.translator import Translator
from stream_svc.columnar.arrays import concat, with_column
from stream_svc.corrections.script import script_of
from stream_svc.model.tables import EVENT, with_source
from tests.support.oracle import Oracle
from tests.support.rows import SOURCE, lake_rows, plain_rows
from tests.support.scheduler_files import import_files
from tests.support.slurm import SECOND, T0, message, run, sacct, timeline
from tests.support.slurm_history import DAY, export, history, jobcomp, truth

SEEDS = range(int(os.environ.get("SLURM_HISTORIES", "6")))
BERLIN = ZoneInfo("Europe/Berlin")
FOR_EVER = 1000 * DAY
OF_A_JOB = ("owner", "state", "submitted_at", "started_at", "ended_at", "num_runs", "cpu_hours")
OF_A_RUN = ("run_index", "outcome", "started_at", "ended_at", "run_seconds", "cpu_hours")


def files_of(rng, jobs):
    """Exports of any period, at any interval, and perhaps a jobcomp log that is cut into parts."""
    files, now, has_jobcomp = [], 0, rng.random() < 0.5
    for _ in range(rng.randint(2, 9)):
        before, now = now, now + rng.choice([DAY, DAY, 3 * DAY, 31 * DAY])
        since = now - rng.choice([DAY, 3 * DAY, FOR_EVER])
        files.append(export(jobs, now, since, duplicates=rng.random() < 0.6))
        files += [jobcomp(jobs, before, now)] * has_jobcomp
    return list(filter(None, files))


def split(rng, files):
    calls = defaultdict(list)
    count = rng.choice([2, 3, 100])
    for data in rng.sample(files, len(files)):
        calls[rng.randrange(count)].append(data)
    return list(calls.values())


def sent_by(files, import_id=1):
    """One call's events."""
    translator, items, formats = Translator(Options(zone=BERLIN), None, {}), [], {}
    for number, data in enumerate(files):
        formats[str(number)] = format = translator.format_of("file", data[:65536])
        items += translator.adapter(format).read(Piece.of_bytes(format, str(number), data, 0))
    read = joined(translator.chunks([*items, *translator.flush()], 0))
    assert not len(read.rejects)
    named = pa.array([formats[name] for name in read.events["source"].to_pylist()], pa.string())
    events = with_column(read.events, "source_format", named)
    return with_column(events, "import_id", pa.array([import_id] * len(events), pa.int32()))


def replayed(calls):
    sent = concat([sent_by(files, number) for number, files in enumerate(calls)])
    return applied(script_of(sent).events)


def applied(events):
    return Oracle.of_one_arrival(plain_rows(events, (*SOURCE, "job_key", "row")))


def by_id(oracle):
    found = defaultdict(list)
    for table, columns in (("jobs", OF_A_JOB), ("runs", OF_A_RUN)):
        for row in oracle.tables[table]:
            found[row["job_id"]].append({name: row.get(name) for name in columns})
    for job in oracle.open_jobs():
        run = (job.run or {}).get("started_at"), job.run and job.carried["cpu"]
        found[job.ids["job_id"]].append((job.state, job.submitted_at, *run))
    return found


def as_the_truth(jobs):
    return sorted(
        (
            *(job["job_id"], job["owner"], job["submitted_at"] // SECOND - T0, job["state"]),
            *(job["num_runs"], round(job.get("cpu_hours", 0), 6)),
        )
        for job in jobs
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_any_calls_give_what_one_call_gives(seed):
    rng = random.Random(seed)
    files = files_of(rng, history(rng, 60))
    at_once = by_id(replayed([files]))
    assert by_id(replayed(split(rng, files))) == at_once
    assert by_id(applied(sent_by(files))) == at_once, "`forward` has only the adapter"


@pytest.mark.parametrize("seed", SEEDS)
def test_with_one_full_export_among_them_they_give_the_truth(seed):
    rng = random.Random(-1 - seed)
    jobs = history(rng, 60)
    files = [*files_of(rng, jobs), export(jobs, FOR_EVER, 0, duplicates=True)]
    oracle = replayed(split(rng, files))
    assert as_the_truth(oracle.tables["jobs"]) == truth(jobs)
    assert not oracle.open_jobs()


async def test_so_does_the_command(lake, tmp_path):
    rng = random.Random(1)
    jobs = history(rng, 40)
    files = [export(jobs, day * DAY, (day - 4) * DAY, duplicates=day != 9) for day in (5, 9, 44)]
    files += [jobcomp(jobs, 0, 20 * DAY), export(jobs, FOR_EVER, 0, duplicates=True)]
    for number in (2, 0, 3, 4, 1):
        (tmp_path / str(number)).write_bytes(files[number])
        await import_files(lake, tmp_path / str(number))
    assert as_the_truth(lake_rows(lake, "jobs")) == truth(jobs)


async def test_sacct_adds_the_usage_that_jobcomp_lacked_once(lake, tmp_path):
    (tmp_path / "jobcomp").write_bytes(message())
    (tmp_path / "sacct").write_bytes(sacct(run(TotalCPU="01:30"), run("1.batch", MaxRSS="2K")))
    names = ("jobcomp", "sacct", "sacct", "jobcomp")
    added = [(await import_files(lake, tmp_path / name))[1] for name in names]
    assert added[1:] == [{"events": 1}, {}, {}]
    [job] = lake_rows(lake, "jobs")
    assert (job["run_seconds"], job["cpu_seconds_used"], job["peak_memory_bytes"]) == (60, 90, 2048)


@pytest.mark.parametrize("order", list(permutations("abc")))
@pytest.mark.parametrize("logged_end", [70, 71])
async def test_what_a_rate_depends_on_is_taken_from_any_export(lake, tmp_path, order, logged_end):
    (tmp_path / "a").write_bytes(message(end=logged_end, qos="high"))
    (tmp_path / "b").write_bytes(sacct(run(AllocTRES="cpu=2,gres/gpu=1,gres/gpu:a100=1")))
    (tmp_path / "c").write_bytes(sacct(run(TotalCPU="01:30", Account="sky")))
    for name in order:
        await import_files(lake, tmp_path / name)
    for table in ("jobs", "runs"):
        [row] = lake_rows(lake, table)
        names = ("priority_class", "gpu_type", "account", "run_seconds", "cpu_seconds_used")
        assert [row.get(name) for name in names] == ["high", "a100", "sky", 60, 90]
        assert row["gpu_hours"] == pytest.approx(1 / 60)
    for name in order:
        assert not (await import_files(lake, tmp_path / name))[1]


@pytest.mark.parametrize("order", list(permutations(("01:00:00", "05:00:00", "2-00:00:00"))))
@pytest.mark.parametrize("is_one_call", [False, True])
async def test_a_running_job_has_its_extended_time_limit(lake, tmp_path, order, is_one_call):
    paths = [tmp_path / str(number) for number in range(len(order))]
    for path, limit in zip(paths, order, strict=True):
        path.write_bytes(sacct(run(end=None, State="RUNNING", Timelimit=limit)))
    for call in [paths] if is_one_call else [[path] for path in paths]:
        await import_files(lake, *call)
    limits = "SELECT time_limit_seconds, num_runs FROM open_jobs"
    assert open_lake(str(lake)).sql(limits).fetchall() == [(2 * DAY, 1)]
    for path in paths:
        assert not (await import_files(lake, path))[1]
    (tmp_path / "ended").write_bytes(sacct(run(end=7210, Timelimit="3-00:00:00")))
    assert (await import_files(lake, tmp_path / "ended"))[1]["events"] == 1
    [job] = lake_rows(lake, "jobs")
    assert (job["num_runs"], job["cpu_hours"], job["time_limit_seconds"]) == (1, 4, 3 * DAY)


def runs_of(oracle):
    return [(row["outcome"], row["run_seconds"]) for row in oracle.tables["runs"]]


@pytest.mark.parametrize(
    ("running", "ended", "start"),
    [
        ([40], [10], 10),
        ([40], [0], 0),
        ([12], [10], 10),
        ([40, 10], [10], 10),
        ([10, 40], [40], 40),
        ([40, 10, 25], [25], 25),
        ([], [40, 10], 40),
        ([], [12, 10], 12),
    ],
)
def test_a_start_that_is_corrected(running, ended, start):
    files = [sacct(run(start=at, end=None, State="RUNNING")) for at in running]
    files += [sacct(run(start=at)) for at in ended]
    for order in permutations(files):
        for calls in ([order], [[data] for data in order]):
            assert runs_of(replayed(calls)) == [("succeeded", 70 - start)]


def test_a_requeue_in_an_hour_that_occurs_twice():
    def row(state, *clocks, **fields):
        times = (f"2026-10-25T{clock}:00" if clock else "Unknown" for clock in clocks)
        named = dict(zip(("Submit", "Start", "End"), times, strict=True))
        return run(State=state, Eligible="", **named, **fields)

    files = [
        sacct(row("RUNNING", "01:00", "01:30", None)),
        sacct(row("NODE_FAIL", "01:00", "01:30", "02:30", Elapsed="02:00:00")),
        sacct(row("COMPLETED", "02:30", "04:00", "05:00")),
    ]
    for calls in ([files], *([[data] for data in order] for order in permutations(files))):
        oracle = replayed(calls)
        assert runs_of(oracle) == [("requeued", 7200), ("succeeded", 3600)]
        assert len(oracle.tables["jobs"]) == 1


@pytest.mark.parametrize(("resumed", "suspended"), [(40, 20), (41, 50)])
def test_a_suspension_that_was_polled_and_then_imported_counts_once(resumed, suspended):
    moments = {"submitted": 0, "running": 10, "suspended": 20, "resumed": resumed, "succeeded": 70}
    polled = [
        {"cluster": "c", "job_id": "1", "event": event, "time": (T0 + time) * SECOND}
        for event, time in moments.items()
    ]
    live = with_source(pa.RecordBatch.from_pylist(polled, EVENT), "topic", 0, np.arange(5))
    sent = concat([live, sent_by([sacct(run(Suspended="00:00:20"))])])
    oracle = applied(script_of(sent).events)
    assert runs_of(oracle) == [("succeeded", 40)]
    assert ("suspended", suspended) in timeline(oracle.tables["events"])
