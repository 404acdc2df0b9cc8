"""Dates the records that have only the local time at the start of their line."""

from datetime import UTC, datetime

from stream_svc.adapters.kit.base import Options, Remarks
from stream_svc.adapters.kit.local_time import LocalTimes
from stream_svc.model.event import MICROS_PER_SECOND

_ZONES_DIFFER_BY = 900 * MICROS_PER_SECOND
_WRITTEN_WITHIN = 120 * MICROS_PER_SECOND
_FURTHEST_ZONE = 14 * 3600 * MICROS_PER_SECOND
_WRONG_ZONE = "--timezone is not the zone of the PBS log's own times, which were used instead"


def offset_shown_by(stamp: datetime, time: int | None) -> int | None:
    """How far the server's zone is ahead of UTC, if this line was written at that time."""
    if time is None:
        return None
    ahead = _as_utc(stamp) - time
    offset = round(ahead / _ZONES_DIFFER_BY) * _ZONES_DIFFER_BY
    is_a_zone = abs(ahead - offset) <= _WRITTEN_WITHIN and abs(offset) <= _FURTHEST_ZONE
    return offset if is_a_zone else None


class ServerClock:
    """Most lines have both a local and an epoch time, which shows the zone of their neighbours."""

    def __init__(self, options: Options, remarks: Remarks) -> None:
        self._has_zone, self._remarks = options.zone is not None, remarks
        self._times = LocalTimes(options, remarks)

    def time(self, stamp: datetime, witness: tuple[datetime, int] | None) -> int:
        """`witness` is a nearby line's stamp, with the offset that it shows."""
        if witness is None:
            first, *later = self._times.readings(stamp)
            if later:
                self._times.warn_of_a_guess()
            return first
        seen_at, offset = witness
        by_witness = _as_utc(stamp) - offset
        if not self._has_zone:
            return by_witness
        if _as_utc(seen_at) - offset not in self._times.readings(seen_at):
            self._remarks.warnings[_WRONG_ZONE] += 1
            return by_witness
        return min(self._times.readings(stamp), key=lambda reading: abs(reading - by_witness))


def _as_utc(stamp: datetime) -> int:
    return round(stamp.replace(tzinfo=UTC).timestamp()) * MICROS_PER_SECOND
