"""Runs a command of this checkout, or of another that holds a release."""

import argparse
import sys
from pathlib import Path

HERE = Path(__file__).parents[1]


def add_release(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--release", type=Path, help="a checkout to measure beside this one")


def checkouts(options: argparse.Namespace) -> dict[str, Path]:
    """By name, oldest first."""
    return ({"Release": options.release.absolute()} if options.release else {}) | {"Now": HERE}


def from_checkout(checkout: Path, *arguments: str) -> list[str]:
    """What it prints is dropped, unless it is an error."""
    python = ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "stream_svc"]
    return ["sh", "-c", 'exec "$@" >/dev/null', "sh", *python, *arguments]
