"""Reading Kafka's batches by column gives what aiokafka reads from them one record at a time."""

import struct
from unittest.mock import patch

import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatch, LegacyRecordBatchBuilder
from hypothesis import given
from hypothesis import strategies as st

from stream_svc.codecs import avro_columns
from stream_svc.kafka.batches import Batch, read_batches

BYTES = st.binary(max_size=200)
HEADER = st.tuples(st.sampled_from(["", "traceparent"]), st.none() | BYTES)


@pytest.fixture(autouse=True, scope="module")
def _by_column_however_few():
    with patch("stream_svc.kafka.batches._FEW_RECORDS", 0):
        yield


def built(base_offset, records, codec=0, broker_time=None):
    """Each record is its distance from the base offset, its timestamp, key, value and headers."""
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 2**27)
    for record in records:
        builder.append(*record)
    data = builder.build()
    data[:8] = struct.pack(">q", base_offset)
    if broker_time is not None:
        data[22] |= 8
        data[35:43] = struct.pack(">q", broker_time)
    return bytes(data)


def by_column(batches, wanted_from=0, parse=DefaultRecordBatch):
    rows, left = [], (Batch(memoryview(data), parse(data), wanted_from) for data in batches)
    while (records := read_batches(left)) is not None:
        records.values.validate(full=True)
        columns = records.offsets.tolist(), records.timestamps.tolist(), records.values.to_pylist()
        rows += zip(*columns, strict=True)
    return rows


def one_by_one(batches):
    records = (record for data in batches for record in DefaultRecordBatch(data))
    return [(record.offset, record.timestamp * 1000, record.value) for record in records]


@st.composite
def fetches(draw):
    """Mostly alike, so that a record that is not comes after many that are."""
    fields = [st.none() | BYTES, st.none() | BYTES, st.lists(HEADER, max_size=2)]
    usual, batches = [draw(field) for field in fields], []
    for number in range(draw(st.integers(1, 4))):
        records = []
        for distance in sorted(draw(st.sets(st.integers(0, 99), min_size=1, max_size=6))):
            own = [
                draw(f) if draw(st.integers(0, 9)) == 9 else u
                for f, u in zip(fields, usual, strict=True)
            ]
            records.append((distance, draw(st.integers(0, 2**42)), *own))
        codec, broker_time = draw(st.integers(0, 4)), draw(st.none() | st.integers(0, 2**42))
        batches.append(built(2**33 + 100 * number, records, codec, broker_time))
    return batches


@given(fetches(), st.integers(2**33, 2**33 + 100))
def test_any_keys_headers_tombstones_gaps_and_codecs(batches, wanted_from):
    expected = [row for row in one_by_one(batches) if row[0] >= wanted_from]
    assert by_column(batches, wanted_from) == expected


@pytest.mark.skipif(not avro_columns.is_available(), reason="pyruhvro has no wheel here")
@pytest.mark.parametrize("codec", range(5))
@pytest.mark.parametrize("key", [None, b"", b"\xff\x00"])
@pytest.mark.parametrize("headers", [[], [("a", b"\xfe"), ("b", b"")]])
def test_records_that_are_alike_need_no_object_each(codec, key, headers):
    records = [(n, 5000 - n, key, b"\xc3\x01\xff" * n, headers) for n in range(100)]
    batches = [built(0, records, codec), built(100, records, codec, broker_time=7)]
    assert by_column(batches, parse=lambda _: None) == one_by_one(batches)


@given(fetches())
def test_keys_and_headers_are_the_same_whichever_way_they_are_read(batches):
    def context(few):
        with patch("stream_svc.kafka.batches._FEW_RECORDS", few):
            given = (Batch(memoryview(data), DefaultRecordBatch(data), 0) for data in batches)
            return read_batches(given, with_context=True).context.to_pylist()

    assert context(few=0) == context(few=1000)


def test_without_the_columnar_library(monkeypatch):
    monkeypatch.setattr(avro_columns, "deserialize_array", None)
    batches = [built(0, [(0, 1, b"k", b"v", [])])]
    assert by_column(batches) == [(0, 1000, b"v")]


def test_a_large_fetch_is_read_a_part_at_a_time():
    batches = [built(n, [(0, 1, None, bytes(2**20), [])], codec=4) for n in range(20)]
    left = (Batch(memoryview(data), DefaultRecordBatch(data), 0) for data in batches)
    assert read_batches(left).offsets.tolist() == [0, 1, 2, 3]
    assert by_column(batches) == one_by_one(batches)


def test_a_batch_that_compaction_has_emptied():
    empty = bytearray(built(0, [(0, 1, None, b"v", [])])[:61])
    empty[8:12], empty[57:61] = struct.pack(">i", 49), bytes(4)
    assert by_column([bytes(empty), built(1, [(0, 1, None, b"v", [])])]) == [(1, 1000, b"v")]


@pytest.mark.parametrize(("version", "micros"), [(0, -1000), (1, 5000)])
def test_the_formats_from_before_kafka_0_11(version, micros):
    builder = LegacyRecordBatchBuilder(version, 0, 2**20)
    builder.append(3, 5, b"k", b"v")
    rows = by_column([bytes(builder.build())], parse=lambda data: LegacyRecordBatch(data, version))
    assert rows == [(3, micros, b"v")]


GUID, NUMBER, AVRO = b"\x01" + b"\xfe" * 16, b"\0\0\0\0\7", b"\0\xff"
SCHEMA_ID = "__value_schema_id"


@pytest.mark.parametrize("by_columns", [True, False])
@pytest.mark.parametrize(
    ("value", "headers", "expected"),
    [
        (AVRO, [("a", b"b"), (SCHEMA_ID, GUID)], GUID),
        (AVRO, [(SCHEMA_ID, GUID), (SCHEMA_ID, NUMBER), ("a", b"b")], NUMBER),
        (AVRO, [("__key_schema_id", GUID)], None),
        (AVRO, [(SCHEMA_ID, None)], None),
        (AVRO, [(SCHEMA_ID, GUID + b"\0")], None),  # Protobuf's
        (None, [(SCHEMA_ID, GUID)], None),
        (b'{"job_id": 1}\n', [(SCHEMA_ID, GUID)], None),
        (b"\xc3\x01\0", [(SCHEMA_ID, GUID)], None),
    ],
)
def test_a_schema_id_in_a_header(monkeypatch, by_columns, value, headers, expected):
    if not by_columns:
        monkeypatch.setattr(avro_columns, "deserialize_array", None)
    others = [("other", GUID)] * len(headers)
    data = built(0, [(n, 1, None, value, h) for n, h in enumerate([headers, others, headers])])
    records = read_batches(iter([Batch(memoryview(data), DefaultRecordBatch(data), 1)]))
    assert records.values.to_pylist() == [value, value]
    ids = records.schema_ids and records.schema_ids.to_pylist()
    assert ids == (expected and [None, expected])
