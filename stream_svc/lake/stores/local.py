"""A store in a directory. obstore's own never syncs, and leaves temporary files in the tables."""

import asyncio
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from stream_svc.errors import HaltError, UnavailableError
from stream_svc.together import Together

T = TypeVar("T")
_Step = Callable[[set[Path]], Any]
"""A write, or the look that follows it. It adds the folders that must be synced."""
_SCRATCH = "_meta/tmp/"
_ABANDONED_AFTER_SECONDS = 3600
_SMALL_STEP_WEIGHT, _LARGE_FILE_BYTES = 0.5, 2**20


class LocalDirectory:
    """Needs a file system with hard links: making one is the atomic put-if-absent."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._scratch = root / _SCRATCH
        self._swept = False
        self._lasting = {root}
        """The folders whose own names are known to be on the disk."""
        self._unsynced: set[Path] = set()
        """Those whose sync has failed. Until it is done, a read must not confirm their writes."""
        self._syncing_again = threading.Lock()
        self._steps = WeakKeyDictionary[asyncio.AbstractEventLoop, Together[_Step, Any]]()

    async def get(self, key: str) -> bytes | None:
        return await self._call(lambda: self._read(key, Path.read_bytes))

    async def get_part(self, key: str, start: int, length: int) -> bytes | None:
        def read(path: Path) -> bytes:
            with path.open("rb", buffering=0) as file:
                return os.pread(file.fileno(), length, start)

        return await self._call(lambda: self._read(key, read))

    async def size(self, key: str) -> int | None:
        return await self._step(lambda _: self._read(key, os.path.getsize))

    async def put_if_absent(self, key: str, data: bytes) -> bool:
        is_a_probe = key.startswith(_SCRATCH)  # of whether two at once can both win
        weight = 1 if is_a_probe else max(len(data) / _LARGE_FILE_BYTES, _SMALL_STEP_WEIGHT)
        return await self._step(partial(self._create, key, data), weight)

    async def copy(self, source: str, target: str) -> None:
        await self._step(partial(self._copy, source, target))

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
        with self._as_unavailable():
            return await asyncio.to_thread(action)

    async def _step(self, step: Callable[[set[Path]], T], weight: float = _SMALL_STEP_WEIGHT) -> T:
        """Steps that come at one moment share a thread, and one sync of each folder."""
        if (loop := asyncio.get_running_loop()) not in self._steps:
            self._steps[loop] = Together(
                lambda steps: asyncio.get_running_loop().run_in_executor(None, self._take, steps)
            )
        with self._as_unavailable():
            outcome: T | Exception = await self._steps[loop].submit(step, weight)
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

    def _take(self, steps: Sequence[_Step]) -> Any:
        """Each one's result, or its error."""
        outcomes, changed = [], set[Path]()
        for step in steps:
            try:
                outcomes.append(step(changed))
            except (OSError, HaltError) as error:
                outcomes.append(error)
        self._sync(changed)
        return outcomes

    def _sync(self, changed: set[Path]) -> None:
        # Another writer may have made a folder, and not yet have synced its parent.
        new: set[Path] = set()
        for folder in changed:
            new.update(takewhile(lambda one: one not in self._lasting, (folder, *folder.parents)))
        folders = changed | {one.parent for one in new}
        try:
            for folder in folders:
                _sync_folder(folder)
        except OSError:
            with self._syncing_again:
                self._unsynced |= folders
            raise
        self._lasting |= new

    def _sync_again(self) -> None:
        with self._syncing_again:
            for folder in self._unsynced:
                with suppress(FileNotFoundError):
                    _sync_folder(folder)
            self._unsynced.clear()

    @contextmanager
    def _as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnavailableError(f"{error.strerror}: {error.filename or self._root}") from None

    def _unless_absent(self, error: OSError) -> None:
        """A lake that has gone, as when its disk is unmounted, must not look like an empty one."""
        if not isinstance(error, FileNotFoundError) or (self._swept and not self._scratch.is_dir()):
            raise error

    def _read(self, key: str, read: Callable[[Path], T]) -> T | None:
        self._sync_again()
        try:
            return read(self._root / key)
        except OSError as error:
            self._unless_absent(error)
            return None

    def _create(self, key: str, data: bytes, changed: set[Path]) -> bool:
        if not self._swept:
            self._sweep()
        temporary = self._scratch / secrets.token_hex(12)
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            return self._link(temporary, self._root / key, changed)
        finally:
            temporary.unlink(missing_ok=True)

    def _copy(self, source: str, target: str, changed: set[Path]) -> None:
        size_bytes = (self._root / source).stat().st_size
        is_new = self._link(self._root / source, self._root / target, changed)
        # Replacing it could not be made to depend on the source still being there.
        if not is_new and (self._root / target).stat().st_size != size_bytes:
            raise HaltError(f"{target} differs from its source {source}: remove the damaged one")

    def _link(self, source: Path, target: Path, changed: set[Path]) -> bool:
        if not (folder := target.parent).is_dir():
            self._lasting -= {folder, folder.parent} - {self._root}  # somebody may have removed it
            folder.mkdir(parents=True, exist_ok=True)
        changed.add(folder)  # also if the target exists: its maker may have died before syncing
        try:
            os.link(source, target)
        except FileExistsError:
            return False
        return True

    def _sweep(self) -> None:
        """Remove what killed writers left behind."""
        _make_folder(self._scratch)
        for leftover in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if leftover.stat().st_mtime < time.time() - _ABANDONED_AFTER_SECONDS:
                    leftover.unlink()
        self._swept = True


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
