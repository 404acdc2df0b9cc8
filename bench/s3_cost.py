"""What the flushes of a live feed cost on S3, from the requests that one of its streams makes.

python -m bench.s3_cost

The minutes are simulated, so the counts are the same on any machine.
"""

import asyncio
import os
import zlib
from collections import Counter

import numpy as np
import pyarrow as pa

from bench import workload
from bench.measuring import print_table
from bench.trickle import REQUEST_COLUMNS, request_cells
from stream_svc.codecs.decoder import Decoder
from stream_svc.codecs.framing import frame
from stream_svc.lake.format import SourcePosition, kafka_stream
from stream_svc.lake.store import Store
from stream_svc.lake.stores.bucket import Bucket
from stream_svc.lake.writer import StreamWriter
from stream_svc.metrics.recorder import Recorder
from stream_svc.model.tables import with_source
from stream_svc.service.job_sample import JobSample
from stream_svc.settings.commands import RunSettings
from stream_svc.stream.operator import rules_of
from stream_svc.stream.operator_factory import OperatorFactory
from tests.testbed.fake_s3 import FakeS3

_EVENTS_A_MINUTE, _FLUSHES = 50 * 60, 10  # every tenth flush also deletes what is outdated


async def requests_a_minute(s3: FakeS3, partitions: int, minutes_a_flush: int) -> Counter[str]:
    settings = RunSettings(brokers="unused:1", topic="t", lake=s3.new_lake())
    writer = StreamWriter(Store(Bucket(settings.lake), print), kafka_stream("t", 0, 1))
    await writer.claim()
    engine = await writer.load_engine(rules_of(settings, settings.reorder_window))
    operator = OperatorFactory(settings, Recorder((), 100, 100)).new_operator(engine, {})
    operator.trackers = [*operator.trackers, JobSample(engine)]
    records, decoder = workload.endless(workload.encoded(20_000)), Decoder("")
    before, each = s3.calls.copy(), _EVENTS_A_MINUTE * minutes_a_flush
    for end in range(each, each * _FLUSHES + 1, each):
        sent = zip(range(end - each, end), records, strict=False)
        ours = {n: value for n, (key, value) in sent if zlib.crc32(key) % partitions == 0}
        offsets = np.array(list(ours), np.int64)
        decoded = decoder.decode(frame(pa.array(ours.values(), pa.large_binary()), "t"))
        events = with_source(decoded.events, "t", 0, offsets[decoded.positions])
        operator.admit(events, offsets * 60 * 10**6 // _EVENTS_A_MINUTE, decoded.positions)
        window = settings.reorder_window * _EVENTS_A_MINUTE // 60
        operator.apply(engine.reorder_buffer.count_through(int(end - window)))
        snapshot = writer.wants_snapshot(would_shrink=engine.would_snapshot_shrink)
        await writer.write(
            operator.checkpoint(SourcePosition(), snapshot=snapshot, remember_bytes=2**29)
        )
    spent, scale = s3.calls - before, partitions / _FLUSHES / minutes_a_flush
    return Counter({call: count * scale for call, count in spent.items()})


def main() -> None:
    rows = []
    with FakeS3() as s3:
        os.environ.update(s3.variables)
        for partitions, minutes in ((4, 1), (20, 1), (200, 1), (200, 3), (200, 6)):
            rates = asyncio.run(requests_a_minute(s3, partitions, minutes))
            rows.append([str(partitions), f"{minutes}m", *request_cells(rates)])
    print_table(["Partitions", "`--flush-interval`", *REQUEST_COLUMNS], rows)


if __name__ == "__main__":
    main()
