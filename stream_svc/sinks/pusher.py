"""Pushes a replica's metrics to one sink, now and then, beside the real work."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from stream_svc.logs import ThrottledWarning
from stream_svc.metrics import catalog
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings, Sample, samples_of
from stream_svc.metrics.unsent import Unsent
from stream_svc.sinks.base import Push, PushError, Sink

_TICK_SECONDS = 1


class Gauges(NamedTuple):
    by_stream: dict[str, Readings]
    """Parts of sums. Tagged by stream, a partition's new owner overwrites its old one's."""
    whole: Readings
    """Those that only one replica reports."""


ReadGauges = Callable[[catalog.Output, bool], Awaitable[Gauges]]
"""Given the sink's name, and whether this is the last push."""


class Pusher:
    def __init__(self, sink: Sink, recorder: Recorder, gauges: ReadGauges) -> None:
        self._sink, self._recorder, self._gauges = sink, recorder, gauges
        self._job_labels = tuple(recorder.job_labels.values())
        self._warn = ThrottledWarning(f"metrics could not be sent to {sink.name}")
        self._parts_sent: dict[str, set[Sample]] = {}
        self._unsent = Unsent()
        if sink.takes_increments:
            recorder.unsent = self._unsent
            for metric, values in recorder.totals().items():
                for labels, value in values.items():
                    self._unsent.increase(metric, labels, value)
        for metric in (catalog.PUSH_FAILURES, catalog.PUSH_DROPPED):
            recorder.count(metric, sink.name, by=0)

    async def run(self, replica: str, interval_seconds: float, stop: asyncio.Event) -> None:
        """Until `stop` is set, and then once more."""
        due_at, is_last = time.monotonic() + interval_seconds, False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), min(_TICK_SECONDS, interval_seconds))
            is_last = stop.is_set()
            if is_last or time.monotonic() >= due_at:
                due_at = max(due_at + interval_seconds, time.monotonic())
                gauges = await self._gauges(self._sink.name, is_last)
                await asyncio.to_thread(self._push_all, gauges, replica)
            elif singles := self._unsent.take_samples():
                await asyncio.to_thread(self._send, Push(int(time.time()), singles=singles))

    def _push_all(self, gauges: Gauges, replica: str) -> None:
        own = (("replica", replica),)
        samples = self._samples(gauges.whole) + self._samples(self._recorder.constants, *own)
        parts = {
            stream: self._samples(readings, ("stream", stream))
            for stream, readings in gauges.by_stream.items()
        }
        zeros = {stream: {one._replace(value=0) for one in some} for stream, some in parts.items()}
        for stream, some in parts.items():
            # A receiver keeps a gauge's last value, so one that has gone must be set to 0.
            samples += [*some, *(self._parts_sent.get(stream, set()) - zeros[stream])]
        push = Push(int(time.time()), samples, singles=self._unsent.take_samples())
        if self._sink.takes_increments:
            push.increments.extend(self._samples(self._unsent.take_increments()))
        else:
            push.totals.extend(self._samples(self._recorder.totals(), *own))
        if self._send(push):
            self._parts_sent = zeros

    def _samples(self, readings: Readings, *tags: tuple[str, str]) -> list[Sample]:
        wanted = {m: values for m, values in readings.items() if self._sink.name in m.outputs}
        return list(samples_of(wanted, self._job_labels, tags))

    def _send(self, push: Push) -> bool:
        try:
            self._sink.send(push)
        except PushError as error:
            self._recorder.count(catalog.PUSH_FAILURES, self._sink.name)
            self._recorder.count(catalog.PUSH_DROPPED, self._sink.name, by=error.dropped)
            self._warn(cause=str(error), dropped=error.dropped)
            return False
        return True
