"""Times with no zone, across a change of clocks."""

from datetime import UTC, datetime

from stream_svc.adapters.base import Options, Remarks
from stream_svc.model.event import MICROS_PER_SECOND

AMBIGUOUS = "times in an hour that occurs twice could not be settled; the first was taken"


class LocalTimes:
    """Reads wall-clock times in --timezone. The machine's zone never matters."""

    def __init__(self, options: Options, remarks: Remarks) -> None:
        self._zone, self._remarks = options.zone, remarks

    def readings(self, wall: datetime) -> tuple[int, ...]:
        """Its instant in microseconds; both, earliest first, in an hour that occurs twice."""
        self._remarks.assumed_utc |= self._zone is None
        first, second = (
            round(wall.replace(tzinfo=self._zone or UTC, fold=fold).timestamp() * MICROS_PER_SECOND)
            for fold in (0, 1)
        )
        return (first, second) if first < second else (first,)

    def warn_of_a_guess(self) -> None:
        self._remarks.warnings[AMBIGUOUS] += 1
