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

    def add(self, labels: Labels, value: Any, now: float = 0) -> Labels:
        """Return the labels that the value went to, which are `_other` if there was no room.

        Only the labels that users' text fills are folded, so totals by state or event stay right.
        """
        if self.metric.is_capped and labels not in self.values and len(self.values) >= self._cap:
            labels = self._folded(labels)
        self._put(labels, value, now)
        while self.metric.is_capped and len(self.values) > self._cap:
            # `_other` counts towards the cap too, so the newest series make room for it.
            newest = next((k for k in reversed(self.values) if k != self._folded(k)), None)
            if newest is None:
                break
            del self._changed_at[newest]
            self._put(self._folded(newest), self.values.pop(newest), now)
        return labels

    def expire(self, changed_before: float) -> None:
        if self.metric.is_capped:
            for labels in [k for k, at in self._changed_at.items() if at < changed_before]:
                del self.values[labels], self._changed_at[labels]

    def _folded(self, labels: Labels) -> Labels:
        free_text = len(labels) - len(self.metric.own_labels)
        return (OTHER,) * free_text + labels[free_text:]

    def _put(self, labels: Labels, value: Any, now: float) -> None:
        known = self.values.get(labels)
        self.values[labels] = value if known is None else self._combine(known, value)
        self._changed_at[labels] = now
