import json
import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from stream_svc.codecs import avro_columns
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.codecs.json_records import micros_of_each
from stream_svc.codecs.times import TimeReader
from stream_svc.model.frame import Frame
from tests.support.events import (
    HEADER,
    SCHEMA,
    T0,
    as_json,
    avro_body,
    confluent,
    event,
    header_of,
    simulated,
    single_object,
)
from tests.support.rows import plain_rows

GOOD = event("running", queue="q", cpu=4.0)
EMPTY = {"labels": {}, "hosts": [], "counters": {}}


def decode(records, schemas=(), zone=None):
    decoder = Decoder("default", zone)
    for schema in schemas:
        decoder.add_schema(header_of(schema), schema)
    decoded = decoder.decode(frame(records))
    decoded.events.validate(full=True)
    assert sorted([*decoded.positions, *decoded.rejects]) == list(range(len(records)))
    return plain_rows(decoded.events), decoded.rejects


def json_with(**fields):
    return as_json(GOOD | fields)


def avro_with(**fields):
    return single_object(GOOD | fields)


def with_fields(*added, without=(), **types):
    fields = [f | {"type": types.get(f["name"], f["type"])} for f in SCHEMA["fields"]]
    return SCHEMA | {
        "name": "Other",
        "fields": [f for f in fields if f["name"] not in without] + list(added),
    }


@pytest.fixture(params=["columnar", "fastavro"])
def either_avro_library(request, monkeypatch):
    if request.param == "fastavro":
        monkeypatch.setattr(avro_columns, "deserialize_array", None)


def test_three_encodings_mix_and_keep_their_order(either_avro_library):
    events = simulated(300)
    encodings = [as_json, single_object, lambda e: confluent(e, 7)]
    decoder = Decoder("default")
    framed = frame([encodings[at % 3](one) for at, one in enumerate(events)])
    [header] = decoder.unknown_schema_ids(framed)
    decoder.add_schema(header, SCHEMA)
    assert int.from_bytes(header) == 7
    assert plain_rows(decoder.decode(framed).events) == [EMPTY | one for one in events]


def test_a_batch_whose_label_values_are_all_empty_can_be_coded():
    records = [avro_with(labels={f"k{n}": ""}) for n in range(300)]
    events = Decoder("c").decode(frame(records)).events
    assert Frame.of(events).array("labels").to_pylist() == [[(f"k{n}", "")] for n in range(300)]


def test_any_number_of_writer_schemas_and_cut_off_headers_mix():
    records = [confluent(GOOD, 1 + n % 9) for n in range(50)]
    records = [b"\0", b"\xc3\x01", b"\xc3", HEADER[:5], *records, b"\0", None, b""]
    groups = {header: at.tolist() for header, at in frame(records).groups.items()}
    assert groups == {
        b"\0": [0, 54],
        b"\xc3\x01": [1],
        b"json": [2, 56],
        HEADER[:5]: [3],
        b"no record": [55],
    } | {(1 + n).to_bytes(5): list(range(4 + n, 54, 9)) for n in range(9)}


def test_bytes_that_one_record_lacks_are_never_taken_from_its_neighbour(either_avro_library):
    good = single_object(GOOD)
    for cut in range(len(HEADER), len(good)):
        for pair in (
            [good[:cut], good[cut:] + good],
            [good + good[:cut], good[cut:]],
            [good * 2, good[:cut]],
        ):
            events, rejects = decode([good] * 20 + pair + [good] * 20)
            assert (events, list(rejects)) == ([EMPTY | GOOD] * 40, [20, 21])


