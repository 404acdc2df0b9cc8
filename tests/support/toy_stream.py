"""The product's writer with a stand-in for the engine, which would cost a hundred times more.

Each record becomes a row of `rejects` that depends on all the records before it, through the
stored state. The last record of a flush is buffered until the next.
"""

import io
from collections import Counter
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from stream_svc.engine.engine import Checkpoint
from stream_svc.lake.flush import Flush
from stream_svc.lake.format import SourcePosition, kafka_stream
from stream_svc.lake.writer import StreamWriter
from stream_svc.model.tables import REJECTS

_HOUR_MICROS = 3600 * 10**6


def expected_rows(partition, records):
    return [(partition, offset, str(offset * (offset + 1) // 2)) for offset in range(records)]


def rows_of(table):
    columns = (table[name].to_pylist() for name in ("source_partition", "source_offset", "reason"))
    return list(zip(*columns, strict=True))


@lru_cache(1000)
def rows_in(data):
    return rows_of(pq.ParquetFile(io.BytesIO(data)).read(use_threads=False))


def globbed(objects):
    """The rows that any engine would see."""
    return sorted(
        row for key in objects if key.endswith(".parquet") for row in rows_in(objects[key])
    )


async def follow(store, partition, records, batch_size=lambda: 2, incarnation=1):
    """Claim the partition's stream, and write it up to that many records."""
    writer = StreamWriter(store, kafka_stream("t", partition, incarnation))
    await writer.claim()
    saved = [checkpoint async for checkpoint in writer.reader.checkpoints()]
    buffered = [n for one in saved for batch in one.held for n in batch["n"].to_pylist()]
    applied = [n for one in saved for batch in one.jobs for n in batch["n"].to_pylist()]
    position = writer.last.progress.next_offset or 0
    while position < records or buffered:
        new = list(range(position, position := min(position + batch_size(), records)))
        waiting, staying = buffered + new, position < records
        due, buffered = waiting[: len(waiting) - staying], waiting[len(waiting) - staying :]
        rows = []
        for offset in due:
            applied.append(offset)
            rows.append(_row(partition, offset, str(sum(applied))))
        snapshot = writer.wants_snapshot()
        state = Checkpoint(0, _numbers(buffered), _numbers(applied if snapshot else due), [])
        tables = {REJECTS.name: [pa.RecordBatch.from_pylist(rows, REJECTS.schema)]} if rows else {}
        counts = Counter(read=len(new), rejected=len(due))
        await writer.write(
            Flush(tables, counts, state, snapshot, SourcePosition(next_offset=position), {})
        )
    return writer


def _row(partition, offset, reason):
    """Every fifth is of the next date, and times fall as offsets rise."""
    at = (36 if offset % 5 == 4 else 12) * _HOUR_MICROS - offset
    place = {"source": "t", "source_partition": partition, "source_offset": offset}
    return place | {"received_at": at, "reason": reason}


def _numbers(values):
    return [pa.record_batch({"n": pa.array(values, pa.int64())})] if values else []
