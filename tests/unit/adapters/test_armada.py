"""Messages are encoded here by their field numbers, without the adapter's declarations."""

import io
import json

import pytest

from stream_svc.adapters.armada import framing
from stream_svc.adapters.armada.adapter import Armada
from stream_svc.adapters.armada.fields import parse_quantity
from tests.support.oracle import SECOND
from tests.support.scheduler_files import (
    CAPTURES,
    Feed,
    assert_any_cut_gives_the_same,
    assert_survives_damage,
    expected,
    import_files,
    lake_jobs,
)

CAPTURE = (CAPTURES / "armada" / "events.pb").read_bytes()
MESSAGES = list(framing.messages(io.BytesIO(CAPTURE)))
T = 1_790_000_000


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def encoded(value):
    if isinstance(value, dict):
        pairs = [
            (n, v)
            for n, some in value.items()
            for v in (some if isinstance(some, list) else [some])
        ]
        return b"".join(
            varint(n << 3) + varint(v) if isinstance(v, int) else varint(n << 3 | 2) + framed(v)
            for n, v in pairs
        )
    return value.encode() if isinstance(value, str) else value


def framed(value):
    return varint(len(encoded(value))) + encoded(value)


def event(at, member, body):
    return framed({1: "q", 2: "set", 3: "ann", 5: {member: body, 18: {1: T + at}}})


def container(cpu, **more):
    requests = {2: {1: "cpu", 2: {1: cpu}}}
    return {8: requests, 7: {1: "KEY", 2: "hunter2"}} | ({24: "Always"} if more else {})


def submit(pod=None, more=None):
    return event(0, 1, {14: "j", 5: {2: {1: pod or {2: container("1")}}}} | (more or {}))


def run(at, run_id):
    return event(at, 10, {10: "j", 11: run_id}) + event(at + 1, 12, {4: "j", 5: run_id})


def run_error(at, run_id, error):
    return event(at, 14, {4: "j", 5: run_id, 3: {1: 1} | error})


OOM = {8: {2: "hunter2", 5: [{2: 0}, {2: 137, 9: 2}]}}
SUCCESS = event(99, 8, {3: "j"})
RERUN = run(30, "b") + SUCCESS


def test_the_capture_agrees_with_its_scenario():
    feed = Feed().call(CAPTURE)
    jobs = feed.jobs
    assert jobs.keys() == expected("armada").keys()
    for job_id, wanted in expected("armada").items():
        for column, value in wanted.items():
            value = value * SECOND if value and column.endswith("_at") else value
            assert jobs[job_id].get(column) == ("error" if value == "app_error" else value), column
    outcomes = sorted(run["outcome"] for run in feed.table("runs"))
    assert outcomes == [
        "cancelled",
        "failed",
        "failed",
        "preempted",
        "requeued",
        *["succeeded"] * 4,
    ]
    sampled = jobs["01m9ae35m0hx6xv8a99hswy9bd"]
    assert (sampled["cpu_seconds_used"], sampled["peak_memory_bytes"]) == (258, 7 * 2**30)
    assert (sampled["node"], sampled["time_limit_seconds"]) == ("north-01", 259200)
    preempted = [e["event"] for e in feed.table("events") if e["time"] == 1796720900 * SECOND]
    assert sorted(preempted) == ["failed", "leased", "preempted"]
    assert not any(row["late"] for row in feed.table("events"))
    assert not feed.rejects and not feed.remarks.passed_over


def test_messages_pieces_and_any_order_give_the_same_jobs():
    wanted, live = Feed().call(CAPTURE), Feed()
    for message in MESSAGES:
        live.call(message, is_message=True)
    backwards = Feed().call(b"".join(map(framed, MESSAGES[::-1])))
    for feed in (live, backwards, Feed().call(*MESSAGES), Feed().call(CAPTURE, CAPTURE)):
        assert feed.jobs == wanted.jobs and len(feed.table("events")) == len(wanted.events)
    assert_any_cut_gives_the_same("armada", CAPTURE, step=1)


async def test_a_file_split_after_a_runs_error_and_imported_again(lake, tmp_path):
    parts = [submit() + run(1, "a") + run_error(9, "a", OOM), event(10, 22, {4: "j"}), RERUN]
    paths = [tmp_path / str(index) for index in range(3)]
    for path, part in zip(paths, parts, strict=True):
        path.write_bytes(part)
        await import_files(lake, path)
    assert lake_jobs(lake) == Feed().call(*parts).table("jobs")
    for some in (paths[1:2], paths[:1], paths):
        assert (await import_files(lake, *some))[1].keys() <= {"events"}
    assert lake_jobs(lake) == Feed().call(*parts).table("jobs")


