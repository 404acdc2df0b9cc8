import gzip
import itertools
import json

import pytest

from stream_svc.adapters.tacc_stats.job_matching import UNMATCHED
from tests.support.gridengine import T, accounting
from tests.support.scheduler_files import (
    PUBLIC,
    Feed,
    assert_survives_damage,
    import_files,
    lake_jobs,
)

SCHEMAS = """\
!amd64_pmc CTL0,C CTL1,C CTL2,C CTL3,C CTR0,E,W=48 CTR1,E,W=48 CTR2,E,W=48 CTR3,E,W=48
!block rd_sectors,E,U=512B in_flight
!cpu user,E,U=cs nice,E,U=cs
!mem MemTotal,U=KB MemUsed,U=KB
"""
GIB = 2**30
JOB = accounting(T - 60, T + 2, T + 1799, pe="mpi", slots=8, maxvmem=99 * GIB)


def header(host="n1", schemas=SCHEMAS):
    return f"$tacc_stats 1.0.5\n$hostname {host}\n$uptime 5\n{schemas}".encode()


def record(at, job="7", mark=None, flops=None, user=None, gib=4):
    """By default four cores do 1 GFLOP/s each, and their other counters run at other rates."""
    flops = at * 10**9 if flops is None else flops
    lines = [f"\n{T + at} {job}", *([f"%{mark}"] if mark else [])]
    for core in range(4):
        last = (flops, at) if core == 3 else (at, flops)
        lines.append(f"amd64_pmc {core} 0 0 0 0 {at} {at} {last[0]} {last[1]}")
    lines += [f"block sda {at} 3", f"cpu 0 {at * 100 if user is None else user} 0"]
    lines += [f"cpu 1 {at * 100} 0", *(f"mem {socket} 99999999 {gib * 2**19}" for socket in (0, 1))]
    return ("\n".join(lines) + "\n").encode()


RECORDS = [
    record(0, mark="begin 7", gib=1),
    record(600),
    record(1200, gib=6),
    record(1800, mark="end 7", gib=10),
    record(2400, job="0"),
]
RAW = header() + b"".join(RECORDS)


def test_the_job_record_has_every_sample_even_the_epilogs():
    feed = Feed().call(RAW, JOB)
    job = feed.jobs["7"]
    assert (job["cluster"], job["avg_gflops"], job["peak_memory_bytes"]) == (
        "gridengine",
        4,
        10 * GIB,
    )
    assert [job[f"mem_{q}"] for q in (25, 50, 75)] == [25, 50, 75]
    assert [job[f"flops_{q}"] for q in (25, 50, 75)] == [0, 100, 100]
    counters = job["counters"]
    assert (counters["cpu_user"], counters["cpu_nice"]) == (3600, 0)
    assert counters["block_rd_sectors"] == 1800 * 512 and "block_in_flight" not in counters
    assert not feed.rejects and not feed.remarks.warnings


def test_hosts_and_days_in_any_order_and_overlapping():
    one = Feed().call(RAW, JOB).jobs["7"]
    days = [b"".join(RECORDS[:2]), b"".join(RECORDS[2:])]
    files = [header(host) + day for host in ("n1.example.org", "n2.example.org") for day in days]
    orders = [*itertools.permutations([*files, JOB])][::7]
    overlap = header("n2.example.org") + b"".join(RECORDS[1:])
    for some in [*orders, (overlap, *files, JOB, *files), (b"".join(files[::-1]), JOB)]:
        two = Feed().call(*some).jobs["7"]
        assert (two["avg_gflops"], two["mem_50"]) == (one["avg_gflops"], one["mem_50"])
        assert two["counters"] == {name: 2 * total for name, total in one["counters"].items()}
        assert two["hosts"] == ["n1", "n2.example.org"]


