"""Chooses how memory is allocated. Call it before pyarrow is imported."""

import ctypes
import os
import platform
import sys

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """By default each thread keeps what it frees, which nearly doubles the peak."""
    if sys.platform == "linux":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
        os.environ.setdefault("JE_ARROW_MALLOC_CONF", "narenas:1")
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
