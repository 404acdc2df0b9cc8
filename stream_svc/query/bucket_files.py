"""Lets pyarrow read ranges of a bucket's files through the client that the lake is opened with."""

import atexit
import io
import time
from functools import lru_cache, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa
from obstore.exceptions import BaseError
from obstore.store import AzureStore
from pyarrow import fs

from stream_svc.backoff import Backoff
from stream_svc.lake.store import MANY
from stream_svc.lake.stores.clients import Client, cause_of, client_at, says_no_such_object

T = TypeVar("T")
_TAIL_BYTES = 64 * 2**10
"""What pyarrow reads first, in the hope that it holds the footer."""
_LONGEST_PAUSE_SECONDS, _PATIENCE_SECONDS = 4, 10
_with_pyarrow: WeakValueDictionary[int, Any] = WeakValueDictionary()


@fs.FileSystemHandler.register
class BucketFiles:
    """As much of a handler as a dataset of known files uses."""

    def __init__(self, url: str) -> None:
        self.root = url.partition("://")[2].rstrip("/")
        self._bucket = client_at(url)
        # pyarrow opens a file again for each row group. A lake's files never change.
        self._tail_of = lru_cache(2 * MANY)(partial(_tail, self._bucket))

    def get_type_name(self) -> str:
        return "bucket"

    def normalize_path(self, path: str) -> str:
        return path

    def open_input_file(self, path: str) -> Any:
        key = path.removeprefix(f"{self.root}/")
        return pa.PythonFile(_lent(_File(self._bucket, key, *self._tail_of(key))), "r")


class _File(io.RawIOBase):
    def __init__(self, bucket: Client, key: str, tail: bytes, size: int) -> None:
        self._bucket, self._key, self._tail, self._size = bucket, key, tail, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._position = self._size if size < 0 else min(start + size, self._size)
        tail_start = self._size - len(self._tail)
        if start >= min(tail_start, end):
            return self._tail[start - tail_start : end - tail_start]
        return _get(self._bucket, self._key, (start, end))[0]

    def read_buffer(self, size: int) -> memoryview:
        return _lent(memoryview(self.read(size)))


def _lent(thing: T) -> T:
    _with_pyarrow[id(thing)] = thing
    return thing


@atexit.register
def _wait_for_pyarrow() -> None:
    """Its threads abort the process if one frees a Python object while Python is shutting down."""
    for _ in range(100):
        is_done = not _with_pyarrow
        time.sleep(0.02)  # even so: the last thread may be halfway through freeing
        if is_done:
            return


def _tail(bucket: Client, key: str) -> tuple[bytes, int]:
    if not isinstance(bucket, AzureStore):
        return _get(bucket, key, {"suffix": _TAIL_BYTES})
    # Azure cannot count from the end. Most files are small, so their start is all of them.
    start, size = _get(bucket, key, (0, _TAIL_BYTES))
    return (start, size) if len(start) == size else _get(bucket, key, (size - _TAIL_BYTES, size))


def _get(bucket: Client, key: str, span: Any) -> tuple[bytes, int]:
    """The bytes, and the size of the whole file."""
    backoff = Backoff(_LONGEST_PAUSE_SECONDS, _PATIENCE_SECONDS)
    while True:
        try:
            answer = bucket.get(key, options={"range": span})
            size = answer.meta["size"]
            return bytes(answer.bytes()), size
        except (BaseError, OSError) as error:
            if says_no_such_object(error):
                raise FileNotFoundError(f"the lake has no file {key}") from None
            if backoff.is_exhausted:
                raise OSError(f"cannot read the lake: {cause_of(error)}") from None
        time.sleep(backoff.next_pause_seconds())
