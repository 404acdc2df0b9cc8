"""Readings as single numbers with tags, for the outputs that are pushed to."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from prometheus_client.utils import floatToGoString

from stream_svc.metrics.catalog import PREFIX, Metric
from stream_svc.metrics.grouping import Labels

Readings = dict[Metric, dict[Labels, Any]]
Tags = tuple[tuple[str, str], ...]


class Sample(NamedTuple):
    metric: Metric
    tags: Tags
    """None is empty: neither protocol allows that."""
    value: float
    suffix: str = ""

    @property
    def name(self) -> str:
        prefix = self.metric.prefix
        return f"{'stream_svc.' if prefix == PREFIX else prefix}{self.metric.name}{self.suffix}"


def bucket_bounds(metric: Metric) -> list[str]:
    return [*map(floatToGoString, metric.buckets), "+Inf"]


def tags_of(names: tuple[str, ...], labels: Labels) -> Tags:
    return tuple((name, text) for name, text in zip(names, labels, strict=True) if text)


def samples_of(
    readings: Readings, job_labels: tuple[str, ...], more: Tags = ()
) -> Iterator[Sample]:
    """A histogram becomes its `_bucket`, `_sum` and `_count` series, as in Prometheus."""
    for metric, values in readings.items():
        names, bounds = metric.label_names(job_labels), bucket_bounds(metric)
        for labels, value in values.items():
            tags = tags_of(names, labels) + more
            if metric.kind != "histogram":
                yield Sample(metric, tags, value)
                continue
            counts = np.cumsum(value[:-1]).tolist()
            for bound, count in zip(bounds, counts, strict=True):
                yield Sample(metric, (*tags, ("le", bound)), count, "_bucket")
            yield Sample(metric, tags, value[-1], "_sum")
            yield Sample(metric, tags, counts[-1], "_count")
