"""The outputs and the profiles, with real receivers."""

import re
import time
from contextlib import ExitStack
from urllib.parse import unquote

import pytest

from tests.support.commands import Service, cli, metric, run_until_idle, series, values
from tests.support.events import T0, event, json_lines, produce
from tests.support.rows import lake_rows
from tests.support.tracked import worked_example
from tests.testbed.install import installed
from tests.testbed.receivers import Carbon, StatsdExporter, promtool_complaints

AWKWARD = "a.b c,d|e;f=g\n~é"
SNAPSHOT = {
    "kind": "pool",
    "time": T0,
    "jobs": {"idle": 4},
    "slots": [{"name": "slot1@a.org", "cpu_used": 3}, {"name": f"slot1@{AWKWARD}", "cpu_used": 2}],
}
ALL_PROFILES = ["--compat", "jqueuer,icecube,condor-graphite,armada"]


@pytest.fixture
def carbon(tmp_path_factory):
    with installed(lambda: Carbon(tmp_path_factory.mktemp("carbon"))) as server:
        yield server


@pytest.fixture
def statsd(tmp_path_factory):
    with installed(lambda: StatsdExporter(tmp_path_factory.mktemp("statsd"))) as server:
        yield server


def in_carbon(carbon, name, /, **tags):
    """The sum of the last values of the matching series."""
    total = 0
    for path, value in carbon.stored().items():
        stored_name, *pairs = path.split(";")
        stored_tags = {key: unquote(text) for key, text in (pair.split("=") for pair in pairs)}
        total += value if stored_name == name and tags.items() <= stored_tags.items() else 0
    return total


@pytest.mark.parametrize("protocol", ["pickle", "text"])
def test_ingest_pushes_every_profile_before_it_exits(protocol, carbon, statsd, lake, tmp_path):
    records = json_lines([*worked_example(), SNAPSHOT, event("held", 0, "x", queue=AWKWARD)])
    graphite = carbon.pickle if protocol == "pickle" else f"tcp+text://{carbon.text}"
    outputs = [
        "--graphite",
        graphite,
        "--dogstatsd",
        statsd.address,
        "--metrics-file",
        tmp_path / "m",
    ]
    cli("ingest", "-", "--lake", lake, *ALL_PROFILES, *outputs, stdin=records)

    expected = {"condor.a.org.cpus": 3, "condor.total.cpus": 5, "condor.total.jobsidle": 4}
    carbon.wait_for(lambda: expected.items() <= carbon.stored().items(), "the reporter's paths")
    carbon.wait_for(lambda: in_carbon(carbon, "stream_svc.jobs", queue=AWKWARD) == 1, "a tag")
    carbon.wait_for(lambda: in_carbon(carbon, "stream_svc.job_run_seconds_sum") == 1200, "a sum")

    statsd.wait_for(lambda: values(statsd.exposition(), "stream_svc_jobs", state="held"), "gauges")
    received = statsd.exposition()
    assert values(received, "jqueuer_service_replicas_needed", experiment_id="e") == [8]
    assert sum(values(received, "jqueuer_job_running_timestamp_count")) == 40
    assert sum(values(received, "condor_job_count_total", usage="goodput")) == 20
    assert unquote(series(received, "stream_svc_jobs", state="held")[0].labels["queue"]) == AWKWARD
    assert not any(values(received, "statsd_exporter_sample_errors_total"))
    assert not any(values(received, "statsd_exporter_events_conflict_total"))
    assert values(received, "statsd_exporter_tag_errors_total") == [0]

    # Only the names that IceCube's exporter forces: hours, and labels in its own case.
    forced = r'condor_job_\w+ (use base unit "seconds" instead of "hours"|.* not .camelCase.)'
    complaints = promtool_complaints((tmp_path / "m").read_text())
    assert [line for line in complaints if not re.fullmatch(forced, line)] == []

    assert "Rows added to" + f" {lake}: none" in cli(
        "ingest", "-", "--lake", lake, *ALL_PROFILES, stdin=records
    )
    assert [len(lake_rows(lake, name)) for name in ("slots", "job_sets", "armada_events")] == [
        2,
        1,
        141,
    ]


