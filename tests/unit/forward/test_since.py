import json

from stream_svc.forward import since
from stream_svc.forward.since import SinceFilter
from tests.support.events import event


def test_since_defers_early_events_through_restarts_until_their_jobs_fate_is_known():
    time, saved, kept = event("held", 10)["time"], None, []
    rounds = [
        [event("running", 0, job) for job in ("old", "later", "open")],
        [event("failed", 5, "open", task_id="1"), event("failed", 9, "old")],
        [event("running", 1, "old"), event("failed", 10, "later"), event("submitted", 11, "old")],
        [],
    ]
    for events in rounds:
        gate = SinceFilter(time, saved)
        kept.append([(e["job_id"], e["event"]) for e in gate.kept(events, is_current=not events)])
        saved = json.loads(json.dumps(gate.save()))
    assert kept == [
        [],
        [],
        [("later", "running"), ("later", "failed"), ("old", "submitted")],
        [("open", "running"), ("open", "failed")],
    ]


def test_since_defers_a_bounded_number_and_none_once_the_flag_is_gone(monkeypatch):
    monkeypatch.setattr(since, "MAX_DEFERRED_EVENTS", 2)
    gate = SinceFilter(event("held", 10)["time"])
    events = [event("running", 0, job) for job in "abc"]
    assert gate.kept(events, is_current=False) == events[:1]
    assert (
        SinceFilter(None, json.loads(json.dumps(gate.save()))).kept([], is_current=False)
        == events[1:]
    )


def test_deferred_events_are_restored_from_the_key_that_releases_stored():
    early = event("running")
    assert SinceFilter(None, {"held": {"c/1": [early]}}).kept([], is_current=False) == [early]
