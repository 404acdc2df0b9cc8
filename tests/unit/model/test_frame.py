"""Parts of a frame that several streams share."""

import pyarrow as pa

from stream_svc.model.frame import Frame


def test_a_part_does_not_hold_its_neighbours_large_rows_spelt_out():
    large, small = Frame.of(pa.record_batch({"name": ["x" * 2**20] * 20 + ["y"]})).split(
        [0, 20, 21]
    )
    before = pa.total_allocated_bytes()
    assert small.as_batch().to_pylist() == [{"name": "y"}]
    assert pa.total_allocated_bytes() - before < 2**20 < large.nbytes
