import json
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.deploy.chart import ALERTS, DASHBOARDS, ROOT
from tests.deploy.containers import PORT, Container
from tests.support.rows import lake_rows
from tests.testbed.install import installed
from tests.testbed.kubernetes import compose
from tests.testbed.receivers import promtool


@pytest.fixture(scope="module")
def services():
    """As Compose itself reads the file."""
    call = [installed(compose), "-f", ROOT / "docker-compose.yml", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"]}
    return json.loads(subprocess.check_output(call, env=environment))["services"]


def mounted(service):
    """The checkout's files by the path at which the container sees them."""
    binds = (volume for volume in service.get("volumes", []) if volume["type"] == "bind")
    return {volume["target"]: Path(volume["source"]) for volume in binds}


def option(service, name):
    return next(word.partition("=")[2] for word in service["command"] if word.startswith(name))


def test_ports_are_local_images_pinned_and_mounts_there(services):
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
        assert all(path.exists() for path in mounted(service).values())
    scaled = services["stream-svc"]
    assert "container_name" not in scaled
    assert [port.get("published") for port in scaled["ports"]] == [None]


def test_every_server_has_a_health_check_on_its_own_port(services):
    servers = {name: service for name, service in services.items() if "ports" in service}
    for name, service in servers.items():
        check = " ".join(service["healthcheck"]["test"])
        ports = [str(port["target"]) for port in service["ports"]]
        if name != "stream-svc":  # its check takes the port from a variable, and is run below
            [port] = re.findall(r"127\.0\.0\.1[:/](\d+)", check)
            assert port in ports or f":{port}," in service["environment"]["KAFKA_LISTENERS"]
    for service in services.values():
        for name, needed in service.get("depends_on", {}).items():
            assert (needed["condition"] == "service_completed_successfully") != (name in servers)
    assert {"create-topic", "s3"} <= services["stream-svc"]["depends_on"].keys()


def test_prometheus_and_grafana_find_what_their_files_name(services, tmp_path):
    files = mounted(services["prometheus"])
    assert files["/etc/prometheus/alerts.yml"] == ALERTS
    for target, source in files.items():
        (tmp_path / Path(target).name).write_bytes(source.read_bytes())
    config = tmp_path / "prometheus.yml"
    assert "rules found" in subprocess.check_output(
        [installed(promtool), "check", "config", config], text=True
    )
    [job] = yaml.safe_load(config.read_text())["scrape_configs"]
    [found_by] = job["dns_sd_configs"]
    assert (job["job_name"], found_by["names"]) == ("stream-svc", ["stream-svc"])
    assert found_by["port"] == int(PORT) == services["stream-svc"]["ports"][0]["target"]

    files = mounted(services["grafana"])

    def provisioned(kind):
        [path] = [files[t] for t in files if t.startswith(f"/etc/grafana/provisioning/{kind}/")]
        return yaml.safe_load(path.read_text())

    [source] = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    [provider] = provisioned("dashboards")["providers"]
    assert sorted(files[provider["options"]["path"]].iterdir()) == DASHBOARDS
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert files[str(home.parent)] / home.name in DASHBOARDS


def test_two_replicas_and_the_simulator_work_as_compose_would_start_them(
    services, kafka, minio, registry, tmp_path
):
    service, creator, store = services["stream-svc"], services["create-topic"], services["s3"]
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    assert all(service["environment"][key] == store["environment"][key] for key in keys)
    # Each address is taken from the server's side, so one that a client has wrong is not replaced.
    broker = option(creator, "--bootstrap-server")
    assert f"://{broker}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    lake, partitions = minio.new_lake(), int(option(creator, "--partitions"))
    registry_port = services["schema-registry"]["environment"]["KARAPACE_PORT"]
    local = {
        broker: kafka.address,
        option(creator, "--topic"): kafka.create_topic(partitions),
        f"http://s3:{store['ports'][0]['target']}": minio.endpoint,
        f"s3://{store['environment']['S3_BUCKET']}/dev": lake,
        f"http://schema-registry:{registry_port}": registry.url,
        **{store["environment"][key]: minio.variables[key] for key in keys},
    }

    def container(one):
        made = Container(tmp_path, one["command"], one.get("environment", {}), local)
        settings = " ".join([*made.command, *made.environment.values()])
        assert set(re.findall(r"([\w.-]+):\d+", settings)) == {"127.0.0.1"}
        return made

    kind, *check = service["healthcheck"]["test"]
    assert kind == "CMD"
    with ExitStack() as stack:
        replicas = [stack.enter_context(container(service)) for _ in range(2)]
        simulator = stack.enter_context(container(services["simulator"]))
        for one in replicas:
            one.wait_for(lambda one=one: one.metric("jobs", state="running"), "its share of jobs")
            one.wait_for(lambda one=one: one.passes(check), "its health check")
        for one in (simulator, *replicas):
            one.stop(int(service["stop_grace_period"].removesuffix("s")))
    copy = minio.download(lake, tmp_path / "copy")
    assert lake_rows(copy, "jobs")
    assert not lake_rows(copy, "rejects")
