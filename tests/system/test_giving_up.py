"""A command that ends by itself reports a long outage, and finishes when it is run again."""

import os
import resource

from tests.support.commands import COMMAND, Command, cli, run_until_idle
from tests.support.events import as_json, consume, produce, simulated
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals
from tests.testbed.fake_s3 import error

EVENTS = simulated(300)
LINES = b"\n".join(map(as_json, EVENTS))
BRIEFLY = ("--give-up-after", "0.3s")


def on_a_full_disk(*arguments):
    """No file may pass 4 KiB, which the start-up probe does not notice."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    return cli(*arguments, *BRIEFLY, status=1, preexec_fn=limit)


def test_ingest_and_compact_report_a_full_disk(lake, tmp_path):
    (path := tmp_path / "events.jsonl").write_bytes(LINES)
    for command in (("ingest", path, "--flush-rows", 100), ("compact", "--older-than", "0s")):
        output = on_a_full_disk(*command, "--lake", lake)
        assert "the lake stayed unavailable: File too large" in output
        cli(*command, "--lake", lake)
    assert_lake_equals(lake, Oracle.of_one_arrival(EVENTS))
    cli("verify", "--lake", lake)


def test_run_until_idle_reports_a_store_that_stays_away(kafka, fake_s3):
    topic, lake = kafka.create_topic(), fake_s3.new_lake()
    produce(kafka, topic, EVENTS)
    fake_s3.intercept = lambda _, key: error(507, "XMinioStorageFull") if "staged" in key else None
    output = run_until_idle(kafka, topic, lake, *BRIEFLY, status=1)
    assert "the lake stayed unavailable: XMinioStorageFull" in output


def test_forward_reports_a_topic_that_stays_away(kafka, tmp_path):
    topic, pipe = kafka.create_topic(), tmp_path / "pipe"
    os.mkfifo(pipe)
    where = ["--brokers", kafka.address, "--topic", topic]
    with Command([*COMMAND, "forward", pipe, *where, *BRIEFLY], tmp_path / "log") as forward:
        with pipe.open("wb") as writing:  # it is opened once the forwarder has connected
            kafka.admin.delete_topics([topic])[topic].result()
            writing.write(LINES)
        assert forward.child.wait(120) == 1
    assert "Kafka stayed unavailable" in forward.log
    assert not consume(kafka, kafka.create_topic(name=topic))
