"""Live sources, with the forwarder in this process."""

import asyncio
import gzip
import json
import os
from pathlib import Path

import pytest
from aiokafka.client import AIOKafkaClient
from aiokafka.errors import KafkaConnectionError

from stream_svc.adapters import known
from stream_svc.adapters.kit.base import Adapter, Command, Translated
from stream_svc.errors import ServiceError, SettingsError
from stream_svc.forward import metrics, sorting
from stream_svc.kafka.sender import Sender
from stream_svc.model.auxiliary import PoolSnapshot
from tests.support.events import (
    T0,
    consume,
    event,
    json_lines,
    produce,
    simulated,
)
from tests.support.forwarding import append, following, forward_once, sent_to, step_until, steps


class Killed(BaseException):
    pass


def die_after_sending(monkeypatch, count):
    send = Sender.send

    async def dying(self, messages, on_outage):
        monkeypatch.setattr(Sender, "send", send)
        await send(self, messages[:count], on_outage)
        raise Killed

    monkeypatch.setattr(Sender, "send", dying)


@pytest.fixture
def queue(monkeypatch, tmp_path):
    """A scheduler whose queue is a script's output, and whose polls never replay alike."""
    script = tmp_path / "squeue"

    class Queue(Adapter):
        name, formats = "slurm", ("slurm-sacct",)

        def __init__(self, options, remarks, saved=None):
            self.seen = saved or []

        @classmethod
        def detect(cls, head):
            return None

        def read(self, piece):
            return ()

        def poll(self, now):
            yield Translated("squeue", 1, PoolSnapshot(time=now, cluster="c", jobs={"idle": 1}))
            output = yield Command((str(script), "$(a); b"), {"ADDED": "added"})
            for job in output.decode().splitlines():
                if job not in self.seen:
                    self.seen.append(job)
                    yield Translated("squeue", 1, event("held", job_id=job) | {"time": now})

        def save(self):
            return self.seen

    def answers(text):
        script.write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o755)

    monkeypatch.setattr(known, "ADAPTERS", (Queue, known.ADAPTERS[-1]))
    return answers


async def test_a_poll_runs_its_commands_with_no_shell_and_keeps_the_adapters_state(kafka, queue):
    topic = kafka.create_topic()
    queue('echo "$1"; echo $ADDED')
    await forward_once(kafka, topic, "poll:slurm")
    queue("echo added; echo new")
    await forward_once(kafka, topic, "poll:slurm")
    assert [one["job_id"] for one in sent_to(kafka, topic)[0]] == ["$(a); b", "added", "new"]
    snapshots = [json.loads(m.value()) for m in consume(kafka, topic) if m.key() == b"c"]
    assert [one["kind"] for one in snapshots] == ["pool", "pool"]


async def test_a_failed_poll_is_named_and_retried(kafka, queue):
    topic, quick = kafka.create_topic(), {"poll_interval": "10ms", "poll_timeout": "1s"}
    outcome = await forward_once(kafka, topic, "poll:slurm")
    assert "squeue is not installed" in outcome.problems[0]
    async with following(kafka, topic, "poll:slurm", **quick) as (forwarder, *_):
        for script, problem in [
            ("echo 'controller down' >&2; exit 3", "exited with 3: controller down"),
            ("sleep 60", "no answer within --poll-timeout"),
        ]:
            queue(script)
            await step_until(forwarder, lambda p=problem: p in str(forwarder.problems()))
        queue("echo 7")
        await step_until(forwarder, lambda: not forwarder.problems())
    assert steps(sent_to(kafka, topic)[0]) == [("7", "held")]


async def test_stopping_does_not_wait_for_a_poll(kafka, queue, tmp_path):
    topic, stop, pid = kafka.create_topic(), asyncio.Event(), tmp_path / "pid"
    queue(f"echo $$ > {pid}.new; mv {pid}.new {pid}; sleep 600")
    async with following(kafka, topic, "poll:slurm", stop=stop) as (forwarder, *_):
        running = asyncio.create_task(forwarder.run(follow=True))
        while not pid.exists():
            await asyncio.sleep(0.02)
        stop.set()
        await asyncio.wait_for(running, 30)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid.read_text()), 0)


@pytest.mark.parametrize("sent", [0, 3, 100])
async def test_a_round_that_was_cut_short_is_finished_exactly(
    kafka, queue, tmp_path, monkeypatch, sent
):
    topic, log = kafka.create_topic(partitions=2), tmp_path / "log"
    log.write_bytes(b'{"bad": 1}\n' + json_lines([event("running", job_id="logged")]))
    queue("seq 3")
    die_after_sending(monkeypatch, sent)
    with pytest.raises(Killed):
        await forward_once(kafka, topic, log, "poll:slurm")
    log.unlink()  # the round needs its sources no more
    log.touch()
    queue("seq 2 4")
    outcome = await forward_once(kafka, topic, log, "poll:slurm")
    events, rejects = sent_to(kafka, topic)
    assert sorted(one["job_id"] for one in events) == ["1", "2", "3", "4", "logged"]
    assert [reason.split(": ")[0] for reason in rejects] == [f"{log}:1"]
    assert outcome.records["already_sent"] == min(sent, 6)


