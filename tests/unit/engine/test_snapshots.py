"""Records that say what state a job is in, with values worked out by hand. Times are minutes."""

import random
from itertools import permutations

import numpy as np
import pytest
from structlog.testing import capture_logs

from stream_svc.codecs import wire
from stream_svc.codecs.decoder import Decoder
from stream_svc.engine.engine import Engine
from stream_svc.engine.identity import identify
from stream_svc.engine.sent import as_sent
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.tables import EVENT, with_source
from stream_svc.stream.operator import StreamOperator
from tests.support.engine import Driver
from tests.support.events import T0, as_json, event, header_of, single_object
from tests.support.mappings import decoded, decoder_for
from tests.support.oracle import SECOND
from tests.support.rows import in_any_order, plain_rows
from tests.unit.engine.test_engine_equals_oracle import random_arrivals

MINUTE = 60 * SECOND


def at(minutes):
    return T0 * SECOND + minutes * MINUTE


def seen(state, minutes, **fields):
    times = {name: at(value) for name, value in fields.items() if name.endswith("_at")}
    return {"time": at(minutes), "job_id": "1", "state": state, "cpu": 60} | fields | times


def events_of(*records):
    found = decoded(Decoder("c"), records)
    assert not found.rejects
    return plain_rows(found.events)


def at_once(records):
    driver = Driver()
    driver.send(0, *events_of(*records))
    return driver


def live(records, **rules):
    """Each arrives at its own time, and the engine is restarted after it."""
    driver = Driver(**rules)
    for record in records:
        driver.send(record["time"], *events_of(record))
        driver.restart(everything=False)
    return driver


def bill(driver):
    """At 60 cores, a CPU hour is a minute."""
    jobs = [(j["state"], j.get("wait_seconds"), j.get("cpu_hours")) for j in driver.tables["jobs"]]
    return jobs, [(run["outcome"], run.get("cpu_hours")) for run in driver.tables["runs"]]


DATES = {"submitted_at": 0, "started_at": 10}
FEEDS = {
    "no dates": (
        [seen("queued", 0), *(seen("running", m) for m in (20, 40, 60)), seen("succeeded", 80)],
        ([("succeeded", 1200, 60)], [("succeeded", 60)]),
    ),
    "the cores are released at the end": (
        [seen("queued", 0, cpu=0), seen("running", 20), seen("succeeded", 80, cpu=0)],
        ([("succeeded", 1200, 60)], [("succeeded", 60)]),
    ),
    "only the end is seen": (
        [seen("failed", 90, **DATES, ended_at=70)],
        ([("failed", 600, 60)], [("failed", 60)]),
    ),
    "only the end has dates": (
        [seen("queued", 0), seen("running", 20), seen("succeeded", 90, **DATES, ended_at=70)],
        ([("succeeded", 600, 60)], [("succeeded", 60)]),
    ),
    "the end is shown for days": (
        [seen("running", 10), *(seen("succeeded", 70 + 1440 * day) for day in range(3))],
        ([("succeeded", None, 60)], [("succeeded", 60)]),
    ),
    "a dated end is shown for days": (
        [seen("succeeded", 80 + 1440 * day, **DATES, ended_at=70) for day in range(3)],
        ([("succeeded", 600, 60)], [("succeeded", 60)]),
    ),
    "polls lag behind the dates": (
        [
            seen("queued", 11, submitted_at=0),
            seen("running", 71, **DATES),
            seen("succeeded", 90, **DATES, ended_at=70),
        ],
        ([("succeeded", 600, 60)], [("succeeded", 60)]),
    ),
    "a requeue, under the first start's date": (
        [
            *(seen(s, m, **DATES) for s, m in (("running", 20), ("queued", 30), ("running", 150))),
            seen("succeeded", 160, **DATES),
        ],
        ([("succeeded", 600, 30)], [("requeued", 20), ("succeeded", 10)]),
    ),
    "a retry between two polls": (
        [seen("running", 20, **DATES), seen("succeeded", 50, submitted_at=0, started_at=40)],
        ([("succeeded", 600, 40)], [("requeued", 30), ("succeeded", 10)]),
    ),
    "a waiting job shows its last run": (
        [seen("queued", 30, **DATES, ended_at=25), seen("cancelled", 40, submitted_at=0)],
        ([("cancelled", 600, 15)], [("requeued", 15)]),
    ),
    "a waiting job shows a forecast": (
        [seen("queued", 5, **DATES, ended_at=25), seen("cancelled", 40)],
        ([("cancelled", None, None)], []),
    ),
    "a pause": (
        [seen("running", 0), seen("suspended", 10), seen("running", 30), seen("failed", 35)],
        ([("failed", None, 15)], [("failed", 15)]),
    ),
    "a failed job runs again": (
        [seen("running", 0), seen("failed", 5), seen("running", 6), seen("succeeded", 9)],
        ([("failed", None, 5), ("succeeded", None, 3)], [("failed", 5), ("succeeded", 3)]),
    ),
    "it ended before it started": (
        [seen("failed", 90, **DATES, ended_at=5)],
        ([("failed", None, None)], []),
    ),
    "unset dates": (
        [seen("running", 10) | {"started_at": 0, "ended_at": "0001-01-01T00:00:00Z"}],
        ([], []),
    ),
}


@pytest.mark.parametrize("apply", [at_once, live])
@pytest.mark.parametrize("name", FEEDS)
def test_a_feed_gives_the_transitions_that_its_job_lacks(name, apply):
    records, due = FEEDS[name]
    driver = apply(records)
    assert bill(driver) == due
    assert driver.engine.state.open_count == (not due[0])


