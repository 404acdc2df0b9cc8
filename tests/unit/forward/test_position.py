import os
import time

import pytest

from stream_svc.errors import ServiceError
from stream_svc.forward.position import (
    PendingRound,
    Position,
    PositionFile,
    default_path,
    forget_old_calls,
)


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
