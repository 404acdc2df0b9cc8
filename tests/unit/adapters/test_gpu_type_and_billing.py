"""Each scheduler's way of giving the GPUs' model and the job's weighted size."""

import json

import pytest

from stream_svc.adapters.slurm.sacct import FORMAT
from tests.support.gridengine import accounting
from tests.support.scheduler_files import CAPTURES, Feed
from tests.support.slurm import message, run, sacct
from tests.unit.adapters import test_armada as armada
from tests.unit.adapters.htcondor import support as condor
from tests.unit.adapters.slurm import test_polling as polling

TYPED = "billing=36,cpu=4,gres/gpu:A100=2,gres/gpu=2,gres/gpumem=80G,mem=8G,node=1"


def sizes(row):
    return row.get("gpu_type"), row.get("billing_units")


def of_the_job(data):
    feed = Feed().call(data)
    [job] = feed.jobs.values()
    assert not feed.rejects
    assert all(sizes(row) == sizes(job) for row in feed.table("runs"))
    return sizes(job)


@pytest.mark.parametrize(
    ("columns", "wanted"),
    [
        ({"AllocTRES": TYPED, "ReqTRES": "billing=1,cpu=1"}, ("A100", 36)),
        ({"AllocTRES": "cpu=1,gres/gpu:1g.5gb=1,billing=0"}, ("1g.5gb", 0)),
        ({"AllocTRES": "cpu=1,gres/gpu:v100=1,gres/gpu:a100=2,gres/gpu=3"}, ("a100,v100", None)),
        ({"AllocTRES": "cpu=1,gres/gpu:a100=2,gres/gpu=3"}, (None, None)),
        ({"AllocTRES": "cpu=1,gres/gpu=1,gres/gpu:a100=0,gres/shard:t4=1"}, (None, None)),
        ({"AllocTRES": "cpu=1,gres/gpu=2", "ReqTRES": TYPED}, ("A100", None)),
        ({"AllocTRES": "cpu=1", "ReqTRES": TYPED}, (None, None)),
        ({"AllocTRES": "cpu=1", "AllocGRES": "gpu:p100:2(S:0-1)"}, ("p100", None)),
        ({"AllocTRES": "cpu=1", "AllocGRES": "gpu:2"}, (None, None)),
        ({"AllocTRES": "cpu=1,billing=18446744073709551614"}, (None, None)),
        ({"AllocTRES": "cpu=1,billing=much"}, (None, None)),
        ({"AllocTRES": "", "ReqTRES": TYPED, "State": "CANCELLED", "start": None}, ("A100", 36)),
    ],
)
def test_sacct(columns, wanted):
    assert of_the_job(sacct(run(**columns), columns=f"AllocGRES,{FORMAT}")) == wanted


def test_jobcomp_kafka():
    assert of_the_job(message(tres_alloc=TYPED)) == ("A100", 36)


def test_jobcomp_text():
    text = (CAPTURES / "slurm" / "jobcomp.txt").read_text()
    line = next(line for line in text.splitlines(keepends=True) if "JobState=COMPLETED" in line)
    assert of_the_job(line.replace("billing=", "gres/gpu:t4=1,billing=70").encode())[0] == "t4"


def test_sacct_json():
    document = json.loads((CAPTURES / "slurm" / "sacct.json").read_text())
    job = next(job for job in document["jobs"] if "COMPLETED" in job["state"]["current"])
    document["jobs"] = [job]
    job["tres"]["allocated"].append({"type": "gres", "name": "gpu:t4", "id": 1002, "count": 1})
    assert of_the_job(json.dumps(document).encode())[0] == "t4"


@pytest.mark.parametrize(
    "name",
    ["slurm/sacct.psv", "slurm/sacct.json", "slurm/jobcomp.txt", "slurm-kafka/jobcomp_kafka.jsonl"],
)
def test_the_captured_clusters_bill_by_the_core(name):
    runs = Feed().call((CAPTURES / name).read_bytes()).table("runs")
    assert len({row["cpu"] for row in runs}) > 1
    assert [sizes(row) for row in runs] == [(None, row["cpu"]) for row in runs]


