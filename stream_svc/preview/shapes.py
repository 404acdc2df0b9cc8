"""The fields that some JSON records have, and their values."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")
_DEEPEST, _MOST_FIELDS = 8, 1000
_PLAIN_KEY = re.compile(r"\w+", re.ASCII)
_WORD = re.compile(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+")


@dataclass
class Field:
    path: tuple[str, ...]
    values: dict[int, Any] = field(default_factory=dict)
    """By the record's number, without nulls. A list is not looked into."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @cached_property
    def words(self) -> str:
        """Of its path, in lower case and between spaces: jobId and job.id are both "job id"."""
        return " ".join(word.lower() for key in self.path for word in _WORD.findall(key))

    @cached_property
    def distinct(self) -> list[Any]:
        """Those that are not lists, in the order in which they first come."""
        return list(dict.fromkeys(v for v in self.values.values() if not isinstance(v, list)))

    @property
    def sql(self) -> str:
        if all(_PLAIN_KEY.fullmatch(key) for key in self.path):
            path = self.name if len(self.path) == 1 else f"$.{self.name}"
        else:  # a JSON pointer can name any key
            path = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in self.path)
        return f"value->>{literal(path)}"

    def value_in(self, record: bytes) -> Any:
        value = _parsed(record)
        for key in self.path:
            value = value.get(key) if isinstance(value, dict) else None
        return None if value == "" else value


def evenly(items: list[T], most: int) -> list[T]:
    """From end to end, at an odd step, since records often come in pairs."""
    return items[:: -(-len(items) // most) | 1]


def literal(text: str) -> str:
    """On one line, and with nothing that could drive a terminal."""
    parts = re.split(r"([^ -~\xa1-\xac\xae-\u1fff\u3040-\ud7a3])", text)
    quoted = (
        f"chr({ord(p)})" if n % 2 else "'" + p.replace("'", "''") + "'" for n, p in enumerate(parts)
    )
    return next(quoted) if len(parts) == 1 else f"({' || '.join(quoted)})"


def fields_of(values: Iterable[bytes | None]) -> list[Field]:
    found: dict[tuple[str, ...], dict[int, Any]] = defaultdict(dict)
    for number, value in enumerate(values):
        for path, leaf in _leaves(_parsed(value), ()):
            if path and (path in found or len(found) < _MOST_FIELDS):
                found[path][number] = leaf
    return [Field(path, leaves) for path, leaves in found.items()]


def _parsed(record: bytes | None) -> Any:
    try:
        return json.loads(record or b"null")
    except (ValueError, RecursionError):
        return None


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, member in value.items() if len(path) < _DEEPEST else ():
            yield from _leaves(member, (*path, key))
    elif value not in (None, ""):
        yield path, value
