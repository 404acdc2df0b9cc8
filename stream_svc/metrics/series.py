"""The values of one metric, within a cap on its number of series."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_svc.metrics.catalog import OTHER, Metric
from stream_svc.metrics.grouping import Labels


class Series:
    """A value is a number or, for a histogram, an array: the count in each bucket, then the sum."""

    def __init__(
        self, metric: Metric, cap: int, combine: Callable[[Any, Any], Any] = np.add
    ) -> None:
        self.metric, self._cap, self._combine = metric, cap, combine
        self.values: dict[Labels, Any] = {}
        self._changed_at: dict[Labels, float] = {}

    def add(self, labels: Labels, value: Any, now: float = 0) -> bool:
        """Return True if there was no room, and the value went to `_other`.

        Only the labels that users' text fills are folded, so totals by state or event stay right.
        """
        folded = self.metric.per_job and labels not in self.values and len(self.values) >= self._cap
        if folded:
            free_text = len(labels) - len(self.metric.own_labels)
            labels = (OTHER,) * free_text + labels[free_text:]
        known = self.values.get(labels)
        self.values[labels] = value if known is None else self._combine(known, value)
        self._changed_at[labels] = now
        return folded

    def expire(self, changed_before: float) -> None:
        if self.metric.per_job:
            for labels in [k for k, at in self._changed_at.items() if at < changed_before]:
                del self.values[labels], self._changed_at[labels]
