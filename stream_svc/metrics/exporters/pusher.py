"""Pushes a replica's metrics to one sink, now and then, beside the real work."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from stream_svc.logs import ThrottledWarning
from stream_svc.metrics import catalog
from stream_svc.metrics.exporters.dogstatsd import DogStatsD
from stream_svc.metrics.exporters.graphite import Graphite
from stream_svc.metrics.exporters.sink import Gauges, Push, PushError, ReadGauges, Sink
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings, Sample, Unsent, samples_of
from stream_svc.settings.outputs import OutputSettings

__all__ = ["Gauges", "Pusher", "pushing"]

_TICK_SECONDS = 1


class Pusher:
    def __init__(self, sink: Sink, recorder: Recorder, gauges: ReadGauges) -> None:
        self._sink, self._recorder, self._gauges = sink, recorder, gauges
        self._job_labels = _as_tags(list(recorder.job_labels.values()), sink.name)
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
        parts = self._parts(gauges.by_stream)
        zeros = _zeroed(parts)
        samples += [one for some in parts.values() for one in some]
        # A receiver keeps a gauge's last value, so one that has gone must be set to 0.
        inherited = {s: old for s, old in gauges.inherited.items() if s not in self._parts_sent}
        received = _zeroed(self._parts(inherited)) | self._parts_sent
        for stream, remaining in (_zeroed(self._parts(gauges.given_up)) | zeros).items():
            samples += received.get(stream, set()) - remaining
        push = Push(int(time.time()), samples, singles=self._unsent.take_samples())
        if self._sink.takes_increments:
            push.increments.extend(self._samples(self._unsent.take_increments()))
        else:
            push.totals.extend(self._samples(self._recorder.totals(), *own))
        if self._send(push):
            self._parts_sent = zeros

    def _parts(self, by_stream: Mapping[str, Readings]) -> dict[str, list[Sample]]:
        return {name: self._samples(some, ("stream", name)) for name, some in by_stream.items()}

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


def _zeroed(parts: dict[str, list[Sample]]) -> dict[str, set[Sample]]:
    return {stream: {one._replace(value=0) for one in some} for stream, some in parts.items()}


def _as_tags(labels: list[str], output: catalog.Output) -> tuple[str, ...]:
    """A label must not take the name of a tag that is added here, nor Graphite's for the path."""
    reserved = {"replica", "stream", *(["name"] if output == "graphite" else [])}
    tags: list[str] = []
    for label in labels:
        tag = label
        while tag in reserved or (tag != label and tag in labels + tags):
            tag = f"job_{tag}"
        tags.append(tag)
    return tuple(tags)


@asynccontextmanager
async def pushing(
    settings: OutputSettings, recorder: Recorder, gauges: ReadGauges, role: str
) -> AsyncIterator[None]:
    """`role` tells this process from others on its host."""
    sinks: list[Sink] = []
    if settings.graphite:
        sinks.append(Graphite(settings.graphite))
    if settings.dogstatsd:
        sinks.append(DogStatsD(settings.dogstatsd))
    replica, stop = settings.replica or f"{socket.gethostname()}-{role}", asyncio.Event()
    tasks = [
        asyncio.create_task(
            Pusher(sink, recorder, gauges).run(replica, settings.push_interval, stop)
        )
        for sink in sinks
    ]
    if settings.otlp:
        from stream_svc.metrics.exporters.otlp import Otlp  # it needs the extra

        otlp = Otlp(settings.otlp, replica, recorder)
        tasks.append(asyncio.create_task(otlp.push_metrics(gauges, settings.push_interval, stop)))
        if settings.otlp_traces:
            tasks.append(asyncio.create_task(otlp.push_spans(recorder.unsent_spans, stop)))
    try:
        yield
        stop.set()
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
