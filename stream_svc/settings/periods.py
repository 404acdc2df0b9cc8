"""Periods as people write them: 2026-09, 2026-Q3, last-month."""

import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from stream_svc.settings.types import nearest

_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_WORDS = {"today": ("day", 0), "yesterday": ("day", 1)} | {
    f"{word}-{unit}": (unit, back)
    for back, word in enumerate(("this", "last"))
    for unit in ("week", *_MONTHS_IN)
}


class Stretch(NamedTuple):
    """Whole days, or one instant if both ends are equal. They may have no zone yet."""

    start: datetime
    end: datetime

    def on(self, today: date) -> "Stretch":
        return self


class Relative(NamedTuple):
    """The stretch that lies `back` units before the present one."""

    unit: str
    back: int

    def on(self, today: date) -> Stretch:
        first = first_day_of(self.unit, today)
        if self.back:
            first = first_day_of(self.unit, first - timedelta(days=1))
        return _whole(self.unit, first)


def first_day_of(unit: str, day: date) -> date:
    """Of the day, week, month, quarter or year that holds this day."""
    if months := _MONTHS_IN.get(unit):
        return date(day.year, (day.month - 1) // months * months + 1, 1)
    return day - timedelta(days=day.weekday()) if unit == "week" else day


def first_day_after(unit: str, day: date) -> date:
    days = {"day": 1, "week": 7}.get(unit) or 31 * _MONTHS_IN[unit]
    return first_day_of(unit, first_day_of(unit, day) + timedelta(days=days))


def _whole(unit: str, first: date) -> Stretch:
    return Stretch(*(datetime.combine(d, time()) for d in (first, first_day_after(unit, first))))


def stretch_of(value: object) -> Stretch:
    text = (value.isoformat() if isinstance(value, date) else str(value)).strip()
    unit, first = None, text
    if quarter := re.fullmatch(r"(\d{4})-?[Qq]([1-4])", text):
        unit, first = "quarter", f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}-01"
    elif re.fullmatch(r"\d{4}(-\d\d)?", text):
        unit, first = ("month" if "-" in text else "year"), f"{text}-01-01"[:10]
    elif re.fullmatch(r"[\dW-]+", text):
        unit = "week" if re.fullmatch(r"\d{4}-?W\d\d", text) else "day"
    try:
        start = datetime.fromisoformat(first)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a month, a day or a time, such as 2026-09, 2026-09-30 or "
            "2026-09-30T18:00"
        ) from None
    if not 1970 <= start.year <= 2100:
        raise ValueError(f"{text!r} is not between 1970 and 2100")
    return _whole(unit, start.date()) if unit else Stretch(start, start)


def stretch_or_word(value: object) -> Stretch | Relative:
    if isinstance(value, Stretch | Relative):
        return value
    word = re.sub(r"[ _]", "-", str(value).strip().lower())
    if word in _WORDS:
        return Relative(*_WORDS[word])
    try:
        return stretch_of(value)
    except ValueError as error:
        hint = f"; did you mean {nearest(word, list(_WORDS))}?" if word[:1].isalpha() else ""
        raise ValueError(f"{error}{hint}") from None
