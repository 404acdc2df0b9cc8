"""Stretches of time by the UTC days that they touch, so that runs can join them by the day."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pyarrow as pa

from stream_svc.model.event import MAX_TIME_MICROS, MICROS_PER_DAY, MICROS_PER_SECOND


def by_utc_day(edges: Iterable[int]) -> Iterator[tuple[int, int, int]]:
    """Each day's number, with the start and end of each stretch between two edges on it."""
    for start, end in pairwise(edges):
        for day in range(start // MICROS_PER_DAY, (end - 1) // MICROS_PER_DAY + 1):
            yield day, start, end


def midnight_micros(day: date, zone: ZoneInfo) -> int:
    return round(datetime.combine(day, time(), zone).timestamp()) * MICROS_PER_SECOND


def local_days(zone: ZoneInfo) -> pa.Table:
    """DuckDB's own zones may be of another edition than those by which periods are cut."""
    days = (date(1970, 1, 1) + timedelta(days=n) for n in range(MAX_TIME_MICROS // MICROS_PER_DAY))
    rows = by_utc_day(midnight_micros(day, zone) for day in days)
    return pa.table(list(map(list, zip(*rows, strict=True))), ["utc_day", "day_start", "day_end"])
