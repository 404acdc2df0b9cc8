"""What has happened since DogStatsD was last sent to: it takes increments, not totals."""

import threading
from typing import Any

from stream_svc.metrics.catalog import Metric
from stream_svc.metrics.grouping import Labels
from stream_svc.metrics.samples import Readings, Sample

_MOST_SAMPLES = 500_000


class Unsent:
    """Safe to use from several threads."""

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
