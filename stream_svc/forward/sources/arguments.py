"""Parses the sources that are given on the command line."""

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError

from stream_svc.errors import SettingsError
from stream_svc.files.opening import size_of
from stream_svc.forward.sources import celery, polling
from stream_svc.forward.sources.celery import without_secrets
from stream_svc.forward.sources.daily import newest_day
from stream_svc.forward.sources.splitter import needs_whole_read
from stream_svc.kafka.connection import Brokers
from stream_svc.kafka.from_settings import brokers_of
from stream_svc.settings import types as t
from stream_svc.settings.commands import ForwardSettings
from stream_svc.settings.kafka import KafkaSettings
from stream_svc.settings.loading import load_settings

_KINDS = "a file, -, kafka://HOST:PORT/TOPIC, redis://..., amqp://..., poll:slurm or poll:htcondor"


class KafkaSource(NamedTuple):
    name: str
    brokers: Brokers
    topics: tuple[str, ...]


@dataclass
class SourceList:
    """A whole file is read once from start to end. A growing one is tailed from an offset."""

    keeps_position: bool
    """If not, it is all whole files, and the position only says what of them was sent."""
    whole_files: list[str] = field(default_factory=list)
    growing_files: list[str] = field(default_factory=list)
    daily_folders: list[str] = field(default_factory=list)
    pipes: list[str] = field(default_factory=list)
    kafka: list[KafkaSource] = field(default_factory=list)
    celery_urls: list[str] = field(default_factory=list)
    polled: list[str] = field(default_factory=list)
    identity: list[str] = field(default_factory=list)
    """Each source, with no secret, and the same from any working directory."""


def parse_sources(arguments: list[str], settings: ForwardSettings) -> SourceList:
    has_feed = any(map(_is_feed, arguments))
    sources = SourceList(settings.follow or has_feed or settings.position_file is not None)
    for argument in arguments:
        if _is_feed(argument):
            identity = without_secrets(argument) if "://" in argument else argument
        else:
            identity = argument if argument == "-" else os.path.abspath(argument)  # noqa: PTH100
        if identity not in sources.identity:
            sources.identity.append(identity)
            (_add_feed if _is_feed(argument) else _add_file)(sources, argument, settings)
    return sources


def version_of(path: str) -> list[int] | None:
    """Changes when a whole file does. None for a pipe."""
    if path == "-" or not stat.S_ISREG((found := Path(path).stat()).st_mode):
        return None
    return [found.st_size, found.st_mtime_ns]


def _is_feed(argument: str) -> bool:
    return bool(re.match(r"poll:|[a-z][a-z0-9+]*://", argument))


def _add_file(sources: SourceList, path: str, settings: ForwardSettings) -> None:
    if settings.follow and path != "-" and not os.path.exists(path):  # noqa: PTH110
        sources.growing_files.append(path)
        return
    if sources.keeps_position and Path(path).is_dir() and newest_day(Path(path)):
        sources.daily_folders.append(path)
        return
    size_of(path)
    if version_of(path) is None:
        (sources.pipes if settings.follow else sources.whole_files).append(path)
        return
    try:
        with Path(path).open("rb") as file:
            grows = sources.keeps_position and not needs_whole_read(file.read(4))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    (sources.growing_files if grows else sources.whole_files).append(path)


def _add_feed(sources: SourceList, argument: str, settings: ForwardSettings) -> None:
    scheme, _, rest = argument.partition(":")
    if scheme == "poll" and rest in polling.FORMATS:
        sources.polled.append(rest)
    elif scheme in celery.SCHEMES:
        sources.celery_urls.append(argument)
    elif scheme == "kafka":
        source = _kafka_source(argument, settings)
        # One reader for each cluster, so that all its topics are merged.
        for number, other in enumerate(sources.kafka):
            if other.brokers == source.brokers:
                added = [topic for topic in source.topics if topic not in other.topics]
                name = ",".join([other.name, *added])
                sources.kafka[number] = KafkaSource(name, other.brokers, (*other.topics, *added))
                return
        sources.kafka.append(source)
    else:
        shown = without_secrets(argument) if "://" in argument else argument
        raise SettingsError(f"unknown source {shown}: it must be {_KINDS}")


def _kafka_source(url: str, settings: ForwardSettings) -> KafkaSource:
    name = without_secrets(url)
    match = re.fullmatch(r"kafka://([^/@]*)/([^/?]+)(?:\?(.*))?", url)
    options = dict(parse_qsl(match[3] or "", keep_blank_values=True)) if match else {}
    if not match or options.keys() - {"config"}:
        raise SettingsError(f"{name}: it must be kafka://[HOST:PORT]/TOPIC[,TOPIC][?config=FILE]")
    try:
        topics = TypeAdapter(t.Topics).validate_python(match[2])
        addresses = TypeAdapter(t.Brokers).validate_python(match[1]) if match[1] else ()
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise SettingsError(f"{name}: {problem}") from None
    if options:
        flags = options | ({"brokers": addresses} if addresses else {})
        return KafkaSource(name, brokers_of(load_settings(KafkaSettings, flags, {})), topics)
    # Credentials go only to the brokers that they were given for.
    is_ours = set(addresses) <= set(settings.brokers)
    return KafkaSource(name, brokers_of(settings) if is_ours else Brokers(addresses), topics)
