"""Recognizes a file after it was renamed, copied or compressed, and finds its successors."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from stream_svc.errors import SettingsError
from stream_svc.files.opening import Damage, open_plain

MARK_BYTES = 4096
_REMEMBERED_FILES = 32
_COMPRESSED = re.compile(r"\.(gz|zst)$")
_ANY_SUFFIX = r"(?!.*(?:lock|tmp|swp|pid)$).+"
_USUAL_SUFFIX = r"[._-](old\w*|\d[\dTZ._:-]*)"


class Mark(msgspec.Struct, frozen=True):
    """An offset in a file, with hashes of the file's first bytes and of those just before it."""

    offset: int = 0
    head: str = ""
    tail: str = ""


class Sibling(NamedTuple):
    path: Path
    inode: int
    modified_ns: int


class TailPosition(msgspec.Struct):
    """Where a tail is among the files that have had one name."""

    modified_ns: int
    """A rotated file that was last changed before this holds nothing new."""
    inode: int | None = None
    mark: Mark = Mark()
    line: int = 1
    format: str | None = None
    finished: list[Mark] = []
    rotated_as: list[str] = []

    def remember(self, finished: Mark) -> None:
        if finished.offset and finished not in self.finished:
            self.finished = [*self.finished, finished][-_REMEMBERED_FILES:]

    def read_part_of(self, file: "OpenFile") -> Mark:
        """A short file may have been added to after it was left."""
        marks = [mark for mark in self.finished if mark.offset < MARK_BYTES and file.has(mark)]
        return max(marks, key=lambda mark: mark.offset, default=Mark())

    def unread_rotations(
        self, path: Path, open_inodes: Collection[int], *, any_suffix: bool
    ) -> list[Sibling]:
        """Oldest first."""
        unread = []
        for sibling in rotated(path, self.modified_ns, self.rotated_as, any_suffix=any_suffix):
            if sibling.inode not in open_inodes:
                head = head_of(sibling.path)
                is_copy = head_of(path).startswith(head)  # or it is empty
                if not is_copy and not any(_is_all_read(head, mark) for mark in self.finished):
                    unread.append(sibling)
        return unread


class OpenFile:
    """A compressed one is unpacked into a temporary file. Raises OSError."""

    def __init__(self, path: Path, *, decompress: bool = False) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        self._compressed_stat = os.fstat(self._file.fileno()) if decompress else None
        if decompress:
            self._file.close()
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            with suppress(SettingsError), open_plain(str(path), lambda _: None, Damage()) as plain:
                shutil.copyfileobj(plain, self._file)

    def stat(self) -> os.stat_result:
        return self._compressed_stat or os.fstat(self._file.fileno())

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count, offset)

    def mark(self, offset: int) -> Mark:
        size = min(offset, MARK_BYTES)
        if not size:
            return Mark()
        return Mark(offset, *(xxh3_64_hexdigest(self.read(at, size)) for at in (0, offset - size)))

    def has(self, mark: Mark) -> bool:
        return self.mark(mark.offset) == mark

    def close(self) -> None:
        self._file.close()


def opened(sibling: Sibling) -> OpenFile:
    return OpenFile(sibling.path, decompress=bool(_COMPRESSED.search(sibling.path.name)))


def head_of(path: Path) -> bytes:
    """Empty if it cannot be read."""
    with suppress(SettingsError), open_plain(str(path), lambda _: None, Damage()) as plain:
        return plain.read(MARK_BYTES)
    return b""


def starts_as(head: bytes, mark: Mark) -> bool:
    return xxh3_64_hexdigest(head[: min(mark.offset, MARK_BYTES)]) == mark.head


def find(path: Path, inode: int | None, mark: Mark, not_before_ns: int) -> OpenFile | None:
    """The file beside `path` that has the mark. One that has the inode as well comes first."""
    siblings = [one for one in _siblings(path) if one.modified_ns >= not_before_ns - 10**9]
    for sibling in sorted(siblings, key=lambda one: (one.inode != inode, -one.modified_ns)):
        if mark.offset:
            # So short a start may be a header, which an unrelated file has too.
            is_likely = mark.offset >= MARK_BYTES or sibling.inode == inode
            is_likely |= path.stem in sibling.path.name and sibling.modified_ns >= not_before_ns
            is_likely = is_likely and starts_as(head_of(sibling.path), mark)
        else:
            is_likely = sibling.inode == inode and path.stem in sibling.path.name
        if is_likely:
            with suppress(OSError):
                if (file := opened(sibling)).has(mark):
                    return file
                file.close()
    return None


def name_now(path: Path, file: OpenFile) -> str | None:
    """What a file that was at `path` is called, if it is still beside it."""
    inode = file.stat().st_ino
    return next((one.path.name for one in _siblings(path) if one.inode == inode), None)


def rotated(
    path: Path, not_before_ns: int, examples: Collection[str] = (), *, any_suffix: bool = False
) -> list[Sibling]:
    """The files that are named like rotations of `path`, or like the examples; oldest first.

    With `any_suffix`, an example that adds an unusual one to the name admits every other.
    """
    patterns = [re.escape(path.name) + _USUAL_SUFFIX]
    for example in (_COMPRESSED.sub("", name) for name in examples if name != path.name):
        patterns.append(r"\d+".join(map(re.escape, re.split(r"\d+", example))))
        if any_suffix and example.startswith(path.name) and not re.fullmatch(patterns[0], example):
            patterns.append(re.escape(example[: len(path.name) + 1]) + _ANY_SUFFIX)
    named = re.compile(f"(?:{'|'.join(patterns)})(\\.gz|\\.zst)?")
    found = {one.path.name: one for one in _siblings(path, named)}
    return sorted(
        (
            one
            for name, one in found.items()
            # While it is being compressed, both are there.
            if not (_COMPRESSED.search(name) and _COMPRESSED.sub("", name) in found)
            and one.modified_ns >= not_before_ns
        ),
        key=_age,
    )


def _is_all_read(head: bytes, mark: Mark) -> bool:
    # A short mark may be of a header alone, which the next file starts with too.
    return starts_as(head, mark) and (mark.offset >= MARK_BYTES or len(head) == mark.offset)


def _age(sibling: Sibling) -> tuple[int, int, str]:
    """At equal times, a higher count is older, and a higher date is newer."""
    count = re.search(r"\.(\d{1,3})$", _COMPRESSED.sub("", sibling.path.name))
    return sibling.modified_ns, -int(count[1]) if count else 0, sibling.path.name


def _siblings(path: Path, named: re.Pattern[str] | None = None) -> Iterator[Sibling]:
    with suppress(FileNotFoundError), os.scandir(path.parent) as entries:
        for entry in entries:
            if entry.name != path.name and (not named or named.fullmatch(entry.name)):
                with suppress(OSError):
                    if entry.is_file():
                        stat = entry.stat()
                        yield Sibling(Path(entry.path), stat.st_ino, stat.st_mtime_ns)
