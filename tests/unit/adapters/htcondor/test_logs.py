"""Event logs: what each record means, when it happened, and what is refused."""

import json
import time
from zoneinfo import ZoneInfo

import htcondor2
import pytest

from stream_svc.adapters.htcondor import framing, log_records, log_times
from stream_svc.adapters.htcondor.merger import OTHER_ZONE
from stream_svc.adapters.kit.local_time import AMBIGUOUS
from tests.support.oracle import SECOND
from tests.unit.adapters.htcondor.support import (
    CAPTURES,
    T0,
    Feed,
    ad,
    as_json,
    evicted,
    piece,
    public,
    ran,
    record,
    seconds,
    terminated,
    translated,
)

BERLIN = ZoneInfo("Europe/Berlin")
BEGUN = record(0, 0) + record(1, 5)
COMPARED = ["ReturnValue", "TerminatedBySignal", "ResidentSetSize", "MemoryUsage", "SlotName"]
COMPARED += ["RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "CpusUsage"]
COMPARED += ["HoldReason", "HoldReasonCode", "ExecuteHost", "ReasonCode"]


@pytest.fixture
def process_in_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "log",
    [*sorted(CAPTURES.glob("htcondor*/*.log")), "htcondor-dag.log", "htcondor-evicted.log"],
    ids=lambda log: "-".join(log.parts[-2:]) if not isinstance(log, str) else log,
)
def test_the_parser_agrees_with_htcondors_own(log, tmp_path, process_in_utc):
    data = public(log) if isinstance(log, str) else log.read_bytes()
    (tmp_path / "log").write_bytes(data)
    theirs = list(htcondor2.JobEventLog(str(tmp_path / "log")).events(stop_after=0))
    ours = [found for _, found in framing.log_records(piece(data))]
    assert len(ours) == len(theirs) > 10
    for found, event in zip(ours, theirs, strict=True):
        header = log_records.header_of(found)
        assert header.type == int(event.type)
        if header.type not in log_records.USED_TYPES:
            continue
        assert (header.cluster, header.proc) == (event.cluster, event.proc)
        when = time.strftime("%m-%d %H:%M:%S", time.gmtime(event.timestamp))
        assert f"{log_times.wall_of(header.time).time:%m-%d %H:%M:%S}" == when
        is_text = isinstance(found, framing.TextRecord)
        values = log_records.as_ad(header.type, found) if is_text else found
        # HTCondor does not read back all that it writes, so ours may have more.
        for name in set(COMPARED) & set(event):
            assert values.value(name) == event[name], (header, name)
        if "RunRemoteUsage" in event:
            assert values.text("RunRemoteUsage").strip() == event["RunRemoteUsage"]


@pytest.mark.parametrize(
    ("records", "lifecycle", "outcomes"),
    [
        ([evicted(9), record(12, 10), record(9, 20)], "held 9, cancelled 20", ["held"]),
        ([evicted(9), record(9, 10)], "cancelled 9", ["cancelled"]),
        ([evicted(9), record(9, 30)], "preempted 9, cancelled 30", ["preempted"]),
        (
            [evicted(9, title="Job was evicted. Code 1022 Subcode 0"), record(9, 10)],
            "preempted 9, cancelled 10",
            ["preempted"],
        ),
        ([record(7, 9), record(12, 9)], "held 9", ["held"]),
        ([record(7, 9), evicted(9), record(7, 20)], "requeued 9", ["requeued"]),
        ([record(22, 7), record(24, 9)], "requeued 9", ["requeued"]),
        ([record(22, 7), record(23, 8), terminated(9)], "succeeded 9", ["succeeded"]),
        ([terminated(9), terminated(10), record(16, 11), record(9, 900)], "succeeded 9", None),
        (
            [record(10, 6), record(11, 6), record(10, 6), record(11, 8)],
            "suspended 6, resumed 6, suspended 6, resumed 8",
            [],
        ),
        (
            [evicted(5), record(1, 5), evicted(5), record(1, 5), terminated(6)],
            "preempted 5, running 5, preempted 5, running 5, succeeded 6",
            ["preempted", "preempted", "succeeded"],
        ),
    ],
)
def test_what_follows_a_start(records, lifecycle, outcomes):
    followed = Feed(quick=True).round(BEGUN)
    for one in [*records, b""]:
        followed.round(one)
    for feed in (translated(BEGUN + b"".join(records)), followed):
        emitted = ", ".join(f"{event} {at}" for event, at in feed.assert_clean().lifecycle()[2:])
        assert emitted == lifecycle
        assert outcomes is None or [run["outcome"] for run in feed.runs()] == outcomes


