import asyncio
import json
import subprocess
import sys
import typing
from datetime import UTC, datetime

import numpy as np
import pytest

from stream_svc.client import AsyncProducer, EventFields, EventName, Producer, StateName
from stream_svc.model.event import FIELDS
from stream_svc.model.lifecycle import EVENTS, SNAPSHOT_STATES
from tests.support.commands import run_until_idle
from tests.support.events import consume, read_single_object
from tests.support.rows import lake_rows
from tests.testbed.process import free_port


def sent(kafka, topic, *fields):
    events = (read_single_object(message.value()) for message in consume(kafka, topic))
    return [tuple(one[name] for name in fields) for one in events]


def python(program):
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    return done


def test_its_types_follow_the_schema():
    assert set(typing.get_args(EventName)) == set(EVENTS)
    assert set(EventFields.__annotations__) == FIELDS.keys() - {"job_id", "event", "from_snapshot"}
    assert set(typing.get_args(StateName)) == set(SNAPSHOT_STATES)


def test_it_loads_no_columnar_library():
    loaded = python("import sys, stream_svc.client; print(*sys.modules)").stdout.split()
    assert "aiokafka" in loaded
    assert not {"pyarrow", "numpy", "polars"} & set(loaded)


def test_each_compression_is_what_kafka_stores_and_reaches_the_lake(kafka, lake):
    topic, codecs = kafka.create_topic(partitions=5), ("none", "gzip", "snappy", "lz4", "zstd")
    folder, stored = kafka.log_path.parent / "data", []
    for codec in codecs:
        before = {log: log.stat().st_size for log in folder.glob(f"{topic}-*/*.log")}
        with Producer(kafka.address, topic, compression=codec) as producer:
            for job in range(20):  # together they are more than one request may hold
                producer.send("failed", f"{codec}-{job}", name="x" * 60_000)
            assert producer.flush(60)
        batches = (log.read_bytes()[size:] for log, size in before.items())
        stored.append({batch[22] & 7 for batch in batches if batch})  # the codec's number
    assert stored == [{0}, {1}, {2}, {3}, {4}]
    run_until_idle(kafka, topic, lake)
    assert len(lake_rows(lake, "jobs")) == 20 * len(codecs)
    with pytest.raises(ValueError, match="compression is 'zip'"):
        Producer(kafka.address, topic, compression="zip")


def test_a_job_and_its_tasks_reach_the_lake(kafka, lake):
    topic = kafka.create_topic(partitions=3)
    with Producer(kafka.address, topic, cluster="lab") as producer:
        producer.send("submitted", 7, time=datetime(2026, 1, 1, tzinfo=UTC), cpu=2)
        with producer.job(7, queue="q") as job:
            job.send("usage", memory_used_bytes=5)
            with job.task("good"):
                pass
            with pytest.raises(KeyError), job.task("bad"):
                raise KeyError("secret")
    assert (producer.sent, producer.buffered, producer.dropped) == (8, 0, 0)
    assert {message.key() for message in consume(kafka, topic)} == {b"lab/7"}
    run_until_idle(kafka, topic, lake)
    [row] = lake_rows(lake, "jobs")
    assert (row["state"], row["cpu"], row["peak_memory_bytes"]) == ("succeeded", 2, 5)
    assert row["submitted_at"] == 1_767_225_600 * 10**6
    tasks = {t["task_id"]: (t["state"], t["queue"], t["labels"]) for t in lake_rows(lake, "tasks")}
    assert tasks == {
        "good": ("succeeded", "q", {}),
        "bad": ("failed", "q", {"exception": "KeyError"}),
    }


@pytest.mark.parametrize(
    ("error", "ending"),
    [
        (SystemExit(0), ("succeeded", 0)),
        (SystemExit(3), ("failed", 3)),
        (SystemExit("message"), ("failed", 1)),
        (KeyboardInterrupt(), ("cancelled", None)),
    ],
)
def test_the_way_out_of_the_block_gives_the_ending(kafka, error, ending):
    topic = kafka.create_topic()
    with pytest.raises(type(error)), Producer(kafka.address, topic) as producer, producer.job(1):
        raise error
    assert sent(kafka, topic, "event", "exit_code") == [("running", None), ending]


async def test_the_async_producer_keys_by_job_set(kafka):
    topic = kafka.create_topic()
    async with AsyncProducer([kafka.address], topic, key_by="job_set") as producer:
        assert await producer.send("submitted", "1", job_set="s")
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0), producer.job("1", job_set="s"):
                await asyncio.Event().wait()
        assert await producer.flush(30)
    assert sent(kafka, topic, "event") == [("submitted",), ("running",), ("cancelled",)]
    assert {message.key() for message in consume(kafka, topic)} == {b"default/s"}


