"""What a mapping makes of records, and which mappings are refused."""

import json
import random
from zoneinfo import ZoneInfo

import pytest
from kubernetes.utils import parse_quantity

from stream_svc.codecs.decoder import Decoder
from stream_svc.errors import SettingsError
from tests.support.mappings import IN_HOUSE, decoded, decoder_for, events_of, in_house

T0 = 1_767_225_600_000_000
HEAD = "SELECT 1767225600 AS time, 'a' AS job_id, 'running' AS event"


def test_a_bad_record_is_one_reject_and_its_neighbours_go_on():
    bad = {
        3: (in_house("ACTIVE", millicores="lots"), "Could not convert string 'lots'"),
        4: (b'{"kind": "job"', "cut off"),
        40: (b'{"kind": "\xff"}', "invalid UTF-8"),
        41: (in_house("ACTIVE", millicores=-5), "must be finite and not negative"),
        98: (b"[" * 10**5 + b"]" * 10**5, "deeper than the limit"),
        99: (in_house("ACTIVE", job=None), "job_id is missing"),
    }
    records = [bad[n][0] if n in bad else in_house("ACTIVE", job=n) for n in range(100)]
    records += [in_house("DONE", kind="node"), None, b"\xef\xbb\xbf[]"]
    result = decoded(decoder_for(IN_HOUSE), records)
    good = [n for n in range(100) if n not in bad]
    assert result.positions.tolist() == good
    common = {"time": T0, "cluster": "default", "event": "running", "cpu": 0.5}
    assert events_of(result) == [common | {"job_id": str(n)} for n in good]
    assert (list(result.rejects), result.skipped, result.extra) == (list(bad), 3, 0)
    for at, (record, words) in bad.items():
        assert words in result.rejects[at].reason
        raw = record if isinstance(record, bytes) else json.dumps(record).encode()
        assert result.rejects[at].payload == raw


@pytest.mark.parametrize(
    "text",
    [
        f"{HEAD}, unnest(value::INT[]) AS cpu",
        f"{HEAD}, n AS cpu FROM unnest(value::INT[]) AS t(n)",
        f"WITH t AS (SELECT e.value AS n FROM json_each(value) e) {HEAD}, n AS cpu FROM t",
    ],
)
def test_a_records_rows_keep_their_order_whatever_its_neighbours(text):
    chance = random.Random(1)
    records = [chance.sample(range(8), chance.randrange(5)) for _ in range(3000)]
    result = decoded(decoder_for(text), records)
    made = list(zip(result.positions.tolist(), result.events["cpu"].to_pylist(), strict=True))
    assert made == [(at, n) for at, record in enumerate(records) for n in record]
    assert result.skipped == records.count([])
    assert result.extra == sum(len(record) - 1 for record in records if record)


def test_good_rows_outlive_a_bad_one_of_the_same_record():
    result = decoded(decoder_for(f"{HEAD}, unnest(value::INT[]) AS cpu"), [[1, -1, -2, 2]])
    assert result.events["cpu"].to_pylist() == [1, 2]
    assert (list(result.rejects), result.extra) == ([0], 2)


@pytest.mark.parametrize("arrow", ["->", "->>"])
def test_rows_are_read_as_json_events_are(arrow):
    zone = ZoneInfo("Asia/Tokyo")
    values = {
        "time": [1767225600, 1767225600.25, "1767225600000", "2026-01-01 09:00", "soon", None],
        "job_id": [7, "x", ""],
        "event": [" Running", "runing"],
        "cluster": ["c", ""],
        "cpu": [2, "0.5", "", "NaN", "2 cores"],
        "memory_bytes": [2**53 + 1, "5", 4.0, 4.5, "1e3"],
        "exit_code": [-1, 2**31],
        "hosts": [["a", "b"], "a"],
        "labels": [{"team": "own", "n": 1}, {}],
        "counters": [{"flops": 1}],
        "team": ["ml", 5, ""],
    }
    usual = {"time": 1767225600, "job_id": "a", "event": "running", "team": "usual"}
    records = [usual | {name: value} for name, some in values.items() for value in some]
    text = "SELECT " + ", ".join(f"value{arrow}'{name}' AS {name}" for name in values)
    mapped = decoded(decoder_for(text, zone), records)
    native = decoded(Decoder("default", zone), records)
    assert events_of(mapped) == events_of(native)
    assert list(mapped.rejects) == list(native.rejects)
    assert len(native.rejects) == 8


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("to_timestamp(1767225600.5) AS eligible_at", T0 + 500_000),
        ("to_timestamp(1700) AS eligible_at", 1_700_000_000),
        ("TIMESTAMP '2026-01-01 09:00' AS eligible_at", T0),
        ("'2026-01-01 09:00'::TIMESTAMPTZ + INTERVAL 1 SECOND AS eligible_at", T0 + 10**6),
        ("0.1::FLOAT AS cpu", 0.1),
        ("INTERVAL 2 HOUR AS time_limit_seconds", 7200),
        ("MAP {'a': 1} AS labels", {"a": "1"}),
    ],
)
def test_sql_types_become_the_fields_own(column, expected):
    [event] = events_of(decoded(decoder_for(f"{HEAD}, {column}", ZoneInfo("Asia/Tokyo")), [{}]))
    assert event[column.rpartition(" ")[2]] == expected


