import re

import pytest

from stream_svc.errors import SettingsError
from stream_svc.metrics.exporters.graphite import _path
from stream_svc.metrics.samples import Unsent, samples_of
from stream_svc.model.tables import ARMADA_EVENTS
from stream_svc.stream.readings import for_pushing
from tests.support.commands import metric, series, values
from tests.support.events import T0, event
from tests.support.tracked import Tracked, worked_example

GIB = 2**30
SNAPSHOT = {
    "kind": "pool",
    "time": T0,
    "slots": [
        {"name": "slot1@a.org", "activity": "busy", "cpu": 8, "cpu_used": 3}
        | {"memory_bytes": 8 * GIB, "memory_used_bytes": 2 * GIB},
        {"name": "slot2@b", "activity": "idle", "cpu": 1, "cpu_used": 0, "gpu": 1, "gpu_used": 0},
    ],
    "jobs": {"idle": 4, "held": 1, "suspended": 2},
}


def test_profiles_that_are_off_give_nothing():
    stream = Tracked().send(*worked_example(), SNAPSHOT).restart()
    assert not re.search("^(jqueuer|condor)", stream.text(), re.MULTILINE)
    assert "armada_events" not in stream.tables
    assert sorted(stream.side_state) == ["job_sets", "pools"]


def test_armadas_table():
    stream = Tracked(compat="armada").send(
        event("submitted", 0, queue="q", job_set="s", priority_class="p", cpu=0.5, memory_bytes=9),
        event("leased", 1.5),
        event("starting", 2),
        event("running", 3),
        event("running", 3, task_id="t"),
        event("usage", 4),
        event("preempted", 10),
        event("leased", 11),
        event("failed", 12, exit_code=137),
    )
    rows = stream.restart().tables["armada_events"]
    assert list(rows[1].items()) == [
        *{"elapsed_time": T0 * 1000 + 1500, "queue": "q", "job_set": "s", "job_id": "1"}.items(),
        *{"run_index": 0, "num_runs": 1, "priority_class": "p", "previous_event_type": 1}.items(),
        *{"event_type": 2, "seconds_since_last_event": 1.5, "cpu": 0.5, "memory": 9}.items(),
        *{"gpu": 0, "ephemeral_storage": 0, "exit_code": 0}.items(),
    ]
    types = [str(column.type) for column in ARMADA_EVENTS.columns]
    assert types == [
        "int64",
        *["string"] * 3,
        "int32",
        "int32",
        "string",
        "int32",
        "int32",
        *["double"] * 5,
        "int32",
    ]
    assert [row["event_type"] for row in rows] == [1, 2, 0, 3, 5, 2, 0]
    assert [row["previous_event_type"] for row in rows] == [0, 1, 2, 0, 3, 5, 2]
    assert [row["run_index"] for row in rows] == [-1, 0, 0, 0, 0, 1, 1]
    assert (rows[0]["seconds_since_last_event"], rows[-1]["exit_code"]) == (0, 137)


def condor_paths(stream, later=0):
    gauges = for_pushing(
        {"s": stream.operator}, stream.recorder, stream.moment(0, later), "graphite"
    )
    paths = {_path(sample): sample.value for sample in samples_of(gauges.whole, ())}
    return {path: value for path, value in paths.items() if path.startswith("condor.")}


def test_a_snapshot_gives_gauges_rows_and_the_reporters_paths_across_a_restart():
    older = SNAPSHOT | {"time": T0 - 60, "slots": [{"name": "gone", "cpu": 99}]}
    stream = Tracked(compat="condor-graphite").send(SNAPSHOT, SNAPSHOT, older).restart()
    assert [row["name"] for row in stream.tables["slots"]] == ["slot1@a.org", "slot2@b", "gone"]
    text = stream.text()
    assert [metric(text, f"pool_{n}", resource="cpu") for n in ("capacity", "used")] == [9, 3]
    assert metric(text, "pool_used", resource="memory") == 2 * GIB
    assert (metric(text, "pool_slots", activity="idle"), metric(text, "pool_jobs")) == (1, 7)
    assert "condor." not in text
    assert condor_paths(stream) == {
        "condor.a.org.cpus": 3,
        "condor.a.org.mem": 2048,
        "condor.slot2@b.cpus": 0,
        "condor.slot2@b.mem": 0,
        "condor.total.cpus": 3,
        "condor.total.mem": 2048,
        "condor.total.jobsidle": 4,
        "condor.total.jobsrunning": 0,
        "condor.total.jobsheld": 1,
        "condor.total.jobstransferringoutput": 0,
        "condor.total.jobssuspended": 2,
    }


def test_a_pool_that_stops_reporting_keeps_only_its_time():
    stream = Tracked(compat="condor-graphite").send(SNAPSHOT)
    assert (condor_paths(stream, later=901), metric(stream.text(later=901), "pool_used")) == (
        {},
        None,
    )
    assert metric(stream.text(later=901), "pool_snapshot_timestamp_seconds") == T0


def test_a_snapshot_from_the_future_does_not_hide_the_next():
    stream = Tracked().send(SNAPSHOT | {"time": 4 * 10**9, "jobs": {"idle": 99}}).send(SNAPSHOT)
    assert metric(stream.text(), "pool_jobs") == 7


