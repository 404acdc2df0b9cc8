"""One ClassAd, from JSON or from `Name = value` lines, with its values worked out on demand."""

import json
import re
from collections.abc import Container, Mapping
from typing import Any

from stream_svc.adapters.htcondor.expressions import UnsettledError, evaluate

_SECRET = re.compile(
    r"(^|_|orig|job|cmd|vm|daemon)(args|arguments|env|environment)[12]?$"
    r"|claimid|capability|transferkey|secret|passw|token|credential|privatekey|userdata|sessionkey"
)
_MAX_LOOKUPS = 200  # for one value: attributes can refer to each other in a loop, or a tree
_MAX_TEXT = 4096
_MAX_AMOUNT = 2**53


class Source(str):
    """A value as it is written in the ClassAd language."""


def literal(source: str) -> int | Source:
    """Most values are whole numbers, which leave nothing to work out."""
    is_whole = source.isdigit() and source.isascii() and len(source) < 20
    return int(source) if is_whole else Source(source)


def is_secret(name: str) -> bool:
    return bool(_SECRET.search(name.lower()))


class Ad:
    """Names ignore case. A value that is absent, undefined or of another type is None."""

    def __init__(self, values: dict[str, Any], fetched: Container[str] | None = None) -> None:
        """`values` are by lower-case name. With `fetched`, the real ad may have further names."""
        self._values, self._fetched = values, fetched
        self._lookups_left = 0

    @classmethod
    def of_json(cls, values: Mapping[str, Any], fetched: Container[str] | None = None) -> "Ad":
        return cls(dict(zip(map(str.lower, values), values.values(), strict=True)), fetched)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._values

    def value(self, name: str) -> Any:
        value = self._values.get(name.lower())
        value = self._settled(value) if isinstance(value, str) else value
        # A data frame makes 1.0 of 1 in any column that some ads lack.
        return int(value) if type(value) is float and value.is_integer() else value

    def amount(self, name: str) -> float | None:
        if (value := self._values.get(name.lower())) is None:
            return None
        return as_amount(self._settled(value) if isinstance(value, str) else value)

    def whole(self, name: str) -> int | None:
        value = self._values.get(name.lower())
        if value is None or (type(value) is int and 0 <= value < _MAX_AMOUNT):
            return value
        amount = self.amount(name)
        return None if amount is None else int(amount)

    def text(self, name: str) -> str | None:
        value = self._values.get(name.lower())
        if isinstance(value, str):
            value = self._settled(value)
        if value is None:
            return None
        is_plain = isinstance(value, str) or type(value) is int
        return (str(value) if is_plain else json.dumps(value))[:_MAX_TEXT] or None

    def text_or_source(self, name: str) -> str | None:
        source = _source_of(self._values.get(name.lower()))
        is_literal = source is None or source.lower() in ('""', "undefined")
        return self.text(name) or (None if is_literal or not source else source[:_MAX_TEXT])

    def _settled(self, text: str) -> Any:
        if type(text) is str and "/Expr(" not in text:
            return text
        self._lookups_left = _MAX_LOOKUPS
        try:
            return self._worked_out(text)
        except UnsettledError:
            return None

    def _worked_out(self, value: Any) -> Any:
        if (source := _source_of(value)) is None:
            return value
        if isinstance(number := literal(source), int):
            return number
        if source[:1] == '"' == source[-1:] and source.count('"') == 2:
            return source[1:-1]
        return evaluate(source, self._referred)

    def _referred(self, name: str) -> Any:
        self._lookups_left -= 1
        is_unknown = self._fetched is not None and name not in self._fetched
        if self._lookups_left < 0 or is_unknown or is_secret(name):
            raise UnsettledError
        return self._worked_out(self._values.get(name))


def as_amount(value: Any) -> float | None:
    """A number that is not negative: HTCondor writes -1 for what it does not know."""
    return value if type(value) in (int, float) and 0 <= value < _MAX_AMOUNT else None


def _source_of(value: Any) -> str | None:
    if isinstance(value, Source):
        return value
    if isinstance(value, str) and value.startswith("/Expr(") and value.endswith(")/"):
        return value[6:-2]
    return None
