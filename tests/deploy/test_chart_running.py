"""The real commands, with the arguments, variables, files and probes that the chart renders."""

import json
from urllib.request import Request, urlopen

import pytest
import trustme

from stream_svc.cli.main import commands
from stream_svc.settings.loading import COMMANDS, load_settings
from tests.deploy.chart import EXAMPLES, pods_in, render
from tests.deploy.containers import PORT, Container, replacing
from tests.publish.copies import Delta
from tests.query.lakes import ingest, life
from tests.support.rows import lake_rows
from tests.testbed.process import http_get


class Pod(Container):
    """Does the kubelet's part. `secrets` has each Secret's keys and values, by its name."""

    def __init__(self, objects, name, folder, local, secrets):
        self._spec = pods_in(objects)[name]["spec"]
        self._container, *_ = self._spec["containers"]
        volumes, files, paths = {one["name"]: one for one in self._spec["volumes"]}, {}, {}
        for mount in self._container["volumeMounts"]:
            volume = volumes[mount["name"]]
            claim = volume.get("persistentVolumeClaim", {}).get("claimName")
            path = folder / (claim or f"{name}-{volume['name']}") / mount.get("subPath", "")
            path.mkdir(parents=True, exist_ok=True)
            if "emptyDir" not in volume:
                paths[mount["mountPath"]] = path
            if "configMap" in volume:
                files[path] = objects["ConfigMap", volume["configMap"]["name"]]["data"]
            elif "secret" in volume:
                files[path] = secrets[volume["secret"]["secretName"]]
        variables = {}
        for source in self._container.get("envFrom", []):
            variables |= secrets[source["secretRef"]["name"]]
        for one in self._container.get("env", []):
            if key := one.get("valueFrom", {}).get("secretKeyRef"):
                variables[one["name"]] = secrets[key["name"]][key["key"]]
            else:
                variables[one["name"]] = one["value"]
        super().__init__(folder, self._container["args"], variables, local | paths)
        for path, texts in files.items():
            for file, text in texts.items():
                (path / file).write_text(replacing(self.local, text))

    def wait_for_probes(self):
        ports = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            get = self._container[probe]["httpGet"]
            assert ports[get["port"]] == int(PORT)
            url = f"http://{self.address}{get['path']}"
            self.wait_for(lambda url=url: http_get(url)[0] == 200, probe)

    def delete(self):
        self.stop(self._spec["terminationGracePeriodSeconds"])


def test_a_forwarder_the_service_and_compaction_work_as_rendered(kafka, minio, tmp_path):
    values = "{config: {reorder_window: 0}, compaction: {enabled: true, olderThan: 0s}}"
    objects, lake = render("forwarders", values), minio.new_lake()
    local = {
        "kafka:9092": kafka.address,
        "job-events": kafka.create_topic(),
        "s3://lakes/jobs": lake,
    }

    def pod(name):
        return Pod(objects, name, tmp_path, local, {"lake-credentials": minio.variables})

    forwarder, service = pod("stream-svc-forward-htcondor"), pod("stream-svc")
    assert "AWS_SECRET_ACCESS_KEY" not in forwarder.environment
    event = {"time": "2026-09-21T14:00:00", "job_id": "1", "event": "failed"}
    (tmp_path / "condor-logs" / "EventLog").write_text(json.dumps(event) + "\n")
    with forwarder, service:
        forwarder.wait_for_probes()
        service.wait_for_probes()
        service.wait_for(lambda: service.metric("jobs_finished_total") == 1, "the event")
        forwarder.delete()
        service.delete()
    assert any((tmp_path / "stream-svc-forward-htcondor").iterdir())  # its position
    with pod("stream-svc-compact") as compaction:
        assert compaction.child.wait(60) == 0, compaction.log
    [job] = lake_rows(minio.download(lake, tmp_path / "copy"), "jobs")
    assert (job["cluster"], job["ended_at"]) == ("pool", 1_789_992_000_000_000)  # 12:00 UTC


def test_maintenance_and_publish_work_as_rendered(tmp_path):
    lake, copies = tmp_path / "stream-svc-lake" / "lake", Delta(tmp_path)
    values = f"""
        config: {{delta: {copies.folder}, keep: {{rejects: 30d}}}}
        publish: {{enabled: true}}
    """
    for number, job in enumerate(("publish", "maintain"), 1):
        ingest(lake, life(job, (0, "running"), (1, "failed")))
        with Pod(render("local-lake", values), f"stream-svc-{job}", tmp_path, {}, {}) as pod:
            assert pod.child.wait(90) == 0, pod.log
        assert len(copies.rows("jobs")) == number


def test_a_local_lake_is_on_the_claimed_volume(kafka, tmp_path):
    objects = render("local-lake")
    local = {"kafka:9092": kafka.address, "job-events": kafka.create_topic()}
    with Pod(objects, "stream-svc", tmp_path, local, {}) as service:
        service.wait_for_probes()
        with Container(tmp_path, ["verify"], service.environment, {}) as by_kubectl_exec:
            assert by_kubectl_exec.child.wait(60) == 0, by_kubectl_exec.log
        service.delete()
    [claim] = [name for kind, name in objects if kind == "PersistentVolumeClaim"]
    assert (tmp_path / claim / "lake" / "_meta" / "lake.json").exists()


def test_the_site_serves_the_claimed_lake_with_its_files_to_the_proxy(tmp_path):
    lake = tmp_path / "stream-svc-lake" / "lake"
    ingest(lake, life("1", (0, "running"), (1, "failed"), cpu=100, account="physics"))
    with Pod(
        render("site"), "stream-svc-site", tmp_path, {"10.244.0.0/16": "127.0.0.1"}, {}
    ) as pod:
        url = f"http://{pod.address}/api/usage?by=faculty"
        pod.wait_for(lambda: http_get(url)[0] == 401, "the site")
        with urlopen(Request(url, headers={"X-Forwarded-User": "ann"})) as answer:
            [row] = json.load(answer)["rows"]
        assert (row["faculty"], row["cost"]) == ("science", 2)
        pod.delete()


@pytest.mark.parametrize("example", EXAMPLES)
def test_every_pod_s_command_accepts_its_settings_and_finds_its_secrets(example, tmp_path):
    secrets = {
        "lake-credentials": {},
        "event-hubs": {"connection-string": "Endpoint=sb://my-namespace"},
        "redis": {"password": "of-redis"},
        "kafka-login": {"password": "of-kafka"},
        "kafka-ca": {"ca.crt": trustme.CA().cert_pem.bytes().decode()},
    }
    objects = render(example)
    for name in pods_in(objects):
        pod = Pod(objects, name, tmp_path, {}, secrets)
        _, command, *arguments = pod.command
        flags = commands.commands[command].make_context(command, arguments).params
        given = {name: value for name, value in flags.items() if value not in (None, ())}
        load_settings(COMMANDS[command], given, pod.environment)
