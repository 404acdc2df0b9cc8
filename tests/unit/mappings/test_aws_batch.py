"""On records with the fields of JobDetail, in AWS Batch's API reference."""

from datetime import UTC, datetime

import botocore.session
import pytest
from botocore.validate import ParamValidator

from tests.support.events import T0
from tests.support.mappings import decoded
from tests.unit.mappings.support import applied, columns, shipped

ARN = "arn:aws:batch:eu-west-1:111122223333"
DETAIL = botocore.session.Session().get_service_model("batch").shape_for("JobDetail")


def ms(minutes):
    return (T0 + 60 * minutes) * 1000 + 250


def sized(**sizes):
    return {"resourceRequirements": [{"type": t, "value": str(v)} for t, v in sizes.items()]}


def attempt(start, stop, code, why="Essential container in task exited"):
    times = {"startedAt": ms(start), "stoppedAt": ms(stop)}
    return times | {"statusReason": why, "container": {"exitCode": code}}


def detail(status, **fields):
    job = {"jobId": "j", "jobName": "align", "jobArn": f"{ARN}:job/j", "createdAt": ms(0)}
    job |= {"jobQueue": f"{ARN}:job-queue/spot", "jobDefinition": f"{ARN}:job-definition/bwa:3"}
    job |= {"status": status, "attempts": [], "container": sized(VCPU=4, MEMORY=2048, GPU=1)}
    job |= fields
    report = ParamValidator().validate({"startedAt": 0} | job, DETAIL)
    assert not report.has_errors(), report.generate_report()
    return job


def change(minutes, status, **fields):
    time = f"{datetime.fromtimestamp(ms(minutes) // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
    envelope = {"detail-type": "Batch Job State Change", "source": "aws.batch", "time": time}
    return envelope | {"account": "111122223333", "detail": detail(status, **fields)}


FIRST, SECOND = attempt(10, 40, 143, "Host EC2 (instance i-0) terminated."), attempt(60, 120, 0)
DONE = {"attempts": [FIRST, SECOND], "startedAt": ms(60), "stoppedAt": ms(120)}
LIFE = [
    change(0, "PENDING"),
    change(0, "RUNNABLE"),
    change(9, "STARTING"),
    change(10, "RUNNING", startedAt=ms(10)),
    change(40, "RUNNABLE", attempts=[FIRST], startedAt=ms(10)),
    change(59, "STARTING", attempts=[FIRST]),
    change(60, "RUNNING", attempts=[FIRST], startedAt=ms(60)),
    change(121, "SUCCEEDED", **DONE),
]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(
    "records",
    [LIFE, LIFE[-1:], [{"jobs": [detail("SUCCEEDED", **DONE)]}], [detail("SUCCEEDED", **DONE)]],
    ids=["every event", "the last event", "describe-jobs", "one detail"],
)
def test_each_attempt_is_a_run(records, live):
    driver = applied("aws-batch", [*records, {"detail-type": "Batch Job Queue Blocked"}], live=live)
    assert columns(driver, "runs", "outcome", "reason", "exit_code", "cpu_hours") == [
        ("requeued", "node_failure", 143, 2),
        ("succeeded", None, 0, 4),
    ]
    shown = ("queue", "account", "wait_seconds", "memory_bytes", "gpu_hours")
    assert columns(driver, "jobs", *shown) == [("spot", "111122223333", 600, 2**31, 1.5)]
    assert not any(row["late"] for row in driver.tables["events"])


RANGES = [
    {"targetNodes": "0:", "container": sized(VCPU=2)},
    {"targetNodes": "0", "container": sized(VCPU=8)},
]
ON_EKS = {"podProperties": {"containers": [{"resources": {"limits": {"cpu": "500m"}}}]}}


@pytest.mark.parametrize(
    ("fields", "hours"),
    [
        ({"container": {"vcpus": 3, "memory": 100}}, [3]),
        ({"container": sized(VCPU=0.25)}, [0.25]),
        ({"ecsProperties": {"taskProperties": [{"containers": [sized(VCPU=1)] * 2}]}}, [2]),
        ({"eksProperties": ON_EKS}, [0.5]),
        ({"nodeProperties": {"numNodes": 3, "mainNode": 0, "nodeRangeProperties": RANGES}}, [12]),
        ({"nodeDetails": {"nodeIndex": 0}}, []),
        ({"arrayProperties": {"size": 9}}, []),
        ({"arrayProperties": {"index": 0}, "container": sized(VCPU=1)}, [1]),
    ],
)
def test_each_kind_of_job_is_sized_and_counted_once(fields, hours):
    given = {"container": {}, "startedAt": ms(0), "stoppedAt": ms(60)} | fields
    driver = applied("aws-batch", [change(60, "SUCCEEDED", **given)])
    assert [job["cpu_hours"] for job in driver.tables["jobs"]] == hours


def test_a_job_that_is_cancelled_in_the_queue_never_ran():
    driver = applied("aws-batch", [change(5, "FAILED", isCancelled=True, stoppedAt=ms(5))])
    assert columns(driver, "jobs", "state", "num_runs") == [("cancelled", 0)]


def test_a_long_list_of_jobs_fits_in_memory():
    jobs = [detail("SUCCEEDED", **DONE, jobId=str(number)) for number in range(1500)]
    found = decoded(shipped("aws-batch"), [{"jobs": jobs}])
    assert (len(found.events["job_id"].unique()), found.rejects) == (len(jobs), {})