def test_icecubes_metrics(tmp_path):
    (tmp_path / "sites.toml").write_text('NPX = "Madison"\ndesy.de = "DESY"')
    stream = Tracked(compat="icecube", icecube_sites=tmp_path / "sites.toml")
    gpu_job = {
        "GlobalJobId": "sub.org#1.0#17",
        "CommittedTime": "7200",
        "IceProdDataset": "21",
        "ResidentSetSize_RAW": str(3 * 2**20),
        "MachineAttrGPUs_DeviceName0": "A100",
        "MachineAttrGLIDEIN_Site0": "NPX",
        "RequestCpus": "1",
    }
    stream.send(
        event("succeeded", 0, owner="a", cpu=4, gpu=2, memory_bytes=5 * GIB, labels=gpu_job),
        event("succeeded", 0, "dag", owner="a", labels={"dagman": "true"}),
        event("running", 0, "2", owner="b", cpu=4, labels={"CommittedTime": "0"}),
        event("preempted", 100, "2"),
        event("running", 200, "2", node="slot1_2@w1.zeuthen.DESY.de"),
        event("held", 2000, "2"),
    )
    text = stream.restart().send(event("cancelled", 3000, "2")).text()
    first, second = series(text, "condor_job_count_total")
    shared = {"IceProdTaskName": "None"}
    assert first.labels == shared | {
        "owner": "a",
        "schedd": "sub.org",
        "usage": "goodput",
        "kind": "GPU",
        "site": "Madison",
        "GPUDeviceName": "A100",
        "IceProdDataset": "21",
        "MATCH_EXP_JOBGLIDEIN_ResourceName": "NPX",
    }
    assert second.labels == shared | {
        "owner": "b",
        "schedd": "c",
        "usage": "badput",
        "kind": "CPU",
        "site": "DESY",
        "GPUDeviceName": "None",
        "IceProdDataset": "None",
        "MATCH_EXP_JOBGLIDEIN_ResourceName": "other",
    }
    assert values(text, "condor_job_walltime_hours_total") == [2, 0.5]
    assert values(text, "condor_job_resource_hours_total") == [4, 2]
    assert values(text, "condor_job_resource_req_bucket", owner="a") == [0, 1, 1, 1, 1, 1, 1]
    assert values(text, "condor_job_mem_req_sum") == [5]
    assert values(text, "condor_job_mem_used_sum") == [3, 0]
    bounds = [sample.labels["le"] for sample in series(text, "condor_job_mem_req_bucket")]
    assert list(map(float, bounds)) == [1, 2, 3, 4, 6, 8, 12, 20, 40, float("inf")]


@pytest.mark.parametrize("content", [None, "a = ", '{"a": 1}'])
def test_an_unusable_table_of_sites_is_named(tmp_path, content):
    if content:
        (tmp_path / "sites").write_text(content)
    with pytest.raises(SettingsError, match="--icecube-sites"):
        Tracked(compat="icecube", icecube_sites=tmp_path / "sites")


def test_series_stay_within_their_cap_under_many_owners():
    stream = Tracked(compat="icecube", metric_label="owner", max_series=200)
    for start in range(0, 100_000, 25_000):
        owners = map(str, range(start, start + 25_000))
        stream.send(*(event("failed" if int(n) % 4 else "running", 0, n, owner=n) for n in owners))
    text = stream.text()
    for name, total in {
        "stream_svc_events_total": 100_000,
        "stream_svc_jobs": 25_000,
        "stream_svc_jobs_finished_total": 75_000,
        "condor_job_count_total": 75_000,
    }.items():
        assert (len(values(text, name)), sum(values(text, name))) == (200, total)
    assert metric(text, "events_total", event="running") == 25_000


TAGS = {"experiment_id": "e", "service_name": "s", "job_id": "1"}
SUBMITTED = event("submitted", 0, job_set="e", labels={"service_name": "s"})


def test_jqueuers_series_of_a_job_and_its_task_survive_a_restart():
    stream = Tracked(compat="jqueuer").send(
        SUBMITTED,
        event("running", 5, node="n", worker="w"),
        event("running", 6, task_id="t", node="n", worker="w"),
        event("running", 0, "of no experiment"),
    )
    assert values(stream.text(), "jqueuer_job_running") == [1]
    stream.restart().send(event("failed", 8.5, task_id="t"), event("succeeded", 9))
    text, node, worker = stream.restart().text(), {"node_id": "n"}, {"qworker_id": "w"}
    task = {"task_id": "t"}
    found = {
        name: [(sample.labels, sample.value) for sample in series(text, f"jqueuer_{name}")]
        for name in re.findall("# TYPE jqueuer_(.*) gauge", text)
    }
    assert found == {
        "job_added": [(TAGS, T0)],
        "job_added_timestamp": [(TAGS, T0)],
        "job_started": [(TAGS | node | worker, 1)],
        "job_started_timestamp": [(TAGS | node, T0 + 5)],
        "job_running": [(TAGS | node | worker, 0)],
        "job_running_timestamp": [(TAGS | node, T0 + 5)],
        "job_accomplished": [(TAGS | node | worker, 1)],
        "job_accomplished_timestamp": [(TAGS | node, T0 + 9)],
        "job_accomplished_duration": [(TAGS | node, 4)],
        "task_started": [(TAGS | node | worker | task, 1)],
        "task_started_timestamp": [(TAGS | node | task, T0 + 6)],
        "task_running": [(TAGS | node | worker | task, 0)],
        "task_running_timestamp": [(TAGS | node | task, T0 + 6)],
        "task_failed": [(TAGS | node | worker | task, 1)],
        "task_failed_timestamp": [(TAGS | node | task, T0 + 8.5)],
        "task_failed_duration": [(TAGS | node | worker | task, 2.5)],
    }
    assert "jqueuer_job_added" not in stream.text(later=3601)


