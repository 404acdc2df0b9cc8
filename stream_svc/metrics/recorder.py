"""Turns the engine's rows and state into the catalogue's values, a batch at a time."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stream_svc.columnar.arrays import Floats, pick
from stream_svc.engine.outputs import BatchResult
from stream_svc.engine.rules import state_names
from stream_svc.engine.view import StateView
from stream_svc.metrics import catalog as m
from stream_svc.metrics.catalog import OTHER, Metric
from stream_svc.metrics.grouping import Groups, Labels, columns_of, group_rows
from stream_svc.metrics.samples import Readings, Unsent
from stream_svc.metrics.spans import UnsentSpans
from stream_svc.model.array_ranges import element_counts
from stream_svc.model.event import MICROS_PER_SECOND
from stream_svc.model.frame import small_joined
from stream_svc.model.lifecycle import State

_RESOURCES = {"cpu": "cpu", "gpu": "gpu", "memory": "memory_bytes"}
_EXPIRE_EVERY_SECONDS = 60


class Recorder:
    """Safe to use from several threads."""

    def __init__(self, extra_labels: tuple[str, ...], max_series: int, ttl_seconds: float) -> None:
        self.job_labels = m.label_names(extra_labels)
        self.max_series, self._ttl = max_series, ttl_seconds
        self._lock = threading.Lock()
        self._series = {x: Series(x, max_series) for x in m.CATALOG if x.kind != "gauge"}
        self._expired_at = time.monotonic()
        self.constants: Readings = {}
        self.unsent: Unsent | None = None
        """Set it to collect what DogStatsD is to be sent."""
        self.unsent_spans = UnsentSpans()
        for metric, label_sets in m.STARTING_AT_ZERO.items():
            self._add(metric, ((labels, 0) for labels in label_sets))

    def count(self, metric: Metric, *labels: str, by: int = 1) -> None:
        self._add(metric, [(labels, by)])

    def observe(self, result: BatchResult) -> None:
        events, runs = result.rows["events"], result.rows["runs"]
        groups = group_rows(events, self.job_labels)
        self.add_up(m.EVENTS, groups.by(events["event"]), np.ones(len(events)))
        self.add_up(m.STATE_SECONDS, groups.by(result.state_left), result.stay_seconds)
        groups = group_rows(result.started, self.job_labels)
        self.distribute(m.JOB_WAIT, groups, result.waits.wait_seconds)
        self.distribute(m.JOB_ELIGIBLE_WAIT, groups, result.waits.eligible_wait_seconds)
        for table, finished, run_time in (
            ("jobs", m.JOBS_FINISHED, m.JOB_RUN),
            ("tasks", m.TASKS_FINISHED, m.TASK_RUN),
        ):
            ended = result.rows[table]
            groups = group_rows(ended, self.job_labels)
            self.add_up(finished, groups.by(ended["state"]), np.ones(len(ended)))
            self.distribute(run_time, groups, ended["run_seconds"])
        groups = group_rows(runs, self.job_labels).by(runs["outcome"])
        for resource, column in _RESOURCES.items():
            labels = [(*job, resource, ending) for *job, ending in groups.labels]
            with np.errstate(over="ignore"):
                seconds = runs[column].as_floats() * runs["run_seconds"]
            self.add_up(m.RESOURCE_SECONDS, groups._replace(labels=labels), seconds)

    def read(self, states: Sequence[StateView], now_micros: int) -> Readings:
        """The counters and histograms, and the gauges that follow from these streams' jobs."""
        return self.job_gauges(states, now_micros) | self.constants | self.totals()

    def totals(self) -> Readings:
        with self._lock:
            self._expire()
            return {metric: dict(series.values) for metric, series in self._series.items()}

    def job_gauges(
        self, states: Sequence[StateView], now_micros: int, shared_by: int = 1
    ) -> Readings:
        """The gauges of these streams' open jobs, within that share of the cap on series."""
        cap = max(self.max_series // shared_by, 1)
        jobs, oldest = Series(m.JOBS, cap), Series(m.OLDEST_QUEUED, cap, combine=max)
        folded = {m.JOBS: 0, m.OLDEST_QUEUED: 0}
        columns = list({"state", "last_time", "labels"}.union(*map(columns_of, self.job_labels)))
        for rows in small_joined(rows for state in states for rows in state.open_jobs(columns)):
            groups = group_rows(rows, self.job_labels)
            by_state = groups.by(state_names(rows["state"]))
            elements = pick(element_counts(rows["labels"].values), rows["labels"].codes, 1)
            counts = np.bincount(by_state.of_row, elements)
            for labels, count in zip(by_state.labels, counts, strict=True):
                folded[m.JOBS] += jobs.add(labels, count) != labels
            queued = rows["state"] == State.QUEUED
            ages = np.maximum(now_micros - rows["last_time"][queued], 0)
            longest = np.full(len(groups.labels), -1)
            np.maximum.at(longest, groups.of_row[queued], ages)
            for group in np.flatnonzero(longest >= 0).tolist():
                labels, age = groups.labels[group], longest[group] / MICROS_PER_SECOND
                folded[m.OLDEST_QUEUED] += oldest.add(labels, age) != labels
        self._add(m.DROPPED_SERIES, (((x.name,), n) for x, n in folded.items() if n))
        open_count = sum(state.open_count for state in states)
        return {m.JOBS: jobs.values, m.OLDEST_QUEUED: oldest.values, m.OPEN: {(): open_count}}

    def add_up(self, metric: Metric, groups: Groups, values: Floats) -> None:
        if not len(values):
            return
        known = np.isfinite(values)
        of_row = groups.of_row[known]
        sums = np.bincount(of_row, values[known])
        present = np.flatnonzero(np.bincount(of_row)).tolist()
        self._add(metric, ((groups.labels[group], sums[group]) for group in present))

    def distribute(self, metric: Metric, groups: Groups, values: Floats) -> None:
        if not len(values):
            return
        known = ~np.isnan(values)
        of_row, values = groups.of_row[known], values[known]
        count, width = len(groups.labels), len(metric.buckets) + 2
        places = of_row * width + np.searchsorted(metric.buckets, values)
        cells = np.bincount(places, minlength=count * width).reshape(count, width).astype(float)
        cells[:, -1] = np.bincount(of_row, values, count)
        present = np.flatnonzero(np.bincount(of_row)).tolist()
        self._add(metric, ((groups.labels[group], cells[group].copy()) for group in present))

    def _add(self, metric: Metric, values: Iterable[tuple[Labels, Any]]) -> None:
        now = time.monotonic()
        with self._lock:
            if now - self._expired_at > _EXPIRE_EVERY_SECONDS:
                self._expire()
            if metric not in self._series:  # a profile's, and so absent unless that is on
                self._series[metric] = Series(metric, self.max_series)
            folded = sum(self._put(metric, labels, value, now) for labels, value in values)
            if folded:
                self._put(m.DROPPED_SERIES, (metric.name,), folded, now)

    def _put(self, metric: Metric, labels: Labels, value: Any, now: float) -> bool:
        """True if it was folded."""
        kept_under = self._series[metric].add(labels, value, now)
        if self.unsent:
            self.unsent.increase(metric, kept_under, value)
        return kept_under != labels

    def _expire(self) -> None:
        self._expired_at = time.monotonic()
        for series in self._series.values():
            series.expire(self._expired_at - self._ttl)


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
