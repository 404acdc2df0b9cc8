"""Apache Kafka, MinIO and Prometheus, each bound to loopback with its data in a given folder."""

import json
import os
import subprocess
import urllib.parse
import uuid

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from pyarrow import fs

from tests.testbed import install
from tests.testbed.process import Process, free_port, http_get, wait_until

_KAFKA_PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
listeners=PLAINTEXT://{address},CONTROLLER://127.0.0.1:{controller}
controller.listener.names=CONTROLLER
log.dirs={folder}/data
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
log.retention.ms=-1
log.cleaner.backoff.ms=200
log.message.timestamp.after.max.ms=9223372036854775807
"""


class Kafka(Process):
    """One KRaft node."""

    def __init__(self, folder, cluster_id="c3RyZWFtLXN2Yy10ZXN0cw", more_properties=""):
        self.address = f"127.0.0.1:{free_port()}"
        properties = folder / "server.properties"
        properties.write_text(
            _KAFKA_PROPERTIES.format(address=self.address, controller=free_port(), folder=folder)
            + more_properties.replace("{address}", self.address)
        )
        java = [install.java(), "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        java += ["-cp", install.kafka_classpath()]
        storage = ["kafka.tools.StorageTool", "format", "-t", cluster_id]
        subprocess.run([*java, *storage, "-c", properties], check=True, capture_output=True)
        super().__init__([*java, "kafka.Kafka", properties], folder / "kafka.log")
        self._admin = None

    def is_ready(self):
        return "Kafka Server started" in self.log

    @property
    def config(self):
        """For confluent-kafka's clients."""
        return {"bootstrap.servers": self.address, "log_level": 0}

    @property
    def admin(self):
        if self._admin is None:
            self._admin = AdminClient(self.config)
        return self._admin

    def create_topic(self, partitions=1, name=None, config=None):
        name = name or f"t-{uuid.uuid4().hex[:10]}"
        self.admin.create_topics([NewTopic(name, partitions, 1, config=config or {})])[
            name
        ].result()

        def has_leaders():
            topic = self.admin.list_topics(name, timeout=10).topics[name]
            return not topic.error and len(topic.partitions) == partitions

        wait_until(has_leaders, "the topic")
        self.end_offsets(name)  # waits for each partition's leader
        return name

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result()
        wait_until(lambda: name not in self.topics(), "the topic to go")

    def recreate_topic(self, name, partitions=1):
        self.delete_topic(name)
        self.create_topic(partitions, name)

    def topics(self):
        return self.admin.list_topics(timeout=10).topics

    def end_offsets(self, topic):
        partitions = self.admin.list_topics(topic, timeout=10).topics[topic].partitions
        asked = {
            TopicPartition(topic, number): OffsetSpec.latest() for number in sorted(partitions)
        }
        answers = []

        def answered():
            futures = self.admin.list_offsets(asked).values()
            if not any(future.exception() for future in futures):
                answers.extend(future.result().offset for future in futures)
            return answers

        return wait_until(answered, "the end offsets")


class Minio(Process):
    def __init__(self, folder):
        self._data, address = folder / "data", f"127.0.0.1:{free_port()}"
        self.endpoint = f"http://{address}"
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        (self._data / "lakes").mkdir(parents=True)  # a folder here is a bucket
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "MINIO_ROOT_USER": "dummy-key",
            "MINIO_ROOT_PASSWORD": "dummy-secret",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        command = [install.minio(), "server", self._data, "--address", address]
        super().__init__(command, folder / "minio.log", environment)

    def is_ready(self):
        return http_get(f"{self.endpoint}/minio/health/cluster")[0] == 200

    def new_lake(self):
        return f"s3://lakes/{uuid.uuid4().hex[:10]}"

    def download(self, lake, folder):
        """Copy the lake's objects into a folder, with a client that is not the product's."""
        s3 = fs.S3FileSystem(
            access_key="dummy-key",
            secret_key="dummy-secret",
            region="us-east-1",
            endpoint_override=self.endpoint,
        )
        prefix = lake.removeprefix("s3://")
        for entry in s3.get_file_info(fs.FileSelector(prefix, recursive=True)):
            if entry.is_file:
                target = folder / entry.path.removeprefix(f"{prefix}/")
                target.parent.mkdir(parents=True, exist_ok=True)
                with s3.open_input_stream(entry.path) as source:
                    target.write_bytes(source.read())
        return folder


class Prometheus(Process):
    def __init__(self, folder, targets):
        self._address = f"127.0.0.1:{free_port()}"
        job = {"job_name": "stream-svc", "static_configs": [{"targets": targets}]}
        config = folder / "prometheus.yml"
        config.write_text(
            json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
        )
        command = [
            install.prometheus(),
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'tsdb'}",
            f"--web.listen-address={self._address}",
        ]
        super().__init__(command, folder / "prometheus.log")

    def is_ready(self):
        return http_get(f"http://{self._address}/-/ready")[0] == 200

    def query(self, expression):
        """Values by their label values, in the order of the label names."""
        url = f"http://{self._address}/api/v1/query?query={urllib.parse.quote(expression)}"
        series = json.loads(http_get(url)[1])["data"]["result"]
        return {
            tuple(value for _, value in sorted(one["metric"].items())): float(one["value"][1])
            for one in series
        }
