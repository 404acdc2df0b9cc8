"""Resizes, the label of a run's end, the wait since `eligible_at`, and values that are not real."""

from zoneinfo import ZoneInfo

import pytest

from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from tests.support.commands import metric
from tests.support.engine import Driver
from tests.support.events import T0, as_json, event, single_object
from tests.support.oracle import SECOND
from tests.unit.metrics.test_metrics import Observed


def at(seconds):
    return (T0 + seconds) * SECOND


def one_by_one(*events):
    driver = Driver()
    for one in events:
        driver.send(0, one)
        driver.restart(everything=False)
    return driver.tables


def test_a_resize_ends_a_run_that_is_billed_at_its_own_size():
    tables = one_by_one(
        event("running", 0, cpu=16.0),
        event("requeued", 3600, reason="resized"),
        event("running", 3600, cpu=8.0),
        event("succeeded", 10800, reason="resized"),
    )
    runs = [(run["outcome"], run["cpu_hours"]) for run in tables["runs"]]
    assert runs == [("resized", 16), ("succeeded", 16)]


def test_a_job_that_goes_on_does_not_keep_its_runs_native_state():
    tables = one_by_one(
        event("running", 0),
        event("requeued", 1, labels={"native_state": "NODE_FAIL", "group": "g"}),
        event("running", 2),
        event("succeeded", 3),
    )
    assert [run["labels"].get("native_state") for run in tables["runs"]] == ["NODE_FAIL", None]
    assert tables["jobs"][0]["labels"] == {"group": "g"}


@pytest.mark.parametrize(
    ("eligible", "wait"),
    [
        ({}, 100),
        ({"submitted": 70}, 30),
        ({"submitted": -5}, 100),
        ({"submitted": 101}, 0),
        ({"submitted": 10, "running": 70}, 30),
        ({"submitted": 70, "requeued": 200}, 30),
        ({"requeued": 200}, 100),
        ({"failed": 70}, 30),
    ],
)
def test_the_eligible_wait_is_that_of_the_first_start(eligible, wait):
    times = {"submitted": 0, "running": 100, "requeued": 200, "failed": 300}
    given = {name: {"eligible_at": at(seconds)} for name, seconds in eligible.items()}
    [job] = one_by_one(*(event(n, t, **given.get(n, {})) for n, t in times.items()))["jobs"]
    assert (job["wait_seconds"], job["eligible_wait_seconds"]) == (100, wait)


def test_each_wait_is_observed_once_when_it_becomes_known():
    observed = Observed()
    observed.send(0, event("running", 100, eligible_at=at(70)))
    observed.send(1, event("submitted", 0))
    text = observed.text()
    for name, seconds in (("job_wait_seconds", 100), ("job_eligible_wait_seconds", 30)):
        assert (metric(text, f"{name}_count"), metric(text, f"{name}_sum")) == (1, seconds)


def decoded(*records):
    return Decoder("c", ZoneInfo("America/Chicago")).decode(frame(list(records)))


@pytest.mark.parametrize(
    "unset", [0, 0.0, "0", "1970-01-01T00:00:00Z", "1970-01-01 00:00:00", "0001-01-01T00:00:00Z"]
)
def test_an_unset_time_is_unknown(unset):
    found = decoded(*(as_json(event("running") | {n: unset}) for n in ("time", "eligible_at")))
    assert "never set" in found.rejects[0].reason
    assert found.events["eligible_at"].to_pylist() == [None]


@pytest.mark.parametrize("encode", [as_json, single_object])
@pytest.mark.parametrize(
    "fields", [{"cpu": 2.0**70}, {"gpu": 2.0**32 - 2}, {"memory_bytes": 2**63 - 1}, {"time": 0}]
)
def test_a_value_that_no_machine_has_is_rejected_by_name(encode, fields):
    found = decoded(encode(event("running") | fields), encode(event("running", cpu=2e7)))
    assert found.rejects[0].reason.startswith(*fields)
    assert found.positions.tolist() == [1]
