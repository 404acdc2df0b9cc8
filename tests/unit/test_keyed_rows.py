"""Large blocks of state are packed in memory, and give back what was put."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from stream_svc.jobs.keyed_rows import KeyedRows
from stream_svc.jobs.packing import SMALLEST_PACKED, gathered, packed, unpacked

ROWS = 40_000


@pytest.mark.parametrize("distinct", [1, 127, 128, 129, 2**15, 2**15 + 1])
def test_values_that_the_first_rows_do_not_foretell_come_back(distinct):
    values = pa.array([None] * 1000 + [f"v{n % distinct}" for n in range(ROWS)])
    assert pa.types.is_dictionary(packed(values).type)
    assert unpacked(packed(values), values.type) == values


def test_parts_in_any_form_are_gathered():
    few, other = ([f"{letter}{n % 100}" for n in range(ROWS)] for letter in "ab")
    sparse = [None if n % 3 else str(n) for n in range(ROWS)]
    forms = [few, other, sparse, [None] * ROWS, list(map(str, range(ROWS))), ["x", None]]
    for first, second in itertools.product(forms, repeat=2):
        parts = [packed(pa.array(values, pa.string())) for values in (first, second)]
        rows = pa.array(np.arange(len(first) + len(second))[::-2].copy())
        result = unpacked(gathered(parts, rows, pa.string()), pa.string())
        result.validate(full=True)
        assert result.to_pylist() == (first + second)[::-2]


def rows_of(keys, version):
    return pa.record_batch(
        {
            "key": pa.array(keys, pa.uint64()),
            "heard_at": np.full(len(keys), version),
            "owner": [f"a-long-user-name-{key % 7}" for key in keys],
            "hours": pa.array([None if key % 9 else key / version for key in keys], pa.float64()),
            "worker": pa.nulls(len(keys), pa.string()),
            "hosts": pa.array(
                [None if version == 1 else ["n1"]] * len(keys), pa.list_(pa.string())
            ),
        }
    )


def test_packed_and_plain_blocks_merge_and_save_as_they_were_put():
    first = rows_of(range(ROWS), 1)
    table, expected = KeyedRows(first.schema), {}
    small = SMALLEST_PACKED // 2
    for rows in (first, *(rows_of(range(n * small, (n + 1) * small), 2 + n) for n in range(5))):
        table.put(rows, table.find(rows["key"].to_numpy()))
        expected |= {row["key"]: row for row in rows.to_pylist()}
        if rows is first:
            assert table.blocks[0].alive_bytes < first.nbytes / 2
    saved = pa.Table.from_batches(table.save(everything=True), first.schema)
    assert saved.sort_by("key").to_pylist() == list(expected.values())
    found = table.find(np.arange(ROWS, dtype=np.uint64))
    assert found.rows.take(found.row_of_key).to_pylist() == list(expected.values())


def test_a_snapshot_is_worth_it_only_once_saved_rows_are_outdated():
    table = KeyedRows(rows_of([], 1).schema)

    def save(keys, everything=False):
        table.put(rows_of(keys, 1), table.find(np.array(keys, np.uint64)))
        table.save(everything=everything)
        return table.is_saved_loosely

    assert [save(range(start, start + 10)) for start in (0, 10, 20)] == [False] * 3
    assert [save(range(20)), save(range(20))] == [False, True]
    assert not save(range(20), everything=True)