@pytest.mark.parametrize(
    ("rest", "runs"),
    [
        (
            run_error(9, "a", OOM) + event(10, 22, {4: "j"}) + RERUN,
            "requeued oom 137 9, succeeded 99",
        ),
        (
            run_error(11, "a", OOM) + event(10, 22, {4: "j"}) + RERUN,
            "requeued oom 137 10, succeeded 99",
        ),
        (run_error(9, "a", {6: {}}) + RERUN, "requeued node_failure 9, succeeded 99"),
        (run_error(9, "a", OOM) + event(10, 7, {3: "j"}), "requeued oom 137 9"),
        (run_error(9, "a", OOM) + event(10, 9, {3: "j", 2: {1: 1, 7: {}}}), "failed oom 137 10"),
        (
            run_error(9, "a", OOM | {1: 0}) + event(10, 9, {3: "j", 2: OOM}) + SUCCESS,
            "succeeded 99",
        ),
        (
            event(9, 19, {5: "j", 6: "a"})
            + run_error(9, "a", {11: {}})
            + event(10, 22, {4: "j"})
            + event(12, 12, {4: "j", 5: "a"})
            + run_error(35, "a", OOM)
            + RERUN,
            "preempted preempted 9, succeeded 99",
        ),
    ],
)
def test_how_runs_end(rest, runs):
    data = submit() + run(1, "a") + rest
    for feed in (Feed().call(data), Feed("armada").follow(data, range(len(data)))):
        emitted = [
            [r["outcome"], r.get("reason"), r.get("exit_code"), r["ended_at"] // SECOND - T]
            for r in feed.table("runs")
        ]
        assert ", ".join(" ".join(map(str, filter(None, run))) for run in emitted) == runs
        assert "hunter2" not in repr([feed.events, feed.saved])


def test_a_lease_that_is_stamped_after_its_start_is_no_second_run():
    skewed = event(5, 10, {10: "j", 11: "a"}) + event(4, 12, {4: "j", 5: "a"})
    job = Feed().call(submit() + skewed + SUCCESS).jobs["j"]
    assert (job["num_runs"], job["run_seconds"]) == (1, 95)


@pytest.mark.parametrize(("init_cpu", "cpu"), [("2", 2.5), ("3", 3)])
def test_sidecars_add_and_init_containers_raise(init_cpu, cpu):
    pod = {2: [container("1")] * 2, 20: [container(init_cpu), container("500m", sidecar=True)]}
    assert Feed().call(submit(pod)).events[0]["cpu"] == cpu


def test_only_chosen_annotations_are_kept():
    annotations = [{1: key, 2: "x"} for key in ("token", "team", "armadaproject.io/gangId")]
    meta = {4: {2: "ns", 5: annotations, 6: {1: "app", 2: b"caf\xe9"}}}
    labels = Feed(keep_attributes=("team",)).call(submit(more=meta)).events[0]["labels"]
    assert labels.keys() == {"namespace", "priority", "team", "armadaproject.io/gangId", "app"}
    assert labels["app"] == "café"


def test_bad_and_unknown_events_spare_their_neighbours():
    data = submit({2: container("NaN")}) + framed(b"\x0a\xff") + event(1, 8, {}) + event(1, 40, {})
    feed = Feed().call(data + submit(more={12: 1}) + SUCCESS + submit()[:-3])
    assert [(at, reason[:36]) for at, reason in feed.problems] == [
        (2, "not an Armada EventSequence in proto"),
        (3, "the succeeded event of job '?': it h"),
        (7, "the file ends within a message"),
    ]
    assert [e["event"] for e in feed.events] == ["submitted", "succeeded"]
    assert "cpu" not in feed.events[0] and "hunter2" not in repr(feed.rejects)
    assert feed.remarks.passed_over == {"Armada event member 40": 1}
    assert "damaged" in Feed().call(SUCCESS + b"\xff" * 9).problems[0][1]


def test_detection_takes_a_large_first_message_and_no_text():
    large = submit({2: container("1") | {4: "x" * 100_000}})
    assert Feed().call(large).events[0]["cpu"] == 1
    for path in CAPTURES.glob("*/*"):
        for prefix in (b"", b"\n", b"\n\n", b"*** "):
            if path.suffix != ".pb":
                assert not Armada.detect(prefix + path.read_bytes()[:65536]), path


def test_state_stays_bounded():
    errors = (event(1, 14, {4: f"j{n}", 5: "a", 3: {1: 1}}) for n in range(2100))
    assert len(json.loads(Feed().call(b"".join(errors)).saved["adapter/armada/"])) == 2000


def test_quantities_agree_with_kubernetes_own_client():
    from kubernetes.utils import parse_quantity as reference

    numbers = [
        "0",
        "1",
        "+12",
        "-3",
        "1.5",
        ".25",
        "7.",
        "1e3",
        "12E-2",
        "123456789012",
        "",
        ".",
        "e3",
    ]
    suffixes = ["", *"numkKMGTPE", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "ki", "i", "g", "GB"]
    for text in (number + suffix for number in numbers for suffix in suffixes):
        try:
            wanted = reference(text)
        except ValueError:
            wanted = None
        assert parse_quantity(text) == wanted


def test_fuzzing():
    words = [b"\x00", b"\xff" * 5, b"\x2a\x00", b"\x0b", b"9e999", b"-"]
    assert_survives_damage("armada", b"".join(map(framed, MESSAGES[:20])), words)
