"""A replica's metrics as of now. It reports only the partitions that it owns."""

import asyncio
import time

from stream_svc.clock import wall_micros
from stream_svc.metrics import catalog as m
from stream_svc.metrics.exporters.prometheus import exposition
from stream_svc.metrics.exporters.sink import Gauges
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.service.operator_pool import OperatorPool
from stream_svc.service.partition import Partition
from stream_svc.service.replica import Replica
from stream_svc.stream.readings import for_prometheus, for_pushing
from stream_svc.stream.trackers.tracker import ReadTime

_LONGEST_EXIT_SECONDS = 30
_LONGEST_HURRY_SECONDS = 5  # Prometheus gives up a scrape after 10


async def bring_up_to_date(partitions: list[Partition]) -> None:
    """A trickle's events wait until they are needed, so call this before reading any metric."""
    processors = (partition.processor for partition in partitions if partition.processor)
    if work := [awaited for processor in processors if (awaited := processor.hurry())]:
        await asyncio.wait(work, timeout=_LONGEST_HURRY_SECONDS)


async def scrape(partitions: list[Partition], recorder: Recorder, *, is_ready: bool) -> bytes:
    await bring_up_to_date(partitions)
    now = wall_micros()
    gauges = partition_gauges(partitions, now)
    gauges[m.READY] = {(): int(is_ready)}
    operators = [partition.processor.operator for partition in partitions if partition.processor]

    def render() -> bytes:
        readings = for_prometheus(operators, recorder, ReadTime(now, now)) | gauges
        return exposition(readings, recorder.job_labels.values(), with_process=True)

    return await asyncio.to_thread(render)


async def pushed_gauges(
    replica: Replica, pool: OperatorPool, recorder: Recorder, output: m.Output, is_last: bool
) -> Gauges:
    await bring_up_to_date(replica.partitions)
    now, operators = wall_micros(), dict(pool.active)
    stopped = {s: operator for s, (_, operator) in pool.stopped.items() if s not in operators}
    for stream, (at, operator) in list(pool.stopped.items()):
        if time.monotonic() - at > _LONGEST_EXIT_SECONDS or stream in operators:
            del pool.stopped[stream]
        elif is_last:
            operators[stream] = operator
    of_partitions = partition_gauges(replica.partitions, now)
    gauges = await asyncio.to_thread(
        for_pushing, operators, recorder, ReadTime(now, now), output, stopped
    )
    return gauges._replace(whole=gauges.whole | of_partitions)


def partition_gauges(partitions: list[Partition], now: int) -> Readings:
    gauges: Readings = {
        metric: {}
        for metric in (m.LAG_RECORDS, m.LAG_SECONDS, m.HELD_EVENTS, m.LAST_COMMIT, m.HALTED)
    }
    for partition in partitions:
        labels = (partition.feed.topic, str(partition.feed.partition))
        gauges[m.HALTED][labels] = int(partition.halt is not None)
        if not (processor := partition.processor):
            continue
        fetch_buffer, engine = processor.fetch_buffer, processor.operator.engine
        gauges[m.LAG_RECORDS][labels] = max(fetch_buffer.end_offset - fetch_buffer.next_offset, 0)
        gauges[m.HELD_EVENTS][labels] = len(engine.reorder_buffer)
        gauges[m.LAST_COMMIT][labels] = processor.writer.last.committed_at
        if processor.is_caught_up:
            gauges[m.LAG_SECONDS][labels] = 0
        elif (oldest := fetch_buffer.first_timestamp or engine.clock) > 0:
            gauges[m.LAG_SECONDS][labels] = max(now - oldest, 0) / MICROS_PER_SECOND
    return gauges
