"""The wall clock."""

import time


def wall_micros() -> int:
    return time.time_ns() // 1000
