"""OpenLineage, Debezium and CloudEvents, on records shaped as their specifications say."""

import base64
import json

import pyarrow as pa
import pytest

from stream_svc.codecs.context import CONTEXT
from stream_svc.codecs.framing import frame
from tests.support.events import T0
from tests.support.mappings import decoded, events_of
from tests.unit.mappings.support import applied, columns, shipped


def hour(number):
    return f"2026-09-21T{number:02}:00:00Z"


def run_event(number, type_, run="a"):
    facets = {"parent": {"run": {"runId": "dag-run"}, "job": {"namespace": "etl", "name": "dag"}}}
    about = {"run": {"runId": run, "facets": facets}, "job": {"namespace": "etl", "name": "load"}}
    return {"eventType": type_, "eventTime": hour(number), "producer": "urn:test"} | about


def test_an_openlineage_run_may_say_often_that_it_is_running():
    types = ["START", "RUNNING", "START", "OTHER", "COMPLETE", "COMPLETE", "OTHER"]
    records = [run_event(number, type_) for number, type_ in enumerate(types)]
    records += [run_event(1, "START", "b"), run_event(2, "FAIL", "b"), run_event(3, "ABORT", "c")]
    records += [{"eventTime": hour(1), "dataset": {"namespace": "db", "name": "orders"}}]
    driver = applied("openlineage", records)
    assert columns(driver, "jobs", "job_id", "state", "run_seconds") == [
        ("a", "succeeded", 4 * 3600),
        ("b", "failed", 3600),
        ("c", "cancelled", None),
    ]
    assert set(columns(driver, "jobs", "name", "queue", "job_set")) == {("load", "etl", "dag-run")}


def changed(op, hours, **row):
    """Debezium gives a column of type timestamp as microseconds."""
    row = {"id": 7, "owner": "ann", "cpus": 2, "created_at": T0 * 10**6, "started_at": None} | row
    sides = {"before": row, "after": None} if op == "d" else {"before": None, "after": row}
    source = {"connector": "postgresql", "table": "jobs", "ts_ms": (T0 + 3600 * hours) * 1000}
    return sides | {"source": source, "op": op, "ts_ms": source["ts_ms"] + 999}


@pytest.mark.parametrize("wrap", [lambda c: c, lambda c: {"schema": {}, "payload": c}])
def test_debezium_rows_are_snapshots(wrap):
    changes = [
        changed("c", 0, status="PENDING"),
        changed("u", 2, status="RUNNING", started_at=hour(15)),
        changed("u", 3, status="RUNNING", started_at=hour(15)),
        changed("u", 4, status="DONE", started_at=hour(15), finished_at=hour(18)),
        changed("d", 9, status="DONE"),
        changed("d", 9, id=8, status=None),
        changed("r", 1, id=9, status="running"),
        changed("d", 2, id=9, status="running"),
        {"ts_ms": T0 * 1000},
    ]
    driver = applied("debezium", [*map(wrap, changes), None])
    assert columns(driver, "jobs", "job_id", "owner", "state", "cpu_hours") == [
        ("7", "ann", "succeeded", 6),
        ("9", "ann", "cancelled", 2),
    ]


def cloud_event(number, word, **more):
    attributes = {"specversion": "1.0", "id": str(number), "source": "/farm", "subject": "7"}
    return attributes | {"type": f"com.example.job.{word}", "time": hour(number)} | more


def test_structured_cloud_events():
    encoded = base64.b64encode(b'{"exit_code": 0}').decode()
    records = [
        [cloud_event(0, "created", data={"cpu": 3}), cloud_event(1, "started.v1")],
        cloud_event(2, "renamed"),
        cloud_event(3, "completed", data_base64=encoded),
    ]
    shown = ("job_id", "wait_seconds", "cpu_hours", "exit_code")
    assert columns(applied("cloudevents", records), "jobs", *shown) == [("7", 3600, 6, 0)]


def test_a_binary_cloud_event_reads_as_a_structured_one():
    attributes, data = cloud_event(1, "started"), {"cpu": 3}
    headers = {f"ce_{name}": text for name, text in attributes.items()}
    context = pa.RecordBatch.from_pylist([{"headers": headers}], CONTEXT)
    decoder = shipped("cloudevents")
    binary = decoder.decode(frame([json.dumps(data).encode()], "t", None, context))
    [event] = events_of(binary)
    assert [event] == events_of(decoded(decoder, [attributes | {"data": data}]))
    assert event["cpu"] == 3
