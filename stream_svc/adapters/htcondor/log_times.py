"""Resolves a log's times, which have no zone and may have no year. All are whole seconds.

Fractions are dropped, so that a job's events are the same in its text log and in a JSON one.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from stream_svc.adapters.kit.local_time import LocalTimes
from stream_svc.errors import BadRecordError

_TIME = re.compile(
    r"(?:(?P<year>\d{4})[-/])?(?P<month>\d\d?)[-/](?P<day>\d\d?)(?:/(?P<short_year>\d\d(?:\d\d)?))?"
    r"[ T](?P<clock>\d\d:\d\d:\d\d)(?:\.\d+)?(?P<zone>Z|[-+]\d\d:?\d\d)?",
    re.ASCII,
)
_USUAL = re.compile(r"20\d\d-\d\d-\d\d[ T]\d\d:\d\d:\d\d", re.ASCII)
_LEAP_YEAR = 2000
_DISORDER = 60
"""Several processes write one log, so its times can step back a little."""
_ANY_ZONE = timedelta(days=2)
_JOINED_LOGS = timedelta(days=90)
"""How far dates may step back, as in logs that were concatenated, without a year passing."""

Anchors = Callable[[int], Sequence[int]]
"""By a record's place, the instants known of its job. Few records need them."""


class WallTime(msgspec.Struct, frozen=True, gc=False):
    time: datetime
    has_year: bool


def wall_of(written: str) -> WallTime:
    try:
        if _USUAL.fullmatch(written):
            return WallTime(datetime.fromisoformat(written), has_year=True)
        if found := _TIME.fullmatch(written):
            year = found["year"] or found["short_year"]
            number = int(year or _LEAP_YEAR) + 2000 * (len(year or "") == 2)
            date = f"{number:04}-{found['month']:0>2}-{found['day']:0>2}"
            time = datetime.fromisoformat(f"{date}T{found['clock']}{found['zone'] or ''}")
            if 1970 <= number < 2100:
                return WallTime(time, year is not None)
    except ValueError:
        pass
    raise BadRecordError(f"{written[:40]!r} is not a time from 1970 to 2100")


def with_years(
    walls: Sequence[WallTime], anchors: Anchors, start: int | None, written_at: int
) -> list[datetime]:
    """`start` is an instant near the first record."""
    times = [wall.time for wall in walls]
    if all(wall.has_year for wall in walls):
        return times
    pivot, near = _pivot(walls, anchors, start, written_at)
    before = after = near
    latest = max(near, _utc(written_at)) + _ANY_ZONE
    for at in range(pivot, -1, -1):
        if not walls[at].has_year:
            times[at] = _in_year(times[at], min(before + _JOINED_LOGS, latest), -1)
        before = _naive(times[at])
    for at in range(pivot + 1, len(times)):
        if not walls[at].has_year:
            times[at] = _in_year(times[at], after - _JOINED_LOGS, 1)
            if _naive(times[at]) > latest:  # it was only out of order
                times[at] = _in_year(times[at], latest, -1)
        after = _naive(times[at])
    return times


def _pivot(
    walls: Sequence[WallTime], anchors: Anchors, start: int | None, written_at: int
) -> tuple[int, datetime]:
    """Records up to this one are dated backwards from this time, and the rest forwards."""
    if start is not None:
        return -1, _utc(start)
    for at, wall in enumerate(walls):
        for instant in anchors(at):
            if could_be(wall, instant):
                return at, _utc(instant)
    return len(walls) - 1, _utc(written_at)


def could_be(wall: WallTime, instant: int) -> bool:
    """In some year and some zone."""
    near = _utc(instant)
    return near - _naive(_in_year(wall.time, near + _ANY_ZONE, -1)) < _ANY_ZONE


def _in_year(time: datetime, bound: datetime, direction: int) -> datetime:
    """The nearest such date that is after the bound (1), or before it (-1)."""
    year = bound.year
    while True:
        with suppress(ValueError):  # February 29
            dated = time.replace(year=year)
            if (_naive(dated) - bound) * direction >= timedelta(0):
                return dated
        year += direction


def _naive(time: datetime) -> datetime:
    return time.replace(tzinfo=None)


def _utc(seconds: int) -> datetime:
    return _naive(datetime.fromtimestamp(min(max(seconds, 0), 2**33), UTC))


def instants(
    times: Iterable[datetime],
    anchors: Anchors,
    clock: int | None,
    written_at: int,
    local: LocalTimes,
) -> tuple[list[int], int]:
    """The instants, and how many of them are guesses.

    An hour that occurs twice is settled by the anchors, the log's order and the file's time.
    """
    choices = [
        [int(time.timestamp())] if time.tzinfo else local.readings_in_seconds(time)
        for time in times
    ]
    doubtful = [at for at, readings in enumerate(choices) if len(readings) > 1]
    last = len(choices) - 1
    for at in doubtful:
        floor = choices[at - 1][0] if at else clock or 0
        likely = [r for r in choices[at] if floor - _DISORDER <= r <= written_at + _DISORDER]
        near = [*anchors(at), *[written_at] * (at == last)]
        anchored = [r for r in likely if any(abs(r - a) <= _DISORDER for a in near)]
        choices[at] = anchored or likely or choices[at]
    for at in reversed(doubtful):
        if at < last:
            ceiling = choices[at + 1][-1]
            choices[at] = [r for r in choices[at] if r <= ceiling + _DISORDER] or choices[at]
    return [readings[0] for readings in choices], sum(len(choices[at]) > 1 for at in doubtful)
