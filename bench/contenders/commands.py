"""Each rival's command line, to be run in the checkout. Asking for one installs what it needs."""

import sys
from collections.abc import Callable
from pathlib import Path

from bench.contenders.installing import flink_classpath, quix_python
from tests.testbed.install import java

JVM_OPTIONS = [
    "-Xms1g",
    "-Xmx2g",
    "-XX:+UseSerialGC",  # no concurrent work or barriers to pay for in CPU
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
]


def _plain(brokers: str, topic: str, records: int, lake: Path) -> list[str]:
    module = "bench.contenders.plain_loop"
    return [sys.executable, "-m", module, brokers, topic, str(records), str(lake)]


def _quix(brokers: str, topic: str, records: int, lake: Path) -> list[str]:
    module = "bench.contenders.quix_app"
    return [quix_python(), "-m", module, brokers, topic, str(records), str(lake)]


def _flink(brokers: str, topic: str, records: int, lake: Path) -> list[str]:
    program = [java(), *JVM_OPTIONS, "-cp", flink_classpath(), "rival.Main"]
    return [*program, brokers, topic, str(records), str(lake)]


def _fetch(brokers: str, topic: str, records: int, lake: Path) -> list[str]:
    return [sys.executable, "-m", "bench.contenders.fetch_only", brokers, topic, str(records)]


RIVALS: dict[str, Callable[[str, str, int, Path], list[str]]] = {
    "plain": _plain,
    "quix": _quix,
    "flink": _flink,
    "fetch": _fetch,
}
"""From the brokers, the topic, its number of records and an empty lake."""
