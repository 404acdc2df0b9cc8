"""A scheduler's records give the same jobs, however they are divided among imports.

For a longer proof, set RETELLING_ROUNDS to the number of divisions of each.
"""

import os
import random
import re
from itertools import pairwise

import pyarrow as pa
import pytest

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.kit.base import Options, Piece
from stream_svc.adapters.tacc_stats import match_samples_to_jobs
from stream_svc.adapters.translator import Translator
from stream_svc.columnar.arrays import concat, with_column
from stream_svc.corrections.script import script_of
from tests.support import lsf, pbs
from tests.support.gridengine import T, accounting
from tests.support.oracle import Oracle
from tests.support.rows import SOURCE, plain_rows
from tests.support.scheduler_files import CAPTURES, NOW
from tests.unit.adapters import test_armada as armada
from tests.unit.adapters import test_celery as celery
from tests.unit.adapters.gridengine.test_adapter import HISTORIES, UNDATED_RERUN
from tests.unit.adapters.htcondor import support as condor
from tests.unit.adapters.test_pbs import TORQUE

ROUNDS = int(os.environ.get("RETELLING_ROUNDS", "4"))
OF_A_JOB = ("state", "reason", "exit_code", "owner", "queue", "num_runs", "cpu_hours", "gpu_hours")
OF_A_JOB += ("submitted_at", "started_at", "ended_at", "run_seconds", "cpu_seconds_used")
OF_A_JOB += ("peak_memory_bytes", "hosts", "mem_50", "held_seconds", "eligible_at")


def sent_by(files, import_id, cluster=None):
    translator, items, formats = Translator(Options(cluster), None, {}), [], {}
    for number, data in enumerate(files):
        formats[str(number)] = format = translator.format_of("file", data[:65536])
        items += translator.adapter(format).read(Piece.of_bytes(format, str(number), data, NOW))
    read = joined(translator.chunks([*items, *translator.flush()], 0))
    events = match_samples_to_jobs(read, translator.report.remarks).events
    named = pa.array([formats[name] for name in events["source"].to_pylist()], pa.string())
    events = with_column(events, "source_format", named)
    return with_column(events, "import_id", pa.array([import_id] * len(events), pa.int32()))


def jobs_of(sent, columns=OF_A_JOB):
    events = plain_rows(script_of(concat(sent)).events, (*SOURCE, "job_key", "row"))
    oracle, jobs = Oracle.of_one_arrival(events), {}
    for row in oracle.tables["jobs"]:
        values = {name: row.get(name) for name in columns}
        rounded = {name: round(v, 6) for name, v in values.items() if isinstance(v, float)}
        jobs.setdefault(row["job_id"], []).append(values | rounded)
    return jobs | {f"open {job.ids['job_id']}": job.state for job in oracle.open_jobs()}


def assert_any_division_gives_the_same(records, others=(), columns=OF_A_JOB, cluster=None):
    """The records are cut into files, which may overlap. The others are whole files."""
    wanted = jobs_of([sent_by([b"".join(records), *others], 0, cluster)], columns)
    assert wanted
    for seed in range(ROUNDS):
        rng, size = random.Random(seed), len(records)
        count = min(size - 1, 6 if seed < 2 else rng.randint(0, 4))
        cuts = [0, *sorted(rng.sample(range(1, size), count)), size]
        spans = list(pairwise(cuts))
        spans += [(rng.choice(cuts[:-1]), size)] * (seed % 3 == 2) + [(0, cuts[1])] * (seed > 2)
        files = [b"".join(records[first:last]) for first, last in spans] + list(others)
        calls = [[data] for data in files]
        if seed % 4 == 3:
            calls.append(rng.sample(files, 2))
        calls = calls if not seed else calls[::-1] if seed == 1 else rng.sample(calls, len(calls))
        sent = [sent_by(call, number, cluster) for number, call in enumerate(calls)]
        got = jobs_of(sent, columns)
        for job_id in wanted | got:
            assert got.get(job_id) == wanted.get(job_id), (job_id, seed, spans)


def captured(name):
    return (CAPTURES / name).read_bytes()


def log_records(name):
    return re.findall(rb"(?ms).*?^(?:\.\.\.|\})\n", captured(name))


