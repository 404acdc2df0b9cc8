import time
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from stream_svc.errors import SettingsError
from stream_svc.metrics.catalog import Metric
from stream_svc.metrics.exporters.prometheus import exposition
from stream_svc.metrics.recorder import Recorder
from tests.support.commands import metric, series
from tests.support.engine import Driver
from tests.support.events import T0, event
from tests.support.oracle import SECOND
from tests.support.tracked import Tracked


class Observed(Driver):
    def __init__(self, labels=(), max_series=1000):
        super().__init__()
        self.recorder = Recorder(labels, max_series, ttl_seconds=600)

    def collect(self, results):
        for result in results:
            self.recorder.observe(result)

    def text(self, seconds=0):
        readings = self.recorder.read([self.engine.state], (T0 + seconds) * SECOND)
        return exposition(readings, self.recorder.job_labels.values(), with_process=False).decode()


def test_one_jobs_life_in_metrics():
    observed = Observed()
    observed.send(0, event("submitted", 0, queue="q", cpu=4.0, memory_bytes=10))
    assert metric(observed.text(), "jobs", queue="q", state="queued") == 1
    assert metric(observed.text(25), "oldest_queued_job_age_seconds", cluster="c") == 25

    observed.send(1, event("running", 30), event("running", 31, task_id="t"))
    assert metric(observed.text(), "jobs") == metric(observed.text(), "jobs", state="running") == 1
    assert metric(observed.text(), "oldest_queued_job_age_seconds") is None

    observed.send(2, event("failed", 33, task_id="t"), event("preempted", 130))
    observed.send(3, event("running", 140), event("succeeded", 200))
    text = observed.text()
    assert metric(text, "jobs") is None
    assert metric(text, "events_total", event="running") == 3
    assert metric(text, "jobs_finished_total", queue="q", state="succeeded") == 1
    assert metric(text, "tasks_finished_total", queue="", state="failed") == 1
    assert (metric(text, "job_wait_seconds_count"), metric(text, "job_wait_seconds_sum")) == (1, 30)
    assert [metric(text, "job_wait_seconds_bucket", le=le) for le in ("15.0", "30.0")] == [0, 1]
    assert (metric(text, "job_run_seconds_sum"), metric(text, "task_run_seconds_sum")) == (160, 2)
    assert metric(text, "state_seconds_total", state="queued") == 40
    assert metric(text, "state_seconds_total", state="running") == 160
    assert metric(text, "resource_seconds_total", resource="cpu", outcome="preempted") == 400
    assert metric(text, "resource_seconds_total", resource="memory", outcome="succeeded") == 600
    assert metric(text, "resource_seconds_total", resource="gpu") is None


def test_an_unknown_duration_is_not_observed_as_zero():
    observed = Observed()
    observed.send(0, event("failed"))
    assert metric(observed.text(), "jobs_finished_total") == 1
    assert metric(observed.text(), "job_run_seconds_count") is None
    assert metric(observed.text(), "job_wait_seconds_count") is None


def test_extra_labels_come_from_fields_and_label_keys_and_stay_text():
    owner = 'a"b\\c\nd{}=é'
    observed = Observed(labels=("owner", "k8s.io/team", "gpu"))
    observed.send(0, event("running", owner=owner, gpu=2.0, labels={"k8s.io/team": "x"}))
    for name in ("jobs", "events_total"):
        assert metric(observed.text(), name, owner=owner, k8s_io_team="x", gpu="2") == 1


@pytest.mark.parametrize("labels", [("state",), ("le",), ("a.b", "a-b")])
def test_a_label_name_that_is_taken_is_refused(labels):
    with pytest.raises(SettingsError, match="already in use"):
        Observed(labels)


def test_series_beyond_the_cap_fold_and_totals_stay_right():
    observed = Observed(max_series=10)
    observed.send(0, *(event("submitted", 0, str(n), queue=f"q{n}") for n in range(100)))
    text = observed.text()
    for name in ("jobs", "events_total"):
        assert text.count(f"\nstream_svc_{name}{{") == 10
        assert (metric(text, name), metric(text, name, queue="_other")) == (100, 91)
    assert metric(text, "jobs", state="queued") == 100
    assert metric(text, "dropped_series_total", metric="events_total") == 90


def test_idle_series_expire_and_make_room(monkeypatch):
    observed = Observed(max_series=1)
    observed.send(0, event("failed", queue="old"))
    later = time.monotonic() + 601
    monkeypatch.setattr(time, "monotonic", lambda: later)
    observed.send(1, event("failed", 0, "2", queue="new"))
    assert metric(observed.text(), "events_total") == 1
    assert metric(observed.text(), "events_total", queue="new") == 1
    assert metric(observed.text(), "records_total") == 0


def test_long_values_are_cut_and_stay_apart():
    stream = Tracked().send(*(event("submitted", 0, end, queue="q" * 300 + end) for end in "ab"))
    queues = [sample.labels["queue"] for sample in series(stream.text(), "stream_svc_jobs")]
    assert list(map(len, queues)) == [200, 200]


def test_the_exposition_is_what_prometheus_client_would_write():
    texts = ['a"b\\c\nd', 'le=""', "", "é{},"]
    numbers = [0, 0.1, 1e6, 123456789012.5, 1e22, -3e7, float("inf"), float("nan")]
    gauge = Metric("g", "gauge", "A\\b\nc.", ("zone", "area"))
    counter, bare = Metric("c_total", "counter", "C."), Metric("bare", "counter", "B.")
    histogram = Metric("h", "histogram", "H.", ("zone", "area"), buckets=(0.5, 2e6))
    readings = {
        gauge: {(text, str(n)): n for text in texts for n in numbers},
        counter: {(): 3},
        bare: {},
        histogram: {(text, "x"): np.array([1, 2e6, 3, 7.5]) for text in texts},
    }
    families = [
        GaugeMetricFamily("stream_svc_g", gauge.doc, labels=gauge.own_labels),
        CounterMetricFamily("stream_svc_c", "C.", value=3),
        CounterMetricFamily("stream_svc_bare", "B."),
        HistogramMetricFamily("stream_svc_h", "H.", labels=histogram.own_labels),
    ]
    for labels, value in sorted(readings[gauge].items()):
        families[0].add_metric(labels, value)
    for labels in sorted(readings[histogram]):
        families[3].add_metric(labels, [("0.5", 1), ("2e+06", 2000001), ("+Inf", 2000004)], 7.5)
    expected = generate_latest(SimpleNamespace(collect=lambda: families))
    assert exposition(readings, (), with_process=False) == expected
