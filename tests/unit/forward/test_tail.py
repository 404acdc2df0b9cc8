"""Following a file, with no broker. Each scenario runs both live and across a restart."""

import gzip
import json
import os
import random
import shutil

import pytest

from stream_svc.adapters.chunks import joined
from stream_svc.adapters.kit.base import Options
from stream_svc.adapters.translator import Translator
from stream_svc.errors import ServiceError
from stream_svc.forward import metrics
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.sources import splitter
from stream_svc.forward.sources import tail as tail_module
from stream_svc.forward.sources.daily import DailyTail
from stream_svc.forward.sources.tail import FileTail
from tests.support.events import event, json_lines
from tests.support.forwarding import append


class Tail:
    def __init__(self, path, restarts):
        self.path, self._restarts, self.recorder = path, restarts, ForwardRecorder()
        self._source = self._saved = None
        self.jobs, self.rejects = [], []
        self._written = 0

    def lines(self, count):
        """The next events, whose job ids count up."""
        self._written += count
        return json_lines(event("held", job_id=str(n)) for n in range(self._written)[-count:])

    def write(self, count, path=None):
        append(path or self.path, self.lines(count))

    def beside(self, suffix):
        return self.path.with_name(self.path.name + suffix)

    def rotate(self):
        """As logrotate does."""
        for number in (3, 2, 1):
            if self.beside(f".{number}").exists():
                self.beside(f".{number}").replace(self.beside(f".{number + 1}"))
        self.path.replace(self.beside(".1"))
        self.path.touch()

    async def read(self):
        if self._restarts or not self._source:
            await self.close()
            self._translator = Translator(Options(), None, {})
            kind = DailyTail if self.path.is_dir() else FileTail
            self._source = kind(str(self.path), self._translator, self.recorder, follow=True)
            await self._source.open(self._saved)
        while True:
            for piece in await self._source.read():
                items = self._translator.adapter(piece.format).read(piece)
                chunk = joined(self._translator.chunks(items, 0))
                self.jobs += map(int, chunk.events["job_id"].to_pylist())
                rows = chunk.rejects.to_pylist()
                self.rejects += [(os.path.basename(r["source"]), r["source_offset"]) for r in rows]  # noqa: PTH119
            if not self._source.is_behind:
                break
        self._saved = json.loads(json.dumps(self._source.position()))

    async def has_everything_once(self):
        await self.read()
        await self.read()
        assert (self.jobs, self.rejects) == (list(range(self._written)), [])

    async def close(self):
        if self._source:
            await self._source.close()


@pytest.fixture(params=[False, True], ids=["live", "restarted"])
async def tail(request, tmp_path, monkeypatch):
    monkeypatch.setattr(tail_module, "_LAST_WRITES_SECONDS", 0)
    tail = Tail(tmp_path / "events.log", restarts=request.param)
    yield tail
    await tail.close()


# Nothing, less than the part of a file that is hashed, and more.
sizes = pytest.mark.parametrize("size", [0, 2, 100])


async def begun(tail, size):
    tail.path.touch()
    if size:
        tail.write(size)
    await tail.read()


@sizes
@pytest.mark.parametrize("name", ["events.log.1", "events.log.old", "events-2026.log", "kept"])
async def test_a_renamed_file_is_read_to_its_end_before_the_new_one(tail, size, name):
    if not size and "events" not in name:
        size = 1  # an empty file is known by its name as well, since inodes are used again
    await begun(tail, size)
    tail.write(2)
    renamed = tail.path.replace(tail.path.with_name(name))
    await tail.read()
    tail.path.touch()
    await tail.read()
    tail.write(2, renamed)  # the writer has not opened the new file yet
    tail.write(3)
    await tail.has_everything_once()


@sizes
async def test_several_rotations_between_reads_lose_nothing_and_leave_history_alone(tail, size):
    tail.beside(".1").write_bytes(json_lines([event("held", job_id="999")]))
    tail.beside(".other-host").write_bytes(json_lines([event("held", job_id="998")]))
    await begun(tail, size)
    for _ in range(2):
        for count in (2, 100, 1):
            tail.write(count)
            tail.rotate()
        append(tail.beside(".other-host"), json_lines([event("held", job_id="997")]))
        await tail.has_everything_once()


