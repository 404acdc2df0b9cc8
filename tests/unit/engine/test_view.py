"""A view of stored state shows what the live engine's view shows."""

import pyarrow as pa
import pytest

from stream_svc.engine.view import StateView
from tests.support.engine import Driver
from tests.support.events import T0, event
from tests.support.oracle import SECOND


def as_file(batches):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return bytes(sink.getvalue())


def named(*ids):
    return pa.record_batch({"cluster": ["c"] * len(ids), "job_id": list(ids)})


def open_ids(view):
    return sorted(i for rows in view.open_jobs(["job_id"]) for i in rows.array("job_id").tolist())


@pytest.fixture
def saved():
    """An engine, and its snapshot and delta. The delta ends `a` and starts `b`."""
    driver, parts = Driver(), []
    for events in (
        [event("submitted", 0, job, job_set="s") for job in "abc"],
        [
            event("cancelled", 1, "a"),
            event("running", 1, "b"),
            event("running", 1, "b", task_id="t"),
        ],
    ):
        driver.send(T0 * SECOND, *events)
        parts.append(list(driver.engine.checkpoint(everything=False).jobs))
    return driver, parts


@pytest.mark.parametrize("is_stored", [False, True], ids=["live", "stored"])
def test_a_view_has_each_jobs_latest_state(saved, is_stored):
    driver, parts = saved
    view = StateView.of_files(list(map(as_file, parts))) if is_stored else driver.engine.state
    assert (open_ids(view), view.open_count) == (["b", "c"], 3)
    assert view.of_jobs(named("b", "z", "c"), "num_runs").tolist() == [1, None, 0]
    members = view.members_of(["s"]).to_pylist()
    assert sorted((row["job_id"], row["task_id"] or "", row["state"]) for row in members) == [
        ("a", "", "cancelled"),
        ("b", "", "running"),
        ("b", "t", "running"),
        ("c", "", "queued"),
    ]


def test_a_view_stays_as_it_was_taken(saved):
    driver, _ = saved
    before = driver.engine.state
    driver.send(T0 * SECOND, event("cancelled", 2, "c"))
    assert (open_ids(before), open_ids(driver.engine.state)) == (["b", "c"], ["b"])
