"""A job's waits for its first start, from columns of the job state. Unknown is NaN."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_svc.columnar.arrays import UNKNOWN, Floats, Ints
from stream_svc.model.event import MICROS_PER_SECOND


class Waits(NamedTuple):
    wait_seconds: Floats
    eligible_wait_seconds: Floats

    @classmethod
    def of(cls, column: Callable[[str], Ints]) -> "Waits":
        submitted, started = column("submitted_at"), column("started_at")
        eligible = column("start_eligible_at")
        wait = np.where(
            (submitted != UNKNOWN) & (started >= submitted), started - submitted, np.nan
        )
        # A worker whose clock is ahead starts a job a little before its time.
        since = np.where(eligible > submitted, np.maximum(started - eligible, 0), wait)
        return cls(wait / MICROS_PER_SECOND, since / MICROS_PER_SECOND)
