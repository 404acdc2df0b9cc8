"""Readings as single numbers with tags, for the outputs that are pushed to."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from prometheus_client.utils import floatToGoString

from stream_svc.metrics.catalog import PREFIX, Metric
from stream_svc.metrics.grouping import Labels

Readings = dict[Metric, dict[Labels, Any]]
Tags = tuple[tuple[str, str], ...]
_MOST_SAMPLES = 500_000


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


class Unsent:
    """What has happened since the last push to DogStatsD, which takes increments, not totals.

    It is safe to use from several threads.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._increments: Readings = {}
        self._samples: list[Sample] = []

    def increase(self, metric: Metric, labels: Labels, by: Any) -> None:
        with self._lock:
            values = self._increments.setdefault(metric, {})
            values[labels] = values.get(labels, 0) + by

    def add(self, samples: list[Sample]) -> int:
        """Queue values that are each sent once. Return how many found no room."""
        with self._lock:
            room = _MOST_SAMPLES - len(self._samples)
            self._samples += samples[:room]
            return max(len(samples) - room, 0)

    def take_increments(self) -> Readings:
        with self._lock:
            taken, self._increments = self._increments, {}
            return taken

    def take_samples(self) -> list[Sample]:
        with self._lock:
            taken, self._samples = self._samples, []
            return taken
