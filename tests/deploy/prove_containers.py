"""The real image in real containers. They run only when named, and need podman:

pytest tests/deploy/prove_containers.py
"""

import json
import subprocess
import uuid
from contextlib import contextmanager

import pytest
import yaml

from stream_svc import __version__
from tests.deploy.chart import ROOT, pods_in, render
from tests.deploy.containers import IMAGE, PORT, replacing
from tests.publish.copies import Iceberg
from tests.support.commands import metric, values
from tests.support.events import produce, simulated
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals
from tests.testbed.process import free_port, http_get, wait_until

HARDENED = ("--read-only", "--tmpfs=/tmp", "--cap-drop=ALL", "--security-opt=no-new-privileges")
pytestmark = pytest.mark.timeout(1800)


def podman(*arguments, status=0, stdin=""):
    """What it printed, with its errors if it is meant to fail."""
    call = ["podman", *map(str, arguments)]
    done = subprocess.run(call, input=stdin, capture_output=True, text=True)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return (done.stdout + done.stderr * bool(done.returncode)).strip()


def as_flags(variables):
    return [f"--env={name}={value}" for name, value in variables.items()]


@pytest.fixture(scope="module")
def image():
    name = f"localhost/stream-svc:{__version__}"
    podman("build", "--format=docker", "--network=host", f"--tag={name}", ROOT)
    return name


@contextmanager
def running(*arguments):
    container = podman("run", "--detach", *HARDENED, "--network=host", *arguments)
    try:
        yield container
    finally:
        print(podman("logs", container))
        podman("rm", "--force", "--time=0", container)


def state_of(container):
    return json.loads(podman("inspect", container))[0]["State"]


def committed(address):
    return metric(http_get(f"http://{address}/metrics")[1], "rows_committed_total", table="events")


def test_the_install_adds_under_400_mb(image):
    base = IMAGE["FROM"]
    ours, its = (int(podman("inspect", "--format={{.Size}}", name)) for name in (image, base))
    print(f"The install adds {(ours - its) / 1e6:.0f} MB.")
    assert ours - its < 400e6


def test_the_rows_are_exact_after_a_kill_and_a_stop(image, kafka, minio, tmp_path):
    events, address = simulated(12_000), f"127.0.0.1:{free_port()}"
    topic, lake = kafka.create_topic(partitions=3), minio.new_lake()
    settings = {"BROKERS": kafka.address, "TOPIC": topic, "LAKE": lake, "HTTP": address}
    settings |= {"MEMORY_BUDGET": "128MiB", "FLUSH_INTERVAL": "1h", "FLUSH_ROWS": 2000}
    settings |= {"REORDER_WINDOW": 0}
    variables = as_flags(minio.variables | {f"STREAM_SVC_{n}": v for n, v in settings.items()})

    def has_read_all():
        lags = values(http_get(f"http://{address}/metrics")[1], "stream_svc_lag_records")
        return committed(address) and lags == [0, 0, 0]

    with running("--memory=640m", "--memory-swap=640m", *variables, image) as container:
        produce(kafka, topic, events[:6000])
        wait_until(lambda: committed(address), "a commit", 300)
        podman("healthcheck", "run", container)
        assert podman("exec", container, "id", "-u") == "10001"
        assert "Read-only" in podman("exec", container, "touch", "/x", status=1)
        produce(kafka, topic, events[6000:6300])  # too few for a flush
        podman("kill", container)
        assert podman("wait", container) == "137"

        produce(kafka, topic, events[6300:])
        podman("start", container)
        wait_until(has_read_all, "the rest", 300)
        podman("stop", "--time=45", container)
        assert (state_of(container)["ExitCode"], state_of(container)["OOMKilled"]) == (0, False)
    podman("run", "--rm", *HARDENED, "--network=host", *variables, image, "verify")
    assert_lake_equals(minio.download(lake, tmp_path / "copy"), Oracle.of_one_arrival(events))


