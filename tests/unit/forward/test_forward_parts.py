"""The position, job keys, --since and the naming of sources, with no broker."""

import json
import os
import time

import pytest

from stream_svc.errors import ServiceError, SettingsError
from stream_svc.forward import messages, since
from stream_svc.forward.messages import JobKeys
from stream_svc.forward.position import (
    PendingRound,
    Position,
    PositionFile,
    default_path,
    forget_old_calls,
)
from stream_svc.forward.since import SinceFilter
from stream_svc.forward.sources.arguments import parse_sources
from stream_svc.settings.forward import ForwardSettings
from tests.support.events import event


@pytest.mark.parametrize("name", ["position", "position.pending"])
@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "damaged"),
        (b'{"version": 1, "topic": "t", "sour', "damaged"),
        (b'{"version": 1, "topic": "\xff"}', "damaged"),
        (b'{"time": 1}\n', "no position"),
        (b'{"version": 2, "topic": []}', "has version 2.*upgrade"),
    ],
)
def test_a_damaged_or_newer_position_is_an_error_and_is_left_alone(
    tmp_path, name, content, problem
):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ServiceError, match=f"{name} .*{problem}"):
        PositionFile(tmp_path / "position").load("t")
    assert (tmp_path / name).read_bytes() == content


def test_a_pending_round_that_was_finished_is_not_resumed(tmp_path):
    file, position = PositionFile(tmp_path / "position"), Position(topic="t", round=4)
    file.write(position)
    file.write_pending(PendingRound(offsets={0: 1}, messages=[], then=position))
    assert file.load("t") == (position, None)


def test_a_position_has_one_holder_at_a_time(tmp_path):
    first, second = (PositionFile(tmp_path / "new" / "position") for _ in range(2))
    first.lock()
    with pytest.raises(ServiceError, match="another forwarder"):
        second.lock()
    first.unlock()
    second.lock()
    second.unlock()


def test_the_default_position_never_moves(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "relative, and so not valid")
    monkeypatch.setenv("HOME", "/home/a")
    log = "/var/log/job events.log"
    path = default_path(log, [log, "k:9092", "t"], of_whole_files=False)
    assert (
        str(path) == "/home/a/.local/state/stream-svc/forward-job-events-log-0531a6c0e2063102.json"
    )


def test_only_old_calls_are_forgotten(tmp_path):
    for name, age_days in (("forward-old.json", 91), ("forward-new.json", 89), ("other.json", 91)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, time.time() - age_days * 86400))
    forget_old_calls(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"forward-new.json", "other.json"}


def restored(saved):
    return json.loads(json.dumps(saved))


def test_a_job_keeps_its_key_through_restarts_until_its_id_is_used_again():
    saved, keys = None, []
    for one in [
        event("submitted", job_set="a"),
        event("failed", job_set="ignored"),
        event("usage"),
        event("submitted", job_set="b"),
        event("failed", task_id="1"),
        event("running"),
    ]:
        memory = JobKeys("job_set", saved)
        keys += [message.key for message in memory.messages([one])]
        saved = restored(memory.save())
    assert keys == [b"c/a"] * 3 + [b"c/b"] * 3


def test_ended_jobs_do_not_push_open_ones_out_of_the_key_memory(monkeypatch):
    monkeypatch.setattr(messages, "MAX_OPEN_JOBS", 2)
    monkeypatch.setattr(messages, "MAX_ENDED_JOBS", 2)
    memory = JobKeys("job_set")
    memory.messages([event("submitted", 0, job, job_set="s") for job in "abc"])
    memory.messages([event("failed", 0, str(n), job_set="s") for n in range(9)])
    assert {kind: list(jobs) for kind, jobs in memory.save().items()} == {
        "open": ["c/b", "c/c"],
        "ended": ["c/7", "c/8"],
    }


def test_since_defers_early_events_through_restarts_until_their_jobs_fate_is_known():
    time, saved, kept = event("held", 10)["time"], None, []
    rounds = [
        [event("running", 0, job) for job in ("old", "later", "open")],
        [event("failed", 5, "open", task_id="1"), event("failed", 9, "old")],
        [event("running", 1, "old"), event("failed", 10, "later"), event("submitted", 11, "old")],
        [],
    ]
    for events in rounds:
        gate = SinceFilter(time, saved)
        kept.append([(e["job_id"], e["event"]) for e in gate.kept(events, is_current=not events)])
        saved = restored(gate.save())
    assert kept == [
        [],
        [],
        [("later", "running"), ("later", "failed"), ("old", "submitted")],
        [("open", "running"), ("open", "failed")],
    ]


def test_since_defers_a_bounded_number_and_none_once_the_flag_is_gone(monkeypatch):
    monkeypatch.setattr(since, "MAX_DEFERRED_EVENTS", 2)
    gate, events = (
        SinceFilter(event("held", 10)["time"]),
        [event("running", 0, job) for job in "abc"],
    )
    assert gate.kept(events, is_current=False) == events[:1]
    assert SinceFilter(None, restored(gate.save())).kept([], is_current=False) == events[1:]


SECURED = {"security_protocol": "SASL_PLAINTEXT", "sasl_username": "us", "sasl_password": "ours"}


def test_another_cluster_gets_only_its_own_credentials(tmp_path):
    config = tmp_path / "theirs.toml"
    config.write_text('security_protocol="SASL_PLAINTEXT"\nsasl_username="x"\nsasl_password="y"')
    urls = ["kafka:///a", "kafka://k:1/b,a", "kafka://open/c", f"kafka://d:2/d?config={config}"]
    named = parse_sources(urls, ForwardSettings(brokers="k:1", topic="t", **SECURED))
    assert [
        (str(brokers), topics, brokers.access.login and brokers.access.login.username)
        for _, brokers, topics in named.kafka
    ] == [("k:1", ("a", "b"), "us"), ("open:9092", ("c",), None), ("d:2", ("d",), "x")]


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("poll:pbs", "unknown source poll:pbs: it must be a file"),
        ("sqs://key:s3/cret@host", "unknown source sqs://host"),
        ("kafka://host:9092", "it must be kafka://"),
        ("kafka://user:s3cret@host/t", "kafka://host/t: it must be"),
        ("kafka://host/t?password=s3cret", "it must be kafka://"),
        ("kafka://host/a b", "not a topic name"),
        ("kafka://host:port/t", "not HOST:PORT"),
        ("absent.log", "cannot read absent.log"),
        (".", "is a directory"),
    ],
)
def test_a_wrong_source_is_explained_with_no_secret(source, problem):
    with pytest.raises(SettingsError, match=problem) as raised:
        parse_sources([source], ForwardSettings(brokers="k:1", topic="t"))
    assert "cret" not in str(raised.value)
