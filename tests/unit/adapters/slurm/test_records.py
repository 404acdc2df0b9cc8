"""The fields that a record and its steps give to a job."""

import pytest

from tests.support.scheduler_files import (
    Feed,
)
from tests.support.slurm import T0, run, sacct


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
    ],
)
def test_fields(fields, wanted):
    row = run(**fields)
    [job] = Feed().call(sacct(row, columns=",".join(row))).jobs.values()
    assert {name: job.get(name) for name in wanted} == wanted