def test_squeue():
    feed = polling.Forwarder()
    feed.round(5, polling.queued(AllocTRES="cpu=1,billing=1,gres/gpu=2"))
    feed.round(60, polling.queued("RUNNING", start=50, Elapsed="0:10", AllocTRES=TYPED))
    assert list(map(sizes, feed.events)) == [(None, 1), ("A100", 36)]


@pytest.mark.parametrize(
    ("more", "wanted"),
    [
        ({"RequestGpus": 1, "MachineAttrGPUs_DeviceName0": "Tesla T4"}, ("Tesla T4", 4.5)),
        ({"RequestGpus": 1, "MachineAttrCUDADeviceName0": "Tesla T4"}, ("Tesla T4", 4.5)),
        ({"MachineAttrGPUs_DeviceName0": "Tesla T4"}, (None, 4.5)),
        ({"JobUniverse": 11, "MaxHosts": 2}, (None, 9)),
    ],
)
def test_htcondor_ads(more, wanted):
    ad = condor.ad(4, 70, **condor.ran(10), MachineAttrSlotWeight0=4.5, **more)
    assert sizes(condor.translated(condor.as_json(ad)).jobs["1.0"]) == wanted


def executes(time, *models):
    names = [f"GPUs_GPU_{number}f" for number in range(len(models))]
    properties = (
        f'{name} = [ Id = "GPU-0f"; Capability = 7.5; DeviceName = "{model}"; ECCEnabled = true ]'
        for name, model in zip(names, models, strict=True)
    )
    return condor.record(1, time, f"AvailableGPUs = {{ {','.join(names)} }}", *properties)


def test_each_run_in_an_htcondor_log_keeps_its_own_model_beside_an_ad():
    log = condor.record(0, 0) + executes(10, "Tesla T4", "Tesla T4") + condor.evicted(20)
    log += executes(30, "NVIDIA L40S", "NVIDIA A40") + condor.terminated(70)
    last = {"MachineAttrGPUs_DeviceName0": "NVIDIA L40S", "MachineAttrSlotWeight0": 2}
    ad = condor.ad(4, 70, **condor.ran(30, 2, JobStartDate=10), RequestGpus=2, **last)
    runs = condor.translated(log, condor.as_json(ad)).runs()
    assert list(map(sizes, runs)) == [("Tesla T4", 2), ("NVIDIA A40,NVIDIA L40S", 2)]


def test_an_htcondor_log_in_json():
    slot = {"AvailableGPUs": ["/Expr(GPUs_GPU_0f)/"], "GPUs_GPU_0f": {"DeviceName": "Tesla T4"}}
    start = {"MyType": "ExecuteEvent", "EventTypeNumber": 1, "EventTime": "2027-01-15T08:00:10"}
    log = json.dumps(start | {"Cluster": 1, "Proc": 0, "ExecuteProps": slot}, indent=4) + "\n"
    assert list(map(sizes, condor.translated(log.encode()).events)) == [("Tesla T4", None)]


@pytest.mark.parametrize(
    ("requests", "model"),
    [("gpus=1,gpu_type=A40", "A40"), ("gpus=1,gpu_type=P100|V100", None), ("gpu_type=A40", None)],
)
def test_grid_engine(requests, model):
    assert of_the_job(accounting(category=f"-l {requests}")) == (model, None)


@pytest.mark.parametrize(("gpus", "model"), [("2", "NVIDIA-L4"), ("0", None)])
def test_armada(gpus, model):
    selector = [{1: "zone", 2: "a"}, {1: "nvidia.com/gpu.product", 2: "NVIDIA-L4"}]
    pod = {2: {8: {2: {1: "nvidia.com/gpu", 2: {1: gpus}}}}, 7: selector}
    assert of_the_job(armada.submit(pod) + armada.RERUN) == (model, None)