def test_a_removal_in_a_later_file_does_not_bring_an_ended_job_back():
    feed = translated(BEGUN + terminated(9)).call(record(9, 9000))
    assert [event["event"] for event in feed.events] == ["submitted", "running", "succeeded"]


def test_a_reused_id_is_another_job_with_its_own_ad():
    week = 7 * 86400
    log = BEGUN + terminated(9) + record(0, week) + record(9, week + 1)
    ads = as_json(ad(4, 9, **ran(5)), ad(3, week + 1, QDate=week, Owner="bob"))
    for feed in (translated(log, ads), translated(ads)):
        jobs = feed.assert_clean().engine.tables["jobs"]
        assert [(j["owner"], j["state"]) for j in jobs] == [
            ("alice", "succeeded"),
            ("bob", "cancelled"),
        ]


def test_the_table_of_resources_may_have_empty_and_wide_cells():
    table = [
        "Partitionable Resources :    Usage  Request Allocated Assigned",
        "   Cpus                 :                 4         8 ",
        "   Disk (KB)            : 1234567890123   10240     10240 ",
        '   Gpus (Average)       :     0.91        2         2 "CUDA0,CUDA1"',
        "   Memory (MB)          :      700                4096 ",
    ]
    job = translated(BEGUN + terminated(9, *table)).jobs["1.0"]
    assert (job["cpu"], job["gpu"], job["ephemeral_storage_bytes"]) == (4, 2, 10240 * 1024)
    assert (job.get("memory_bytes"), job["peak_memory_bytes"]) == (None, 700 * 2**20)


def test_a_log_can_carry_attributes_but_never_a_command_line():
    information = ['Owner = "bob"', 'Args = "hunter2"', 'Site = "a = b"', "RequestCpus = 3"]
    failure = "Failed to execute '/bin/x' with arguments hunter2: (errno=2)"
    log = record(0, 0) + record(28, 0, *information) + record(12, 3, failure, "Code 6 Subcode 2")
    feed = translated(log + record(9, 4), keep_attributes=("Site",))
    job = feed.jobs["1.0"]
    assert (job["owner"], job["cpu"], job["labels"]["Site"]) == ("bob", 3, "a = b")
    assert job["labels"]["HoldReason"] == "Failed to execute '/bin/x'"
    assert "hunter2" not in repr([feed.events, feed.saved])


