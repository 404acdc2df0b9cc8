"""The kinds of value that settings have, and how they are written."""

import difflib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_LONGEST_SECONDS = 36500 * 86400
_NUMBER = r"\d+(?:\.\d+)?"


@dataclass(frozen=True)
class Shown:
    """How help and docs name a setting's value."""

    metavar: str
    repeatable: bool = False


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def nearest(name: str, valid: list[str]) -> str:
    return difflib.get_close_matches(name, valid, n=1, cutoff=0)[0]


def _seconds(value: object) -> float:
    text = str(value).strip().lower()
    text += "s" if re.fullmatch(_NUMBER, text) else ""
    part = rf"({_NUMBER}) ?({'|'.join(_SECONDS)}) ?"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"{value!r} is not a duration, such as 500ms, 30s, 5m, 1h or 30d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    return min(seconds, _LONGEST_SECONDS)


def _bytes(value: object) -> int:
    match = re.fullmatch(rf"({_NUMBER}) ?(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a size, such as 500kB, 64MiB or 1GiB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def items(value: object) -> list[str]:
    """A list, a text with commas, or a list of such texts."""
    texts = value if isinstance(value, list | tuple) else [value]
    return [item.strip() for text in texts for item in str(text).split(",") if item.strip()]


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _address(value: object) -> Address:
    match = re.fullmatch(r"(?:\[([^]]+)\]|([^\s:/]*)):(\d{1,5})", str(value).strip())
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{str(value)!r} is not HOST:PORT")
    return Address(match[1] or match[2] or "0.0.0.0", int(match[3]))


def _brokers(value: object) -> tuple[str, ...]:
    if not (given := items(value)):
        raise ValueError("it needs at least one HOST:PORT")
    if any("@" in item for item in given):  # may hold a secret
        raise ValueError("it takes HOST:PORT alone: a user goes in --sasl-username")
    return tuple(str(_address(item if ":" in item else f"{item}:9092")) for item in given)


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError(f"{name!r} is not a topic name: use letters, digits, '.', '_' and '-'")
    return name


def _topics(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_topic, items(value) or [""])))


def _one_topic(value: object) -> str:
    first, *others = _topics(value)
    if others:
        raise ValueError("this command takes one topic")
    return first


def _by_topic(value: object, pattern: str, form: str) -> dict[str, str]:
    pairs = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else items(value)
    matches = [re.fullmatch(rf"([^=]+)=({pattern})", pair) for pair in pairs]
    if not all(matches):
        raise ValueError(f"it must be {form}")
    return {match[1]: match[2] for match in matches if match}


def _incarnations(value: object) -> dict[str, int]:
    numbers = _by_topic(value, r"[1-9]\d*", "TOPIC=N, with N from 1")
    return {topic: int(number) for topic, number in numbers.items()}


def _topic_ids(value: object) -> dict[str, str]:
    return _by_topic(value, r"\S+", "TOPIC=ID, with the id that the halt's message gives")


def _mappings(value: object) -> dict[str, str]:
    """By topic, and under "" the one that names none."""
    given = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else items(value)
    mappings: dict[str, str] = {}
    for item in given:
        pair = re.fullmatch(r"([A-Za-z0-9._-]*)=(.+)", item)
        topic, name = (pair[1], pair[2]) if pair else ("", item)
        if mappings.setdefault(topic, name) != name:
            which = f"the topic {topic!r}" if topic else "all records: write TOPIC=FILE"
            raise ValueError(f"it gives two mappings for {which}")
    return mappings


def _retention(value: object) -> dict[str, float]:
    texts = _by_topic(value, ".+", "TABLE=DURATION, such as events=90d")
    for text in texts.values():
        # A bare number is seconds and m is minutes. Taken so, a slip would delete a whole table.
        if not re.search("[hdw]", text.lower()):
            raise ValueError(f"{text!r} is not in hours, days or weeks, such as 36h, 90d or 104w")
    return {table.strip(): _seconds(text) for table, text in texts.items()}


def _thresholds(value: object) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, items(value)))
    except ValueError:
        numbers = ()
    if (
        len(numbers) != 3
        or sorted(numbers) != list(numbers)
        or not all(map(math.isfinite, numbers))
    ):
        raise ValueError(f"{value!r} is not three numbers in ascending order")
    return numbers


def _zone(value: object) -> ZoneInfo:
    try:
        return ZoneInfo(str(value))
    except (KeyError, ValueError, OSError):
        hint = nearest(str(value), sorted(available_timezones()))
        raise ValueError(f"{value!r} is not a time zone; did you mean {hint}?") from None


def _lake(url: str) -> str:
    url = url.removeprefix("file://")
    if not url.strip() or (":/" in url and not re.match(r"(s3|gs|az)://[\w.-]+(/|$)", url)):
        raise ValueError(
            "it must be a directory or s3://bucket/prefix, or the same with gs:// or az://"
        )
    return url


def _http_url(url: str) -> str:
    """It may hold a password, which urllib's own messages would quote."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError("it must be a URL such as https://HOST:PORT")
    return url.rstrip("/")


Duration = Annotated[float, BeforeValidator(_seconds), Shown("DURATION")]
PositiveDuration = Annotated[float, Field(gt=0), BeforeValidator(_seconds), Shown("DURATION")]
Size = Annotated[int, Field(gt=0), BeforeValidator(_bytes), Shown("SIZE")]
Count = Annotated[int, Field(gt=0), Shown("N")]
Name = Annotated[str, Field(min_length=1), Shown("NAME")]
Names = Annotated[tuple[str, ...], BeforeValidator(items), Shown("NAME", repeatable=True)]
# Not split at commas, which a job's own names may have.
Choices = Annotated[tuple[Name, ...], BeforeValidator(_listed), Shown("NAME", repeatable=True)]
Places = Annotated[tuple[str, ...], BeforeValidator(items), Shown("PLACE=OFFSET", repeatable=True)]
Pairs = Annotated[tuple[str, ...], BeforeValidator(items), Shown("KEY=VALUE", repeatable=True)]
Listen = Annotated[Address, BeforeValidator(_address), Shown("HOST:PORT")]
Brokers = Annotated[tuple[str, ...], BeforeValidator(_brokers), Shown("HOST:PORT", repeatable=True)]
Topic = Annotated[str, BeforeValidator(_one_topic), Shown("TOPIC")]
Topics = Annotated[tuple[str, ...], BeforeValidator(_topics), Shown("TOPIC", repeatable=True)]
Incarnations = Annotated[
    dict[str, int], BeforeValidator(_incarnations), Shown("TOPIC=N", repeatable=True)
]
TopicIds = Annotated[
    dict[str, str], BeforeValidator(_topic_ids), Shown("TOPIC=ID", repeatable=True)
]
Mappings = Annotated[
    dict[str, str], BeforeValidator(_mappings), Shown("[TOPIC=]FILE", repeatable=True)
]
Retention = Annotated[
    dict[str, float], BeforeValidator(_retention), Shown("TABLE=DURATION", repeatable=True)
]
Thresholds = Annotated[tuple[float, float, float], BeforeValidator(_thresholds), Shown("A,B,C")]
Zone = Annotated[ZoneInfo, BeforeValidator(_zone), Shown("ZONE")]
LakeUrl = Annotated[str, AfterValidator(_lake), Shown("URL")]
HttpUrl = Annotated[str, AfterValidator(_http_url), Shown("URL")]
File = Annotated[Path, Shown("FILE")]
