"""Replicas on real Kafka and MinIO are killed and frozen while events flow."""

import os
import random
import signal
from contextlib import ExitStack

from tests.support.commands import Service, run_until_idle
from tests.support.events import produce, simulated, single_object
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "3"))
EVENTS_PER_ROUND = 2000


def test_the_tables_equal_the_oracles_after_kills_freezes_and_restarts(kafka, minio, tmp_path):
    rng, events = random.Random(1), simulated(ROUNDS * EVENTS_PER_ROUND)
    topic, lake = kafka.create_topic(partitions=4), minio.new_lake()
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(Service(kafka, topic, lake, tmp_path, "--flush-interval", "0s"))
            for _ in range(2)
        ]
        for number in range(ROUNDS):
            victim, survivor = rng.sample(replicas, 2)
            read_before = victim.metric("records_total")
            share = events[number * EVENTS_PER_ROUND : (number + 1) * EVENTS_PER_ROUND]
            produce(kafka, topic, share, single_object)
            victim.wait_for(lambda v=victim, n=read_before: v.metric("records_total") > n, "work")

            fault = [signal.SIGSTOP, signal.SIGKILL, signal.SIGTERM][number % 3]
            victim.child.send_signal(fault)
            survivor.wait_for(lambda s=survivor: owned(s) == 4, "the takeover")
            if fault == signal.SIGSTOP:
                victim.child.send_signal(signal.SIGCONT)
            else:
                victim.child.wait()
                victim.start()
            victim.wait_for(lambda: [owned(r) for r in replicas] == [2, 2], "the rebalance")
        for replica in replicas:
            replica.terminate()
    run_until_idle(kafka, topic, lake)
    assert_lake_equals(minio.download(lake, tmp_path / "copy"), Oracle.of_one_arrival(events))


def owned(replica):
    return replica.get("/metrics")[1].count("\nstream_svc_lag_records{")