TIMES = [
    *("2026-09-21T14:13:20Z", "2026-09-21T14:13:20.5+05:30", "2026-09-21T14:13:20.123456-23:59"),
    *(
        "2026-02-30T00:00:00Z",
        "2026-09-21T24:00:00Z",
        "2026-09-21T14:13:60Z",
        "0000-01-01T00:00:00Z",
    ),
    *("2026-09-21T14:13:20+24:00", "2026-09-21T14:13:20+01:60", "2026-09-21T14:13:20.1234567Z"),
    *("1969-12-31T23:59:59.999999Z", "1970-01-01T00:00:00Z", "2100-01-01T00:00:01Z", ""),
    *("2026-09-21 14:13:20", "2026-09-21T14:13:20Z\n", "1790000000"),
    *(
        -1,
        0,
        4_102_444_800,
        4_102_444_801,
        10**11 - 1,
        10**11,
        10**14,
        10**17,
        1_790_000_000_123_456_789,
    ),
    *(2**63 - 1, 2**63, 2**64, -(2**63), 1790000000.25, 1e300),
]


@pytest.mark.parametrize("beside", [None, T0, 0.5, "2026-09-21T14:13:20Z"])
def test_times_read_by_column_are_those_read_one_at_a_time(beside):
    reader = TimeReader()
    for value in TIMES:
        try:
            expected = reader.micros(value), False
        except ValueError:
            expected = -1, True
        micros, is_bad = micros_of_each(reader, [beside, value, None])
        assert (micros[1], is_bad[1], micros[2], is_bad[2]) == (*expected, -1, False), value


BOTH_ENCODINGS = [
    ({"event": "runing"}, "unknown event 'runing': did you mean 'running'?"),
    ({"event": "boom"}, "use one of submitted, leased"),
    ({"event": ""}, "event is missing"),
    ({"job_id": ""}, "job_id is missing"),
    ({"time": -1}, "time -1 is outside the years 1970 to 2100"),
    ({"time": 4_200_000_000 * 10**6}, "outside the years 1970 to 2100"),
    ({"eligible_at": -5}, "eligible_at -5 is outside"),
    ({"cpu": -1.0}, "cpu is -1.0: it must be finite and not negative"),
    ({"gpu": float("nan")}, "finite"),
    ({"gflops": float("inf")}, "finite"),
    ({"memory_bytes": -1}, "memory_bytes is -1"),
    ({"counters": {"x": -1.0}}, "an entry of counters is -1"),
    ({"name": "é" * 32769}, "name is longer than the limit of 64 KiB"),
    ({"labels": {"k": "x" * 65537}}, "a string in labels is longer"),
    ({"labels": {str(n): "" for n in range(1025)}}, "labels has 1025 entries: the limit is 1024"),
    ({"hosts": ["h"] * 100_001}, "hosts has 100001 entries"),
]
PLAIN_INTS = with_fields(exit_code=["null", "long"])
BAD_RECORDS = [
    *((encode(**f), why) for f, why in BOTH_ENCODINGS for encode in (json_with, avro_with)),
    (None, "null"),
    (b"", "empty"),
    (b"null", "the record is null"),
    (b"[" + json_with() + b"]", "an array"),
    (b"hello", "unknown encoding"),
    (b"\xff\xfe\x00", "unknown encoding"),
    (json_with()[:-9], "cut off"),
    (json_with() + b" x", "invalid JSON at character"),
    (json_with(name="X").replace(b"X", b"\xff"), "invalid UTF-8 at byte"),
    (json_with(name="\ud800"), "not valid UTF-8"),
    (json_with(extra="\ud800"), "not valid UTF-8"),
    (json_with(time="yesterday"), "time 'yesterday' is not ISO 8601"),
    (json_with(time=True), "time True is not"),
    (json_with(time=None), "time is missing"),
    (json_with(time="1e999999999"), "outside the years"),
    (json_with(cpu="4 cores"), "cpu '4 cores' must be a plain number"),
    (json_with(cpu=True), "must be a number"),
    (json_with(memory_bytes=2**63), "out of range"),
    (json_with(exit_code=2**31), "out of range"),
    (json_with(num_nodes=1.5), "whole number"),
    (json_with(job_id={"a": 1}), "must be a string"),
    (json_with(labels="a=b"), "must be an object"),
    (json_with(x=json.loads("[" * 32 + "]" * 32)), "nesting is deeper than the limit of 32"),
    (b"[" * 200_000, "nesting"),
    (b'{"time": ' + b"9" * 5000 + b"}", "too long"),
    (avro_with()[:-4], "cut off"),
    (avro_with()[:5], "cut off inside its header"),
    (b"\0\0", "cut off inside its header"),
    (avro_with() + b"\0\0", "2 bytes follow"),
    (avro_with() + b"\xff\x80", "2 bytes follow"),
    (avro_with(name="X").replace(b"X", b"\xff"), "not valid UTF-8"),
    (HEADER + avro_body(GOOD | {"exit_code": 2**40}, PLAIN_INTS), "exit_code 1099511627776 is out"),
    (b"\xc3\x01" + bytes(8) + b"x", "unknown schema fingerprint 0000000000000000: put"),
    (confluent(GOOD, 9), "unknown schema id 9: set --schema-registry"),
]


