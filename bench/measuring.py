"""What a command costs, from its start to its exit."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process stands in between.
_LAUNCHER = """
import json, os, sys, time
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.monotonic() - started
with open(sys.argv[1], "w") as report:
    json.dump([usage.ru_utime + usage.ru_stime, seconds, usage.ru_maxrss], report)
sys.exit(status != 0)
"""


RATES = ("Per second", "Per CPU-second", "Peak MiB")


class Cost(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float

    def rates(self, count: int) -> list[str]:
        """The cells under RATES."""
        return [
            f"{x:,.0f}"
            for x in (count / self.wall_seconds, count / self.cpu_seconds, self.peak_mib)
        ]

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.1f} CPU-s, {self.wall_seconds:.1f} s, {self.peak_mib:,.0f} MiB"


def measure_command(command: Sequence[str]) -> Cost:
    with tempfile.NamedTemporaryFile() as report:
        if subprocess.call([sys.executable, "-S", "-c", _LAUNCHER, report.name, *command]):
            raise SystemExit(f"this failed: {' '.join(command)[:300]}")
        cpu_seconds, wall_seconds, peak = json.load(report)
    return Cost(cpu_seconds, wall_seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


def measure(module_and_arguments: Sequence[str]) -> Cost:
    return measure_command([sys.executable, "-m", *module_and_arguments])


def median_of(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for cells in (head, ["---"] * len(head), *rows):
        print(f"| {' | '.join(cells)} |")
