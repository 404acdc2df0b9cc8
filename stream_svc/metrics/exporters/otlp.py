"""Pushes metrics and traces to an OpenTelemetry collector, as OTLP over HTTP."""

import asyncio
import logging
import re
import threading
from contextlib import suppress

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics.export import MetricExportResult
from opentelemetry.sdk.trace.export import SpanExportResult

from stream_svc.logs import ThrottledWarning
from stream_svc.metrics import catalog
from stream_svc.metrics.exporters.otlp_data import OtlpData
from stream_svc.metrics.exporters.sink import Gauges, ReadGauges
from stream_svc.metrics.recorder import Recorder
from stream_svc.metrics.samples import Readings
from stream_svc.metrics.spans import UnsentSpans

_SINK = "otlp"
_TIMEOUT_SECONDS, _TICK_SECONDS = 5, 1
_POINTS_AT_ONCE, _SPANS_AT_ONCE = 2000, 512


class _Complaints(logging.Handler):
    """The exporters give the cause of a failure only to their log."""

    def __init__(self) -> None:
        super().__init__()
        self._first: dict[int, str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        of_the_system = re.search(r"\[Errno -?\d+\] ([\w ]+)", text := record.getMessage())
        self._first.setdefault(threading.get_ident(), of_the_system[1] if of_the_system else text)

    def take(self) -> str:
        return self._first.pop(threading.get_ident(), "")


_complaints = _Complaints()
logging.getLogger("opentelemetry.exporter").addHandler(_complaints)
logging.getLogger("opentelemetry.exporter").propagate = False


class Otlp:
    def __init__(self, url: str, replica: str, recorder: Recorder) -> None:
        self._url, self._recorder = url, recorder
        self._data = OtlpData(replica, recorder.job_labels.values())
        self._warn = ThrottledWarning(f"metrics or traces could not be sent to {_SINK}")
        self._job_gauges_sent: Readings = {}
        for metric in (catalog.PUSH_FAILURES, catalog.PUSH_DROPPED):
            recorder.count(metric, _SINK, by=0)

    async def push_metrics(self, read: ReadGauges, seconds: float, stop: asyncio.Event) -> None:
        """At this interval until `stop` is set, and then once more."""
        exporter = OTLPMetricExporter(
            f"{self._url}/v1/metrics",
            timeout=_TIMEOUT_SECONDS,
            max_export_batch_size=_POINTS_AT_ONCE,
        )
        is_last = False
        while not is_last:
            is_last = await _is_set_within(stop, seconds)
            await asyncio.to_thread(self._send_metrics, exporter, await read("prometheus", is_last))

    async def push_spans(self, unsent: UnsentSpans, stop: asyncio.Event) -> None:
        """Until `stop` is set and all are sent. After `stop`, the first failure ends it."""
        exporter = OTLPSpanExporter(f"{self._url}/v1/traces", timeout=_TIMEOUT_SECONDS)

        def send_some() -> bool:
            some = [self._data.span(one) for one in unsent.take(_SPANS_AT_ONCE)]
            return bool(some) and self._settle(
                exporter.export(some) == SpanExportResult.SUCCESS, len(some)
            )

        is_last = False
        while not is_last:
            is_last = await _is_set_within(stop, _TICK_SECONDS)
            while await asyncio.to_thread(send_some):
                pass

    def _send_metrics(self, exporter: OTLPMetricExporter, gauges: Gauges) -> None:
        of_jobs = _added_up(gauges)
        # A receiver keeps a gauge's last value for a while, so one that has gone is set to 0.
        readings = {
            metric: dict.fromkeys(self._job_gauges_sent.get(metric, ()), 0)
            | of_jobs.get(metric, {})
            for metric in self._job_gauges_sent | of_jobs
        }
        readings |= gauges.whole | self._recorder.constants | self._recorder.totals()
        is_sent = exporter.export(self._data.metrics(readings)) == MetricExportResult.SUCCESS
        if self._settle(is_sent, sum(map(len, readings.values()))):
            self._job_gauges_sent = of_jobs

    def _settle(self, is_sent: bool, count: int) -> bool:
        cause = _complaints.take()
        if not is_sent:
            self._recorder.count(catalog.PUSH_FAILURES, _SINK)
            self._recorder.count(catalog.PUSH_DROPPED, _SINK, by=count)
            self._warn(cause=cause, dropped=count)
        return is_sent


def _added_up(gauges: Gauges) -> Readings:
    """The streams' gauges as one replica's, which is how /metrics has them."""
    merged: Readings = {}
    for readings in gauges.by_stream.values():
        for metric, values in readings.items():
            known = merged.setdefault(metric, {})
            combine = max if metric is catalog.OLDEST_QUEUED else sum
            known |= {key: combine((known.get(key, 0), value)) for key, value in values.items()}
    return merged


async def _is_set_within(stop: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
    return stop.is_set()
