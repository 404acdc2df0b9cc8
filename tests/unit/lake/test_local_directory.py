"""Writes to a directory that come at one moment are done together, and answered one by one."""

import asyncio
import errno

import pytest

from stream_svc.errors import UnavailableError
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


def test_it_serves_one_event_loop_after_another(tmp_path):
    directory = local.LocalDirectory(tmp_path)
    assert [asyncio.run(directory.put_if_absent("key", b"x")) for _ in range(2)] == [True, False]
