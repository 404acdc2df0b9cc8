"""Metrics and traces as a collector receives them, decoded with OpenTelemetry's own messages."""

from collections import defaultdict

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.commands import Service, cli, run_until_idle
from tests.support.events import event, json_lines, produce
from tests.support.rows import lake_rows
from tests.testbed.aws import Mock

LIFE = [
    event("submitted", 0, owner="alice", cpu=2, queue="q", labels={"team": "a"}),
    event("running", 10, node="n1"),
    event("running", 12, task_id="t"),
    event("succeeded", 15, task_id="t"),
    event("preempted", 20),
    event("held", 25),
    event("released", 27),
    event("running", 30, node="n2"),
    event("failed", 70, reason="oom"),
]
SPANS = [
    *(("job", 0, 70), ("queued", 0, 10), ("run", 10, 20), ("task", 12, 15)),
    *(("queued", 20, 25), ("held", 25, 27), ("queued", 27, 30), ("run", 30, 70)),
]


@pytest.fixture
def collector():
    with Mock() as server:
        server.answer = lambda _: (200, "")
        yield server


def received(collector, signal, message):
    requests = [one for one in collector.requests if one.path == f"/v1/{signal}"]
    return [message.FromString(one.body.encode("latin-1")) for one in requests]


def attributes(thing):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in thing.attributes}


def pushes(collector):
    """Each one's metrics by name."""
    requests = received(collector, "metrics", ExportMetricsServiceRequest)
    scopes = (request.resource_metrics[0].scope_metrics[0] for request in requests)
    return [{m.name.removeprefix("stream_svc_"): m for m in scope.metrics} for scope in scopes]


def traces(collector):
    """Each one's spans, by when they began and the longest first."""
    found = defaultdict(list)
    for request in received(collector, "traces", ExportTraceServiceRequest):
        for span in request.resource_spans[0].scope_spans[0].spans:
            found[span.trace_id].append(span)
    for spans in found.values():
        spans.sort(key=lambda span: (span.start_time_unix_nano, -span.end_time_unix_nano))
    return sorted(found.values(), key=lambda spans: spans[0].start_time_unix_nano)


def outline(spans):
    """Names and seconds, once it is checked that the first is the parent of the rest."""
    root, *children = spans
    assert not root.parent_span_id and all(one.parent_span_id == root.span_id for one in children)
    assert len({span.span_id for span in spans}) == len(spans)
    zero = root.start_time_unix_nano
    return [
        (one.name, (one.start_time_unix_nano - zero) / 1e9, (one.end_time_unix_nano - zero) / 1e9)
        for one in spans
    ]


def test_an_import_s_metrics_and_a_trace_for_each_use_of_an_id(collector, lake, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=hunter2")
    again = [event("submitted", 100), event("running", 101), event("succeeded", 103)]
    flags = ("--lake", lake, "--otlp", collector.url, "--otlp-traces", "--replica", "a")
    cli("ingest", "-", *flags, stdin=json_lines([*LIFE, *again]))

    first, second = traces(collector)
    assert outline(first) == SPANS
    assert outline(second) == [("job", 0, 3), ("queued", 0, 1), ("run", 1, 3)]
    assert (first[0].status.code, first[0].status.message, second[0].status.code) == (2, "oom", 0)
    job = attributes(first[0])
    assert (job["job.owner"], job["job.run_seconds"], job["job.labels.team"]) == ("alice", 50, "a")
    assert attributes(first[-1])["job.node"] == "n2"

    metrics = pushes(collector)[-1]
    finished = metrics["jobs_finished_total"].sum
    assert (finished.is_monotonic, finished.aggregation_temporality) == (True, 2)
    by_state = {attributes(point)["state"]: point.as_double for point in finished.data_points}
    assert by_state == {"failed": 1, "succeeded": 1}
    [wait] = (p for p in metrics["job_wait_seconds"].histogram.data_points if p.sum == 10)
    assert attributes(wait)["queue"] == "q"
    assert (wait.count, wait.explicit_bounds[list(wait.bucket_counts).index(1)]) == (1, 15)
    [request] = received(collector, "metrics", ExportMetricsServiceRequest)[-1:]
    resource = attributes(request.resource_metrics[0].resource)
    assert (resource["service.name"], resource["service.instance.id"]) == ("stream-svc", "a")
    assert {one.headers["x-api-key"] for one in collector.requests} == {"hunter2"}


def test_a_trace_outlives_a_restart_and_a_gauge_ends_at_zero(kafka, collector, lake, tmp_path):
    topic, flags = kafka.create_topic(partitions=2), ("--otlp", collector.url, "--otlp-traces")

    def running():
        gauges = (push["jobs"].gauge for push in pushes(collector) if "jobs" in push)
        return [point.as_double for gauge in gauges for point in gauge.data_points]

    others = [event("running", 0, str(job), queue="q") for job in range(2, 9)]
    produce(kafka, topic, [*LIFE[:-1], *others])
    run_until_idle(kafka, topic, lake, *flags)
    assert running()[-1] == 8
    collector.requests[:] = [one for one in collector.requests if one.path == "/v1/traces"]
    fast = ("--push-interval", "0.2s", "--reorder-window", "0s")
    with Service(kafka, topic, lake, tmp_path, *flags, *fast) as service:
        service.wait_for(lambda: 8 in running(), "the open jobs")
        produce(kafka, topic, [LIFE[-1], *(event("failed", 1, str(job)) for job in range(2, 9))])
        service.wait_for(lambda: running()[-1] == 0, "a gauge of 0")
        service.terminate()
    assert [outline(spans) for spans in traces(collector) if len(spans) > 2] == [SPANS]


def test_a_collector_that_refuses_costs_no_row(collector, lake):
    collector.answer = lambda _: (401, "")
    output = cli("ingest", "-", "--lake", lake, "--otlp", collector.url, stdin=json_lines(LIFE))
    assert "could not be sent to otlp" in output and "401" in output
    assert {one.path for one in collector.requests} == {"/v1/metrics"}
    assert len(lake_rows(lake, "jobs")) == 1


def test_traces_need_a_collector(lake):
    assert "needs --otlp" in cli("ingest", "-", "--lake", lake, "--otlp-traces", status=2)