@pytest.mark.parametrize(("record", "reason"), BAD_RECORDS, ids=[why for _, why in BAD_RECORDS])
def test_a_bad_record_is_rejected_with_its_bytes_and_spares_its_neighbours(record, reason):
    neighbours = [avro_with(), json_with()] * 20
    events, rejects = decode([*neighbours, record, *neighbours])
    assert events == [EMPTY | GOOD] * 80
    assert reason in rejects[40].reason
    assert rejects[40].payload == record
    assert decode([record])[1][0] == rejects[40], "the reason must not depend on the batch"


@pytest.mark.parametrize("encode", [json_with, avro_with])
def test_values_at_the_limits_are_accepted(encode):
    fields = {
        "time": 4_102_444_800 * 10**6,
        "eligible_at": 10**15,
        "name": "é" * 32768,
        "labels": {str(n): "" for n in range(1024)},
        "hosts": ["h"] * 100_000,
        "exit_code": -(2**31),
        "memory_bytes": 2**60,
    }
    assert decode([encode(**fields)]) == ([EMPTY | GOOD | fields], {})


def test_an_oversized_record_keeps_its_first_64_kib():
    record = json_with(hosts=["h" * 60_000] * 140)
    [reject] = decode([json_with(), record])[1].values()
    assert "too large" in reject.reason
    assert reject.payload == record[:65536]


@pytest.mark.parametrize(
    "fields",
    [
        {"event": " RUNNING\t"},
        {"job_id": 1},
        {"cpu": "4", "gpu": "", "owner": "", "task_id": "", "hosts": "", "labels": None},
        {"cpu": " 4.0 ", "eligible_at": "", "counters": []},
        {"time": T0},
        {"time": float(T0)},
        {"time": T0 * 10**3},
        {"time": T0 * 10**9},
        {"time": str(T0)},
        {"time": "1.79e9"},
        {"time": "2026-09-21T14:13:20Z"},
        {"time": "2026-09-21t14:13:20.000000000z"},
        {"time": "2026-09-21 16:13:20+02:00"},
        {"time": "2026-09-21 16:13:20 +0200"},
        {"time": "2026-09-21 14:13:20 UTC"},
        {"time": "20260921T141320Z"},
        {"time": "2026-09-21T14:13:20"},
        {"nested": {"a": [1]}},
    ],
    ids=str,
)
def test_json_as_people_write_it_gives_the_clean_event(fields):
    record = json_with(**fields)
    assert decode([record, b"\xef\xbb\xbf" + record + b"\r\n"]) == ([EMPTY | GOOD] * 2, {})


def test_field_names_may_differ_in_case():
    assert decode([as_json({f" {k.upper()}": v for k, v in GOOD.items()})])[0] == [EMPTY | GOOD]


