"""The fields that a record and its steps give to a job."""

import json
from zoneinfo import ZoneInfo

import pytest

from stream_svc.adapters.slurm.merger import STRAY_STEPS
from stream_svc.adapters.slurm.records import NO_CPUS, NO_END, NO_START, TOO_LONG, TRUNCATED
from tests.support.scheduler_files import (
    CAPTURES,
    Feed,
)
from tests.support.slurm import SECOND, T0, message, run, sacct


def test_steps_give_their_own_run_its_usage():
    first, second = (
        run(State="REQUEUED", TotalCPU="01:00.500"),
        run(1, 70, 80, 90, TotalCPU="00:00:00"),
    )
    steps = [
        run("1.batch", MaxRSS="3K"),
        run("1.0", MaxRSS="2M"),
        run("1.batch", 80, 80, MaxRSS="1K"),
    ]
    runs = Feed().call(sacct(*steps, second, first)).table("runs")
    assert [(r["peak_memory_bytes"], r.get("cpu_seconds_used")) for r in runs] == [
        (2 * 2**20, 60.5),
        (1024, None),
    ]


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"AllocTRES": "cpu=4,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=9G"}, {"cpu": 4, "gpu": 4}),
        (
            {"AllocTRES": "gres/gpu:a=1,gres/gpu:b=2,mem=62.50G"},
            {"gpu": 3, "memory_bytes": 64000 * 2**20},
        ),
        (
            {"AllocTRES": "cpu=2,node=3", "ReqMem": "3000Mc"},
            {"memory_bytes": 6000 * 2**20, "gpu": None},
        ),
        ({"AllocTRES": "cpu=2,node=3", "ReqMem": "1Gn"}, {"memory_bytes": 3 * 2**30}),
        ({"AllocTRES": "cpu=2", "ReqMem": "2147486648Mn"}, {"memory_bytes": 6000 * 2**20}),
        ({"AllocTRES": "", "ReqMem": "0?"}, {"memory_bytes": None, "cpu": None, "cpu_hours": None}),
        ({"State": "OUT_OF_MEMORY", "ExitCode": "0:125"}, {"reason": "oom", "exit_code": None}),
        ({"State": "NODE_FAIL"}, {"state": "failed", "reason": "node_failure"}),
        ({"ExitCode": "2:0"}, {"state": "failed", "reason": "error", "exit_code": 2}),
        ({"JobID": "9+1"}, {"job_id": "1", "job_set": "9"}),
        (
            {"JobID": "5_[2-5%1]", "State": "CANCELLED", "Start": str(T0 + 70), "NodeList": ""},
            {"num_runs": 0, "job_set": "5"},
        ),
        ({"Timelimit": "1-02:00:00"}, {"time_limit_seconds": 93600}),
        ({"Suspended": "", "Elapsed": "00:00:45"}, {"run_seconds": 45, "suspended_seconds": 15}),
        ({"ElapsedRaw": "45"}, {"run_seconds": 45}),
        ({"Elapsed": "00:00:45", "Suspended": "00:00:05"}, {"run_seconds": 45}),
        ({"End": str(T0 - 3530), "Elapsed": "00:01:00"}, {"run_seconds": 60}),
        ({"Start": f"{T0 + 10}.0", "TimelimitRaw": "5.0"}, {"time_limit_seconds": 300}),
        (
            {"AllocTRES": "cpu=4,mem=lots,odd,gres/gpu=2"},
            {"cpu": 4, "gpu": 2, "memory_bytes": None},
        ),
        ({"Eligible": str(T0 + 4)}, {"wait_seconds": 10, "eligible_wait_seconds": 6}),
    ],
)
def test_fields(fields, wanted):
    row = run(**fields)
    [job] = Feed().call(sacct(row, columns=",".join(row))).jobs.values()
    assert {name: job.get(name) for name in wanted} == wanted


def only_job(row, **options):
    feed = Feed(**options).call(sacct(row, columns=",".join(row)))
    [job] = feed.jobs.values()
    assert not feed.rejects
    return job, list(feed.remarks.warnings)


@pytest.mark.parametrize(
    "name",
    [
        "JobID",
        "Submit",
        "Eligible",
        "Start",
        "End",
        "Elapsed",
        "Suspended",
        "Timelimit",
        "ExitCode",
        "ReqMem",
        "ReqTRES",
        "AllocTRES",
        "NNodes",
        "TotalCPU",
        "UserCPU",
        "MaxRSS",
        "NTasks",
        "NodeList",
    ],
)
def test_an_odd_value_costs_only_its_field_and_is_counted(name):
    job, warnings = only_job(run(**{"Elapsed": "01:00", "AllocCPUS": "60", name: "x [y"}))
    assert (job["state"], job["run_seconds"], job["cpu_hours"] > 0) == ("succeeded", 60, True)
    assert [one for one in warnings if one.startswith(f"a value of {name} ")]


