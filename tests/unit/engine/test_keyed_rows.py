"""Large blocks of state are packed in memory, and give back what was put."""

import numpy as np
import pyarrow as pa
import pytest

from stream_svc.engine.state import stored_blocks
from stream_svc.engine.state.keyed_rows import KeyedRows
from stream_svc.engine.state.packing import SMALLEST_PACKED, unpacked
from stream_svc.lake.encoding import decode_state, encode_state
from stream_svc.model.frame import Frame

ROWS = 40_000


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


def put(table, rows):
    table.put(Frame.of(rows), table.find(rows["key"].to_numpy()))


def contents(table):
    found = table.find(np.arange(ROWS, dtype=np.uint64))
    return found.rows.take(found.row_of_key).as_batch().to_pylist()


@pytest.mark.parametrize("size", [SMALLEST_PACKED // 2, 3 * SMALLEST_PACKED])
def test_blocks_merge_save_and_restore_as_they_were_put(size):
    first = rows_of(range(ROWS), 1)
    table, expected, files = KeyedRows(first.schema), {}, []
    later = (rows_of(range(n * 2000, n * 2000 + size), 2 + n) for n in range(14))
    for number, rows in enumerate((first, *later)):
        put(table, rows)
        expected |= {row["key"]: row for row in rows.to_pylist()}
        if rows is first:
            assert table.blocks[0].row_bytes * ROWS < first.nbytes / 2
        if number % 7 == 0:
            files.append(encode_state(table.save(everything=False)))
    assert len(table.blocks) < 8
    assert contents(table) == list(expected.values())
    for saved in (files, [encode_state(table.save(everything=True))]):
        restored = KeyedRows(first.schema)
        for batch in decode_state(saved):
            restored.restore(batch)
        assert contents(restored) == list(expected.values())


def test_some_columns_can_be_read_alone():
    table = KeyedRows((rows := rows_of(range(ROWS), 2)).schema)
    put(table, rows)
    [batch] = table.save(everything=True)
    columns = stored_blocks.stored_columns(
        batch.select(stored_blocks.needed_fields(batch.schema, ["hours"]))
    )
    assert list(columns) == ["key", "hours"]
    read = Frame(rows.schema, unpacked(columns, np.arange(ROWS))).as_batch()
    assert read.to_pylist() == rows.select(["key", "hours"]).to_pylist()


def test_blocks_stay_few_whatever_their_sizes():
    table, start = KeyedRows(rows_of([], 1).schema), 0
    for size in [1, 3000, 2, 700, 3000, 3000] * 10:
        put(table, rows_of(range(start, start := start + size), 1))
        assert len(table.blocks) <= 8


def test_a_snapshot_is_worth_it_only_once_saved_rows_are_outdated():
    table = KeyedRows(rows_of([], 1).schema)

    def save(keys, everything=False):
        put(table, rows_of(keys, 1))
        table.save(everything=everything)
        return table.would_snapshot_shrink

    assert [save(range(start, start + 500)) for start in (0, 500, 1000)] == [False] * 3
    assert [save(range(1000)), save(range(1000))] == [False, True]
    assert not save(range(20), everything=True)
