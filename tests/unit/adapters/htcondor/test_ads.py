"""Ads of jobs and of slots."""

import json
import random

import classad2
import htcondor2  # noqa: F401  # it gives classad2 the meaning of MY.
import pytest

from stream_svc.adapters.htcondor import state
from stream_svc.adapters.htcondor.adapter import HTCondor
from stream_svc.adapters.htcondor.classads import Ad
from stream_svc.adapters.htcondor.schedds import SEVERAL_SCHEDDS
from stream_svc.errors import SettingsError
from tests.support.oracle import SECOND
from tests.unit.adapters.htcondor.support import T0, Feed, ad, as_json, capture, ran, translated

MIB = 2**20
VALUES = {"MemoryUsage": 1000, "ImageSize": 5292, "Site": "Here", "Args": "hunter2"}


def as_long(*ads, between="\n"):
    texts = ("".join(f"{name} = {json.dumps(value)}\n" for name, value in a.items()) for a in ads)
    return "".join(text + between for text in texts).encode()


@pytest.mark.parametrize(
    "text",
    [
        "ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024)",
        "ifThenElse(Absent isnt undefined, Absent, (MY.ImageSize + 1023) / 1024)",
        "max({2048, MemoryUsage * 3 / 2, Absent})",
        "isUndefined(Absent) && !(MemoryUsage <= 5) ? 2 * 1024 - 1 - 1 : 1",
        "(Absent ?: 7) + -7 / 2 + 1.5e1",
        "1 + Absent ?: 7",
        'Site == "HERE" || Absent',
        'Site =?= "HERE"',
        "Absent > 1 && false",
        "Absent + 1",
        "quantize(MemoryUsage, {128, 512}) + quantize(3, 2) + ceiling(0.2) + int(2.9) + floor(1.5)",
    ],
)
def test_an_expression_has_the_value_that_htcondor_gives_it(text):
    theirs = classad2.ClassAd(VALUES | {"X": classad2.ExprTree(text)}).eval("X")
    ours = Ad.of_json(VALUES | {"X": f"/Expr({text})/"}).value("x")
    assert ours == (None if theirs is classad2.Value.Undefined else theirs)


@pytest.mark.parametrize(
    "text",
    [
        "TARGET.Memory",
        "time()",
        "X + X",
        "1 / 0",
        "Args",
        "1 +",
        "(" * 999 + "1",
        '"a" * 99',
        "max(1)",
    ],
)
def test_an_expression_that_cannot_be_settled_is_unknown(text):
    assert Ad.of_json(VALUES | {"X": f"/Expr({text})/"}).value("X") is None


def test_an_attribute_that_was_not_fetched_is_not_taken_for_undefined():
    values = {"X": "/Expr(Other ?: 1)/"}
    assert [Ad.of_json(values, fetched).value("X") for fetched in ({"other"}, set())] == [1, None]


def test_every_layout_gives_the_same_events():
    ads = [ad(4, 9, **ran(5), JobBatchName='"é" = {'), ad(3, 7, job="2.0", ACCTGROUP="b")]
    lines = "".join(json.dumps(one) + "\n" for one in ads).encode()
    layouts = [
        lines,
        json.dumps(ads).encode(),
        b"$ condor_history -json\r\n" + as_json(*ads).replace(b"\n", b"\r\n"),
        json.dumps(ads, ensure_ascii=False, indent=0).encode("latin-1"),
    ]
    long = as_long(*ads).replace(rb"\u00e9", "é".encode())
    layouts += [
        b"\xef\xbb\xbf" + long,
        b"\n-- Schedd: a : <1>\n" + long.replace(b"\n", b"\n\n"),
        long.replace(b"\n\n", b'\n*** Offset = 0 ClusterId = 1 ProcId = 0 Owner = "a"\n'),
    ]
    expected = translated(as_json(*ads))
    assert expected.jobs["1.0"]["name"] == '"é" = {' and expected.jobs["2.0"]["account"] == "b"
    for layout in layouts:
        assert translated(layout).assert_clean().events == expected.events, layout


