"""The Compose file on podman, with the testbed's servers in place of the five other images.

It runs only when named, as root on Debian, after prove_containers.py has built the image. It takes
the file's fixed ports, so give it a network of its own:

unshare --net sh -c 'ip link set lo up && pytest tests/deploy/prove_compose.py'
"""

import json
import os
import sysconfig
from pathlib import Path

import pytest

from stream_svc import __version__
from tests.deploy.chart import ROOT
from tests.deploy.prove_containers import podman
from tests.testbed import install, kubernetes
from tests.testbed.process import Process, http_get, wait_until
from tests.testbed.seaweedfs import weed

IMAGE, PROJECT = f"localhost/stream-svc:{__version__}", "stream-svc-proof"
JAVA = "java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp '/jars/*'"
# Kafka's image makes its properties of the variables in the same way.
BROKER = f"""
env | sed -n 's/^KAFKA_\\([^=]*\\)=/\\L\\1\\E=/p' |
  sed ':a; s/^\\([^=]*\\)_/\\1./; ta' > /tmp/properties
{JAVA} kafka.tools.StorageTool format --ignore-formatted -t "$CLUSTER_ID" -c /tmp/properties
exec {JAVA} kafka.Kafka /tmp/properties
"""
# The testbed's release does not yet create the bucket that S3_BUCKET names.
STORE = """
until curl -fs -X PUT --aws-sigv4 aws:amz:us-east-1:s3 "http://127.0.0.1:8333/$S3_BUCKET" \\
  --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"; do sleep 2; done &
exec /weed "$@"
"""
# kafka-topics.sh is not among the testbed's jars, so only its arguments are used.
CREATE_TOPIC = """
import sys
from confluent_kafka.admin import AdminClient, NewTopic
pairs = [word[2:].split("=", 1) for word in sys.argv[2:] if "=" in word]
given, config = dict(pairs), dict(v.split("=") for k, v in pairs if k == "config")
admin = AdminClient({"bootstrap.servers": given["bootstrap-server"]})
if given["topic"] not in admin.list_topics(timeout=300).topics:
    topic = NewTopic(given["topic"], int(given["partitions"]), 1, config=config)
    admin.create_topics([topic])[given["topic"]].result()
"""


def stand_ins():
    def of(entrypoint, *mounts, **more):
        """This machine's own programs give the health checks their curl and wget."""
        own = ["/usr", "/etc/alternatives", *map(str, Path("/etc").glob("java-*"))]
        volumes = [f"{mount}:ro" for mount in (*(f"{path}:{path}" for path in own), *mounts)]
        words = [word.replace("$", "$$") for word in entrypoint]
        return {"image": IMAGE, "user": "0", "entrypoint": words, "volumes": volumes} | more

    unchecked = {"healthcheck": {"disable": True}}
    prometheus = ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
    return {
        "kafka": of(["sh", "-ec", BROKER], f"{install.kafka_classpath()[:-2]}:/jars"),
        "create-topic": {
            "image": IMAGE,
            "entrypoint": ["python", "-c", CREATE_TOPIC],
            "environment": {"PYTHONPATH": "/packages"},
            "volumes": [f"{sysconfig.get_path('platlib')}:/packages:ro"],
        }
        | unchecked,
        "s3": of(["sh", "-c", STORE, "weed"], f"{weed()}:/weed"),
        "schema-registry": of(["sleep", "infinity"], stop_signal="SIGKILL", **unchecked),
        "prometheus": of(["/server", *prometheus], f"{install.prometheus()}:/server", command=[]),
        "stream-svc": {"image": IMAGE},
        "simulator": {"image": IMAGE},
    }


@pytest.mark.timeout(1800)
def test_the_stack_comes_up_scales_and_answers_a_query(tmp_path):
    override, socket = tmp_path / "stand-ins.json", tmp_path / "podman.sock"
    override.write_text(json.dumps({"services": install.installed(stand_ins)}))
    call = [kubernetes.compose(), "-p", PROJECT, "-f", ROOT / "docker-compose.yml", "-f", override]
    environment = {"PATH": os.environ["PATH"], "DOCKER_HOST": f"unix://{socket}"}

    def compose(*arguments):
        with Process([*call, *arguments], tmp_path / "compose.log", environment) as process:
            wait_until(lambda: check_health() or process.child.poll() is not None, "Compose", 900)
            assert process.child.returncode == 0, process.log
            return process.log

    def check_health():
        """podman leaves that to systemd, which need not be there."""
        running = podman("ps", "--format={{.Names}} {{.Status}}", f"--filter=name={PROJECT}")
        for name, status in (line.split(maxsplit=1) for line in running.splitlines()):
            if "(healthy)" not in status:
                podman("healthcheck", "run", name, status=None)

    def answer(query):
        status, text = http_get(f"http://127.0.0.1:9090/api/v1/query?query={query}")
        found = json.loads(text)["data"]["result"] if status == 200 else []
        return sum(float(one["value"][1]) for one in found)

    service = ["podman", "system", "service", "--time=0", f"unix://{socket}"]
    with Process(service, tmp_path / "podman.log") as engine:
        engine.wait_for(socket.exists, "its socket")
        try:
            up = ["up", "--detach", "--no-build", "--pull=never", "--scale=stream-svc=2"]
            compose(*up, "simulator", "prometheus")
            wait_until(lambda: answer("up") == 2, "Prometheus to find both replicas", 300)
            wait_until(lambda: answer("stream_svc_rows_committed_total"), "a commit", 300)
            query = ["query", "--output=csv", "SELECT count(*) > 0 AS has_rows FROM events"]
            assert "has_rows\ntrue" in compose("run", "--rm", "--no-deps", "stream-svc", *query)
        finally:
            print(compose("logs", "--tail=15"))
            compose("down", "--volumes", "--timeout=5")
