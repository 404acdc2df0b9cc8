"""The process itself: how it allocates memory, and how it ends."""

import ctypes
import os
import platform
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Each batch reuses what the last one freed, so handing that back at once only costs page faults.
_GLIBC = {_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 32 * 2**20, _M_TRIM_THRESHOLD: 64 * 2**20}
_JEMALLOC = "narenas:1,dirty_decay_ms:2000"


def exit_on_ctrl_c(tidy_up: Callable[[], None]) -> None:
    """At once, which is safe at any point. asyncio would wait for a read of stdin to return."""

    def interrupted(*_: object) -> None:
        tidy_up()
        os.write(2, b"Interrupted. To finish, run the same command again.\n")
        os._exit(128 + signal.SIGINT)

    signal.signal(signal.SIGINT, interrupted)


def exit_with(status: int) -> NoReturn:
    if "obstore" in sys.modules:
        # Its threads abort the process if one calls into Python while that is shutting down.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)


def share_one_heap() -> None:
    """By default each thread keeps what it frees, which nearly doubles the peak."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's, which would only spin
    if sys.platform == "linux":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
        os.environ.setdefault("JE_ARROW_MALLOC_CONF", _JEMALLOC)
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        for parameter, value in _GLIBC.items():
            ctypes.CDLL(None).mallopt(parameter, value)
