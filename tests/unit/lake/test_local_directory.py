"""Writes to a directory that come at one moment are done together, and answered one by one."""

import asyncio
import errno
import os
import shutil
import threading
from contextlib import suppress

import pytest

from stream_svc.errors import HaltError, UnavailableError
from stream_svc.lake.opening import open_lake
from stream_svc.lake.store import Store
from stream_svc.lake.stores import local


@pytest.fixture
async def directory(tmp_path):
    await (directory := local.LocalDirectory(tmp_path)).put_if_absent("first", b"1")
    return directory


@pytest.fixture
def synced(directory, tmp_path, monkeypatch):
    """Each folder that is synced, with what it then holds."""
    found = []

    def note(folder):
        found.append((str(folder.relative_to(tmp_path)), {one.name for one in folder.iterdir()}))

    monkeypatch.setattr(local, "_sync_folder", note)
    return found


async def test_a_write_is_answered_only_once_all_of_its_path_is_synced(directory, synced):
    async def write(name):
        assert await directory.put_if_absent(f"a/b/{name}", b"x")
        lasting = {(folder, one) for folder, names in synced for one in names}
        assert {(".", "a"), ("a", "b"), ("a/b", name)} <= lasting

    await asyncio.gather(*map(write, "12345"))
    assert sorted(folder for folder, _ in synced) == [".", "a", "a/b"]


async def test_what_a_killed_writer_left_unsynced_is_synced(directory, synced, tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "copy").write_bytes(b"1")
    await directory.copy("first", "a/copy")
    assert sorted(folder for folder, _ in synced) == [".", "a"]


async def test_one_failure_leaves_the_others_their_own_answers(directory):
    created, missing, taken, size = await asyncio.gather(
        directory.put_if_absent("new", b"x"),
        directory.copy("nowhere", "copy"),
        directory.put_if_absent("new", b"other"),
        directory.size("first"),
        return_exceptions=True,
    )
    assert (created, type(missing), taken, size) == (True, UnavailableError, False, 1)
    assert await directory.get("new") == b"x"


async def test_a_failed_sync_fails_every_write_that_needed_it(directory, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(local, "_sync_folder", fail)
    writes = (directory.put_if_absent(name, b"x") for name in "12")
    answers = await asyncio.gather(*writes, return_exceptions=True)
    assert list(map(type, answers)) == [UnavailableError] * 2


async def test_a_read_back_confirms_no_write_whose_sync_has_failed(directory, synced, monkeypatch):
    note, failures = local._sync_folder, [OSError(errno.EMFILE, "Too many open files")] * 3

    def fail_at_first(folder):
        if failures:
            raise failures.pop()
        note(folder)

    async def write(folder):
        assert await Store(directory, print).create(f"{folder}/commit", b"x")
        assert (folder, {"commit"}) in synced

    monkeypatch.setattr(local, "_sync_folder", fail_at_first)
    await asyncio.gather(*map(write, "12345"))


async def test_a_folder_that_is_made_again_is_synced_again(directory, synced, tmp_path):
    await directory.put_if_absent("table/date/1", b"x")
    shutil.rmtree(tmp_path / "table")
    synced.clear()
    await directory.put_if_absent("table/date/2", b"x")
    assert sorted(folder for folder, _ in synced) == [".", "table", "table/date"]


async def test_a_write_that_gets_no_thread_fails_and_does_not_hang(directory, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="thread"):
        patch.setattr(asyncio.get_running_loop(), "run_in_executor", refuse)
        await asyncio.wait_for(directory.put_if_absent("key", b"x"), 10)


async def test_a_file_system_whose_links_are_not_atomic_is_refused(tmp_path, monkeypatch):
    two_at_once = threading.Barrier(2)

    def look_and_then_copy(source, target):
        if target.exists():
            raise FileExistsError
        if source.read_bytes() == b"racer":
            with suppress(threading.BrokenBarrierError):
                two_at_once.wait(1)
        shutil.copyfile(source, target)

    monkeypatch.setattr(os, "link", look_and_then_copy)
    with pytest.raises(HaltError, match="not atomic"):
        await open_lake(str(tmp_path))


def test_it_serves_one_event_loop_after_another(tmp_path):
    directory = local.LocalDirectory(tmp_path)
    assert [asyncio.run(directory.put_if_absent("key", b"x")) for _ in range(2)] == [True, False]
