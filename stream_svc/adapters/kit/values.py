"""Single fields. One that makes no sense is unknown, so that it never costs the record."""

from sys import intern

from stream_svc.model.event import MAX_STRING_BYTES, MAX_TIME_MICROS, MICROS_PER_SECOND

MOST_UNITS = 10**7
"""Of one job's cores, GPUs or nodes. More is a sentinel, such as 4294967294."""
_MOST = 2.0**62


def amount(value: str | float | None, most: float = _MOST) -> float | None:
    """None unless it is a number from 0 to `most`."""
    try:
        number = float("nan" if value is None else value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number <= most else None


def whole(value: str | float | None, most: float = _MOST) -> int | None:
    return None if (number := amount(value, most)) is None else round(number)


def instant(seconds: str | float | None) -> int | None:
    """Epoch seconds as microseconds. Schedulers write 0 or -1 for a time that is not set."""
    number = amount(seconds, MAX_TIME_MICROS / MICROS_PER_SECOND)
    return round(number * MICROS_PER_SECOND) if number else None


def word(text: str | None) -> str | None:
    """None if it is empty, or might be too long to store."""
    return intern(text) if text and len(text) <= MAX_STRING_BYTES // 4 else None


def labels(**values: str | None) -> dict[str, str]:
    return {key: text for key, value in values.items() if (text := word(value))}