async def test_daily_imports_with_slurms_accounting(lake, tmp_path):
    monday, tuesday, sacct = (tmp_path / name for name in ("monday.gz", "tuesday", "sacct"))
    monday.write_bytes(gzip.compress(header() + b"".join(RECORDS[:2])))
    tuesday.write_bytes(header() + b"".join(RECORDS[2:]))
    sacct.write_text(
        "JobID|JobIDRaw|Cluster|User|Submit|Start|End|State|ExitCode|NodeList|AllocCPUS|MaxRSS\n"
        f"7|7|hpc|ann|{T - 9}|{T + 2}|{T + 1799}|COMPLETED|0:0|n1|4|\n"
        f"7.0|7.0|hpc||{T + 2}|{T + 2}|{T + 1799}|COMPLETED|0:0|n1|4|100K\n"
    )
    report, _ = await import_files(lake, monday)
    assert report.remarks.warnings == {UNMATCHED: 2}
    await import_files(lake, tuesday, sacct, monday)
    (job,) = lake_jobs(lake)
    assert (job["cluster"], job["avg_gflops"], job["mem_25"]) == ("hpc", 4, 25)
    assert (job["counters"]["cpu_user"], job["peak_memory_bytes"]) == (3600, 10 * GIB)
    assert not (await import_files(lake, sacct, monday, tuesday))[1]


async def test_an_idle_hosts_file_is_understood(lake, tmp_path):
    (path := tmp_path / "idle").write_bytes(header() + record(0, job="0") + b"\n17\n")
    report, _ = await import_files(lake, path)
    assert (report.rejects, report.remarks.understood) == (1, {str(path)})


def test_a_sample_before_the_submission_counts():
    job = Feed().call(RAW, accounting(T + 2, T + 2, T + 1800)).jobs["7"]
    assert (job["mem_25"], job["submitted_at"]) == (25, (T + 2) * 10**6)


def test_a_wrap_gives_no_spike_and_a_reset_adds_nothing():
    raw = record(0, flops=2**48 - 10**11, user=500) + record(600, flops=5 * 10**11, user=400)
    raw += record(1200, flops=7, user=900)  # nothing counts half way round 48 bits so soon
    feed = Feed().call(header() + raw, JOB)
    assert feed.jobs["7"]["avg_gflops"] == 4
    assert feed.jobs["7"]["counters"]["cpu_user"] == 1200 + 5
    assert sum("gflops" in event for event in feed.events) == 1


def test_an_interval_counts_only_for_the_jobs_that_ran_through_it():
    raw = record(0, job="-") + record(100, mark="begin 7") + record(200)
    raw += record(300, job="7,8", mark="begin 8", flops=0) + record(400, "7,8", "end 7", 10**11)
    raw += record(400, "8", flops=10**11) + record(500, "7,8", "end 8", 2 * 10**11)
    jobs = Feed().call(header() + raw, JOB + accounting(T, T + 300, T + 500, job=8)).jobs
    assert [(j["counters"]["cpu_user"], j["avg_gflops"]) for j in (jobs["7"], jobs["8"])] == [
        (600, 4),
        (400, 4),
    ]


@pytest.mark.parametrize(
    ("kind", "controls", "gflops"),
    [
        ("intel_snb", (0x638010, 0x631010, 0x630211), 1 + 2 + 4),
        ("intel_8pmc3", (0x4301C7, 0x4340C7, 0x4380C7), 1 + 8),
        ("intel_hsw", (0x4381D0, 0x4301D1, 0), None),
        ("intel_snb_cbo", (0x638010, 0x631010, 0x630211), None),
        ("amd64_pmc", (0x43FF03, 0xF004000FF, 0x4300C0), 1),
    ],
)
def test_control_registers_say_what_is_counted(kind, controls, gflops):
    schema = f"!{kind} CTL0,C CTL1,C CTL4,C CTR0,E,W=48 CTR1,E,W=48 CTR4,E,W=48\n"
    raw = "".join(
        f"\n{T + at}.250000 7 n1\n{kind} 0 {' '.join(map(str, controls))}{f' {at * 10**9}' * 3}\n"
        for at in (10, 20)
    )
    assert (
        Feed().call(header(schemas=schema) + raw.encode(), JOB).jobs["7"].get("avg_gflops")
        == gflops
    )