def test_the_other_commands_have_what_they_need(image, tmp_path):
    copies = Iceberg(tmp_path)
    for path in (tmp_path, tmp_path / "catalog.db"):
        path.chmod(0o777)
    mounts = [f"--volume={tmp_path}:{tmp_path}", f"--volume={ROOT}/docs/examples:/examples:ro"]
    variables = as_flags(copies.environment | {"STREAM_SVC_LAKE": tmp_path / "lake"})

    def run(*arguments, **options):
        call = ["run", "--rm", *HARDENED, "--network=none", "--memory=1g", *mounts, *variables]
        return podman(*call, *arguments, **options)

    run(image, "ingest", "/examples/sacct.psv", "--timezone=Europe/Berlin")
    assert run(image, "query", "--output=csv", "SELECT count(*) AS n FROM jobs") == "n\n7"
    run(image, "report", f"--out={tmp_path}/report.html")
    assert "plotly.js" in (tmp_path / "report.html").read_text()
    run(image, "maintain", *copies.flags)
    assert len(copies.rows("jobs")) == 7
    assert "libprotoc" in run("--entrypoint=python", image, "-m", "grpc_tools.protoc", "--version")
    assert "EXTRAS" in run(image, "publish", "--delta=/tmp/copies", status=2)
    assert "simulate" in run(image, "demo", status=2)


def test_the_chart_s_pods_run(image, kafka, minio, tmp_path):
    events, address, name = simulated(2000), f"127.0.0.1:{free_port()}", uuid.uuid4().hex[:8]
    topic, lake, copies = kafka.create_topic(), minio.new_lake(), Iceberg(tmp_path)
    for path in (tmp_path, tmp_path / "catalog.db"):
        path.chmod(0o777)
    config = {"brokers": kafka.address, "topic": topic, "lake": lake, "iceberg": "test.batch"}
    variables = minio.variables | copies.environment
    given = {
        "config": config | {"reorder_window": 0, "flush_interval": "1s"},
        "image": {"repository": image.partition(":")[0], "pullPolicy": "Never"},
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumes": [{"name": "copies", "hostPath": {"path": str(tmp_path)}}],
        "volumeMounts": [{"name": "copies", "mountPath": str(tmp_path)}],
        "maintenance": {"enabled": True},
        "fullnameOverride": f"s{name}",
    }
    objects = render(None, yaml.safe_dump(given))

    @contextmanager
    def played(workload):
        """As a bare pod, since podman has no CronJob, and on this machine's loopback."""
        pod = {"apiVersion": "v1", "kind": "Pod"} | pods_in(objects)[workload]
        pod["metadata"] = {"name": workload}  # podman 4.3 refuses an annotation of 64 characters
        pod["spec"]["containers"][0].pop("ports", None)  # which it would want to publish
        text = yaml.safe_dump_all([objects["ConfigMap", f"s{name}"], pod])
        try:
            text = replacing({f"0.0.0.0:{PORT}": address}, text)
            podman("kube", "play", "--network=host", "-", stdin=text)
            yield f"{workload}-stream-svc"
        finally:
            print(podman("logs", f"{workload}-stream-svc", status=None))
            podman("pod", "rm", "--force", "--ignore", "--time=0", workload)

    with played(f"s{name}") as container:
        produce(kafka, topic, events)
        wait_until(lambda: committed(address) == len(events), "the rows", 300)
        assert http_get(f"http://{address}/readyz")[0] == 200
        assert podman("exec", container, "id", "-u") == "10001"
        podman("stop", "--time=45", container)
        assert state_of(container)["ExitCode"] == 0
    with played(f"s{name}-maintain") as container:
        assert podman("wait", container) == "0"
    oracle = Oracle.of_one_arrival(events)
    assert_lake_equals(minio.download(lake, tmp_path / "copy"), oracle)
    assert len(copies.rows("jobs")) == len(oracle.tables["jobs"])
