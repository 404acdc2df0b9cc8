"""Follows stdin or a named pipe as it is written."""

import os
import threading
import time
from typing import Any

from stream_svc.adapters.translator import Translator
from stream_svc.errors import ServiceError
from stream_svc.files.reading import source_name
from stream_svc.forward.metrics import ForwardRecorder
from stream_svc.forward.sources.source import ROUND_BYTES, RawInput, Source
from stream_svc.forward.sources.splitter import Splitter


class Pipe(Source):
    is_volatile = True

    def __init__(self, path: str, translator: Translator, recorder: ForwardRecorder) -> None:
        super().__init__(source_name(path), recorder)
        self._path, self._splitter = path, Splitter(translator)
        self._changed = threading.Condition()
        self._received, self._unfinished = bytearray(), b""
        self._received_at = time.time()
        self._is_closed = self._is_stopped = False
        self._error: OSError | None = None

    async def open(self, saved: Any) -> None:
        # A daemon, since nothing can interrupt its read.
        threading.Thread(target=self._receive, name=self.name, daemon=True).start()

    async def read(self) -> list[RawInput]:
        if self._splitter.has_more:  # the writer waits meanwhile
            self.is_behind = True
            return self._split(b"", is_last=False)
        with self._changed:
            new, is_last = bytes(self._received), self._is_closed
            self._received.clear()
            self._changed.notify()
        if self._error and not new:
            raise ServiceError(f"cannot read {self.name}: {self._error.strerror}")
        is_quiet = not (new or is_last) and self._splitter.format
        pieces = [] if is_quiet else self._split(new, is_last=is_last)
        has_more = self._splitter.has_more
        self.is_behind = has_more or (len(new) >= ROUND_BYTES and not self._is_stopped)
        self.has_ended = is_last and not has_more
        return pieces

    def _split(self, new: bytes, *, is_last: bool) -> list[RawInput]:
        data, at = self._unfinished + new, self._received_at
        pieces, size = self._splitter.split(
            self.name, data, int(at * 1e6), time.time() - at, is_last=is_last
        )
        self._unfinished = data[size:]
        return list(pieces)

    async def stop_receiving(self) -> None:
        self._is_stopped = True

    def _receive(self) -> None:
        try:
            descriptor = 0 if self._path == "-" else os.open(self._path, os.O_RDONLY)
            while data := os.read(descriptor, 2**16):
                with self._changed:
                    self._received += data
                    self._received_at = time.time()
                    self._changed.wait_for(lambda: len(self._received) < ROUND_BYTES)
        except OSError as error:
            self._error = error
        else:
            self._is_closed = True
