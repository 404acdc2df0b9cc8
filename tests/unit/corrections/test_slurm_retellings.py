"""Slurm's exports, in any order and any number of calls, against one call and against the truth.

For a longer proof, set SLURM_HISTORIES to the number of clusters to simulate.
"""

import os
import random
from collections import defaultdict

import pyarrow as pa
import pytest

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.kit.base import Options, Piece
from stream_svc.adapters.translator import Translator
from stream_svc.columnar.arrays import concat, with_column
from stream_svc.corrections.script import script_of
from tests.support.oracle import Oracle
from tests.support.rows import SOURCE, plain_rows
from tests.support.slurm import SECOND, T0
from tests.support.slurm_history import DAY, export, history, jobcomp, truth

SEEDS = range(int(os.environ.get("SLURM_HISTORIES", "6")))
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
    translator, items, formats = Translator(Options(), None, {}), [], {}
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