def send_by_job_set(kafka, topic, job_set):
    """The worked example, as if its 600 s had just gone."""
    shift = int(time.time()) - 600 - T0
    declared, *events = worked_example(job_set)
    records = [declared | {"time": T0 + shift, "deadline_at": T0 + 1800 + shift}]
    records += [one | {"time": one["time"] + shift * 10**6} for one in events]
    records += [event("running", shift + 600, f"{job_set}50")]
    produce(kafka, topic, records, key=f"c/{job_set}")


def test_two_replicas_give_right_totals_and_micados_queries_survive_a_stop(
    kafka, carbon, statsd, prometheus_for, lake, tmp_path
):
    topic, sets = kafka.create_topic(partitions=2), ["a", "b", "c", "d"]
    flags = ["--graphite", carbon.pickle, "--dogstatsd", statsd.address, "--push-interval", "0.5s"]

    def assert_totals(replicas, expected):
        for (name, state), total in expected.items():
            outputs = {
                "Prometheus": lambda n=name, s=state: sum(
                    r.metric(n, state=s) or 0 for r in replicas
                ),
                "Graphite": lambda n=name, s=state: in_carbon(carbon, f"stream_svc.{n}", state=s),
                "DogStatsD": lambda n=name, s=state: metric(statsd.exposition(), n, state=s) or 0,
            }
            for output, read in outputs.items():
                replicas[0].wait_for(lambda r=read, t=total: r() == t, f"{name} in {output}")

    with ExitStack() as stack:
        replicas = [
            stack.enter_context(
                Service(kafka, topic, lake, tmp_path, "--compat", "jqueuer", *flags)
            )
            for _ in range(2)
        ]
        for replica in replicas:
            replica.wait_for(
                lambda r=replica: len(series(r.get("/metrics")[1], "stream_svc_lag_records")) == 1,
                "its partition",
            )
        prometheus = stack.enter_context(prometheus_for(*(replica.address for replica in replicas)))
        for job_set in sets:
            send_by_job_set(kafka, topic, job_set)
        assert_totals(replicas, {("jobs", "queued"): 316, ("jobs_finished_total", "succeeded"): 80})
        assert all(replica.metric("jobs") for replica in replicas)
        assert promtool_complaints(replicas[0].get("/metrics")[1]) == []

        replicas.pop().terminate()
        produce(kafka, topic, [event("failed", time.time() - T0, "a50")], key="c/a")
        for job_set in sets[1:]:
            ending = event("cancelled", time.time() - T0, f"{job_set}50")
            produce(kafka, topic, [ending], key=f"c/{job_set}")
        assert_totals(replicas, {("jobs", "running"): 0, ("jobs", "queued"): 316})
        for job_set in sets:
            for query, expected in {
                "count(jqueuer_job_added{E})": {(): 100},
                "count(jqueuer_job_accomplished{E} == 1)": {(): 20},
                "count(jqueuer_job_failed{E})": {(): 1} if job_set == "a" else {},
                "count(jqueuer_job_running{E} == 1)": {},
                "count(jqueuer_job_running{E} == 0)": {(): 21},
                "avg(jqueuer_task_accomplished_duration{E})": {(): 30},
            }.items():
                query = query.replace("E", f'experiment_id="{job_set}"')
                prometheus.wait_for(lambda q=query, e=expected: prometheus.query(q) == e, query)
        assert replicas[0].metric("job_sets_spread_total") == 0


def test_the_sender_reconnects_and_pushes_once_more_at_a_clean_exit(kafka, carbon, lake, tmp_path):
    topic = kafka.create_topic()
    carbon.kill()
    with Service(
        kafka, topic, lake, tmp_path, "--graphite", carbon.pickle, "--push-interval", "0.2s"
    ) as service:
        produce(kafka, topic, [event("running")])
        service.wait_for(lambda: lake_rows(lake, "events"), "the row")
        service.wait_for(lambda: service.metric("push_dropped_total", sink="graphite"), "a count")
        carbon.start()
        carbon.wait_for(lambda: in_carbon(carbon, "stream_svc.jobs") == 1, "the gauge")
        service.terminate()
    produce(kafka, topic, [event("running", 0, "2")])
    run_until_idle(kafka, topic, lake, "--graphite", carbon.pickle, "--push-interval", "1h")
    carbon.wait_for(lambda: in_carbon(carbon, "stream_svc.jobs") == 2, "the last push")