def test_the_attributes_of_a_job():
    given = {
        "requestgpus": 2,
        "RequestCpus": 4,
        "RequestMemory": "/Expr(MemoryUsage * 2)/",
        "MemoryUsage": "/Expr((ResidentSetSize + 1023) / 1024)/",
        "ResidentSetSize": 3000,
        "AcctGroup": "physics",
        "MACHINEATTRGPUS_DEVICENAME0": "A100",
        "Rank": "/Expr(TARGET.Mips)/",
        "Flag": True,
    }
    dagman = {"JobUniverse": 7, "Cmd": "/usr/bin/condor_dagman"}
    parallel = {"JobUniverse": 11, "MaxHosts": 3, "RequestCpus": 2}
    ads = [ad(3, 9, job=f"{n}.0", **more) for n, more in enumerate([given, dagman, parallel], 1)]
    jobs = translated(as_json(*ads), keep_attributes=("Rank", "Flag", "Absent")).jobs
    job = jobs["1.0"]
    assert (job["cpu"], job["gpu"], job["memory_bytes"], job["account"]) == (
        4,
        2,
        6 * MIB,
        "physics",
    )
    assert job["labels"] == {
        "RequestCpus": "4",
        "RequestGpus": "2",
        "RequestMemory": "6",
        "MachineAttrGPUs_DeviceName0": "A100",
        "Rank": "TARGET.Mips",
        "Flag": "true",
    }
    assert jobs["2.0"]["labels"] == {"JobUniverse": "7", "dagman": "true"}
    assert (jobs["3.0"]["cpu"], jobs["3.0"]["num_nodes"]) == (6, 3)


@pytest.mark.parametrize(
    "name", ["Args", "ARGUMENTS", "Env", "OrigEnvironment", "JavaVMArgs", "ClaimIds", "a,Args"]
)
def test_a_secret_attribute_cannot_be_kept(name):
    with pytest.raises(SettingsError, match=name):
        translated(keep_attributes=(name,))


