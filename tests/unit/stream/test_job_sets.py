import pytest

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.service.job_set_spread import SpreadWatch, _partition_of
from stream_svc.stream import operator
from tests.support.commands import metric
from tests.support.events import T0, as_json, event
from tests.support.oracle import SECOND
from tests.support.tracked import Tracked, declaration, worked_example


def needed(stream, seconds=600):
    return metric(stream.text(seconds), "job_set_replicas_needed", cluster="c", job_set="e")


def jobs(count, ended=0, job_set="e"):
    """Those that ended ran for 10 s."""
    made = [event("submitted", 0, f"{job_set}{n}", job_set=job_set) for n in range(count)]
    for n in range(ended):
        made += [event("running", 1, f"{job_set}{n}"), event("succeeded", 11, f"{job_set}{n}")]
    return made


def test_the_worked_example():
    text = Tracked().send(*worked_example()).text(600)
    assert metric(text, "job_set_replicas_needed") == 8
    assert metric(text, "job_set_task_seconds") == 30
    assert metric(text, "job_set_progress_ratio") == 0.2
    assert [metric(text, "job_set_jobs", state=s) for s in ("queued", "succeeded")] == [80, 20]
    assert metric(text, "job_set_deadline_timestamp_seconds") == T0 + 1800
    assert metric(text, "job_set_projected_end_timestamp_seconds") == T0 + 600 + 2400


@pytest.mark.parametrize("declared_at", [0, 1, 60, 10_000])
def test_restarts_and_a_late_declaration_change_nothing(declared_at):
    first, *records = worked_example()
    records.insert(declared_at, first)
    stream = Tracked()
    for start in range(0, len(records), 47):
        stream.send(*records[start : start + 47]).restart()
    assert (needed(stream), metric(stream.text(), "job_set_task_seconds")) == (8, 30)


@pytest.mark.parametrize(
    ("declared", "records", "expected"),
    [
        ({"deadline": 700, "task_seconds_estimate": 25}, jobs(10), 3),
        ({"deadline": 700, "task_seconds_estimate": 0.1}, jobs(30), 1),
        ({"deadline": 700, "task_seconds_estimate": 25, "replicas_max": 2}, jobs(10), 2),
        ({"deadline": 700, "task_seconds_estimate": 25, "replicas_min": 5}, jobs(10), 5),
        ({"deadline": 600}, jobs(10), 10),
        ({"deadline": 500, "replicas_max": 4}, jobs(10), 4),
        ({"deadline": 700, "task_seconds_estimate": 999}, jobs(30, ended=10), 24),
        ({"deadline": 700, "replicas_min": 2}, jobs(3, ended=3), 0),
        ({"deadline": 700}, jobs(10), None),
        ({"task_seconds_estimate": 25}, jobs(10), None),
        ({"deadline": 600}, jobs(2) + jobs(5, job_set="another"), 2),
        ({"deadline": 600}, [*jobs(2), event("submitted", 0, cluster="d", job_set="e")], 2),
    ],
)
def test_replicas_needed(declared, records, expected):
    assert needed(Tracked().send(declaration(**declared), *records)) == expected


def test_a_declaration_changes_what_it_names_and_an_older_one_does_not():
    stream = Tracked().send(declaration(5, 600, replicas_max=3), *jobs(10))
    assert needed(stream.send(declaration(9, replicas_max=7))) == 7
    assert needed(stream.send(declaration(7, replicas_max=1))) == 7
    stream.send(declaration(9, replicas_max=7)).restart()
    assert [row["replicas_max"] for row in stream.tables["job_sets"]] == [3, 7, 1]
    assert metric(stream.text(), "records_total", result="duplicate") == 1


def test_an_ended_set_expires_and_its_name_can_be_used_again(monkeypatch):
    stream = Tracked().send(declaration(0, 700), *jobs(2, ended=1))
    assert metric(stream.text(later=3601), "job_set_jobs") == 2
    stream.send(event("failed", 20, "e1"))
    assert metric(stream.text(later=3500), "job_set_projected_end_timestamp_seconds") == T0 + 20
    assert metric(stream.text(later=3601), "job_set_jobs") is None

    later = stream.moment(later=3601).wall
    monkeypatch.setattr(operator, "wall_micros", lambda: later)
    stream.send(declaration(5000, 6000), event("submitted", 5000, "new", job_set="e"))
    assert metric(stream.text(), "job_set_jobs") == 1


def decoded(**fields):
    return Decoder("default").decode(frame([as_json(fields)]))


def test_a_declaration_is_read_as_people_write_it():
    [record] = decoded(
        kind=" Job_Set", time="2026-09-21T14:13:20Z", job_set=12, replicas_max="4", deadline_at=""
    ).auxiliary.values()
    assert (record.time, record.cluster, record.job_set) == (T0 * SECOND, "default", "12")
    assert (record.replicas_max, record.deadline_at) == (4, None)
    assert len(decoded(**event("running", kind="job_set")).events) == 1


@pytest.mark.parametrize("empty", [None, ""])
def test_an_export_with_every_column_still_holds_a_declaration(empty):
    fields = {"Kind": "job_set", "event": empty, "job_id": empty, "replicas_max": " 4 "}
    [record] = decoded(time=T0, job_set=" e", **fields).auxiliary.values()
    assert (record.job_set, record.replicas_max) == (" e", 4)


def test_a_slot_is_read_as_people_write_it():
    [record] = decoded(
        kind="pool", time=T0, slots=[{"name": 7, "CPU": "8", "gpu": ""}]
    ).auxiliary.values()
    assert [(slot.name, slot.cpu, slot.gpu) for slot in record.slots] == [("7", 8, None)]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"job_set": None}, "job_set"),
        ({"kind": "jobset"}, "unknown kind 'jobset': use job_set or pool"),
        ({"time": "soon"}, "time 'soon'"),
        ({"deadline_at": -1}, "deadline_at"),
        ({"replicas_min": -1}, "replicas_min"),
        ({"replicas_min": 1.5}, "replicas_min"),
        ({"replicas_max": 10**30}, "replicas_max"),
        ({"replicas_min": 3, "replicas_max": 2}, "greater than"),
        ({"task_seconds_estimate": "nan"}, "task_seconds_estimate"),
        ({"task_seconds_estimate": float("inf")}, "not valid"),
        ({"job_set": "\ud800"}, "not valid"),
        ({"kind": "pool", "slots": [{"name": "n", "cpu": -1}]}, "cpu"),
    ],
)
def test_a_bad_declaration_or_snapshot_is_a_reject(fields, reason):
    [reject] = decoded(**declaration() | fields).rejects.values()
    assert reason in reject.reason


def warnings_of(own, others=(), partitions=4):
    watch = SpreadWatch(own.recorder)
    for _ in range(2):
        watch.check(own.operator, [other.operator for other in others], 0, partitions)
    return metric(own.text(), "job_sets_spread_total")


def test_a_set_in_two_partitions_is_warned_of_once_by_either():
    assert warnings_of(Tracked().send(declaration()), [Tracked().send(*jobs(1))]) == 1
    assert warnings_of(Tracked().send(*jobs(1)), [Tracked().send(declaration())]) == 1
    assert warnings_of(Tracked().send(declaration(), *jobs(50)), [Tracked()]) == 0


def test_keys_by_job_are_noticed_with_no_sight_of_other_partitions():
    here = [one for one in jobs(100) if _partition_of(f"c/{one['job_id']}", 4) == 0]
    assert warnings_of(Tracked().send(declaration(), *here)) == 1
    assert warnings_of(Tracked().send(declaration(), *here), partitions=1) == 0