@pytest.mark.parametrize("pattern", ["events-{}.log", "events.log-2026010{}", "events.log.x{}y"])
async def test_rotations_are_known_by_the_name_that_the_first_got(tail, pattern):
    await begun(tail, 2)
    for number in range(3):
        tail.write(2)
        tail.path.replace(tail.path.with_name(pattern.format(number)))
    tail.write(1)
    await tail.has_everything_once()


async def test_a_late_write_to_a_file_that_was_left_does_not_repeat_it(tail):
    await begun(tail, 2)
    tail.rotate()
    tail.write(1)
    await tail.read()
    tail.write(1, tail.beside(".1"))
    tail.rotate()
    tail.write(1)
    await tail.has_everything_once()


async def test_an_unusual_name_does_not_let_in_other_files_for_ever(tail):
    await begun(tail, 2)
    tail.path.replace(tail.beside(".bak"))
    tail.beside(".lock").write_text("123\n")
    tail.write(1)
    await tail.read()
    tail.beside(".other-host").write_bytes(json_lines([event("held", job_id="998")]))
    tail.path.write_bytes(b"")
    await tail.has_everything_once()


@sizes
async def test_rotated_files_may_be_compressed(tail, size):
    await begun(tail, size)
    for number in (2, 1):
        tail.write(70)
        packed = tail.beside(f".{number}.gz")
        packed.write_bytes(gzip.compress(tail.path.read_bytes()))
        shutil.copystat(tail.path, packed)
        tail.path.unlink()
    tail.write(1)
    await tail.has_everything_once()


@sizes
@pytest.mark.parametrize("regrown", [1, 300])
async def test_copytruncate_is_finished_from_the_copy(tail, size, regrown):
    await begun(tail, size)
    for suffix in (".2", ".1"):
        tail.write(3)
        shutil.copy(tail.path, tail.beside(suffix))
        tail.path.write_bytes(b"")
    tail.write(regrown)
    await tail.has_everything_once()
    assert tail.recorder.value(metrics.SOURCE_GAPS, str(tail.path)) == 0


@sizes
async def test_a_copy_is_not_read_again(tail, size):
    await begun(tail, size)
    tail.write(2)
    shutil.copy(tail.path, tail.beside(".1"))
    await tail.has_everything_once()
    tail.path.write_bytes(b"")
    await tail.has_everything_once()
    tail.write(2)
    await tail.has_everything_once()


@pytest.mark.parametrize("regrown", [1, 5, 300])
async def test_a_truncated_file_is_read_from_its_start_and_the_gap_is_counted(tail, regrown):
    await begun(tail, 5)
    tail.path.write_bytes(tail.lines(regrown))
    await tail.has_everything_once()
    assert tail.recorder.value(metrics.SOURCE_GAPS, str(tail.path)) == 1


async def test_a_writer_that_keeps_its_offset_after_a_truncation(tail):
    with tail.path.open("wb", buffering=0) as writer:
        writer.write(tail.lines(3))
        await tail.read()
        os.truncate(tail.path, 0)
        writer.write(tail.lines(2))
    await tail.has_everything_once()


@pytest.mark.parametrize("size", [2, 100])
async def test_a_file_that_is_replaced_by_a_longer_copy_goes_on(tail, size):
    await begun(tail, size)
    tail.beside(".new").write_bytes(tail.path.read_bytes() + tail.lines(2))
    tail.beside(".new").replace(tail.path)
    await tail.has_everything_once()


async def test_a_file_and_its_folder_may_come_later(tail):
    tail.path = tail.path.parent / "later" / "events.log"
    await tail.read()
    tail.path.parent.mkdir()
    tail.write(2)
    tail.rotate()
    tail.write(2)
    await tail.has_everything_once()


async def test_a_link_may_be_pointed_at_the_next_file(tail):
    first, second = tail.path.with_name("a"), tail.path.with_name("b")
    tail.write(2, first)
    tail.path.symlink_to(first)
    await tail.read()
    tail.write(1, first)
    tail.write(1, second)
    tail.path.unlink()
    tail.path.symlink_to(second)
    await tail.has_everything_once()