def test_inferred_runs_have_the_right_count_and_totals():
    chance = random.Random(1)
    for _ in range(150):
        spans, time = [], 0
        for _ in range(chance.randint(1, 6)):
            start = time + chance.choice([0, 0, 1, 50])
            time = start + chance.choice([1, 2, 300])
            spans.append((start, time))
        wall = sum(end - start for start, end in spans)
        suspended = chance.choice([0, wall // 3, wall - 1])
        more = {"RemoteWallClockTime": wall, "CumulativeSuspensionTime": suspended}
        more |= {
            "JobStartDate": spans[0][0],
            "RemoteUserCpu": 1,
            "CumulativeRemoteUserCpu": len(spans),
        }
        if len(spans) > 1:
            more |= {
                "JobLastStartDate": spans[-2][0],
                "LastVacateTime": chance.choice(spans[:-1])[1],
            }
        feed = translated(as_json(ad(4, time, **ran(spans[-1][0], len(spans), **more))))
        job = feed.assert_clean().jobs["1.0"]
        assert (job["num_runs"], job["cpu_seconds_used"]) == (len(spans), len(spans)), spans
        assert (job["run_seconds"], job["suspended_seconds"]) == (wall - suspended, suspended), (
            spans
        )
        assert job["wait_seconds"] == spans[0][0]
        assert [run.get("reason") for run in feed.runs()] == ["inferred"] * (len(spans) - 1) + [
            None
        ]


@pytest.mark.parametrize(
    ("given", "lifecycle"),
    [
        (ad(3, 9, **ran(2, 0) | {"JobCurrentStartExecutingDate": -T0}), "cancelled 9"),
        (ad(2, 2, JobUniverse=5, JobStartDate=2, NumShadowStarts=1, NumJobStarts=0), ""),
        (
            ad(3, 90, **ran(2), LastJobStatus=4, CompletionDate=8, ExitCode=0),
            "running 2, succeeded 8",
        ),
        (ad(4, 8, **ran(2), CompletionDate=8, ExitCode=1.0, ExitStatus=0), "running 2, failed 8"),
        (ad(3, 5, **ran(2), LastJobStatus=2, LastVacateTime=50), "running 2, cancelled 50"),
        (ad(3, 5, **ran(2), LastJobStatus=2, RemoteHost="a", ServerTime=6), "running 2"),
        (
            ad(3, 9, **ran(2), LastJobStatus=5, RemoteWallClockTime=3),
            "running 2, held 5, cancelled 9",
        ),
        (ad(1, 5, **ran(2), LastJobStatus=2, LastVacateTime=5), "running 2, preempted 5"),
        (ad(7, 6, **ran(2), LastSuspensionTime=6), "running 2, suspended 6"),
        (ad(6, 6, **ran(2, NumShadowStarts=2)), "running 2"),
        (ad(5, 3, HoldReasonCode=15), "held 0"),
    ],
)
def test_the_lifecycle_of_an_ad(given, lifecycle):
    emitted = translated(as_json(given)).assert_clean().lifecycle()
    assert ", ".join(f"{event} {at}" for event, at in emitted[1:]) == lifecycle


def test_a_huge_count_of_runs_is_bounded():
    huge = ad(4, 9000, **ran(8000, 10**12, JobStartDate=1, RemoteWallClockTime=5000))
    job = translated(as_json(huge)).jobs["1.0"]
    assert (job["num_runs"], job["run_seconds"]) == (1001, 5000)


@pytest.mark.parametrize("layout", [as_json, as_long])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"QDate": None}, "no usable QDate: print whole ads, as `condor_history -json`"),
        ({"JobStatus": 9}, "JobStatus 9"),
        ({"ExitCode": None}, "no usable ExitCode"),
    ],
)
def test_a_bad_ad_is_one_reject_without_its_secrets(layout, change, reason):
    bad = ad(4, 9, job="2.0", Args="hunter2") | change
    feed = translated(layout(ad(3, 9), bad, ad(3, 9, job="3.0")))
    [(_, why, payload)] = feed.rejects
    assert reason in why and json.loads(payload)["ClusterId"] == 2 and b"hunter2" not in payload
    assert {event["job_id"] for event in feed.events} == {"1.0", "3.0"}


@pytest.mark.parametrize(
    ("change", "values"),
    [
        ({"JobStartDate": 10**12}, {}),
        ({"JobStartDate": 0, "JobCurrentStartDate": 0}, {}),
        ({"EnteredCurrentStatus": 0}, {}),
        ({"QDate": 0}, {"wait_seconds": None}),
        ({"ExitCode": "x"}, {"state": "failed"}),
        ({"RemoteWallClockTime": 1800}, {"cpu_hours": 1}),
        ({"RequestCpus": 2**32 - 2}, {"cpu_hours": None}),
        ({"RequestCpus": "/Expr(TARGET.Cpus)/", "CpusProvisioned": 8}, {"cpu_hours": 8}),
        ({"WantWholeNode": True, "CpusProvisioned": 8}, {"cpu_hours": 8}),
        ({"CpusProvisioned": 8}, {}),
        ({"DeferralTime": T0 + 90, "DeferralPrepTime": 20}, {"eligible_wait_seconds": 30}),
    ],
)
def test_an_odd_attribute_costs_only_itself(change, values):
    usual = ad(4, 3700, RequestCpus=2, RemoteWallClockTime=3600, **ran(100))
    job = Feed().call(as_json(usual | change)).assert_clean().jobs["1.0"]
    values = {"state": "succeeded", "cpu_hours": 2, "wait_seconds": 100} | values
    assert {name: job.get(name) for name in values} == values


