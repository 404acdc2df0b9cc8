"""Host lists, such as `login1,rack[1-2]-node[01-03,07]`."""

import re
from itertools import product
from math import prod

from stream_svc.model.event import MAX_HOSTS

_NAME = r"[^\s,\[\]]"
_RANGE = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_PATTERN = rf"(?:{_NAME}|\[{_RANGE}(?:,{_RANGE})*+\])++"
_PATTERNS = re.compile(_PATTERN)
HOST_LIST = re.compile(rf"{_PATTERN}(?:,{_PATTERN})*+")
_BRACKETS = re.compile(r"\[(.*?)\]")
_ONE_RANGE = re.compile(rf"({_NAME}*)\[([0-9]+)-([0-9]+)\]")
_LONGEST_NAME = 255


def count_hosts(text: str) -> int:
    """Checks the list without expanding it. Raises ValueError."""
    if not HOST_LIST.fullmatch(text):
        raise ValueError("is not a host list, such as node[01-04,07]")
    total = 0
    for pattern in _PATTERNS.findall(text):
        parts = _BRACKETS.split(pattern)
        brackets = [_ranges(inside) for inside in parts[1::2]]
        digits = sum(max(width for _, width in ranges) for ranges in brackets)
        if sum(map(len, parts[::2])) + digits > _LONGEST_NAME:
            raise ValueError(f"has a name of more than {_LONGEST_NAME} characters")
        total += prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
    if total > MAX_HOSTS:
        raise ValueError(f"has more than the limit of {MAX_HOSTS:,} hosts")
    return total


def expand_hosts(text: str) -> list[str]:
    """The names in a list that `count_hosts` has accepted."""
    if "[" not in text:
        return text.split(",")
    if one := _ONE_RANGE.fullmatch(text):
        prefix, first, last = one.groups()
        return [prefix + str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)]
    hosts: list[str] = []
    for pattern in _PATTERNS.findall(text):
        choices = [
            [str(n).zfill(width) for numbers, width in _ranges(part) for n in numbers]
            if place % 2
            else [part]
            for place, part in enumerate(_BRACKETS.split(pattern))
        ]
        hosts += map("".join, product(*choices))
    return hosts


def _ranges(inside: str) -> list[tuple[range, int]]:
    """Each with its width, which is that of its first number."""
    ranges = []
    for item in inside.split(","):
        first, _, last = item.partition("-")
        if not (numbers := range(int(first), int(last or first) + 1)):
            raise ValueError(f"has the range {item}, which runs backwards")
        ranges.append((numbers, len(first)))
    return ranges
