"""A store in a directory. obstore's own never syncs, and leaves temporary files in the tables."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from stream_svc.errors import HaltError, UnavailableError

T = TypeVar("T")
_ABANDONED_AFTER_SECONDS = 3600


class LocalDirectory:
    """Needs a file system with hard links: making one is the atomic put-if-absent."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._scratch = root / "_meta" / "tmp"
        self._swept = False

    async def get(self, key: str) -> bytes | None:
        return await self._call(lambda: self._read(key, Path.read_bytes))

    async def get_part(self, key: str, start: int, length: int) -> bytes | None:
        def read(path: Path) -> bytes:
            with path.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), length, start)

        return await self._call(lambda: self._read(key, read))

    async def size(self, key: str) -> int | None:
        return await self._call(lambda: self._read(key, lambda path: path.stat().st_size))

    async def put_if_absent(self, key: str, data: bytes) -> bool:
        return await self._call(lambda: self._create(key, data))

    async def copy(self, source: str, target: str) -> None:
        await self._call(lambda: self._copy(source, target))

    async def delete(self, keys: Sequence[str]) -> None:
        def unlink_all() -> None:
            for key in keys:
                (self._root / key).unlink(missing_ok=True)

        await self._call(unlink_all)

    async def children(self, folder: str) -> list[str]:
        def scan() -> list[str]:
            for _, folders, files in os.walk(self._root / folder, onerror=self._unless_absent):
                return sorted([*(f"{name}/" for name in folders), *files])
            return []

        return await self._call(scan)

    async def page(self, folder: str, after: str = "") -> tuple[list[str], bool]:
        return [key for key in await self.list(folder) if key > after], True

    async def list(self, folder: str) -> list[str]:
        def walk() -> list[str]:
            keys: list[str] = []
            for parent, _, names in os.walk(self._root / folder, onerror=self._unless_absent):
                inside = Path(parent).relative_to(self._root).as_posix()
                keys += (f"{inside}/{name}".removeprefix("./") for name in names)
            return sorted(keys)

        return await self._call(walk)

    async def _call(self, action: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(action)
        except OSError as error:
            raise UnavailableError(f"{error.strerror}: {error.filename or self._root}") from None

    def _unless_absent(self, error: OSError) -> None:
        """A lake that has gone, as when its disk is unmounted, must not look like an empty one."""
        if not isinstance(error, FileNotFoundError) or (self._swept and not self._scratch.is_dir()):
            raise error

    def _read(self, key: str, read: Callable[[Path], T]) -> T | None:
        try:
            return read(self._root / key)
        except OSError as error:
            self._unless_absent(error)
            return None

    def _create(self, key: str, data: bytes) -> bool:
        if not self._swept:
            self._sweep()
        temporary = self._scratch / secrets.token_hex(12)
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            return _link(temporary, self._root / key)
        finally:
            temporary.unlink(missing_ok=True)

    def _copy(self, source: str, target: str) -> None:
        size_bytes = (self._root / source).stat().st_size
        is_new = _link(self._root / source, self._root / target)
        # Replacing it could not be made to depend on the source still being there.
        if not is_new and (self._root / target).stat().st_size != size_bytes:
            raise HaltError(f"{target} differs from its source {source}: remove the damaged one")

    def _sweep(self) -> None:
        """Remove what killed writers left behind."""
        _make_folder(self._scratch)
        for leftover in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if leftover.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                    leftover.unlink()
        self._swept = True


def _link(source: Path, target: Path) -> bool:
    _make_folder(target.parent)
    created = True
    try:
        os.link(source, target)
    except FileExistsError:
        created = False
    _sync_folder(target.parent)  # also if it existed: its maker may have died before syncing
    return created


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
