"""What was released stays readable, and in its place, when the event gains a field."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from stream_svc.codecs import wire
from stream_svc.codecs.avro_records import AvroReader
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.engine.identity import identify
from stream_svc.metrics.grouping import group_rows
from stream_svc.model.event import ADDED, EVENT_SCHEMA, RELEASED_EVENT_SCHEMAS
from stream_svc.model.frame import Frame
from stream_svc.model.tables import EVENT, TABLES
from stream_svc.query.database import dated_schema
from stream_svc.query.snapshot import OPEN_JOBS
from tests.support.events import (
    FIRST_SCHEMA,
    SECOND_SCHEMA,
    as_json,
    event,
    header_of,
    single_object,
)
from tests.support.rows import plain_rows

RELEASED_FINGERPRINTS = ["a52e91eb02dccdc3", "7ec76a45add01af4", "b2245181e3a82288"]
"""Add each release's. Never change or remove one."""
SIZES = {"gpu_type": "a100", "billing_units": 2.5}
EMPTY = {"labels": {}, "hosts": [], "counters": {}}


def decoded(*records):
    return Decoder("default").decode(frame(list(records)))


def batch(*events):
    return pa.RecordBatch.from_pylist([EMPTY | one for one in events], schema=EVENT)


def test_every_released_schema_is_still_known():
    known = [header_of(schema)[2:].hex() for schema in RELEASED_EVENT_SCHEMAS]
    assert [one for one in known if one in RELEASED_FINGERPRINTS] == RELEASED_FINGERPRINTS
    # A fingerprint leaves out logical types.
    types = [[f["type"] for f in s["fields"]] for s in (FIRST_SCHEMA, RELEASED_EVENT_SCHEMAS[0])]
    assert types[0] == types[1]


def test_an_added_field_is_null_by_default():
    added = [field for field in EVENT_SCHEMA["fields"] if field["name"] in ADDED]
    assert added and all(f["type"][0] == "null" and f["default"] is None for f in added)


def test_old_and_new_producers_avro_mixes_and_is_read_by_column(monkeypatch):
    monkeypatch.delattr(AvroReader, "_read_one")
    old, new = event("running", cpu=2.0), event("failed", **SIZES)
    records = [single_object(old, FIRST_SCHEMA), single_object(new)] * 20
    assert plain_rows(decoded(*records).events) == [EMPTY | old, EMPTY | new] * 20


def test_json_has_the_fields_and_their_checks():
    given = [SIZES, {"GPU_Type": "a100", "billing_units": "2.5"}, {"billing_units": -1}]
    found = decoded(*(as_json(event("running", **fields)) for fields in given))
    assert plain_rows(found.events) == [EMPTY | event("running", **SIZES)] * 2
    assert "billing_units is -1" in found.rejects[2].reason


@pytest.mark.parametrize("fields", [{}, {"gpu_type": None}])
def test_an_event_with_no_newer_field_is_written_as_the_first_release_did(fields):
    one = event("running", cpu=2.0)
    assert wire.encode_event(one | fields) == single_object(one, FIRST_SCHEMA)


@pytest.mark.parametrize("fields", [{"gpu_type": "t4"}, {"billing_units": 0.0}])
def test_a_newer_field_is_written_in_the_schema_of_the_release_that_added_it(fields):
    one = event("running", **fields)
    assert wire.encode_event(one) == single_object(one, SECOND_SCHEMA)
    assert header_of(SECOND_SCHEMA)[2:].hex() == RELEASED_FINGERPRINTS[1]
    marked = one | {"from_snapshot": "running"}
    assert wire.encode_event(marked) == single_object(marked)


@pytest.mark.parametrize("labels", [{}, {"billing_units": "4"}, {"billing_units": "4.0"}])
def test_what_the_first_release_made_of_an_event_is_among_its_earlier_encodings(labels):
    now = wire.encode_event(event("running", billing_units=4.0, labels={"a": "b"}))
    then = single_object(event("running", labels=labels | {"a": "b"}), FIRST_SCHEMA)
    assert then in wire.earlier_encodings(now)


def test_newer_fields_are_no_part_of_an_events_identity():
    keys = identify(batch(event("running"), event("running", **SIZES))).event_key
    assert keys.tolist() == [12648550751684565608] * 2  # as 498bd54 has it


def test_released_columns_keep_their_names_types_and_places():
    released = Path(__file__).parents[2] / "data" / "release-498bd54" / "columns.json"
    schemas = {name: dated_schema(t) for name, t in TABLES.items()} | {"open_jobs": OPEN_JOBS}
    for name, columns in json.loads(released.read_text()).items():
        now = [(field.name, str(field.type)) for field in schemas[name]]
        assert now[: len(columns)] == list(columns.items()), name


def test_a_metric_label_that_named_a_key_of_labels_still_finds_it():
    label = {"labels": {"gpu_type": "t4"}}
    given = [label, SIZES, SIZES | label, {}]
    rows = Frame.of(batch(*(event("running", **fields) for fields in given)))
    groups = group_rows(rows, ["gpu_type", "billing_units"])
    found = [groups.labels[at] for at in groups.of_row]
    assert found == [("t4", ""), ("a100", "2.5"), ("a100", "2.5"), ("", "")]
