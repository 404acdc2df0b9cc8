"""Each rival's command line, to be run in the checkout."""

import sys
from collections.abc import Callable
from pathlib import Path


def _plain(brokers: str, topic: str, records: int, lake: Path) -> list[str]:
    module = "bench.contenders.plain_loop"
    return [sys.executable, "-m", module, brokers, topic, str(records), str(lake)]


def _fetch(brokers: str, topic: str, records: int, lake: Path) -> list[str]:
    return [sys.executable, "-m", "bench.contenders.fetch_only", brokers, topic, str(records)]


RIVALS: dict[str, Callable[[str, str, int, Path], list[str]]] = {
    "plain": _plain,
    "fetch": _fetch,
}
"""From the brokers, the topic, its number of records and an empty lake."""