def test_two_schedds_jobs_of_one_id_are_set_apart_if_they_overlap():
    ads = [ad(3, t + 9, QDate=t, GlobalJobId=f"ap{t}#1.0#1") for t in (0, 5, 99)]
    feed = translated(as_json(*ads))
    assert [job["job_id"] for job in feed.engine.tables["jobs"]] == ["1.0", "1.0@ap5", "1.0"]
    assert feed.remarks.warnings == {SEVERAL_SCHEDDS: 1}


def test_the_saved_state_is_bounded(monkeypatch):
    monkeypatch.setattr(state, "MAX_OPEN", 5)
    monkeypatch.setattr(state, "MAX_ENDED", 7)
    saved = translated(as_json(*(ad(1 + n % 2 * 2, n, job=f"{n}.0") for n in range(60)))).saved
    assert (len(saved["open"]), len(saved["ended"])) == (5, 7)


def test_a_snapshot_has_the_slots_and_the_queue_but_not_the_history():
    files = [capture(f"condor_{name}.json") for name in ("status", "q", "history")]
    [snapshot] = translated(*files).snapshots
    assert translated(*files[::-1], written_at=5).snapshots == [snapshot]
    assert (snapshot.time, snapshot.scheduler) == (1798176607 * SECOND, "htcondor")
    assert {s: n for s, n in snapshot.jobs.items() if n} == {"idle": 1, "running": 3, "held": 2}
    [slot] = snapshot.slots
    assert (slot.name, slot.activity, slot.activity_seconds) == (
        "slot1@node01.example.org",
        "idle",
        15,
    )
    assert translated(files[0], files[2]).snapshots[0].jobs is None


@pytest.mark.parametrize(
    ("without", "with_children"),
    [
        ((), True),
        (("Child",), True),
        (("Child",), False),
        (("Child", "TotalSlot"), True),
        (("TotalSlot",), False),
    ],
)
def test_a_partitionable_slot_is_counted_once_whatever_its_ad_lacks(without, with_children):
    ads = json.loads(capture("condor_status.json"))[: None if with_children else 1]
    ads = [{name: v for name, v in one.items() if not name.startswith(without)} for one in ads]
    [slot] = translated(as_json(*ads[::-1])).snapshots[0].slots
    assert (slot.cpu, slot.cpu_used, slot.gpu) == (8, 4, None)
    assert (slot.memory_bytes, slot.memory_used_bytes) == (16384 * MIB, 3584 * MIB)


def test_static_slots_are_in_use_when_claimed_and_each_output_is_a_snapshot():
    def slots(time, *states):
        common = {"MyType": "Machine", "SlotType": "Static", "Cpus": 2, "LastHeardFrom": time}
        return as_long(*(common | {"Name": f"slot{n}@a", "State": s} for n, s in enumerate(states)))

    feed = translated(slots(100, "Claimed", "Unclaimed"), slots(200, "Owner", "Claimed"))
    used = [(s.time // SECOND, [slot.cpu_used for slot in s.slots]) for s in feed.snapshots]
    assert used == [(100, [2, 0]), (200, [0, 2])]


@pytest.mark.parametrize("empty", [b"", b"[\n]\n", b"\n\n"])
@pytest.mark.parametrize("format", HTCondor.formats)
def test_empty_output_is_no_error(empty, format):
    assert not Feed(quick=True).call(empty, format=format).assert_clean().events


def test_custom_attributes_named_like_an_event_s_fields_do_not_hide_an_ad():
    versions = {"CondorVersion": "25.14.1", "CondorPlatform": "X86_64"}
    assert translated(as_json(ad(4, 9, Event=7, Job_Id="a", **ran(5), **versions))).jobs["1.0"]


@pytest.mark.parametrize("lost", [b"RemoteWallClockTime =", b"RequestCpus =", b"RequestMemory ="])
def test_a_long_ad_that_is_cut_off_between_two_lines_gives_no_partial_job(lost):
    whole = capture("condor_history.long")
    feed = translated(whole[: whole.rindex(b"\n" + lost) + 1])
    assert len(feed.jobs) == len(translated(whole).jobs) - 1
    assert ["cut off" in reason for _, reason, _ in feed.rejects] == [True]
