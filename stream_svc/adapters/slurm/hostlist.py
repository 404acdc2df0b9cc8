"""Host lists, such as `login1,rack[1-2]-node[01-03,07]`."""

import re
import string
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_svc.adapters.slurm.values import LimitError
from stream_svc.columnar.arrays import as_ints, as_mask, lengths
from stream_svc.model.event import MAX_HOSTS
from stream_svc.model.tables import LONG, TEXT

_NAME = r"[^\s,\[\]]"
_RANGE = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_PATTERN = rf"(?:{_NAME}|\[{_RANGE}(?:,{_RANGE})*+\])++"
_PATTERNS = re.compile(_PATTERN)
HOST_LIST = re.compile(rf"{_PATTERN}(?:,{_PATTERN})*+")
_BRACKETS = re.compile(r"\[(.*?)\]")
_ONE_RANGE = rf"^(?P<prefix>{_NAME}*)\[(?P<first>[0-9]+)-(?P<last>[0-9]+)\]$"
_FROM_A_BRACKET = re.compile(rb"\[[0-9,-]++\](?:[\w.-]*+\[[0-9,-]++\])*+")
_IN_NAMES = f"{string.ascii_letters}{string.digits}_.-".encode()
LONGEST_NAME = 255


def count_hosts(text: str) -> int:
    """Checks the list without expanding it. Raises ValueError."""
    if not HOST_LIST.fullmatch(text):
        raise ValueError("is not a host list, such as node[01-04,07]")
    total = 0
    for pattern in _PATTERNS.findall(text):
        parts = _BRACKETS.split(pattern)
        brackets = [_ranges(inside) for inside in parts[1::2]]
        digits = sum(max(width for _, width in ranges) for ranges in brackets)
        if sum(map(len, parts[::2])) + digits > LONGEST_NAME:
            raise LimitError(f"has a name of more than {LONGEST_NAME} characters")
        total += prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
    if total > MAX_HOSTS:
        raise LimitError(f"has more than the limit of {MAX_HOSTS:,} hosts")
    return total


def bytes_that_expand_to(size: int, data: bytes) -> int:
    """How many of the first bytes of a file, in any of Slurm's formats, list that much of names."""
    for found in _FROM_A_BRACKET.finditer(data):
        before = data[max(found.start() - LONGEST_NAME, 0) : found.start()]
        prefix = len(before) - len(before.rstrip(_IN_NAMES))
        name_bytes = min(prefix + len(found[0]), LONGEST_NAME)
        if (size := size - _count_if_sound(found[0]) * name_bytes) <= 0:
            return found.end()
    return len(data)


@lru_cache(1024)
def _count_if_sound(text: bytes) -> int:
    try:
        return count_hosts(text.decode())
    except ValueError:
        return 0


def expand_column(texts: pa.Array) -> pa.Array:
    """`expand_hosts` of each, with no call for the two usual shapes. None may be null."""
    parts = pc.extract_regex(texts, _ONE_RANGE)
    is_range, is_plain = as_mask(parts.is_valid()), ~as_mask(pc.match_substring(texts, "["))
    shapes = (is_plain, is_range, ~is_plain & ~is_range)
    lists = [
        pc.split_pattern(texts.filter(is_plain), ","),
        _numbered(*parts.filter(is_range).flatten()),
        pa.array(map(expand_hosts, texts.filter(shapes[2]).to_pylist()), pa.list_(TEXT)),
    ]
    rows = np.concatenate([np.flatnonzero(shape) for shape in shapes])
    return pa.concat_arrays(lists).take(np.argsort(rows))


def _numbered(prefix: pa.Array, first: pa.Array, last: pa.Array) -> pa.Array:
    lowest = as_ints(first.cast(LONG))
    counts = as_ints(last.cast(LONG)) - lowest + 1
    bounds, row = np.append(0, counts.cumsum()), np.repeat(np.arange(len(counts)), counts)
    digits = pa.array((lowest - bounds[:-1])[row] + np.arange(len(row))).cast(TEXT)
    zeros = pc.binary_repeat("0", np.maximum(lengths(first)[row] - lengths(digits), 0))
    names = pc.binary_join_element_wise(prefix.take(row), zeros, digits, "")
    return pa.ListArray.from_arrays(bounds.astype(np.int32), names)


def expand_hosts(text: str) -> list[str]:
    """The names in a list that `count_hosts` has accepted."""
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
            raise ValueError("has a range that runs backwards")
        ranges.append((numbers, len(first)))
    return ranges
