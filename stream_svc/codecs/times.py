"""Times as people write them, to microseconds since the epoch."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal, InvalidOperation

from stream_svc.model.event import MAX_TIME_MICROS, UNSET_TIME

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# On any zone's clock, these are what C, and what Go and .NET, print for a time that is not set.
_ZERO_TIMES = (_EPOCH, datetime.min.replace(tzinfo=UTC))
_MICROSECOND = timedelta(microseconds=1)
_BASIC_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")  # as epoch seconds it would be in 1970
_FORMS = "is not ISO 8601 (2026-09-21T14:13:20Z) or epoch seconds, ms, µs or ns"
OUT_OF_RANGE = "is outside the years 1970 to 2100"
UNSET = "is 0 or the start of 1970, which means that it was never set"
ASSUMED_UTC = "times with no zone were read as UTC; set --timezone if they are local"


class TimeReader:
    """Reads times. `assumed_utc` turns true once one has no zone and none was configured."""

    def __init__(self, zone: tzinfo | None = None) -> None:
        self._zone = zone
        self.assumed_utc = False

    def micros(self, value: object) -> int:
        """Raise ValueError, with the rest of a sentence about the value, if it is no time."""
        if isinstance(value, str):
            micros = self._from_text(value.strip())
        elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            micros = _from_epoch(value)
        elif isinstance(value, datetime):
            micros = self._from_datetime(value)
        else:
            raise ValueError(_FORMS)
        if not 0 <= micros <= MAX_TIME_MICROS:
            raise ValueError(OUT_OF_RANGE)
        return micros

    def _from_text(self, text: str) -> int:
        try:
            if text[4:5] != "-" and "T" not in text and not _BASIC_DATE.fullmatch(text):
                return _from_epoch(Decimal(text))
        except InvalidOperation:
            raise ValueError(_FORMS) from None
        try:
            written = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
        except ValueError:
            raise ValueError(_FORMS) from None
        return self._from_datetime(written)

    def _from_datetime(self, written: datetime) -> int:
        if written.replace(tzinfo=UTC) in _ZERO_TIMES:
            return UNSET_TIME
        if written.tzinfo is None:
            self.assumed_utc |= self._zone is None
            written = written.replace(tzinfo=self._zone or UTC)
        return (written - _EPOCH) // _MICROSECOND


def _from_epoch(number: int | float | Decimal) -> int:
    """The unit is told by size: the ranges of the four do not overlap between 1973 and 2100."""
    if isinstance(number, float):
        number = Decimal(repr(number))  # the digits that were written, not their binary neighbour
    if (isinstance(number, Decimal) and not number.is_finite()) or not 0 <= number < 10**19:
        raise ValueError(OUT_OF_RANGE)
    if number < 10**11:
        return round(number * 1_000_000)
    if number < 10**14:
        return round(number * 1000)
    if number < 10**17:
        return round(number)
    return int(number // 1000)