async def test_an_acknowledgement_that_is_lost_doubles_nothing(kafka, tmp_path, monkeypatch):
    topic, log, send, lost = kafka.create_topic(), tmp_path / "log", AIOKafkaClient.send, []

    async def losing(self, node, request, **options):
        answer = await send(self, node, request, **options)
        if "Produce" in type(request).__name__ and len(lost) < 2:
            lost.append(answer)
            raise KafkaConnectionError("closed before the answer came")
        return answer

    monkeypatch.setattr(AIOKafkaClient, "send", losing)
    log.write_bytes(json_lines(simulated(6000)) + b"bad\n")
    await forward_once(kafka, topic, log)
    assert (len(lost), kafka.end_offsets(topic)) == (2, [6001])


async def test_whole_files_leave_out_what_an_earlier_call_sent_to_this_topic(
    kafka, tmp_path, monkeypatch
):
    topic, log, events = kafka.create_topic(), tmp_path / "log", simulated(60)
    log.write_bytes(json_lines(events[:50]))
    die_after_sending(monkeypatch, 20)
    with pytest.raises(Killed):
        await forward_once(kafka, topic, log)
    append(log, json_lines(events[50:]))
    outcome = await forward_once(kafka, topic, log)
    assert (outcome.records["already_sent"], kafka.end_offsets(topic)) == (20, [60])
    for resend, count in ((False, 60), (True, 120)):
        await forward_once(kafka, topic, log, resend=resend)
        assert kafka.end_offsets(topic) == [count]
    kafka.admin.delete_topics([topic])[topic].result()
    await forward_once(kafka, kafka.create_topic(name=topic), log)
    assert kafka.end_offsets(topic) == [60]


async def test_whole_files_too_large_to_sort_at_once_keep_each_jobs_order(
    kafka, tmp_path, monkeypatch
):
    monkeypatch.setattr(sorting, "SORT_BYTES", 1000)
    topic, jobs = kafka.create_topic(), [str(n) for n in range(8)]
    for name, seconds in (("succeeded", 9), ("running", 0), ("submitted", 0)):
        events = [event(name, seconds - 5 * (job == "0"), job) for job in jobs]
        (tmp_path / name).write_bytes(json_lines(events))
    paths = [tmp_path / name for name in ("succeeded", "running", "submitted")]
    await forward_once(kafka, topic, *paths, since=T0 + 5)
    assert sorted(steps(sent_to(kafka, topic)[0]), key=lambda step: step[0]) == [
        (job, name) for job in jobs[1:] for name in ("submitted", "running", "succeeded")
    ]


async def test_a_position_file_makes_repeated_calls_send_only_what_is_new(kafka, tmp_path):
    topic, log, old = kafka.create_topic(), tmp_path / "log", tmp_path / "old.gz"
    given = {"position_file": tmp_path / "position", "key_by": "job_set"}
    old.write_bytes(gzip.compress(json_lines([event("submitted", job_set="s")])))
    for name in ("running", "succeeded"):
        append(log, json_lines([event(name, 1)]))
        await forward_once(kafka, topic, old, log, **given)
    assert [message.key() for message in consume(kafka, topic)] == [b"c/s"] * 3
    with pytest.raises(SettingsError, match=f"that of the topic '{topic}'"):
        await forward_once(kafka, "another", log, **given)


async def test_a_position_of_version_1_still_opens(kafka, tmp_path):
    """Never change tests/data/position-1: users have such files."""
    source, topic, log = kafka.create_topic(), kafka.create_topic(), tmp_path / "events.log"
    for path in (Path(__file__).parents[1] / "data" / "position-1").iterdir():
        text = path.read_text().replace("/var/log/app", str(tmp_path))
        (tmp_path / path.name).write_text(text.replace("TOPIC", topic).replace("SOURCE", source))
    produce(kafka, source, [event("running", 0, "topic"), event("failed", 5, "topic")])
    later = [event("failed", 3, "rotated"), event("usage", 4, "skipped"), event("held", 4, "held")]
    append(log, json_lines(later) + b"worse\n")
    given = {"position_file": tmp_path / "position", "key_by": "job_set", "since": T0}
    await forward_once(kafka, topic, log, f"kafka:///{source}", **given)
    assert [message.key().decode() for message in consume(kafka, topic)] == [
        *("/var/log/app/events.log:5", "c/t"),
        *(f"{log}:9", "c/s", "c/held", "c/held", "c/topic"),
    ]


async def test_a_pipe_is_forwarded_as_it_is_written(kafka, tmp_path):
    topic, pipe = kafka.create_topic(), tmp_path / "pipe"
    os.mkfifo(pipe)
    async with following(kafka, topic, pipe) as parts:
        with pipe.open("wb", buffering=0) as writer:
            writer.write(json_lines([event("running")]) + b'{"cut')
            await step_until(parts.forwarder, lambda: parts.recorder.value(metrics.RECORDS, "sent"))
            assert kafka.end_offsets(topic) == [1]
            with pytest.raises(ServiceError, match="another forwarder"):
                async with following(kafka, topic, pipe):
                    pass
        await asyncio.wait_for(parts.forwarder.run(follow=True), 60)
    assert sent_to(kafka, topic)[1][0].startswith(f"{pipe}:2: ")
