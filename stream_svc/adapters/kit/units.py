"""Amounts and durations. Schedulers disagree about both, so each adapter gives its own notation."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Generic, TypeVar

KIB, MIB = 2**10, 2**20
_CLOCK = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,12})")
_SECONDS_IN = (86400, 3600, 60, 1)

_Number = TypeVar("_Number", float, Decimal)


def powers(base: int, suffixes: Iterable[str]) -> dict[str, int]:
    """`powers(1024, "KM")` is `{"K": 1024, "M": 1024**2}`."""
    return {suffix: base**power for power, suffix in enumerate(suffixes, start=1)}


class Amounts(Generic[_Number]):
    """Reads a number that may have a suffix, such as `2.5G`."""

    def __init__(
        self,
        convert: Callable[[str], _Number],
        scales: Mapping[str, _Number | int],
        number: str = r"\d{1,20}(?:\.\d+)?",
    ) -> None:
        """`convert` is float or Decimal. `number` is a pattern with no capturing group."""
        self._convert: Callable[[str], _Number] = convert
        self._scales: Mapping[str, _Number | int] = scales
        self._pattern = re.compile(f"({number})({'|'.join(map(re.escape, scales))})?")

    def parse(self, text: str, plain_unit: int = 1) -> _Number | None:
        """None if the text is not an amount. `plain_unit` scales a number with no suffix."""
        if not (match := self._pattern.fullmatch(text)):
            return None
        return self._convert(match[1]) * self._scales.get(match[2], plain_unit)


def parse_duration(text: str, pattern: re.Pattern[str] = _CLOCK) -> float | None:
    """In seconds; None if the text does not match. By default it is `[[hours:]minutes:]seconds`.

    The pattern's groups are the days, if it has four, then the hours, minutes and seconds.
    """
    if not (match := pattern.fullmatch(text)):
        return None
    parts = zip(match.groups(), _SECONDS_IN[-pattern.groups :], strict=True)
    return sum([float(part) * seconds for part, seconds in parts if part], 0.0)
