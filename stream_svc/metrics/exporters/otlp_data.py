"""Readings and spans as the objects of OpenTelemetry's SDK."""

import time
from collections.abc import Iterable
from typing import Any

from opentelemetry.sdk.metrics import export as otel
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from stream_svc import __version__
from stream_svc.metrics.catalog import Metric
from stream_svc.metrics.grouping import Labels
from stream_svc.metrics.samples import Readings, tags_of
from stream_svc.metrics.spans import Span

_SCOPE = InstrumentationScope("stream_svc", __version__)
_CUMULATIVE = otel.AggregationTemporality.CUMULATIVE


class OtlpData:
    def __init__(self, replica: str, job_labels: Iterable[str]) -> None:
        """OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES apply, as in any program."""
        own = {"service.instance.id": replica, "service.version": __version__}
        self._resource = Resource.create(own)
        if str(self._resource.attributes["service.name"]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({"service.name": "stream-svc"}))
        self._job_labels, self._started_at = tuple(job_labels), time.time_ns()

    def metrics(self, readings: Readings) -> otel.MetricsData:
        """They have Prometheus's names, so that the dashboards and alerts work on them."""
        now = time.time_ns()
        metrics = [
            otel.Metric(m.prefix + m.name, m.doc, "", self._series(m, values, now))
            for m, values in readings.items()
            if values and "prometheus" in m.outputs
        ]
        scoped = otel.ScopeMetrics(_SCOPE, metrics, schema_url="")
        return otel.MetricsData([otel.ResourceMetrics(self._resource, [scoped], schema_url="")])

    def span(self, span: Span) -> ReadableSpan:
        def context(span_id: int) -> SpanContext:
            return SpanContext(span.trace_id, span_id, False, TraceFlags(TraceFlags.SAMPLED))

        return ReadableSpan(
            span.name,
            context(span.span_id),
            None if span.parent_id is None else context(span.parent_id),
            self._resource,
            span.attributes,
            status=Status(StatusCode.ERROR, span.failure) if span.failure else Status(),
            start_time=span.start_micros * 1000,
            end_time=span.end_micros * 1000,
            instrumentation_scope=_SCOPE,
        )

    def _series(self, metric: Metric, values: dict[Labels, Any], now: int) -> Any:
        names, times = metric.label_names(self._job_labels), (self._started_at, now)
        series = [(dict(tags_of(names, labels)), value) for labels, value in values.items()]
        if metric.kind == "histogram":
            cells = [_histogram(tags, times, value, metric.buckets) for tags, value in series]
            return otel.Histogram(cells, _CUMULATIVE)
        points = [otel.NumberDataPoint(tags, *times, float(value)) for tags, value in series]
        if metric.kind == "counter":
            return otel.Sum(points, _CUMULATIVE, is_monotonic=True)
        return otel.Gauge(points)


def _histogram(
    tags: dict[str, str], times: tuple[int, int], cells: Any, bounds: tuple[float, ...]
) -> otel.HistogramDataPoint:
    counts = [int(count) for count in cells[:-1]]
    unknown: Any = None  # the least and the greatest value
    return otel.HistogramDataPoint(
        tags, *times, sum(counts), float(cells[-1]), counts, bounds, unknown, unknown
    )