async def test_rejects_have_their_files_own_line_numbers(tail):
    await begun(tail, 2)
    append(tail.path, b'\n{"cut\n')
    await tail.read()
    append(tail.path, tail.lines(1) + b'{"half')
    await tail.read()
    assert tail.rejects == [("events.log", 4)]
    tail.rotate()
    append(tail.path, tail.lines(1) + b"nonsense\n")
    await tail.read()
    assert tail.rejects[1:] == [("events.log", 6), ("events.log", 2)]
    assert tail.jobs == [0, 1, 2, 3]


LAYOUTS = {
    "lines": lambda events: json_lines(events).decode(),
    "windows": lambda events: "\ufeff" + json_lines(events).decode().replace("\n", "\r\n\r\n"),
    "indented": lambda events: "".join(json.dumps(one, indent=2) + "\n" for one in events),
    "flush left": lambda events: "".join(json.dumps(one, indent=0) for one in events),
    "array": lambda events: json.dumps(events, indent=2),
    "one line": lambda events: json.dumps(events, ensure_ascii=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_a_half_written_record_waits_wherever_it_is_cut(tmp_path, layout):
    tail = Tail(tmp_path / "events.json", restarts=False)
    events = [
        event("held", job_id=str(n), labels={"é": '}\n{"'}, hosts=["a"], cpu=1e-7, gpu=None)
        for n in range(3)
    ]
    for byte in LAYOUTS[layout](events).encode():
        append(tail.path, bytes([byte]))
        await tail.read()
    await tail.close()
    assert (tail.jobs, tail.rejects) == ([0, 1, 2], [])


async def test_a_backlog_comes_in_bounded_pieces_and_an_endless_record_is_given_up(
    tail, monkeypatch
):
    monkeypatch.setattr(tail_module, "ROUND_BYTES", 1000)
    for module in (tail_module, splitter):
        monkeypatch.setattr(module, "LONGEST_WAIT_BYTES", 4000)
    tail.write(50)
    append(tail.path, b'{"name": "' + b"x" * 9000 + b"\n")
    tail.write(50)
    await tail.read()
    assert tail.jobs == list(range(100))
    assert set(tail.rejects) == {("events.log", 51)}


async def test_without_follow_a_half_written_line_waits_until_the_file_is_abandoned(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(tail_module, "_LAST_WRITES_SECONDS", 0)
    log = tmp_path / "log"
    log.write_bytes(json_lines([event("held")]) + b'{"cut')
    source = FileTail(str(log), Translator(Options(), None, {}), ForwardRecorder(), follow=False)
    await source.open(None)
    assert [piece.first_line for _ in range(2) for piece in await source.read()] == [1]
    os.utime(log, (0, 0))
    assert [piece.stream.read() for piece in await source.read()] == [b'{"cut']
    await source.close()


async def test_an_unknown_format_is_an_error_once_the_file_is_quiet(tail):
    tail.path.write_text("a title\n")
    await tail.read()
    os.utime(tail.path, (0, 0))
    with pytest.raises(ServiceError, match="unknown format"):
        await tail.read()


@pytest.mark.parametrize("seed", range(12))
async def test_any_mix_of_writes_rotations_and_reads(tail, seed):
    rng, turns = random.Random(seed), 0
    await begun(tail, 0)
    for _ in range(30):
        action = rng.choice(["write", "write", "read", "rename", "copytruncate"])
        if action == "write":
            tail.write(rng.choice([1, 3, 80]))
        elif action == "read":
            await tail.read()
        else:
            turns += 1
            keep = shutil.move if action == "rename" else shutil.copy
            keep(tail.path, tail.beside(f"-2026{turns:04}"))
            tail.path.write_bytes(b"")
    tail.write(1)
    await tail.has_everything_once()


@sizes
@pytest.mark.parametrize("days", [1, 3])
async def test_a_folder_of_daily_files_is_followed_from_its_newest(tail, size, days):
    tail.path.mkdir()
    (history := tail.path / "20261230").write_bytes(json_lines([event("held", job_id="-1")]))
    os.utime(history, (1, 1))
    (today := tail.path / "20261231").touch()
    tail.write(size, today)
    await tail.read()
    tail.write(2, today)
    for day in range(1, days + 1):
        tail.write(3, tail.path / f"2027010{day}")
    await tail.has_everything_once()
    tail.write(2, tail.path / "20270109")
    await tail.has_everything_once()
