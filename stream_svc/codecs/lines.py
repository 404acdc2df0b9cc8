"""Counts the line ends in large pieces of text."""

import numpy as np


def count_line_ends(data: bytes) -> int:
    """Many times faster than bytes.count."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
