"""Turns Kafka timestamps into stamps that the arrival clock can trust."""

import numpy as np

from stream_svc.columnar.arrays import UNKNOWN, Ints
from stream_svc.model.event import MICROS_PER_SECOND

TRUSTED_STEP = 60 * MICROS_PER_SECOND
"""A longer step forward must be confirmed by the next record."""
TRUSTED_LEAD = 3600 * MICROS_PER_SECOND
"""How far a timestamp may be ahead of the wall clock. Kafka 4 has the same default limit."""


def trusted_stamps(timestamps: Ints, clock: int, wall: int, *, more_follow: bool) -> Ints:
    """Replace the timestamps that are missing or stand alone in the future.

    If `more_follow` and the last one needs confirming, it is left out of the result, and the
    caller offers it again with its successor. With no successor, the wall clock confirms it.
    """
    stamps = np.where((timestamps < 0) | (timestamps > wall + TRUSTED_LEAD), UNKNOWN, timestamps)
    following = np.append(stamps[1:], UNKNOWN if more_follow else wall)
    doubtful = (stamps == UNKNOWN) | (stamps > following + TRUSTED_STEP)
    sure_clocks = np.maximum.accumulate(np.where(doubtful, UNKNOWN, stamps))
    first_plausible = min(int(stamps[np.argmax(stamps != UNKNOWN)]), wall)
    for row in np.flatnonzero(doubtful).tolist():
        clock = max(clock, int(sure_clocks[row]))
        if not UNKNOWN < stamps[row] <= clock + TRUSTED_STEP:
            if more_follow and row == len(stamps) - 1:
                return stamps[:-1]
            neighbours = clock if stamps[row] == UNKNOWN else max(clock, int(following[row]))
            stamps[row] = next(s for s in (neighbours, first_plausible, wall) if s != UNKNOWN)
        clock = max(clock, int(stamps[row]))
    return stamps
