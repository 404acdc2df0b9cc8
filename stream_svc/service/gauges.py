"""A replica's metrics as of now. It reports only the partitions that it owns."""

import asyncio
import time

from stream_svc.clock import wall_micros
from stream_svc.metrics import catalog as m
from stream_svc.metrics.exporters.prometheus import exposition
from stream_svc.metrics.exporters.pusher import Gauges
from stream_svc.metrics.recorder import Readings, Recorder
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.service.context import Context
from stream_svc.service.partition import Partition
from stream_svc.service.replica import Replica
from stream_svc.stream.readings import for_prometheus, for_pushing
from stream_svc.stream.trackers.tracker import Moment

_LONGEST_EXIT_SECONDS = 30


async def scrape(partitions: list[Partition], recorder: Recorder, *, is_ready: bool) -> bytes:
    now = wall_micros()
    gauges = partition_gauges(partitions, now)
    gauges[m.READY] = {(): int(is_ready)}
    ledgers = [partition.follower.ledger for partition in partitions if partition.follower]

    def render() -> bytes:
        readings = for_prometheus(ledgers, recorder, Moment(now, now)) | gauges
        return exposition(readings, recorder.job_labels.values(), with_process=True)

    return await asyncio.to_thread(render)


async def pushed_gauges(
    replica: Replica, context: Context, output: m.Output, is_last: bool
) -> Gauges:
    now, ledgers = wall_micros(), dict(context.ledgers)
    released = {s: ledger for s, (_, ledger) in context.released.items() if s not in ledgers}
    for stream, (at, ledger) in list(context.released.items()):
        if time.monotonic() - at > _LONGEST_EXIT_SECONDS or stream in ledgers:
            del context.released[stream]
        elif is_last:
            ledgers[stream] = ledger
    of_partitions = partition_gauges(replica.partitions, now)
    gauges = await asyncio.to_thread(
        for_pushing, ledgers, context.recorder, Moment(now, now), output, released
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
        if not (follower := partition.follower):
            continue
        inbox, engine = follower.inbox, follower.ledger.engine
        gauges[m.LAG_RECORDS][labels] = max(inbox.end_offset - inbox.next_offset, 0)
        gauges[m.HELD_EVENTS][labels] = len(engine.held)
        gauges[m.LAST_COMMIT][labels] = follower.writer.last.committed_at
        if follower.is_caught_up:
            gauges[m.LAG_SECONDS][labels] = 0
        elif (oldest := inbox.first_timestamp or engine.clock) > 0:
            gauges[m.LAG_SECONDS][labels] = max(now - oldest, 0) / MICROS_PER_SECOND
    return gauges
