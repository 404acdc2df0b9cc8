"""The process itself: its memory, its terminal, and how it ends."""

import ctypes
import gc
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import click

from stream_svc.escaping import inert

if TYPE_CHECKING:
    from stream_svc.files.progress import Display

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Each batch reuses what the last one freed, so handing that back at once only costs page faults.
_GLIBC = {_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 32 * 2**20, _M_TRIM_THRESHOLD: 64 * 2**20}
_JEMALLOC = "narenas:1,dirty_decay_ms:2000"


@contextmanager
def interruptible_display() -> Iterator["Display"]:
    """Ctrl-C exits at once, which is always safe. asyncio would wait for a read of stdin."""
    from stream_svc.files.progress import Display

    def interrupted(*_: object) -> None:
        display.close()
        os.write(2, b"Interrupted. To finish, run the same command again.\n")
        os._exit(128 + signal.SIGINT)

    with Display() as display:
        signal.signal(signal.SIGINT, interrupted)
        yield display


def exit_with(status: int) -> NoReturn:
    if "obstore" in sys.modules:
        # Its threads abort the process if one calls into Python while that is shutting down.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()  # or Python would search all that is loaded for cycles, several times
    sys.exit(status)


def share_one_heap() -> None:
    """By default each thread keeps what it frees, which nearly doubles the peak.

    Call it before pyarrow is imported.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's, which would only spin
    if sys.platform == "linux":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
        os.environ.setdefault("JE_ARROW_MALLOC_CONF", _JEMALLOC)
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        for parameter, value in _GLIBC.items():
            ctypes.CDLL(None).mallopt(parameter, value)


def say(*lines: str, on_stderr: bool = True) -> None:
    """A line can quote a user's text or a file's name, which must not drive the terminal."""
    for line in lines:
        click.echo(inert(line), err=on_stderr)
