"""Reads a line of JSON of any length, such as a whole array, in fragments of a bounded size."""

import json
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from stream_svc.model.event import MAX_RECORD_BYTES

WINDOW_BYTES = 2 * MAX_RECORD_BYTES
# Inside a string the quotes would be escaped, so this matches only outside of one.
_OBJECT = rb'\{\s{0,64}+"[^"\\]{0,256}+"\s{0,64}+:'
_OBJECT_START = re.compile(_OBJECT)
_TO_NEXT_SIBLING = re.compile(rb"\}[\s,]{0,64}+(?=" + _OBJECT + rb")")
_BETWEEN_OBJECTS = re.compile(rb"[\s,\]}]+")
_OVERLAP_BYTES, _TRIED_OBJECTS, _TRIED_BYTES = 512, 50, 2**16
_PARSER = json.JSONDecoder(strict=False)


class LongLine:
    def __init__(self, start: bytes, readline: Callable[[int], bytes]) -> None:
        self._window, self._readline = start, readline
        self._is_read = False

    def __bool__(self) -> bool:
        return bool(self._window) or not self._is_read

    def take(self) -> tuple[bytes, bool]:
        """The next fragment, and whether it is known to end outside of any string."""
        self._fill()
        cut = len(self._window) if self._is_read else _best_cut(self._window)
        size = cut or len(self._window)
        fragment, self._window = self._window[:size], self._window[size:]
        return fragment, bool(cut)

    def skip_record(self) -> None:
        """Pass over the rest of one that is too large to be kept."""
        while True:
            self._fill()
            if b"}" in self._window and (sibling := _TO_NEXT_SIBLING.search(self._window)):
                self._window = self._window[sibling.end() :]
                return
            if self._is_read:
                self._window = b""
                return
            self._window = self._window[-_OVERLAP_BYTES:]

    def _fill(self) -> None:
        if not self._is_read and (wanted := WINDOW_BYTES - len(self._window)) > 0:
            more = self._readline(wanted)
            self._window += more
            self._is_read = len(more) < wanted or more.endswith(b"\n")


def _best_cut(window: bytes) -> int:
    """After a sound element if possible: a malformed one that is cut would take the next along."""
    found = _OBJECT_START.finditer(window) if b"{" in window else ()
    starts = deque((match.start() for match in found), _TRIED_OBJECTS)
    for start in reversed(starts):
        if not window[max(start - 64, 0) : start].rstrip().endswith(b":"):
            with suppress(ValueError, RecursionError):
                text = window[start : start + _TRIED_BYTES].decode("latin-1")
                return start + _PARSER.raw_decode(text)[1]
    between = _BETWEEN_OBJECTS.match(window)
    return max(starts[-1] if starts else 0, between.end() if between else 0)
