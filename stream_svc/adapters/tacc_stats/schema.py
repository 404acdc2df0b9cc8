"""What a `!type key[,option]...` line says of its type's values."""

import re
from functools import lru_cache
from typing import NamedTuple

from stream_svc.codecs.lenient import shown
from stream_svc.errors import BadRecordError

_UNIT = re.compile(r"(\d{0,9})(.*)", re.ASCII)
_IN_BYTES_OR_SECONDS = {"KB": 1024, "MB": 2**20, "cs": 1e-2, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_WIDTHS = {str(bits): bits for bits in range(1, 65)}
_LONGEST_LINE = 16384


class Counter(NamedTuple):
    position: int
    name: str
    scale: float
    width: int | None
    """In bits, if declared."""


class Schema(NamedTuple):
    keys: dict[str, int]
    """Each key's position."""
    scales: tuple[float, ...]
    counters: tuple[Counter, ...]


@lru_cache(maxsize=512)
def schema_of(kind: str, entries: str) -> Schema:
    """Raises BadRecordError. Unknown options are passed over."""
    if len(kind) + len(entries) > _LONGEST_LINE:
        raise BadRecordError(f"the schema is longer than {_LONGEST_LINE} characters")
    keys, scales, counters = {}, [], []
    for position, entry in enumerate(entries.split()):
        key, *words = entry.split(",")
        options = dict(word.partition("=")[::2] for word in words)
        if "W" in options and options["W"] not in _WIDTHS:
            raise BadRecordError(f"{shown(entry)} has a width that is not 1 to 64 bits")
        keys[key] = position
        scales.append(_scale(options.get("U", "")))
        if "E" in options:
            width = _WIDTHS.get(options.get("W", ""))
            counters.append(Counter(position, f"{kind}_{key}", scales[-1], width))
    return Schema(keys, tuple(scales), tuple(counters))


def _scale(unit: str) -> float:
    multiple, name = match.groups() if (match := _UNIT.match(unit)) else ("", "")
    return int(multiple or 1) * _IN_BYTES_OR_SECONDS.get(name, 1)
