"""Kubernetes' quantities, such as 500m, 8Gi and 1e9."""

import re
from decimal import Decimal

from stream_svc.codecs.lenient import shown
from stream_svc.errors import BadRecordError

_SUFFIXES = {
    **{suffix: Decimal(1000) ** n for n, suffix in enumerate([*"num", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Decimal(1024) ** n for n, letter in enumerate("KMGTPE", start=1)},
    "K": Decimal(1000),
}
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][+-]?\d{1,3})?)([A-Za-z]{0,2})", re.ASCII
)


def parse_quantity(text: str) -> Decimal:
    """Raises BadRecordError."""
    if not (match := _QUANTITY.fullmatch(text)) or match[2] not in _SUFFIXES:
        raise BadRecordError(f"{shown(text)} is not a Kubernetes quantity, such as 500m or 8Gi")
    return Decimal(match[1]) * _SUFFIXES[match[2]]
