import numpy as np
import pyarrow as pa

from stream_svc.kafka.feed import Records
from stream_svc.service.fetch_buffer import FetchBuffer


def test_a_batch_is_smaller_while_a_stream_has_many_open_jobs():
    buffer, offsets = FetchBuffer(0, 50_000, None), np.arange(50_000)
    buffer.add(Records(pa.array([b"x"] * len(offsets), pa.large_binary()), offsets, offsets), None)
    is_full = []
    for open_jobs in (1000, 250_000, 1000):
        buffer.allow_for(open_jobs)
        is_full.append(buffer.is_full)
    assert is_full == [False, True, False]
