"""A record's times, in epoch seconds. NaN is unknown."""

import re
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.kit.local_time import EPOCH, LocalTimes
from stream_svc.adapters.slurm import values
from stream_svc.adapters.slurm.text_columns import TextColumns
from stream_svc.columnar.arrays import Floats, Mask, as_floats, as_mask, lengths
from stream_svc.model.event import MAX_TIME_MICROS, MICROS_PER_SECOND

_LATEST = MAX_TIME_MICROS // MICROS_PER_SECOND
_DAY = 86400
_WITH_A_CLOCK = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_DURATIONS = {
    r"^([0-9]{1,3}-)?[0-9]{2}:[0-9]{2}:[0-9]{2}$": 1000
    * np.array([8_640_000, 864_000, 86400, 0, 36000, 3600, 0, 600, 60, 0, 10, 1]),
    r"^[0-9]{2}:[0-9]{2}\.[0-9]{3}$": np.array([600_000, 60000, 0, 10000, 1000, 0, 100, 10, 1]),
}
"""The milliseconds that each character is worth."""
_NOT_A_TIME = (
    "is not a time such as 2026-01-31T23:59:59, or epoch seconds; SLURM_TIME_FORMAT=%s gives those"
)


def read_times(texts: TextColumns, local: LocalTimes, span: Floats, is_job: Mask) -> Floats:
    """An array each of Submit, Eligible, Start and End. `span` is from start to end, if known."""
    names = ("Submit", "Eligible", "Start", "End")
    first, second = np.stack([_readings(texts, name, local) for name in names], axis=1)
    for row in np.flatnonzero((first < second).any(axis=0)).tolist():
        first[:, row], is_sure = _settle(first[:, row].tolist(), second[:, row].tolist(), span[row])
        if is_job[row] and not is_sure:
            local.warn_of_a_guess()
    for name, times in zip(names, first, strict=True):
        outside = (times < 0) | (times > _LATEST)
        if name != "Eligible":  # a job can be put off for ever
            texts.doubt(outside, name, "is not between 1970 and 2100")
        times[outside | (times == 0)] = np.nan
    return np.asarray(first)


def read_durations(texts: TextColumns, name: str) -> Floats:
    """Nearly every one differs, so the two usual shapes are read without a call for each."""
    column, seconds = texts[name], np.full(texts.size, np.nan)
    others = lengths(column) > 0
    for shape, weights in _DURATIONS.items():
        if others.any():
            fits = as_mask(pc.match_substring_regex(column, shape))
            padded = pc.ascii_lpad(column.filter(fits), len(weights), "0")
            characters = np.frombuffer(
                padded.buffers()[2] or b"", np.uint8, len(padded) * len(weights)
            )
            seconds[fits] = (characters.reshape(-1, len(weights)) - ord("0")) @ weights / 1000
            others &= ~fits
    if others.any():
        parsed, places = texts.distinct(name, values.seconds, others)
        seconds[others] = np.array(parsed, np.float64)[places[others]]
    return seconds


def _readings(texts: TextColumns, name: str, local: LocalTimes) -> Floats:
    """Each row's first and second reading, which differ only in an hour that occurs twice."""
    column = texts[name]
    sizes, is_number = lengths(column), as_mask(pc.ascii_is_decimal(column))
    is_wall, is_epoch = (sizes == len("2026-01-31T23:59:59")) & ~is_number, is_number & (sizes < 11)
    times = np.full(texts.size, np.nan)
    times[is_epoch] = as_floats(column.filter(is_epoch).cast(pa.int64()))
    times[times >= values.NO_VALUE] = np.nan
    try:
        times[is_wall] = as_floats(column.filter(is_wall).cast(pa.timestamp("s")).cast(pa.int64()))
    except pa.ArrowInvalid:
        is_wall[:] = False
    if (others := ~is_wall & ~is_epoch).any():
        parsed, places = texts.distinct(name, _parse, others)
        found, lacks_zone = np.array([p or (None, 0) for p in parsed], np.float64)[places].T
        times[others], is_wall[others] = found[others], lacks_zone[others] > 0

    # An unset time is printed as if it were 0 or NO_VALUE, in a zone that may not be --timezone.
    is_unset = (np.abs(times) < _DAY) | (np.abs(times - values.NO_VALUE) < _DAY)
    times[is_unset & (is_wall | (times >= values.NO_VALUE))] = np.nan
    readings = np.stack([times, times])
    is_wall &= (times > 0) & (times < _LATEST + _DAY)
    if is_wall.any():
        for reading, shifts in zip(readings, local.shifts(times[is_wall]), strict=True):
            reading[is_wall] += shifts
    return readings


def _parse(text: str) -> tuple[float, bool] | None:
    """The seconds on its own clock, and whether that clock's zone is left unsaid."""
    if text.lower() in values.NOTHING:
        return None
    if (seconds := values.whole_number(text)) is not None:
        return seconds, False
    try:
        if _WITH_A_CLOCK.match(text):
            time = datetime.fromisoformat(text).replace(microsecond=0)
            if time.tzinfo:
                return time.timestamp(), False
            return (time - EPOCH).total_seconds(), True
    except (ValueError, OverflowError):
        pass
    raise ValueError(_NOT_A_TIME)


def _settle(first: list[float], second: list[float], span: float) -> tuple[list[float], bool]:
    """The readings that fit each other best, and whether no others fit as well."""

    def misfit(times: tuple[float, ...]) -> tuple[bool, ...]:
        submit, eligible, start, end = times  # a comparison with NaN is false, so it fits
        return (
            submit > start or start > end or submit > end,
            end - start < span - 2,
            end - start > span + 2,
            submit > eligible or eligible > start,
        )

    choices = [(a, b) if a < b else (a,) for a, b in zip(first, second, strict=True)]
    best, *rest = sorted(product(*choices), key=misfit)
    rivals = [times for times in rest if misfit(times) == misfit(best)]
    return list(best), not any(
        abs(time - chosen) > 0 for times in rivals for time, chosen in zip(times, best, strict=True)
    )
