"""The service as a process, with its default settings, and what can be read off it as it runs."""

import os
import re
import sys
from pathlib import Path

import duckdb

from tests.testbed.process import Process, free_port, http_get


def run_command(brokers: str, topic: str, lake: Path, *flags: str, port: int = 0) -> list[str]:
    where = ["--brokers", brokers, "--topic", topic, "--lake", str(lake)]
    quiet = ["--http", f"127.0.0.1:{port}", "--log-level", "warning"]
    return [sys.executable, "-m", "stream_svc", "run", *where, *quiet, *flags]


def catch_up_command(brokers: str, topic: str, lake: Path, *flags: str) -> list[str]:
    return run_command(brokers, topic, lake, "--exit-when-idle", "0s", *flags)


def check_applied_in_order(lake: Path, events: int) -> None:
    on_time = f"SELECT count(*) FROM '{lake}/events/*/*.parquet' WHERE NOT late"
    if (found := duckdb.sql(on_time).fetchall()[0][0]) != events:
        raise SystemExit(f"{found} of {events} distinct events were applied in order")


class Service(Process):
    """Its memory and CPU time are read from /proc, so it needs Linux."""

    def __init__(self, brokers: str, topic: str, lake: Path, *flags: str) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = run_command(brokers, topic, lake, *flags, port=port)
        super().__init__(command, lake.with_name(f"{lake.name}-{port}.log"))

    def is_ready(self) -> bool:
        return http_get(f"{self.url}/readyz")[0] == 200

    def is_running(self) -> bool:
        """Unlike `poll`, it leaves an ended child's figures in /proc."""
        return os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def metrics(self) -> str:
        return http_get(f"{self.url}/metrics")[1]

    def total(self, metric: str) -> float:
        pattern = rf"^stream_svc_{metric}(?:{{.*}})? (\S+)$"
        return sum(map(float, re.findall(pattern, self.metrics(), re.MULTILINE)))

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