@pytest.mark.parametrize("name", FEEDS)
def test_the_order_of_an_imports_snapshots_does_not_matter(name):
    records, due = FEEDS[name]
    for order in list(permutations(records))[::-7][:3]:
        assert bill(at_once(order)) == due


def test_a_repeat_is_a_sample_and_no_transition():
    driver = live([seen("running", 0), seen("running", 1, node="n1", cpu_seconds_used=7)])
    driver.send(at(2), *events_of(seen("succeeded", 2)))
    rows = [(row["event"], row["from_snapshot"], row["late"]) for row in driver.tables["events"]]
    assert rows[:2] == [("running", "running", False), ("usage", "running", False)]
    [job] = driver.tables["jobs"]
    assert (job["node"], job["cpu_seconds_used"]) == ("n1", 7)


@pytest.mark.parametrize("step", [0, 1], ids=["the very same", "a newer one"])
def test_a_repeat_keeps_its_job_from_being_lost(step):
    driver = Driver(lost_after=30 * MINUTE)
    for minutes in range(0, 200, 20):
        driver.send(at(minutes), *events_of(seen("running", 10 + minutes * step, **DATES)))
    assert driver.engine.state.open_count == 1
    assert not driver.tables["jobs"]


def test_avro_and_a_mapping_give_what_json_gives():
    record = seen("Succeeded", 90, **DATES, ended_at=70, cpu=2, exit_code=0, site="x")
    fields = [{"name": n, "type": ["string", "long"]} for n in record]
    schema = {"type": "record", "name": "Status", "fields": fields}
    decoder = Decoder("default")
    decoder.add_schema(header_of(schema), schema)
    mapping = decoder_for("SELECT " + ", ".join(f"value->>'{n}' AS {n}" for n in record))
    found = [
        decoded(decoder, [record]),
        decoded(decoder, [record | {"state": "succeeded"}]),
        decoded(decoder, [single_object(record, schema)]),
        decoded(mapping, [record]),
    ]
    assert all(one.events.equals(found[0].events) and one.extra == 3 for one in found)
    rows = [(r["event"], r["time"], r.get("exit_code")) for r in plain_rows(found[0].events)]
    due = [("submitted", 0, None), ("running", 10, None), ("succeeded", 70, 0), ("usage", 90, None)]
    assert rows == [(name, at(minutes), code) for name, minutes, code in due]


def test_what_a_snapshot_implies_survives_forwarding():
    events = events_of(seen("running", 20, **DATES))
    assert events_of(*map(wire.encode_event, events)) == events


def test_beside_an_event_a_snapshots_fields_are_labels():
    [found] = events_of(event("running", state="R", started_at="soon"))
    assert (found["labels"], found.get("from_snapshot")) == (
        {"state": "R", "started_at": "soon"},
        None,
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"state": "runing"}, "unknown state 'runing': did you mean 'running'?"),
        ({"state": ""}, "event is missing"),
        ({"started_at": "soon"}, "started_at 'soon' is not ISO 8601"),
        ({"cpu": -1}, "cpu is -1"),
        ({"from_snapshot": "yes"}, "from_snapshot is set by stream-svc"),
    ],
)
def test_a_bad_snapshot_is_one_reject(fields, reason):
    found = decoded(Decoder("c"), [seen("running", 20, **DATES) | fields, seen("queued", 0)])
    assert found.rejects[0].reason.startswith(reason)
    assert (found.positions.tolist(), found.extra) == ([1], 0)


def applied(events):
    engine, places = Engine(Driver().rules), np.arange(len(events))
    engine.admit(with_source(events, "t", 0, places), places * 0, places)
    [result] = engine.apply(at_least=len(events))
    return {name: rows.as_batch() for name, rows in result.rows.items()}


@pytest.mark.parametrize("snapshots", [0, 0.5, 1])
def test_stored_events_give_back_what_was_sent(snapshots):
    arrivals = random_arrivals(random.Random(1), 600, jobs=20, chaos=0.1, snapshots=snapshots)
    sent = decoded(Decoder("c"), [single_object(one) for one, _ in arrivals]).events
    stored = applied(sent)["events"]
    original = sent.take(stored["source_offset"])
    assert not stored.select(EVENT.names).equals(original)
    assert plain_rows(as_sent(stored).select(EVENT.names)) == plain_rows(original)
    assert (identify(stored).event_key == identify(original).event_key).all()


def test_stored_snapshots_replay_alike_in_any_order():
    records = [r | {"job_id": name} for name, (feed, _) in FEEDS.items() for r in feed]
    first = applied(decoded(Decoder("c"), records).events)
    rows = as_sent(first["events"]).select(EVENT.names)
    for seed in range(5):
        again = applied(rows.take(np.random.default_rng(seed).permutation(len(rows))))
        for table, before in first.items():
            both = (plain_rows(one, ["source_offset"]) for one in (again[table], before))
            assert in_any_order(next(both)) == in_any_order(next(both))


@pytest.mark.parametrize(("repeats", "other_runs", "warns"), [(5, 0, 1), (1, 0, 0), (2, 99, 0)])
def test_the_log_names_snapshots_when_runs_are_often_lost(repeats, other_runs, warns):
    events = [event("running", second) for second in range(repeats + 1)]
    for job in range(other_runs):
        events += [event("running", 0, f"j{job}"), event("succeeded", 1, f"j{job}")]
    operator = StreamOperator(Engine(Driver().rules), Recorder((), 100, 60))
    batch, places = decoded(Decoder("c"), map(as_json, events)).events, np.arange(len(events))
    operator.admit(with_source(batch, "t", 0, places), places * 0, places)
    with capture_logs() as logs:
        operator.apply(at_least=len(events))
    assert sum("snapshot" in line["event"] for line in logs) == warns
