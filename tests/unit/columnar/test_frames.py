"""Coded columns give back what Arrow's own would."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_svc.columnar.arrays import stable_order
from stream_svc.columnar.coded import Coded
from stream_svc.lake.encoding import parquet_by_date
from stream_svc.model.frame import Frame
from stream_svc.model.tables import EVENTS

TEXT = st.sampled_from(["", "a", "b", "ab", "é" * 40])
KINDS = {
    pa.string(): TEXT,
    pa.int32(): st.sampled_from([-(2**31), -1, 0, 7]),
    pa.int64(): st.sampled_from([0, 2**63 - 1]),
    pa.float64(): st.sampled_from([0.0, 0.1, 1e308]),
    pa.timestamp("us", "UTC"): st.sampled_from([0, 1, 2**51]),
    pa.list_(pa.string()): st.lists(TEXT, max_size=3),
    pa.map_(pa.string(), pa.string()): st.dictionaries(TEXT, TEXT, max_size=3),
    pa.map_(pa.string(), pa.float64()): st.dictionaries(TEXT, st.just(0.5), max_size=2),
}


@pytest.mark.parametrize("type_", KINDS, ids=str)
@given(data=st.data())
def test_any_slices_joined_and_picked_keep_their_values(type_, data):
    lists = data.draw(st.lists(st.lists(st.none() | KINDS[type_]), min_size=1, max_size=3))
    parts = [pa.array(values, type_)[data.draw(st.integers(0, 2)) :] for values in lists]
    plain = [None if value == [] else value for part in parts for value in part.to_pylist()]
    rows = data.draw(st.lists(st.integers(-1, len(plain) - 1)))
    column = Coded.concat([Coded.of(part) for part in parts]).pick(np.array(rows, np.int64))
    for form in (column, column.trimmed(), column.distinct()):
        for dictionary in (False, True):
            array = form.as_array(dictionary=dictionary)
            array.validate(full=True)
            assert array.to_pylist() == [None if row < 0 else plain[row] for row in rows]
    distinct = list(map(repr, column.distinct().values.to_pylist()))
    assert len(set(distinct)) == len(distinct)


@pytest.mark.parametrize("count", [127, 128, 129, 2**15, 2**15 + 1])
@pytest.mark.parametrize("first", [1, 100])
def test_codes_widen_with_the_number_of_values(count, first):
    texts = [None, *map(str, range(count)), None]
    column = Coded.concat(
        [Coded.of(pa.array(part)) for part in (texts[: first + 1], texts[first + 1 :])]
    )
    assert column.as_array().to_pylist() == column.distinct().as_array().to_pylist() == texts


@pytest.mark.parametrize("odd", ["demo", "demx", "de", None])
@pytest.mark.parametrize("row", [0, 500, 999])
def test_one_other_text_among_many_equal_ones_is_kept(odd, row):
    texts = ["demo"] * 1000
    texts[row] = odd
    assert Coded.of(pa.array(["skipped", *texts])[1:]).as_array().to_pylist() == texts


@given(st.lists(st.sampled_from([0, 1, 2, 3, 2**40, 2**63, 2**63 + 1, 2**64 - 1])))
def test_the_quick_order_is_the_stable_one(numbers):
    for values in (np.array(numbers, np.uint64), np.array(numbers, np.uint64).view(np.int64)):
        assert stable_order(values).tolist() == np.argsort(values, kind="stable").tolist()


@pytest.mark.parametrize(
    "name_bytes", [1, 1000, 2**13], ids=["short", "long", "too long for a dictionary"]
)
def test_a_file_from_frames_has_the_schema_rows_and_statistics_of_one_from_batches(name_bytes):
    rows = [
        {"time": n, "name": f"{n:0{name_bytes}}", "late": False, "exit_code": -n}
        | {"labels": {"k": str(n % 3)} if n % 2 else {}, "hosts": ["a", "b"] if n % 5 else None}
        for n in range(2000)
    ]
    whole = pa.RecordBatch.from_pylist(rows, EVENTS.schema)
    wanted = [np.arange(5, 900), np.arange(900, 1990)]

    def row_groups(pieces):
        [(_, _, data)] = parquet_by_date(EVENTS, pieces)
        file = pq.ParquetFile(pa.BufferReader(data))
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            statistics = [group.column(n).statistics.to_dict() for n in range(group.num_columns)]
            read = file.read_row_group(number).to_pylist()
            yield file.schema_arrow, file.schema, read, statistics

    # Large values make a frame's row groups shorter, so each is compared by itself.
    left = np.concatenate(wanted)
    for group in row_groups([Frame.of(whole).take(places) for places in wanted]):
        places, left = np.split(left, [len(group[2])])
        assert [group] == list(row_groups([whole.take(places)]))
        assert group[0] == EVENTS.schema
    assert not len(left)