def times_of(feed):
    return [event["time"] // SECOND for event in sorted(feed.events, key=lambda e: e["job_id"])]


def submissions(*times):
    return b"".join(record(0, at, job=f"{n}.0") for n, at in enumerate(times, start=1))


@pytest.mark.parametrize(
    "written",
    [
        "2026-07-01 14:00:00",
        "2026-07-01T14:00:00.999",
        "2026-07-01 12:00:00Z",
        "2026-07-01T07:00:00.250-05:00",
        "07/01 14:00:00",
        "07/01 12:00:00.123Z",
        "07/01/26 14:00:00",
    ],
)
def test_every_style_of_date(written):
    assert times_of(translated(submissions(written), zone=BERLIN)) == [seconds("2026-07-01 12:00")]


def test_years_are_counted_back_from_the_files_time_and_hold_for_a_copy():
    log = submissions("02/29 10:00:00", "12/31 23:59:59", "01/01 00:00:01", "12/31 23:59:58")
    log += record(0, "03/01 10:00:00", job="5.0")
    dates = ["2024-02-29 10:00", "2024-12-31 23:59:59", "2025-01-01 00:00:01"]
    expected = [*map(seconds, [*dates, "2024-12-31 23:59:58", "2025-03-01 10:00"])]
    feed = translated(log, written_at=seconds("2026-01-05"))
    assert times_of(feed) == expected
    feed.events.clear()
    assert times_of(feed.call(log, written_at=seconds("2031-06-01"))) == expected


def test_a_copy_that_has_grown_keeps_its_year():
    feed = translated(submissions("12/20 00:00:00"), written_at=seconds("2020-12-21"))
    feed.call(submissions("12/20 00:00:00", "01/09 00:00:00"), written_at=seconds("2026-05-01"))
    assert times_of(feed) == [*map(seconds, ["2020-12-20", "2020-12-20", "2021-01-09"])]


def test_logs_that_were_joined_out_of_order_stay_in_one_year():
    days = ["07/30", "07/02", "07/20", "06/15"]
    feed = translated(submissions(*(f"{day} 00:00:00" for day in days)))
    assert times_of(feed) == [seconds(f"2026-{day.replace('/', '-')}") for day in days]


def test_a_followed_log_goes_on_into_the_new_year():
    feed = Feed(quick=True).round(submissions("12/31 23:59:59"), now=seconds("2027-01-01"))
    feed.round(record(1, "01/01 00:00:02"), now=seconds("2027-01-01 00:00:02"))
    assert times_of(feed) == [seconds("2026-12-31 23:59:59"), seconds("2027-01-01 00:00:02")]


def test_an_ad_settles_the_year_of_an_old_log():
    log = record(0, "01/15 08:00:00") + record(9, "01/15 08:00:07")
    feed = translated(log, as_json(ad(3, 7)), written_at=seconds("2033-01-01"))
    assert feed.lifecycle() == [("submitted", 0), ("cancelled", 7)]


def test_an_hour_that_occurs_twice_is_settled_by_the_logs_order():
    clocks = ["01:50:00", "02:10:00", "02:50:00", "02:05:00", "02:55:00", "03:01:00"]
    feed = translated(submissions(*(f"2026-10-25 {clock}" for clock in clocks)), zone=BERLIN)
    minutes = [(at - seconds("2026-10-25")) // 60 for at in times_of(feed)]
    assert (minutes, feed.remarks.warnings) == ([-10, 10, 50, 65, 115, 121], {})


def test_an_hour_that_occurs_twice_is_settled_by_other_fields_or_warned_of():
    twice, second = "2026-10-25 02:30:00", seconds("2026-10-25 01:30")
    guessed = translated(terminated(twice), zone=BERLIN)
    assert (times_of(guessed), guessed.remarks.warnings) == ([second - 3600], {AMBIGUOUS: 1})
    in_utc = "Job terminated of its own accord at 2026-10-25T01:30:00Z with exit-code 0."
    its_ad = as_json(ad(1, second - T0, QDate=second - T0))
    for feed in (
        translated(terminated(twice, in_utc), zone=BERLIN),
        translated(submissions(twice), its_ad, zone=BERLIN),
        Feed(quick=True, zone=BERLIN).round(submissions(twice), now=second + 1),
    ):
        assert (set(times_of(feed)), feed.remarks.warnings) == ({second}, {})


def test_a_log_in_the_wrong_zone_is_warned_of_and_its_job_is_not_doubled():
    feed = translated(BEGUN + terminated(9), as_json(ad(4, 9, **ran(5))), zone=BERLIN)
    assert (len(feed.jobs), feed.remarks.warnings) == (1, {OTHER_ZONE: 1})


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (terminated(7, job="2.0")[:-4], "cut off"),
        (record(5, 7, job="2.0"), "neither a return value nor a signal"),
        (record(0, "2027-13-45 00:00:00", job="2.0"), "'2027-13-45 00:00:00' is not a time"),
        (b"hunter2\nand more\n", "not part of an HTCondor event"),
        (b'{\n  "EventTypeNumber": 28,\n  "Args": "hunter2\n', "not valid JSON"),
        (b'{"EventTypeNumber": 0, "EventTime": "2027-01-01T00:00:00"}\n', "names no job"),
    ],
)
def test_a_bad_record_is_one_reject_and_spares_its_neighbours(bad, reason):
    feed = translated(b"$ cat log\n" + BEGUN + bad + terminated(9))
    [(line, why, payload)] = feed.rejects
    assert line == 6 and reason in why and b"hunter2" not in (payload or b"")
    assert feed.jobs["1.0"]["run_seconds"] == 4 and len(feed.events) == 3


def test_unknown_types_are_counted_and_a_log_may_change_its_format():
    ending = {"EventTypeNumber": 9, "Cluster": 1, "Proc": 0, "EventTime": "2027-01-15T08:00:09"}
    log = record(35, 0, job="1.-1") + BEGUN + record(77, 6, "anything")
    feed = translated(log + json.dumps(ending, indent=2).encode()).assert_clean()
    assert feed.lifecycle()[-1] == ("cancelled", 9)
    assert feed.remarks.passed_over == {"HTCondor event type 077": 1}


@pytest.mark.parametrize("overlap", [1, 2, 3, 5, 10, 30, 60])
def test_logs_that_overlap_and_are_joined_into_one_file_give_each_run_once(overlap):
    whole = (CAPTURES / "htcondor" / "job_events.log").read_bytes()
    records = [text + b"...\n" for text in whole.split(b"...\n")[:-1]]
    once = translated(whole)
    for cut in range(overlap, len(records), 25):
        joined = translated(b"".join(records[:cut] + records[cut - overlap :])).assert_clean()
        assert joined.jobs == once.jobs, cut


def test_a_log_joined_to_itself_keeps_the_real_repeats_of_one_second():
    log = record(0, 0) + (record(12, 1) + record(13, 1)) * 2 + record(1, 1) + terminated(2)
    holds = [("held", 1), ("released", 1)] * 2
    expected = [("submitted", 0), *holds, ("running", 1), ("succeeded", 2)]
    assert translated(log + log).lifecycle() == translated(log).lifecycle() == expected
