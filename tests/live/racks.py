"""Proves that `run --client-rack` reads from a follower, exactly, and outlives that follower.

Run it with `python -m pytest tests/live/racks.py`. It starts two brokers.
"""

import re

from confluent_kafka.admin import NewTopic

from tests.support.commands import Service
from tests.support.events import event, produce
from tests.support.rows import lake_rows
from tests.testbed.process import wait_until
from tests.testbed.servers import Kafka

SELECTOR = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector\n"


def test_a_replica_reads_from_the_follower_in_its_rack(tmp_path_factory, tmp_path, lake):
    first, second = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("second")
    with Kafka(first, more_properties=f"{SELECTOR}broker.rack=a\n") as leader:
        [voters] = re.findall(
            r"controller.quorum.voters=.*", (first / "server.properties").read_text()
        )
        only_a_broker = f"{voters}\nprocess.roles=broker\nnode.id=2\nbroker.rack=b\n"
        follower = Kafka(
            second, more_properties=f"{SELECTOR}{only_a_broker}listeners=PLAINTEXT://{{address}}\n"
        )
        leader.admin.create_topics([NewTopic("__consumer_offsets", 1, replica_assignment=[[1]])])
        with follower:
            topic = NewTopic("jobs", 1, replica_assignment=[[1, 2]])
            leader.admin.create_topics([topic])["jobs"].result()
            wait_until(lambda: leader.end_offsets("jobs") == [0], "the topic")
            flags = ("--client-rack", "b", "--reorder-window", "0s", "--log-level", "debug")
            with Service(leader, "jobs", lake, tmp_path, *flags) as service:
                for sent in range(1, 21):
                    if sent == 11:
                        assert "Failed fetch" not in service.log
                        follower.kill()
                    produce(leader, "jobs", [event("failed", 0, str(sent))])
                    service.wait_for_metric("records_total", sent, result="accepted")
                assert "Failed fetch messages from 2" in service.log
                service.terminate()
    assert sorted(int(job["job_id"]) for job in lake_rows(lake, "jobs")) == list(range(1, 21))
