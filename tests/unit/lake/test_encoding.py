import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stream_svc.lake.encoding import parquet_by_date
from stream_svc.model.frame import Frame
from stream_svc.model.tables import EVENTS


def test_frames_over_many_dates_give_each_date_its_own_rows_in_order():
    rows = [
        {"time": n * 7 % 11 * 86_400_000_000, "owner": f"user-{n}", "late": False}
        | {"labels": {"k": str(n)} if n % 2 else {}, "hosts": ["a", str(n)] if n % 5 else None}
        for n in range(60)
    ]
    whole = pa.RecordBatch.from_pylist(rows, EVENTS.schema)

    def files(pieces):
        for date, count, data in parquet_by_date(EVENTS, pieces):
            read = pq.read_table(pa.BufferReader(data))
            yield date, count, read.schema, read.to_pylist()

    frames = [Frame.of(whole).take(part) for part in np.split(np.arange(60), [25])]
    assert len(expected := list(files([whole]))) == 11
    assert list(files(frames)) == expected
