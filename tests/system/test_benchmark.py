"""The benchmark still runs, and its contenders still agree. Nothing here is timed."""

import subprocess
import sys
from pathlib import Path


def test_a_small_backlog_gives_a_row_for_each_contender(kafka):  # the fixture skips without Java
    flags = ["--events", "20000", "--runs", "1", "--beside", "plain", "fetch"]
    command = [sys.executable, "-m", "bench.throughput", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    titles = [line.split("|")[1].strip() for line in done.stdout.splitlines()[3:]]
    assert titles == ["stream-svc", "The plain loop", "aiokafka, fetching only"]