PBS = [pbs.queued(), pbs.started(10)]
IN_UTC = [pbs.queued(behind=0), pbs.started(10, behind=0), pbs.deleted(50, behind=0)]
RESTARTED = {"started": T + 69, "ended": T + 100, "host": "n2", "slots": 4}
SMALL_HISTORIES = {
    "pbs rerun": [*PBS, pbs.ended(10, 70, -3, 50, "R"), pbs.started(70), pbs.ended(70, 99, run=2)],
    "pbs at once": [*PBS, pbs.ended(10, 10, -3, 0, "R"), pbs.started(20), pbs.ended(20, 99, run=2)],
    "pbs deleted": [*IN_UTC, pbs.ended(10, 55, 271, 30, behind=0)],
    "pbs deleted waiting": [pbs.queued(behind=0), pbs.deleted(50, behind=0)],
    "torque": [TORQUE[0], TORQUE[1] + TORQUE[2], *TORQUE[3:]],
    "lsf requeued": [lsf.finish(status=32, exit=256), lsf.finish(70, 190, hosts="abc")],
    "lsf at once": [lsf.finish(10, 10, status=32, info=10), lsf.finish(10, 190)],
    "lsf resized": [lsf.resize(40, 10, 10, "aaab", "ab"), lsf.finish(resized=40)],
    "gridengine retried": [accounting(failed=19), accounting(T, T + 200, T + 300, slots=4)],
    "gridengine long waits": [
        accounting(failed=25),
        accounting(T + 70, T + 9000, T + 9050, failed=25),
        accounting(T + 9050, T + 9060, T + 9070),
    ],
    "gridengine never started": [accounting(failed=26), accounting(T, T + 70, T + 100)],
    "gridengine clocks differ": [accounting(failed=25), accounting(T + 69, **RESTARTED)],
    "gridengine one second": [
        accounting(ended=T + 10, failed=25).replace(b":60:", b":0:"),
        accounting(T + 10),
    ],
    **{f"gridengine {name}": lines for name, lines in HISTORIES.items()},
    "gridengine undated reruns": [
        UNDATED_RERUN + accounting(failed=25) + UNDATED_RERUN,
        accounting(T + 90, T + 95, T + 99),
    ],
    "armada rerun": [
        armada.submit(),
        armada.run(1, "a"),
        armada.run_error(9, "a", armada.OOM),
        armada.event(20, 22, {4: "j"}),
        armada.RERUN,
    ],
    "armada failed": [
        armada.submit(),
        armada.run(1, "a"),
        armada.run_error(9, "a", armada.OOM),
        armada.event(20, 9, {3: "j", 2: {1: 1, 7: {}}}),
    ],
    "armada clocks differ": [
        armada.submit() + armada.run(1, "a"),
        armada.event(3, 11, {4: "j", 5: "a"}),
        armada.SUCCESS,
    ],
    "htcondor shadow": [
        condor.record(0, 0),
        condor.record(1, 5),
        condor.record(7, 50),
        condor.record(1, 60),
        condor.evicted(70),
        condor.record(12, 71, "why"),
        condor.record(13, 80),
        condor.record(1, 90),
        condor.terminated(99),
    ],
}


@pytest.mark.parametrize("name", SMALL_HISTORIES)
def test_small_histories(name):
    assert_any_division_gives_the_same(SMALL_HISTORIES[name])


@pytest.mark.parametrize(
    "lines",
    [
        *celery.REDELIVERIES,
        [celery.line(1.5, "sent", queue="fast")],
        [celery.line(61, "sent", queue="fast")],
        [celery.line(50, "received"), celery.line(51, "started")],
        [
            celery.line(2, "received", retries=1),
            celery.line(2.1, "started"),
            celery.line(2.2, "retried"),
        ],
    ],
)
def test_celery(lines):
    records = [
        celery.line(0, "received"),
        celery.line(1, "started"),
        *lines,
        celery.line(60, "succeeded"),
    ]
    assert_any_division_gives_the_same(
        records, columns=("state", "queue", "num_runs", "started_at")
    )


@pytest.mark.parametrize(
    "records",
    [
        captured("gridengine/accounting").splitlines(keepends=True)[4:],
        captured("celery/events_wire.jsonl").splitlines(keepends=True),
        list(map(armada.framed, armada.MESSAGES)),
    ],
    ids=["gridengine", "celery", "armada"],
)
def test_captures(records):
    assert_any_division_gives_the_same(records)


@pytest.mark.parametrize(
    ("log", "part", "ads"),
    [
        (
            "htcondor/job_events.log",
            slice(None),
            ["htcondor/condor_history.json", "htcondor/condor_q.json"],
        ),
        ("htcondor/global_events.json.log", slice(40, None), ["htcondor/condor_history.long"]),
        ("htcondor/job_events.log", slice(50), ["htcondor/condor_history.json"]),
    ],
)
def test_htcondor_s_logs_and_ads(log, part, ads):
    assert_any_division_gives_the_same(log_records(log)[part], list(map(captured, ads)))


def test_htcondor_s_queue_and_history():
    queue, history = map(captured, ["htcondor/condor_q.json", "htcondor/condor_history.json"])
    assert_any_division_gives_the_same([queue], [history])


def test_tacc_stats():
    def raw(host):
        samples = (f"{T + at} 7\nmem 0 {at * 10**5}\n\n" for at in (5, 40, 75))
        return f"$tacc_stats 1\n$hostname {host}\n!mem MemUsed,U=KB\n\n{''.join(samples)}".encode()

    job = accounting(pe="mpi", slots=8, maxvmem=2**40)
    assert_any_division_gives_the_same([job], [raw("n1"), raw("n2")], cluster="c")


def test_a_restart_within_a_second_whose_end_is_in_the_next_day_s_file():
    first = b"".join([*PBS, pbs.ended(10, 10, -3, type="R"), pbs.started(10)])
    sent = sent_by([first, pbs.ended(10, 90010, run=2)], 1)
    assert jobs_of([sent], ["num_runs", "cpu_hours"]) == {
        "7.head": [{"num_runs": 2, "cpu_hours": 100}]
    }


def test_a_live_feed_s_requeued_job_is_joined():
    sent = [sent_by([record], None) for record in SMALL_HISTORIES["lsf requeued"]]
    fed = [with_column(some, "source_format", pa.nulls(len(some), pa.string())) for some in sent]
    assert jobs_of(fed, ["state", "run_seconds"]) == {
        "7": [{"state": "succeeded", "run_seconds": 180}]
    }
