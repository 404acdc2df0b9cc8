"""Follows a file by its name, through rotation and truncation."""

import asyncio
import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from stream_svc.adapters.translator import Translator
from stream_svc.files.opening import HEAD_BYTES
from stream_svc.files.reading import source_name
from stream_svc.forward import metrics
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.sources import rotation
from stream_svc.forward.sources.rotation import MARK_BYTES, Mark, OpenFile, Sibling, TailPosition
from stream_svc.forward.sources.source import ROUND_BYTES, RawInput, Source
from stream_svc.forward.sources.splitter import LONGEST_WAIT_BYTES, Splitter
from stream_svc.logs import log

_LAST_WRITES_SECONDS = 1  # other writers may not have noticed a rotation yet
_ABANDONED_SECONDS = 60


class FileTail(Source):
    def __init__(
        self,
        path: str,
        translator: Translator,
        recorder: ForwardRecorder,
        *,
        follow: bool,
        other_paths: Collection[str] = (),
    ) -> None:
        super().__init__(source_name(path), recorder)
        self._path = Path(path).absolute()
        self.key = source_name(str(self._path))
        self._translator, self._follow = translator, follow
        self._other_paths = {Path(other).resolve() for other in other_paths}
        self._file: OpenFile | None = None
        self._position = TailPosition(0)
        self._version_read: tuple[int, int] | None = None
        """The file's size and time when it was last read to its end."""
        self._has_waited = False

    async def open(self, saved: Any) -> None:
        if saved is not None:
            self._position = msgspec.convert(saved, TailPosition)
            return
        live = self._live()
        start = live.st_mtime_ns if live else time.time_ns() - 10**9
        self._position = TailPosition(start)
        for sibling in rotation.rotated(self._path, start):  # history, and not asked for
            file = rotation.opened(sibling)
            self._position.remember(file.mark(file.size))
            file.close()
        if not live:
            log.info("waiting for a file to appear", source=self.name)

    async def read(self) -> list[RawInput]:
        self.is_behind = False
        try:
            inputs = await asyncio.to_thread(self._read)
        except OSError as error:
            self._failed(f"cannot read it: {error.strerror}")
            return []
        self._works()
        return inputs

    def position(self) -> Any:
        return msgspec.to_builtins(self._position)

    async def close(self) -> None:
        if self._file:
            if not self._follow and self._file.read(self._position.mark.offset, MARK_BYTES).strip():
                log.warning("an unfinished last record is left for next time", source=self.name)
            self._file.close()

    def _read(self) -> list[RawInput]:
        position = self._position
        if not self._file or not self._file.has(position.mark):
            self._relocate()
        if not (file := self._file):
            return []
        # Asked first: once there is a successor, what is read next is all that there will be.
        live = self._live()
        is_live = live is not None and os.path.samestat(live, file.stat())
        has_successor = live and not is_live
        if self._was_copied_away(file, is_live) or (has_successor and self._moved_to_a_copy(file)):
            self.is_behind = True
            return []
        quiet_seconds = time.time() - file.stat().st_mtime
        if not is_live and (name := rotation.name_now(self._path.resolve(), file)):
            position.rotated_as = [source_name(name)]  # its successors may be named alike
        is_over = (
            not is_live
            and not (self._follow and 0 <= quiet_seconds < _LAST_WRITES_SECONDS)
            and bool((live and live.st_size) or self._unread_rotations(file))
        )
        inputs = self._next_piece(file, is_live, is_over, quiet_seconds)
        self._recorder.set(metrics.LAG_BYTES, max(file.size - position.mark.offset, 0), self.name)
        if is_over and position.mark.offset >= file.size:
            self._start_next()
            self.is_behind = True
        return inputs

    def _next_piece(
        self, file: OpenFile, is_live: bool, is_over: bool, quiet_seconds: float
    ) -> list[RawInput]:
        position, stat, count = self._position, file.stat(), ROUND_BYTES
        version = (stat.st_size, stat.st_mtime_ns)
        if version == self._version_read and position.format and self._follow and not is_over:
            return []
        splitter = Splitter(self._translator, position.format, position.line)
        while True:
            data = file.read(position.mark.offset, count)
            is_all = len(data) < count
            # A writer that does not append leaves a hole of zeros where a truncated file began.
            text = data.lstrip(b"\0") if position.format is None else data
            is_last = is_all and (is_over or self._looks_complete(data, quiet_seconds))
            # Always under one name, by which an adapter remembers a table's header.
            pieces, size = splitter.split(
                self.key, text, stat.st_mtime_ns // 1000, quiet_seconds, is_last=is_last
            )
            size += len(data) - len(text)
            if size or is_all or count > LONGEST_WAIT_BYTES:
                break
            count *= 2
        is_all &= not splitter.has_more
        mark = file.mark(position.mark.offset + size)
        tail = data[max(size - MARK_BYTES, 0) : size]
        if not file.has(position.mark) or file.read(mark.offset - len(tail), len(tail)) != tail:
            self.is_behind = True  # it was truncated meanwhile
            return []
        self._version_read = version if is_all else None
        self.is_behind = not is_all
        if is_all and size < len(data) and not (self._follow or self._has_waited):
            time.sleep(_LAST_WRITES_SECONDS)
            self.is_behind = self._has_waited = True
        if size:
            position.mark, position.line, position.format = mark, splitter.line, splitter.format
            position.modified_ns = stat.st_mtime_ns if is_live else position.modified_ns
        return list(pieces)

    def _looks_complete(self, data: bytes, quiet_seconds: float) -> bool:
        """In some formats only the next record shows that one is whole, and none may come."""
        patience = _LAST_WRITES_SECONDS if data.endswith(b"\n") else _ABANDONED_SECONDS
        return not self._follow and quiet_seconds >= patience

    def _relocate(self) -> None:
        """Open the file that has the mark, wherever it is now; else go on with the next."""
        position = self._position
        live = OpenFile(self._path) if self._live() else None
        is_in_place = live is not None and live.has(position.mark)
        if live and is_in_place and position.inode in (None, live.stat().st_ino):
            self._use(live)
            return
        moved = None
        if position.inode is not None:
            moved = rotation.find(
                self._path.resolve(), position.inode, position.mark, position.modified_ns
            )
        if live and is_in_place and not (moved and moved.stat().st_ino == position.inode):
            self._use(live)  # it was replaced by a copy of itself
            if moved:
                moved.close()
            return
        if live:
            live.close()
        if moved:
            self._use(moved)
        elif live or self._unread_rotations(None):
            if position.mark.offset:
                self._recorder.count(metrics.SOURCE_GAPS, self.name)
                log.warning(
                    "a file was truncated or replaced, and no copy is beside it: anything that it "
                    "had after this line is lost",
                    source=self.name,
                    line=position.line - 1,
                )
            self._start_next()

    def _was_copied_away(self, file: OpenFile, is_live: bool) -> bool:
        """If little or nothing was read of a file, its mark outlasts a truncation."""
        if self._position.mark.offset >= MARK_BYTES:
            return False
        unread = self._unread_rotations(None)
        if not unread or not (is_live or file.stat().st_ino in [one.inode for one in unread[1:]]):
            return False
        if not self._position.mark.offset:
            self._start_next()
            return True
        copy = rotation.opened(unread[0])
        if copy.has(self._position.mark):
            self._use(copy)
        else:
            copy.close()
        return self._file is copy

    def _moved_to_a_copy(self, file: OpenFile) -> bool:
        """Tools such as rsync replace a file by a longer copy of it."""
        live = OpenFile(self._path)
        if file.size and live.has(file.mark(file.size)) and not self._unread_rotations(file):
            self._use(live)
        else:
            live.close()
        return self._file is live

    def _start_next(self) -> None:
        position = self._position
        position.remember(position.mark)
        unread = self._unread_rotations(self._file)
        following = rotation.opened(unread[0]) if unread else OpenFile(self._path)
        position.mark = position.read_part_of(following) if unread else Mark()
        position.line = following.read(0, position.mark.offset).count(b"\n") + 1
        position.format = None
        if position.mark.offset:
            position.format = self._translator.format_of(self.key, following.read(0, HEAD_BYTES))
        position.modified_ns = unread[0].modified_ns if unread else position.modified_ns
        self._use(following)
        self._recorder.count(metrics.ROTATIONS, self.name)
        log.info("reading the next file", source=self.name, file=following.path.name)

    def _unread_rotations(self, current: OpenFile | None) -> list[Sibling]:
        live = self._live()
        taken = {stat.st_ino for stat in (live, current and current.stat()) if stat}
        is_behind = not live or live.st_ino != self._position.inode
        unread = self._position.unread_rotations(self._path.resolve(), taken, any_suffix=is_behind)
        return [sibling for sibling in unread if sibling.path not in self._other_paths]

    def _use(self, file: OpenFile) -> None:
        if self._file:
            self._file.close()
        self._file, self._position.inode, self._version_read = file, file.stat().st_ino, None

    def _live(self) -> os.stat_result | None:
        try:
            return self._path.stat()
        except FileNotFoundError:
            return None
