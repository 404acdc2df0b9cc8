"""Readings in Prometheus's text format."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
)
from prometheus_client.core import Metric as Family

from stream_svc.errors import ServiceError
from stream_svc.metrics.catalog import CATALOG, Metric
from stream_svc.metrics.samples import Readings, bucket_bounds

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(readings: Readings, job_labels: Iterable[str], *, with_process: bool) -> bytes:
    return generate_latest(_Collector(readings, tuple(job_labels), with_process))


def write_exposition(path: Path, readings: Readings, job_labels: Iterable[str]) -> None:
    """Replace a regular file atomically, since node_exporter may read it at any time."""
    text = exposition(readings, job_labels, with_process=False)
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(text)
        else:
            temporary = path.with_name(f".{path.name}.{os.getpid()}")
            temporary.write_bytes(text)
            temporary.replace(path)
    except OSError as error:
        raise ServiceError(f"cannot write the metrics to {path}: {error.strerror}") from None


@dataclass
class _Collector:
    readings: Readings
    job_labels: tuple[str, ...]
    with_process: bool

    def collect(self) -> Iterator[Family]:
        metrics = [metric for metric in CATALOG if metric in self.readings]
        metrics += [metric for metric in self.readings if metric not in CATALOG]
        yield from (self._family(metric) for metric in metrics if "prometheus" in metric.outputs)
        if self.with_process:
            yield from ProcessCollector(registry=None).collect()

    def _family(self, metric: Metric) -> Family:
        name, values = metric.prefix + metric.name, sorted(self.readings[metric].items())
        names = metric.label_names(self.job_labels)
        if metric.kind == "histogram":
            bounds = bucket_bounds(metric)
            histogram = HistogramMetricFamily(name, metric.doc, labels=names)
            for labels, cells in values:
                buckets = list(zip(bounds, np.cumsum(cells[:-1]).tolist(), strict=True))
                histogram.add_metric(labels, buckets, cells[-1])
            return histogram
        kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
        family = kind(name, metric.doc, labels=names)
        for labels, value in values:
            family.add_metric(labels, value)
        return family