def test_an_odd_value_in_jobcomp_costs_only_its_field():
    line = (CAPTURES / "slurm" / "jobcomp.txt").read_bytes().splitlines()[0]
    line = line.replace(b" ExitCode=0:0", b" ExitCode=-1:?").replace(b"Limit=60", b"Limit=x")
    assert Feed().call(line).jobs["2"]["run_seconds"] == 8
    assert Feed().call(message(exit_code="?", tres_alloc="a")).jobs["1"]["run_seconds"] == 60


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Chicago"])
@pytest.mark.parametrize(
    "unset",
    ["0", "Unknown", "1970-01-01T00:00:00", "1969-12-31T18:00:00", "2106-02-07T06:28:14"],
)
def test_an_unset_time_is_unknown_in_any_zone(unset, zone):
    row = run(Submit=unset, Eligible=unset, Start=unset, Elapsed="01:00")
    job, warnings = only_job(row, zone=ZoneInfo(zone))
    assert (job["started_at"], job["run_seconds"], warnings) == ((T0 + 10) * SECOND, 60, [])
    assert not {"submitted_at", "eligible_at", "wait_seconds"} & job.keys()


@pytest.mark.parametrize(
    ("fields", "seconds", "warning"),
    [
        ({"Start": "0"}, None, NO_START),
        ({"Start": "0", "ElapsedRaw": str(T0 + 70)}, None, NO_START),
        ({"End": "0", "Elapsed": "00:30"}, 30, NO_END),
        ({"Elapsed": "05:00"}, 60, TOO_LONG),
        ({"AllocTRES": ""}, 60, NO_CPUS),
    ],
)
def test_hours_that_are_in_doubt_are_warned_of(fields, seconds, warning):
    job, warnings = only_job(run(**fields))
    assert (job.get("run_seconds"), warnings) == (seconds, [warning])


@pytest.mark.parametrize(
    ("fields", "is_truncated"),
    [
        ({"Elapsed": "01:00"}, True),
        ({"Elapsed": "00:40", "Suspended": "00:20"}, True),
        ({}, True),
        ({"Elapsed": "01:00", "End": "Unknown"}, False),
        ({"Elapsed": "00:20"}, False),
    ],
)
def test_an_export_that_was_cut_to_its_period_is_warned_of(fields, is_truncated):
    feed = Feed().call(sacct(run(State="RUNNING", **fields)))
    assert list(feed.remarks.warnings) == [TRUNCATED] * is_truncated


def test_an_end_is_not_made_up_past_the_time_limit():
    feed = Feed().call(sacct(run(End="Unknown", Elapsed="90-00:00:00", Timelimit="01:00:00")))
    assert (feed.events, len(feed.rejects)) == ([], 1)


def test_steps_that_two_exports_list_are_added_once():
    steps = run("1.batch", TotalCPU="00:10.000"), run("1.0", TotalCPU="00:05.000")
    export = sacct(run(TotalCPU="00:00:00"), *steps)
    assert Feed().call(export, export).jobs["1"]["cpu_seconds_used"] == 15


@pytest.mark.parametrize(
    ("fields", "kibibytes"),
    [
        ({"NTasks": "4"}, 12),
        ({"NTasks": "4", "AveRSS": "2K"}, 8),
        ({"TRESUsageInTot": "mem=7K"}, 7),
    ],
)
def test_a_steps_memory_is_that_of_all_its_tasks(fields, kibibytes):
    step = run("1.0", MaxRSS="3K", **fields)
    feed = Feed().call(sacct(run(), step, columns=",".join(step)))
    assert feed.jobs["1"]["peak_memory_bytes"] == kibibytes * 1024


def test_json_has_the_same_remedies():
    document = json.loads((CAPTURES / "slurm-kafka" / "sacct.json").read_bytes())
    [job] = document["jobs"] = [job for job in document["jobs"] if job["job_id"] == 7]
    job["time"] |= {"start": 0, "total": {}, "user": {"seconds": 3}, "system": {"seconds": 1}}
    job["steps"][1]["tres"]["requested"]["max"] = [{"type": "mem", "count": 1000}]
    found = Feed().call(json.dumps(document).encode()).jobs["7"]
    names = ("run_seconds", "cpu_seconds_used", "peak_memory_bytes")
    assert [found[name] for name in names] == [6, 4, 2000]


def test_ids_saved_as_floats_are_jobs_or_else_are_counted():
    rows = run("101.0"), run("7_1", JobIDRaw="102.0")
    assert Feed().call(sacct(*rows)).jobs.keys() == {"101", "102"}
    feed = Feed().call(sacct(*rows, columns="JobIDRaw,State,Submit,Start,End"))
    assert feed.remarks.warnings[STRAY_STEPS] == 2