QUANTITIES = ["100m", "1.5", "2Gi", "129M", "1e3", "12E2", "1E", "5k", "250u", "3n", "0.5Ki", 4]
MACROS = {
    "quantity(value)": {q: float(parse_quantity(q)) for q in QUANTITIES}
    | dict.fromkeys(["1GB", "Gi", "1,5", "1K"], "cannot read"),
    "size_bytes(value)": {
        "4 GB": 4e9,
        "512MiB": 2**29,
        "2g": 2e9,
        "7 B": 7,
        9: 9,
        "1 GX": "cannot",
    },
    "size_bytes(value, kilo := 1024)": {"1.5 KB": 1536},
    "duration_seconds(value)": {"1h 2m 3s": 3723, "1h2m3.5s": 3723.5, "250ms": 0.25, "90": 90}
    | {"P1DT1H30M": 91800, "PT0.5S": 0.5, "01:00:05": 3605, "2-00:00:01": 172801, "1d 1h": 90000}
    | dict.fromkeys(["P1M", "10:00", "5 fortnights", "P"], "cannot read"),
    "epoch(as_time(value)) - 1767225600": {"2026-01-01T01:00:00+01:00": 0, 1767225601: 1}
    | {1767225600500: 0.5, "1767225602000000000": 2, "noon": "cannot read"},
}


@pytest.mark.parametrize("call", MACROS)
def test_macros(call):
    cases = MACROS[call] | {None: None, "": None}
    text = f"{HEAD}, {call.replace('value', 'value->>0')} AS x"
    result = decoded(decoder_for(text), [[given] for given in cases])
    made = dict(zip(result.positions.tolist(), events_of(result), strict=True))
    for at, (given, expected) in enumerate(cases.items()):
        if isinstance(expected, str):
            assert expected in result.rejects[at].reason, given
        else:
            found = made[at].get("labels", {}).get("x")
            assert (found and float(found)) == (expected and pytest.approx(expected, rel=1e-12)), (
                given
            )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SELEC 1", "syntax error"),
        ("-- nothing", "one SELECT"),
        (f"{HEAD}; {HEAD}", "one SELECT"),
        ("CREATE TABLE t AS SELECT 1", "one SELECT"),
        ("SELECT 1 AS time, 'running' AS event", "no column job_id"),
        ("SELECT 1 AS time, 'a' AS job_id", "no column event or state"),
        (f"{HEAD}, value->>'cpu'", "no name"),
        (f"{HEAD}, 1 AS cpu, 2 AS cpu", "two columns named cpu"),
        (f"{HEAD}, status AS reason", "write value->>'name'"),
        (f"{HEAD}, nonesuch(1) AS cpu", "nonesuch"),
        (f"{HEAD} FROM records", "the table or file 'records'"),
        (f"{HEAD} WHERE key IN (FROM 'users.csv')", "the table or file 'users.csv'"),
        (f"{HEAD} FROM read_csv('users.csv')", "read_csv()"),
        (f"{HEAD} FROM range(9) USING SAMPLE 1", "random sample"),
        (f"{HEAD}, NOW() AS eligible_at", "calls now()"),
        (f"{HEAD}, current_timestamp AS eligible_at", "the clock"),
        (f"{HEAD}, ago(INTERVAL 1 HOUR) AS eligible_at", "calls ago()"),
        (f"{HEAD}, age(timestamp) AS waited", "calls age()"),
        (f"{HEAD}, list_transform([1], lambda x: random())[1] AS cpu", "calls random()"),
        (f"{HEAD}, uuid() AS event_id", "calls uuid()"),
        (f"{HEAD}, epoch_ms(value::BIGINT) AS eligible_at", "would be read in --timezone"),
    ],
)
def test_an_unusable_mapping_is_refused_with_the_reason(text, words):
    with pytest.raises(SettingsError, match=r"^--mapping test\.sql: ") as refusal:
        decoder_for(text, ZoneInfo("Asia/Tokyo"))
    assert words.lower() in str(refusal.value).lower()


def test_functions_of_the_time_zone_alone_are_allowed():
    text = f"""{HEAD}, strftime(as_time(value) - INTERVAL 1 DAY, '%Y-%m-%d') AS day, -- é;
        age(as_time(value), as_time(value))::VARCHAR AS "é;", year(as_time(value)) AS year; -- end
    """
    [event] = events_of(decoded(decoder_for(text), [1767225600]))
    assert event["labels"] == {"day": "2025-12-31", "é;": "00:00:00", "year": "2026"}