def test_samples_find_their_job_among_reused_ids_and_array_tasks():
    later = accounting(T + 10**6, T + 10**6, T + 10**6 + 9)
    first, second = Feed(cluster="c").call(later + JOB, RAW).table("jobs")
    assert (first["avg_gflops"], second.get("avg_gflops")) == (4, None)
    tasks = [(1, "n2", 0), (2, "n1", 0), (3, "n1", 1900)]
    lines = [accounting(T, T + at, T + at + 1799, task=n, host=host) for n, host, at in tasks]
    jobs = Feed().call(RAW, b"".join(lines)).jobs
    assert [jobs[f"7.{n}"].get("avg_gflops") for n in (1, 2, 3)] == [None, 4, None]


def test_samples_without_their_job_are_kept_with_a_warning():
    feed = Feed().call(RAW, accounting(job=8))
    assert feed.remarks.warnings == {UNMATCHED: 4}
    assert sum(event["cluster"] == "tacc-stats" for event in feed.events) == 4


def test_a_growing_or_retyped_file_gives_the_same_samples():
    def samples(feed):
        assert not feed.rejects
        rows = sorted(feed.events, key=lambda event: event["time"])
        return [r | {"counters": {k: n for k, n in r["counters"].items() if n}} for r in rows]

    whole = samples(Feed().call(RAW))
    assert len(whole) == 4 and samples(Feed("tacc-stats").follow(RAW, range(len(RAW)))) == whole
    for title in (b"", b"$ zcat 1380603606.gz\n", b"Raw file\n", b"2026-01-02 export\n"):
        typed = b"\xef\xbb\xbf" + (title + RAW).replace(b"\n", b"\r\n\r\n")
        assert samples(Feed().call(typed)) == whole


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"sda 600 3", b"sda 600", "block has 1 values, and its schema 2"),
        (b"sda 600 3", b"sda -600 3", "block has a value that is not an unsigned 64-bit integer"),
        (b"0600 7", b"0600", "'1790000600' is not `<time> <job id> [host]`"),
    ],
)
def test_a_bad_record_is_one_reject_and_the_next_covers_its_interval(old, new, reason):
    feed = Feed().call(RAW.replace(old, new) + b"newtype 0 1\n", JOB)
    assert feed.problems == [(RAW[: RAW.index(old)].count(b"\n") + 1, reason)]
    assert (feed.jobs["7"]["avg_gflops"], feed.jobs["7"]["counters"]["cpu_user"]) == (4, 3600)
    assert sum(feed.remarks.passed_over.values()) == 1


def test_a_file_without_its_header_is_refused():
    for data in (RECORDS[1], b"something else\n"):
        assert "lacks its header" in Feed("tacc-stats").call(data).problems[0][1]


def test_state_stays_bounded():
    feed = Feed().call(*(header(f"n{n}") + RECORDS[1] for n in range(40)))
    assert len(json.loads(feed.saved["adapter/tacc-stats/"])["latest"]) == 16


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public files are not here")
def test_a_real_hosts_day():
    raw = gzip.decompress((PUBLIC / "tacc-stats-raw.gz").read_bytes())
    feed = Feed().call(raw, accounting(1380663063, 1380663063, 1380671326, job=1835740))
    job = feed.jobs["1835740"]
    assert sum(e["job_id"] == "1835740" and e["event"] == "usage" for e in feed.events) == 15
    assert job["peak_memory_bytes"] == 10_567_839_744
    assert [round(job[f"mem_{q}"], 3) for q in (25, 50, 75)] == [0, 6.667, 33.333]
    busy = sum(seconds for name, seconds in job["counters"].items() if name.startswith("cpu_"))
    assert busy == pytest.approx(16 * (1380671327 - 1380663072), rel=0.01)
    assert 0 < job["avg_gflops"] < 345.6  # the host's peak
    assert not feed.rejects


def test_fuzzing():
    words = [
        b"\n",
        b"\n!",
        b"\n$",
        b"\n%",
        b",W=0",
        b",U=999999999MB",
        b"9" * 19,
        b" ",
        b"\n\xa0\n",
    ]
    assert_survives_damage("tacc-stats", RAW, words)
