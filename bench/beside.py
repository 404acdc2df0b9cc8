"""Runs a command of this checkout, or of another that holds a release."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from stream_svc.codecs import wire
from stream_svc.codecs.lenient import Event

HERE = Path(__file__).parents[1]


def add_release(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--release", type=Path, help="a checkout to measure beside this one")


def checkouts(options: argparse.Namespace) -> dict[str, Path]:
    """By name, oldest first."""
    return ({"Release": options.release.absolute()} if options.release else {}) | {"Now": HERE}


def records_of(events: Iterable[Event]) -> Iterator[tuple[bytes, bytes]]:
    """In the oldest schema that holds each, since a release does not know the newest."""
    return ((wire.event_key(event, "job_id"), wire.encode_event(event)) for event in events)


def from_checkout(checkout: Path, *arguments: str) -> list[str]:
    """What it prints is dropped, unless it is an error."""
    python = ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "stream_svc"]
    return ["sh", "-c", 'exec "$@" >/dev/null', "sh", *python, *arguments]
