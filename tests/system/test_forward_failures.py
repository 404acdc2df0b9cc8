"""`forward --follow` as a process, killed and cut off from Kafka.

FORWARD_KILLS=30 makes the first test a longer proof.
"""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from tests.support.commands import COMMAND, run_until_idle
from tests.support.events import event, json_lines, simulated
from tests.support.forwarding import Follower, append, sent_to
from tests.support.oracle import Oracle
from tests.support.rows import assert_lake_equals, lake_rows
from tests.testbed.process import wait_until

KILLS = int(os.environ.get("FORWARD_KILLS", "3"))


def test_killed_in_the_middle_of_rounds_it_loses_and_doubles_nothing(kafka, lake, tmp_path):
    state = Path(os.environ["XDG_STATE_HOME"])
    rng, topic, log = random.Random(1), kafka.create_topic(partitions=3), tmp_path / "events.log"
    events = simulated(1500 * (KILLS + 1))
    forwarder, interrupted = Follower(kafka, topic, tmp_path, log), 0
    for turn in range(KILLS):
        content = json_lines(events[1500 * turn : 1500 * (turn + 1)]) + b'{"bad": %d}\n' % turn
        cut, before = rng.randrange(len(content) // 2, len(content)), kafka.end_offsets(topic)
        with forwarder:
            append(log, content[:cut])
            # Before anything is sent, as Kafka takes it, or at any moment.
            if turn % 3 == 1:
                while kafka.end_offsets(topic) == before:
                    assert forwarder.child.poll() is None, forwarder.log
            else:
                while not any(state.glob("*/*.pending")) and kafka.end_offsets(topic) == before:
                    assert forwarder.child.poll() is None, forwarder.log
                time.sleep(rng.uniform(0, 0.05) * (turn % 3))
        interrupted += any(state.glob("*/*.pending"))
        append(log, content[cut:])
        log.rename(tmp_path / f"events.log-2026{turn:04}")
    append(log, json_lines(events[1500 * KILLS :]))
    with forwarder:
        forwarder.wait_for(lambda: sum(kafka.end_offsets(topic)) >= len(events) + KILLS, "the rest")
        forwarder.terminate()
    print(f"{interrupted} of {KILLS} kills were in the middle of a round")
    assert sum(kafka.end_offsets(topic)) == len(events) + KILLS
    run_until_idle(kafka, topic, lake, "--dedup-window", "1ms")
    assert_lake_equals(lake, Oracle.of_one_arrival(events))
    places = sorted((r["payload"], r["reason"].split(": ")[0]) for r in lake_rows(lake, "rejects"))
    assert places == sorted((b'{"bad": %d}' % turn, f"{log}:1501") for turn in range(KILLS))


def test_stdin_flows_as_it_is_written_beside_another_forwarder(kafka, tmp_path):
    topic = kafka.create_topic()
    command = [*COMMAND, "forward", "-", "--follow", "--brokers", kafka.address, "--topic", topic]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
        ) as piped,
        Follower(kafka, topic, tmp_path, tmp_path / "absent.log") as other,
    ):
        piped.stdin.write(json_lines([event("running")]))
        wait_until(lambda: kafka.end_offsets(topic) == [1], "the event")
        assert [other.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
        assert other.metric("records_total") == 0
        other.terminate()
        piped.send_signal(signal.SIGINT)
        assert piped.wait(60) == 0
        assert "Sent 1 event" in (said := piped.stderr.read().decode())
    assert "http=127.0.0.1:94" in said
    assert other.address not in said


def test_a_broker_that_wakes_after_the_forwarder_gave_up_gets_nothing_twice(own_kafka, tmp_path):
    topic, log, position = own_kafka.create_topic(), tmp_path / "log", tmp_path / "position"
    log.write_bytes(json_lines([event("submitted")]))
    with Follower(own_kafka, topic, tmp_path, log, "--position-file", position) as forwarder:
        forwarder.wait_for(lambda: forwarder.metric("last_round_timestamp_seconds"), "a round")
        saved = json.loads(position.read_bytes())
        own_kafka.child.send_signal(signal.SIGSTOP)  # it will find the request in its socket
        append(log, json_lines([event("running", 1)]) + b"bad\n")
        forwarder.wait_for(lambda: forwarder.get("/readyz")[0] == 503, "it to give up")
        assert forwarder.metric("unacknowledged_records") == 2
        assert json.loads(position.read_bytes()) == saved
        own_kafka.child.send_signal(signal.SIGCONT)
        forwarder.wait_for(lambda: forwarder.metric("records_total") == 3, "the round")

        own_kafka.child.send_signal(signal.SIGSTOP)
        append(log, json_lines([event("succeeded", 2)]))
        forwarder.wait_for(lambda: forwarder.metric("unacknowledged_records"), "the next round")
        forwarder.terminate()
        own_kafka.child.send_signal(signal.SIGCONT)
        forwarder.start()
        forwarder.wait_for(lambda: forwarder.metric("last_round_timestamp_seconds"), "a round")
    events, rejects = sent_to(own_kafka, topic)
    assert [one["event"] for one in events] == ["submitted", "running", "succeeded"]
    assert len(rejects) == 1