@pytest.mark.parametrize("extra", [b"", b', "x": null'], ids=["typed path", "forgiving path"])
def test_fractions_of_a_second_are_exact(extra):
    record = b'{"time": 1790000000.000001, "job_id": "1", "event": "held"%s}' % extra
    [row] = decode([record])[0]
    assert (row["time"], row["cluster"]) == (T0 * 10**6 + 1, "default")


def test_a_number_as_job_id_keeps_its_digits():
    assert decode([json_with(job_id="X").replace(b'"X"', b"12.10")])[0][0]["job_id"] == "12.10"


def test_unknown_scalars_become_labels_and_real_labels_win():
    record = json_with(site="x", n=3, ok=True, no=None, team="a", labels={"team": "b", "k": 1.5})
    labels = {"site": "x", "n": "3", "ok": "true", "team": "b", "k": "1.5"}
    assert decode([record])[0][0]["labels"] == labels


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("20260701", "2026-06-30T22:00"),
        ("2026-07-01T12:00:00", "2026-07-01T10:00"),
        ("2026-12-01 12:00", "2026-12-01T11:00"),
    ],
)
def test_a_time_with_no_zone_follows_the_setting(text, utc):
    [row] = decode([json_with(time=text)], zone=ZoneInfo("Europe/Berlin"))[0]
    assert row["time"] == datetime.fromisoformat(utc).replace(tzinfo=UTC).timestamp() * 10**6


def test_an_older_writer_schema_gets_the_defaults(either_avro_library):
    older = with_fields(without=("labels", "hosts", "counters", "gpu", "exit_code"))
    older["fields"].reverse()
    assert decode([single_object(GOOD, older)], [older]) == ([EMPTY | GOOD], {})


def test_a_newer_writer_schema_is_resolved_and_its_scalars_become_labels():
    newer = with_fields(
        {"name": "site", "type": "string"},
        {"name": "retries", "type": ["null", "int"]},
        {"name": "history", "type": {"type": "array", "items": "long"}},
        time={"type": "long", "logicalType": "timestamp-millis"},
        event={"type": "enum", "name": "Kind", "symbols": ["RUNNING"]},
        cpu=["null", "int"],
        queue=["null", "bytes"],
    )
    record = {"time": T0 * 1000, "event": "RUNNING", "cpu": 4, "queue": b"q"}
    record |= {"site": "x", "retries": 2, "history": [1]}
    events, _ = decode([single_object(GOOD | record, newer)], [newer])
    assert events == [EMPTY | GOOD | {"labels": {"site": "x", "retries": "2"}}]


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (with_fields(without=["job_id"]), "has no field job_id"),
        ("string", "not an Avro record"),
        (with_fields({"name": "cause", "type": ["null", "Other"]}), "contains itself"),
        (with_fields({"name": "x", "type": {"type": "array", "items": "null"}}), "holds no data"),
    ],
)
def test_an_unusable_writer_schema_is_named(schema, reason):
    assert reason in decode([header_of(schema) + b"\0"], [schema])[1][0].reason


def test_the_last_of_a_repeated_avro_map_key_wins(either_avro_library):
    record = avro_with(labels={"K": "1", "Z": "2"}).replace(b"\x02Z", b"\x02K")
    assert decode([record])[0][0]["labels"] == {"K": "2"}


@pytest.mark.parametrize("encode", [as_json, single_object])
def test_mangled_records_give_the_same_result_alone_as_in_a_batch(encode):
    rng, records = random.Random(1), []
    for one in simulated(1500):
        record = bytearray(encode(one))
        for _ in range(rng.choice([0, 1, 1, 3])):
            at = rng.randrange(len(record))
            record[at : at + rng.randrange(3)] = rng.choice(
                [rng.randbytes(1), b"\xff" * 9, b"-", b""]
            )
        records.append(bytes(record))
    events, rejects = decode(records)
    alone = [decode([record]) for record in records]
    assert events == [row for rows, _ in alone for row in rows]
    assert rejects == {at: bad[0] for at, (_, bad) in enumerate(alone) if bad}
    assert 300 < len(rejects) < 1200