@pytest.mark.parametrize("in_one_batch", [True, False])
@pytest.mark.parametrize(
    ("then", "running"),
    [
        ([event("preempted", 2), event("running", 3, node="m")], [1, 0]),
        ([event("running", 3, node="m")], [1, 0]),
        ([event("suspended", 2)], [1]),
        ([event("cancelled", 2)], [0]),
        ([SUBMITTED | {"time": T0 + 7}], [0]),
        ([SUBMITTED | {"time": T0 + 7}, event("running", 8, node="n")], [1]),
    ],
)
def test_a_job_counts_as_running_once_and_only_while_it_runs(then, running, in_one_batch):
    stream, records = Tracked(compat="jqueuer"), [SUBMITTED, event("running", 1, node="n"), *then]
    for batch in [records] if in_one_batch else [[record] for record in records]:
        stream.send(*batch)
    assert values(stream.text(), "jqueuer_job_running") == running


def test_a_task_that_ends_with_its_job_stops_running():
    stream = Tracked(compat="jqueuer").send(SUBMITTED, event("running", 1, task_id="t"))
    assert values(stream.send(event("failed", 2)).text(), "jqueuer_task_running") == [0]


def test_dogstatsd_is_sent_each_change_and_the_runs_times_as_a_histogram():
    stream = Tracked(compat="jqueuer")
    stream.recorder.unsent = Unsent()
    stream.send(SUBMITTED, event("running", 5), event("requeued", 7))
    sent = [(s.name, s.metric.kind, s.value) for s in stream.recorder.unsent.take_samples()]
    assert [one for one in sent if "running" in one[0]] == [
        ("jqueuer_job_running", "gauge", 1),
        ("jqueuer_job_running_timestamp", "histogram", T0 + 5),
        ("jqueuer_job_running", "gauge", 0),
        ("jqueuer_job_running_timestamp", "histogram", T0 + 7),
    ]


def test_jqueuers_experiment_and_its_own_cap():
    text = Tracked(compat="jqueuer", jqueuer_max_series=50).send(*worked_example()).text(600)
    assert len(re.findall("^jqueuer_(job|task)_", text, re.MULTILINE)) == 50
    assert metric(text, "dropped_series_total", metric="jqueuer") > 0
    assert dict(re.findall(r'jqueuer_(\w+){experiment_id="e",service_name="s"} (.*)', text)) == {
        "experiment_actual_start_timestamp": "1.79e+09",
        "experiment_deadline_timestamp": "1.7900018e+09",
        "experiment_running_timestamp": "1.7900006e+09",
        "service_replicas_min": "1.0",
        "service_replicas_max": "20.0",
        "service_replicas_running": "3.0",
        "service_replicas_needed": "8.0",
        "single_task_duration": "30.0",
    }


@pytest.mark.parametrize("in_one_batch", [True, False])
@pytest.mark.parametrize("named_by_running", [{}, {"job_set": "e"}])
def test_a_job_that_starts_before_its_submission_counts_as_running(named_by_running, in_one_batch):
    stream = Tracked(compat="jqueuer")
    records = [event("running", 5, node="n", **named_by_running), SUBMITTED | {"time": T0 + 6}]
    for batch in [records] if in_one_batch else [[record] for record in records]:
        stream.send(*batch)
    text = stream.text(later=3601)
    assert values(text, "jqueuer_job_running", node_id="n") == [1]
    assert values(text, "jqueuer_job_started_timestamp") == [T0 + 5]
    assert values(stream.send(event("succeeded", 9)).text(), "jqueuer_job_running") == [0]


def test_an_activity_or_status_that_a_pool_no_longer_has_is_zero():
    stream = Tracked().send(SNAPSHOT).restart()
    slots = [{"name": "n", "activity": "busy"}]
    text = stream.send(SNAPSHOT | {"time": T0 + 1, "slots": slots, "jobs": {"held": 3}}).text()
    assert [metric(text, "pool_slots", activity=word) for word in ("busy", "idle")] == [1, 0]
    assert [metric(text, "pool_jobs", status=word) for word in ("held", "idle")] == [3, 0]
    text = stream.send(SNAPSHOT | {"time": T0 + 2, "jobs": None}).text()
    assert metric(text, "pool_jobs") is None
