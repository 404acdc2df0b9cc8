"""Times with no zone, across a change of clocks."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa

from stream_svc.adapters.kit.base import Options, Remarks
from stream_svc.columnar.arrays import Floats, as_ints
from stream_svc.model.event import MICROS_PER_SECOND

AMBIGUOUS = "times in an hour that occurs twice could not be settled; the first was taken"
EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001
_SECOND = timedelta(seconds=1)
_CLOCKS_CHANGE_ON = 900
"""Zones change their clocks on a quarter of an hour, with a few exceptions in the past."""


class LocalTimes:
    """Reads wall-clock times in --timezone. The machine's zone never matters."""

    def __init__(self, options: Options, remarks: Remarks) -> None:
        self._zone, self._remarks = options.zone, remarks
        self._shifts_in = lru_cache(maxsize=2**17)(self._shifts_of_quarter)

    def readings(self, wall: datetime) -> tuple[int, ...]:
        """Its instant in microseconds; both, earliest first, in an hour that occurs twice."""
        self._remarks.assumed_utc |= self._zone is None
        first, second = (
            round(wall.replace(tzinfo=self._zone or UTC, fold=fold).timestamp() * MICROS_PER_SECOND)
            for fold in (0, 1)
        )
        return (first, second) if first < second else (first,)

    def shifts(self, walls: Floats) -> Floats:
        """The seconds from each to its first reading, and to its last. They count from EPOCH."""
        quarters = pa.array(walls.astype(np.int64) // _CLOCKS_CHANGE_ON).dictionary_encode()
        distinct = np.array([*map(self._shifts_in, quarters.dictionary.to_pylist())])
        return distinct.T.take(as_ints(quarters.indices), axis=1)

    def readings_in_seconds(self, wall: datetime) -> list[int]:
        """`readings` of a whole second, for times that come many to the hour."""
        seconds = (wall - EPOCH) // _SECOND
        first, last = shifts = self._shifts_in(quarter := seconds // _CLOCKS_CHANGE_ON)
        if first == last and shifts == self._shifts_in(quarter + 1):
            return [seconds + round(first)]
        return [micros // MICROS_PER_SECOND for micros in self.readings(wall)]

    def _shifts_of_quarter(self, quarter: int) -> tuple[float, float]:
        wall = quarter * _CLOCKS_CHANGE_ON
        instants = self.readings(EPOCH + timedelta(seconds=wall))
        return instants[0] / MICROS_PER_SECOND - wall, instants[-1] / MICROS_PER_SECOND - wall

    def warn_of_a_guess(self) -> None:
        self._remarks.warnings[AMBIGUOUS] += 1