def test_a_job_sets_declaration_goes_under_its_events_key(kafka, caplog):
    topic, deadline = kafka.create_topic(), datetime(2030, 1, 1, tzinfo=UTC)
    with Producer(kafka.address, topic, cluster="lab", key_by="job_set") as producer:
        assert producer.declare_job_set("s", time=1e9, deadline_at=deadline, replicas_max=4)
        assert not producer.declare_job_set("s", replicas_min=5, replicas_max=4)
    [message] = consume(kafka, topic)
    assert message.key() == b"lab/s"
    assert json.loads(message.value()) == {
        "kind": "job_set",
        "time": 10**15,
        "cluster": "lab",
        "job_set": "s",
        "deadline_at": 1_893_456_000 * 10**6,
        "replicas_max": 4,
    }
    assert "key_by" not in caplog.text
    with Producer(kafka.address, topic) as producer:
        assert producer.declare_job_set("a")
        assert producer.declare_job_set("b")
    assert caplog.text.count("key_by='job_set'") == 1


def test_a_jobs_own_cluster_holds_for_its_whole_block(kafka):
    topic = kafka.create_topic()
    with Producer(kafka.address, topic) as p, p.job(1, cluster="other") as job, job.task(1):
        pass
    assert sent(kafka, topic, "cluster") == [("other",)] * 4


def test_numpy_numbers_and_an_overlong_reason_do_not_cost_the_event(kafka):
    topic = kafka.create_topic()
    with Producer(kafka.address, topic) as producer:
        producer.send("failed", np.int64(5), cpu=np.float32(0.5), reason="x" + "é" * 70_000)
    assert sent(kafka, topic, "job_id", "cpu", "reason") == [("5", 0.5, "x" + "é" * 32_767)]


def test_an_invalid_event_is_counted_and_logged_and_raises_nothing(caplog):
    with Producer(f"127.0.0.1:{free_port()}", "t") as producer:
        assert not producer.send("runing", "1")
        assert not producer.send("running", "1", cpu=object())
    assert producer.dropped == 2
    assert "did you mean 'running'" in caplog.text


@pytest.mark.parametrize("bound", [{"max_buffered_events": 10}, {"max_buffered_bytes": 700}])
def test_with_no_broker_it_buffers_within_its_bound_and_counts_the_rest(bound, caplog):
    producer = Producer(f"127.0.0.1:{free_port()}", "t", **bound)
    accepted = [producer.send("running", f"{n:05}") for n in range(100)]
    assert accepted == [True] * 10 + [False] * 90
    assert not producer.flush(0.5)
    assert (producer.buffered, producer.dropped) == (10, 90)
    producer.close(0)
    assert (producer.sent, producer.buffered, producer.dropped) == (0, 0, 100)
    assert not producer.send("running", "after")
    assert len(caplog.records) <= 4


def test_what_it_buffered_in_an_outage_arrives_in_order(own_kafka):
    topic = own_kafka.create_topic()
    with Producer(own_kafka.address, topic) as producer:
        producer.send("running", 0)
        assert producer.flush(30)
        own_kafka.kill()
        for job in range(1, 100):
            producer.send("running", job)
        assert not producer.flush(0.5)
        own_kafka.start()
        assert producer.flush(90)
    assert producer.dropped == 0
    assert list(dict.fromkeys(sent(own_kafka, topic, "job_id"))) == [(str(n),) for n in range(100)]


def test_a_forked_child_and_an_unclosed_producer_both_deliver(kafka):
    topic = kafka.create_topic()
    python(f"""
import os
from stream_svc.client import Producer
producer = Producer("{kafka.address.replace("127.0.0.1", "localhost")}", "{topic}")
producer.send("running", "before")
assert producer.flush(30)
if os.fork():
    assert os.wait()[1] == 0
else:
    producer.send("running", "child")
""")
    assert sent(kafka, topic, "job_id") == [("before",), ("child",)]


def test_a_program_with_no_broker_ends_normally_and_briefly():
    done = python(f"""
from stream_svc.client import Producer
with Producer("127.0.0.1:{free_port()}", "t").job(1):
    print("worked")
""")
    assert done.stdout == "worked\n"
    assert len(done.stderr.splitlines()) == 2
    assert "2 dropped" in done.stderr
